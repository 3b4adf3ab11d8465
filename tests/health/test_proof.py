"""Statuses, proof and memory, from facts that are made by hand and under the default thresholds."""

from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec import structs

from tests.support.cadences import cron
from tests.support.judging import a_source
from tests.watch.night import Night
from tests.watch.reports import HOUR, MINUTE, NOON, repair
from unjam.base.stored import decoded, encoded
from unjam.cron import Cadence
from unjam.health.judge import Reading, judge
from unjam.health.memory import Past
from unjam.health.parts import part_of
from unjam.health.rules import Rules
from unjam.health.verdict import verdict_on
from unjam.model.facts import (
    ALWAYS,
    ActiveRun,
    Dispatcher,
    Durations,
    Facts,
    FailureGroup,
    Gap,
    Queue,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
    due_ticks,
)
from unjam.model.memory import Memory, PastRepair, Remembered
from unjam.schedulers.registry import kinds
from unjam.settings.source import JobSettings

DAY, SECOND = 24 * HOUR, timedelta(seconds=1)
EVERYTHING = Retention(starts_since=ALWAYS, successes_since=ALWAYS, failures_since=ALWAYS)
STARTS = Retention(starts_since=ALWAYS)
FAILURES = Retention(starts_since=ALWAYS, failures_since=ALWAYS)
NOTHING = Retention()


class CanRun(Rules[None]):
    def extra_run(self, schedule):
        return repair("confirm", action="run-now")

    def failed(self, finding, group):
        return replace(finding, repair=repair("confirm"))


class Store:
    """Rounds over one schedule. Each reads its memory back from text, as after a restart."""

    def __init__(self, every=DAY, **settings):
        self.source, self.memory, self.cadence = a_source(**settings), Memory(), Cadence(every=every)

    def at(self, now, *runs, keeps=STARTS, due=None, facts=None, **fields):
        """`now` and `due` count from noon, when a run is due."""
        now, every = NOON + now, self.cadence.every
        next_due = NOON + ((now - NOON) // every + 1) * every if due is None else NOON + due
        usual = {"cadence": self.cadence, "next_due": next_due, "can_run_now": True, "queue": "beat"}
        schedule = Schedule(key="feed", name="feed", history=RunHistory(runs=runs, retention=keeps), **usual | fields)
        beat = Dispatcher(key="beat", due=due_ticks([schedule], now))
        return self.see(now, **{"schedules": [schedule], "dispatchers": [beat]} | (facts or {}))

    def see(self, now=NOON, **facts):
        past = Past.of(self.memory, "store", kinds(), timedelta(0))
        rules = CanRun(Facts(now=now, checked=["a store"], extra=None, **facts), self.source, past)
        reading = Reading(now=now, parts=[part_of(rules, kinds(), "store")])
        self.report, memory = judge(reading, self.memory, self.source, kinds())
        self.memory = replace(memory, jobs=decoded(encoded(memory.jobs), dict[str, Remembered]))
        return [job.status for job in self.report.jobs], [(f.kind, f.severity) for f in self.report.findings]

    def repaired(self, at, action, kind=None):
        made = PastRepair(NOON + at, "dana", "store", action, kind, None, "feed", "feed")
        self.memory = replace(self.memory, repairs=[*self.memory.repairs, made])

    @property
    def verdict(self):
        return tuple(verdict_on(self.report))


def sent(at):
    return Run(outcome="sent", due=NOON + at, started=NOON + at)


def succeeded(at):
    return Run(outcome="succeeded", ended=NOON + at)


def failed(at):
    return Run(outcome="failed", due=NOON + at, ended=NOON + at, error="503")


def group(at):
    return {"failures": [FailureGroup(key="503", job="feed", schedule="feed", last=NOON + at, reason="503")]}


@pytest.mark.parametrize(
    ("runs", "fields", "status", "proof"),
    [
        pytest.param([sent(0 * HOUR), succeeded(MINUTE)], {}, "ok", "success", id="its last run succeeded"),
        pytest.param([sent(0 * HOUR)], {}, "unproved", "start", id="only a start"),
        pytest.param([sent(0 * HOUR), succeeded(MINUTE - DAY)], {}, "unproved", "start", id="an earlier success"),
        pytest.param([succeeded(MINUTE - DAY)], {}, "unproved", "none", id="no trace of the last"),
        pytest.param([], {}, "unproved", "none", id="no trace at all"),
        pytest.param([], {"is_new": True}, "waiting", "not-due", id="never due"),
        pytest.param([succeeded(MINUTE)], {"cadence": None, "next_due": None}, "unproved", "none", id="no schedule"),
    ],
)
def test_only_a_success_of_the_last_due_run_is_ok(runs, fields, status, proof):
    store = Store()
    assert store.at(HOUR, *runs, **fields) == ([status], [])
    [job] = store.report.jobs
    assert (job.proof, bool(job.to_prove)) == (proof, status == "unproved")
    assert (store.verdict[0], store.report.exit_status) == ("unknown" if status == "unproved" else "ok", 0)


@pytest.mark.parametrize(("after", "status"), [(50 * SECOND, "ok"), (70 * SECOND, "unproved")])
def test_next_run_has_its_grace(after, status):
    assert Store().at(after, succeeded(MINUTE - DAY), sent(0 * HOUR))[0] == [status]


@pytest.mark.parametrize("hours_east", [-8, 0, 1, 9])
def test_pattern_without_a_zone_is_proved_in_any_zone(hours_east):
    cadence = cron(f"0 {(12 + hours_east) % 24} * * *")
    assert Store().at(20 * HOUR, succeeded(MINUTE), cadence=cadence)[0] == ["ok"]
    assert Store().at(20 * HOUR, succeeded(MINUTE - DAY), cadence=cadence)[0] == ["unproved"]


@pytest.mark.parametrize("settings", [{"proof": "start"}, {"jobs": {"feed": JobSettings(proof="start")}}])
def test_start_is_enough_where_the_settings_say_so(settings):
    assert Store(**settings).at(HOUR, sent(0 * HOUR))[0] == ["ok"]
    assert Store(**settings).at(HOUR)[0] == ["unproved"]


def test_run_that_is_under_way_proves_nothing():
    store, run = Store(), ActiveRun(id="1", job="feed", schedule="feed", queue="beat", started=NOON, owner="alive")
    assert store.at(5 * MINUTE, facts={"runs": [run]})[0] == ["running"]
    assert store.verdict == ("unknown", "No fault found. 1 of 1 schedule is unproved")
    store.at(5 * MINUTE, succeeded(MINUTE - DAY), facts={"runs": [run]})
    assert store.verdict[0] == "ok"


@pytest.mark.parametrize(
    ("began", "lasted", "usual", "severity"),
    [
        (10, 5, None, None),
        (20, 0.5, None, "warning"),
        (20, 5, None, "warning"),
        (70, 5, 1, "critical"),
        (50, 5, 45, None),  # One attempt was lost, as to a deployment.
        (50, 0.5, 45, "warning"),
        (100, 5, 45, "critical"),
    ],
)
def test_attempt_that_began_after_the_deadline_does_not_hide_the_missed_run(began, lasted, usual, severity):
    attempt = {"due": NOON, "started": NOON + began * MINUTE, "durations": usual and Durations(9, usual * MINUTE)}
    run = ActiveRun(id="1", job="feed", schedule="feed", queue="beat", owner="alive", is_retry=True, **attempt)
    history = succeeded(MINUTE - DAY), Run(outcome="running", due=NOON, started=run.started)
    findings = Store().at((began + lasted) * MINUTE, *history, keeps=EVERYTHING, facts={"runs": [run]})[1]
    assert [level for _, level in findings if level != "info"] == [severity] * bool(severity)


@pytest.mark.parametrize(("began", "status"), [(20, "running"), (80, "overdue")])
def test_attempt_that_reports_progress_may_follow_one_that_was_lost(began, status):
    now = (began + 30) * MINUTE
    attempt = {"due": NOON, "started": NOON + began * MINUTE, "last_progress": NOON + now - SECOND}
    run = ActiveRun(id="1", job="feed", schedule="feed", queue="beat", owner="alive", is_retry=True, **attempt)
    history = succeeded(MINUTE - DAY), Run(outcome="running", due=NOON)
    assert Store().at(now, *history, keeps=EVERYTHING, facts={"runs": [run]})[0] == [status]


def test_old_run_that_is_retried_after_a_success_holds_up_the_next_like_any_other():
    attempt = {"due": NOON - 3 * DAY, "started": NOON - MINUTE, "durations": Durations(9, 40 * MINUTE)}
    run = ActiveRun(id="1", job="feed", schedule="feed", queue="beat", owner="alive", is_retry=True, **attempt)
    facts = {"runs": [run], "dispatchers": []}
    seen = Store(HOUR).at(20 * MINUTE, succeeded(-20 * MINUTE), keeps=EVERYTHING, due=0 * HOUR, facts=facts)
    assert seen == (["running"], [])


def test_verdict_says_what_is_late_and_when_that_becomes_a_finding():
    store = Store()
    assert store.at(3 * MINUTE, succeeded(-DAY), sent(0 * HOUR), keeps=EVERYTHING) == (["overdue"], [])
    assert store.verdict == ("warning", "feed is late. Without a success, that becomes a finding in 12m")


def test_plain_queues_are_said_to_be_all_that_there_is():
    (store := Store()).see(queues=[Queue(key=name, name=name) for name in "abc"])
    assert store.verdict == ("ok", "3 queues are moving. There are no schedules")


@pytest.mark.parametrize(
    ("settings", "exit_status", "statuses"),
    [
        ({}, 2, []),
        ({"schedules": False}, 0, []),
        ({"jobs": {"feed": JobSettings(cron="0 3 * * *")}}, 0, ["unproved"]),
        ({"expect": ("feed",)}, 1, ["missing"]),
    ],
)
def test_scheduler_without_a_schedule_does_not_pass(settings, exit_status, statuses):
    store = Store(**settings)
    assert store.see(if_empty="Start it.", dispatchers=[Dispatcher(key="beat")])[0] == statuses
    assert store.report.exit_status == exit_status


def test_expected_job_that_cannot_be_checked_does_not_pass():
    store = Store(expect=("other",))
    assert store.at(HOUR, succeeded(MINUTE), facts={"not_checked": [Gap("Denied.", hides_schedules=True)]})[1] == []
    assert (store.report.exit_status, "could not check other" in store.report.sources[0].error) == (2, True)


@pytest.mark.parametrize(("expect", "severity"), [((), "info"), (("feed",), "critical")])
def test_paused_schedule_is_a_fault_only_if_it_is_expected(expect, severity):
    seen = Store(expect=expect).at(30 * DAY, stop=Stop(state="paused"), next_due=None)
    assert seen == (["paused"], [("schedule-paused", severity)])


def test_failure_outlives_its_record_and_only_a_success_ends_it():
    store, night, failing = Store(7 * DAY), Night(), (["failing"], [("exhausted-retries", "critical")])
    assert store.at(2 * HOUR, sent(0 * HOUR), failed(MINUTE), keeps=FAILURES, facts=group(MINUTE)) == failing
    night.stay(store.report)
    for now, start in ((2 * DAY, 0 * HOUR), (7 * DAY + HOUR, 7 * DAY)):
        assert store.at(now, sent(start)) == failing
        assert store.report.jobs[0].last_error == "503"
        night.stay(store.report)
    assert len(night.titles) == 1
    assert store.at(14 * DAY + HOUR, sent(14 * DAY), succeeded(14 * DAY + MINUTE)) == (["ok"], [])
    assert night.stay(store.report).titles[1].startswith("Recovered: feed has succeeded again")


def test_failures_that_are_each_forgotten_add_up():
    store = Store(MINUTE)
    for minutes in range(3):
        tick = minutes * MINUTE
        store.at(tick + 10 * SECOND, sent(tick), failed(tick + SECOND))
        seen = store.at(tick + 40 * SECOND, sent(tick))
    assert (seen, store.report.findings[0].count) == ((["failing"], [("exhausted-retries", "critical")]), 3)


def test_where_failures_alone_are_kept_a_later_run_that_left_none_ends_one():
    store = Store()
    assert store.at(HOUR, sent(0 * HOUR), failed(MINUTE), keeps=FAILURES)[0] == ["failing"]
    assert store.at(DAY + 30 * SECOND, sent(DAY), failed(MINUTE), keeps=FAILURES)[0] == ["failing"]
    assert store.at(DAY + HOUR, sent(DAY), failed(MINUTE), keeps=FAILURES) == (["unproved"], [])


def test_removing_a_failure_ends_its_finding_and_not_the_miss():
    store = Store()
    store.at(2 * MINUTE, failed(MINUTE), keeps=EVERYTHING, facts=group(MINUTE))
    store.repaired(3 * MINUTE, "remove-failures", "exhausted-retries")
    assert store.at(4 * MINUTE, keeps=EVERYTHING) == (["failing"], [])
    assert store.at(20 * MINUTE, keeps=EVERYTHING) == (["failing"], [("missed-run", "warning")])


def test_overdue_run_that_vanishes_stays_missed_with_an_extra_run_on_offer():
    store, night = Store(), Night()
    assert store.at(2 * HOUR, keeps=NOTHING, due=0 * HOUR)[1] == [("scheduler-down", "critical")]
    night.stay(store.report)
    assert store.at(3 * HOUR, keeps=NOTHING) == (["overdue"], [("missed-run", "critical")])
    assert store.report.findings[0].repair.action == "run-now"
    assert not [title for title in night.stay(store.report, 6).titles if title.startswith("Recovered")]
    store.repaired(4 * HOUR, "run-now")
    assert store.at(4 * HOUR + MINUTE, keeps=NOTHING, extra_runs=1)[1] == [("missed-run", "critical")]
    assert store.at(5 * HOUR, keeps=NOTHING) == (["unproved"], [])


def test_where_nothing_is_kept_the_next_tick_that_passes_on_time_ends_a_miss():
    store = Store()
    store.at(2 * HOUR, keeps=NOTHING, due=0 * HOUR)
    assert store.at(DAY - MINUTE, keeps=NOTHING)[0] == ["overdue"]
    assert store.at(DAY + MINUTE, keeps=NOTHING) == (["unproved"], [])


def test_ticks_under_another_pattern_are_not_missed():
    store, kept = Store(HOUR), {"keeps": EVERYTHING, "unchanged_since": NOON}
    store.at(HOUR, succeeded(MINUTE), cadence=cron("0 3 15 6 *"), due=100 * DAY)
    assert store.at(5 * HOUR + MINUTE, succeeded(MINUTE), **kept)[1] == []
    assert Store(HOUR).at(5 * HOUR + MINUTE, succeeded(MINUTE), **kept)[1] == [("missed-run", "critical")]


def test_error_of_a_force_close_goes_with_its_undo():
    store = Store()
    store.at(2 * MINUTE, failed(MINUTE), keeps=EVERYTHING)
    store.repaired(3 * MINUTE, "undo")
    assert store.at(4 * MINUTE, keeps=EVERYTHING)[0] == ["unproved"]
    assert store.report.jobs[0].last_error is None
    assert not any(hour.failed for known in store.memory.jobs.values() for hour in known.hours.values())


@pytest.mark.parametrize(("began", "is_back"), [(10 * MINUTE, True), (MINUTE, False)])
def test_finding_that_began_after_its_repairs_says_so(began, is_back):
    store, [failure] = Store(), group(10 * MINUTE)["failures"]
    for at in (-HOUR, 5 * MINUTE):
        store.repaired(at, "remove-failures", "exhausted-retries")
    store.at(11 * MINUTE, failed(10 * MINUTE), facts={"failures": [structs.replace(failure, since=NOON + began)]})
    said = "It has come back after 2 repairs, the last 6m ago by dana. Only the lasting fix will end it."
    assert (said in store.report.findings[0].details) == is_back


def test_retry_that_goes_without_a_failure_is_over_where_failures_are_kept():
    attempt = Run(outcome="retrying", ended=NOON + SECOND, error="503")
    for keeps, status in ((Retention(failures_since=ALWAYS), "unproved"), (STARTS, "failing")):
        assert (store := Store()).at(5 * SECOND, attempt, keeps=keeps)[0] == ["failing"]
        assert store.at(35 * SECOND, keeps=keeps)[0] == [status]


def test_job_that_fails_slowly_every_time_keeps_failing_while_its_next_run_may_be_under_way():
    runs = [failed(hours * HOUR + 9 * MINUTE) for hours in range(3)]
    more = {"cadence": cron("0 * * * *"), "keeps": FAILURES, "may_be_running": True}
    seen = Store(HOUR).at(3 * HOUR + 5 * MINUTE, *runs, sent(3 * HOUR), **more)
    assert seen == (["failing"], [("exhausted-retries", "critical")])
    assert Store(HOUR).at(3 * HOUR + 58 * MINUTE, *runs, sent(3 * HOUR), **more) == (["unproved"], [])


def test_tick_that_waited_its_turn_and_moved_on_is_not_missed():
    store, other = Store(), ActiveRun(id="1", job="other", queue="beat", started=NOON - MINUTE, owner="alive")
    assert store.at(4 * MINUTE, keeps=NOTHING, due=0 * HOUR, facts={"runs": [other]}) == (["overdue"], [])
    assert store.at(5 * MINUTE, keeps=NOTHING) == store.at(5 * HOUR, keeps=NOTHING) == (["unproved"], [])


def test_success_that_lies_ahead_is_not_remembered():
    (store := Store(HOUR)).at(MINUTE, succeeded(9 * HOUR), keeps=EVERYTHING)
    assert store.at(3 * HOUR, failed(HOUR), keeps=EVERYTHING) == (["failing"], [("missed-run", "critical")])


def test_remembered_schedules_do_not_make_a_store_that_shows_none_pass():
    (store := Store()).at(HOUR, succeeded(MINUTE))
    store.see(NOON + 2 * HOUR, if_empty="Start it.", not_checked=[Gap("None is here.", hides_schedules=True)])
    assert store.report.exit_status == 2


def test_miss_outlasts_a_round_that_could_not_read_the_schedule():
    store = Store()
    store.at(2 * HOUR, succeeded(-DAY), sent(0 * HOUR), keeps=EVERYTHING)
    store.at(DAY + HOUR, sent(DAY), is_read=False)
    assert store.at(DAY + 2 * HOUR, sent(DAY))[1] == [("missed-run", "critical")]


@pytest.mark.parametrize(("proof", "status"), [(None, "overdue"), ("start", "ok")])
def test_job_whose_results_stop_is_missed_unless_a_start_is_said_to_be_enough(proof, status):
    store, keeps = Store(proof=proof), structs.replace(EVERYTHING, is_optional=True)
    store.at(HOUR, sent(0 * HOUR), succeeded(MINUTE), keeps=keeps)
    assert store.at(DAY + 2 * HOUR, sent(DAY), keeps=keeps)[0] == [status]
