from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from tests.support.cadences import cron
from tests.watch.night import Night
from tests.watch.reports import HOUR, MINUTE, NOON, SHOP, finding, job
from unjam.base.handles import handle_of
from unjam.cron import Cadence
from unjam.health.hours import with_sightings
from unjam.health.judge import Reading, judge
from unjam.health.parts import Part
from unjam.model.facts import Facts, Gap
from unjam.model.memory import Hour, Memory
from unjam.model.report import Finding, Job, Tally
from unjam.schedulers.registry import kinds
from unjam.settings.ignore import Ignore
from unjam.state.stores import source_handles

WEEK = timedelta(days=7)
A, B, C = (job(name, permanent=False) for name in "abc")


class Rounds:
    def __init__(self, source=SHOP):
        self.memory, self.retired, self.now, self.source = Memory(generation="1"), set(), NOON, source

    def see(self, *parts, after=MINUTE, was_reset=False, gaps=()):
        self.now += after
        jobs, findings = ([part for part in parts if isinstance(part, kind)] for kind in (Job, Finding))
        facts = Facts(now=self.now, checked=["cron"], not_checked=list(gaps), extra=None)
        generation = "" if was_reset is None else self.memory.generation + "1" * was_reset
        reading = Reading(now=self.now, parts=[Part("bullmq", facts, jobs, findings, [])], generation=generation)
        self.report, self.memory = judge(reading, replace(self.memory, retired=self.retired), self.source, kinds())
        self.retired = set(self.memory.retired)
        return [(f.job, f.severity, bool(f.caused_by)) for f in self.report.findings]


@pytest.fixture
def rounds():
    return Rounds()


def test_a_scan_that_read_only_some_schedules_makes_none_missing_and_forgets_none(rounds):
    rounds.see(job("feed"), job("digest"))
    assert rounds.see(job("feed"), gaps=[Gap("Denied.", hides_schedules=True)]) == []
    assert [(row.name, row.status) for row in rounds.report.jobs] == [("digest", "unknown"), ("feed", "ok")]
    assert rounds.see(job("feed")) == [("digest", "critical", False)]


def test_permanent_schedule_that_goes_is_critical_until_it_returns(rounds):
    feed = job("feed", next_run=NOON + 10 * MINUTE, last_success=NOON)
    assert rounds.see(feed, A) == []
    assert rounds.see(A) == rounds.see(A, after=30 * MINUTE) == [("feed", "critical", False)]
    row = rounds.report.jobs[1]
    assert (row.name, row.status, row.last_success, row.missed_runs) == ("feed", "missing", NOON, 3)
    assert rounds.see(A, after=5 * WEEK) == [("feed", "critical", False)]
    assert rounds.see(feed, A) == []


def test_one_plain_scheduler_that_goes_while_others_stay_is_info_and_is_forgotten_with_age(rounds):
    rounds.see(A, B)
    assert rounds.see(B) == [("a", "info", False)]
    assert rounds.see(B, after=WEEK) == []


def test_schedules_that_all_go_at_once_have_one_cause_even_after_some_return(rounds):
    rounds.see(A, B, C)
    assert rounds.see() == [(None, "critical", False), *((name, "critical", True) for name in "abc")]
    cause = rounds.report.findings[0]
    assert cause.summary == "3 schedules vanished: a, b and c"
    assert rounds.see(A, B) == [(None, "critical", False), ("c", "critical", True)]
    assert rounds.report.findings[0].id == cause.id


def test_only_scheduler_of_a_store_is_critical_when_it_goes(rounds):
    rounds.see(A)
    assert rounds.see() == [("a", "critical", False)]


def test_queue_that_loses_all_its_schedulers_is_critical_though_another_queue_stays(rounds):
    other = job("other", queue="mail", permanent=False)
    rounds.see(A, B, other)
    assert rounds.see(other)[0] == (None, "critical", False)


@pytest.mark.parametrize(
    "successor", [job("feed", key="cron:new-hash", cadence=cron("0 3 * * *")), job("feed", key="x", queue="jobs")]
)
def test_job_with_a_new_pattern_or_queue_is_not_missing(rounds, successor):
    rounds.see(job("feed"))
    assert rounds.see(successor) == rounds.see(successor) == []


def test_namesake_in_another_queue_does_not_stand_in(rounds):
    namesake = job("feed", key="mail:feed", queue="mail")
    rounds.see(job("feed"), namesake)
    assert rounds.see(namesake) == [("feed", "critical", False)]


@pytest.mark.parametrize("passing", [job("feed", status="ended"), job("feed", cadence=None)])
def test_ended_schedule_and_job_without_one_may_go(rounds, passing):
    rounds.see(job("feed"), A)
    rounds.see(passing, A)
    assert rounds.see(A) == []


def test_job_that_only_the_run_log_still_lists_has_lost_its_schedule(rounds):
    rounds.see(job("feed", system="cap"))
    assert rounds.see(job("feed", system="runlog", cadence=None)) == [("feed", "critical", False)]
    assert [row.status for row in rounds.report.jobs] == ["missing"]


@pytest.mark.parametrize(("key", "queue"), [("cron:feed", "cron"), ("feed", None)])
def test_job_that_the_scan_misses_too_is_reported_once_stays_critical_and_can_be_retired(rounds, key, queue):
    row = job("feed", key=key, queue=queue, status="missing", cadence=None)
    own = finding("missing-schedule", "warning", queue=queue, job_key=key)
    rounds.see(job("feed"), A)
    assert rounds.see(row, own, A) == [("feed", "critical", False)]
    assert [(row.name, row.schedule) for row in rounds.report.jobs] == [("a", "every 10m"), ("feed", "every 10m")]
    rounds.retired.add(handle_of(key))
    assert rounds.see(row, own, A) == []
    assert [row.name for row in rounds.report.jobs] == ["a"]
    rounds.see(job("feed"), A)
    assert rounds.see(row, own, A) == [("feed", "critical", False)]


def test_ignore_hides_what_memory_misses():
    rounds = Rounds(msgspec.structs.replace(SHOP, ignore=(Ignore(job="a"), Ignore(job="b"))))
    rounds.see(A, B)
    assert rounds.see() == []


def test_narrowed_source_has_a_memory_of_its_own_and_a_renamed_one_does_not():
    changes = ({}, {"name": "renamed"}, {"queues": ("mail",)}, {"prefixes": ("other",)})
    whole, renamed, *narrowed = (source_handles([msgspec.structs.replace(SHOP, **change)])[0] for change in changes)
    assert whole == renamed
    assert len({whole, *narrowed}) == 3


def test_hour_keeps_its_runs_when_the_store_trims_them_and_is_dropped_after_a_day():
    hours = with_sightings({}, job("a", activity={NOON: Tally(5, 1)}), NOON + 50 * MINUTE)
    hours = with_sightings(hours, job("a", activity={NOON: Tally(2, 3)}), NOON + 23 * HOUR)
    assert hours == {NOON: Hour(5, 3, 0)}
    assert with_sightings(hours, job("a"), NOON + 24 * HOUR) == {}


@pytest.mark.parametrize("cadence", [Cadence(every=10 * MINUTE), cron("*/10 * * * *")])
def test_missed_runs_fall_in_their_hours(cadence):
    stopped = job("a", cadence=cadence, status="stuck", overdue_since=NOON + 40 * MINUTE, missed_runs=10)
    hours = with_sightings({}, stopped, NOON + 135 * MINUTE)
    assert hours == {NOON: Hour(missed=2), NOON + HOUR: Hour(missed=6), NOON + 2 * HOUR: Hour(missed=2)}
    later = with_sightings(hours, replace(stopped, missed_runs=15), NOON + 3 * HOUR)
    assert later == hours | {NOON + 2 * HOUR: Hour(missed=6), NOON + 3 * HOUR: Hour(missed=1)}


def test_tick_that_waits_its_turn_is_not_drawn_as_missed():
    assert with_sightings({}, job("a", status="waiting", overdue_since=NOON, missed_runs=1), NOON + MINUTE) == {}


def sync(region, **fields):
    return job("sync", **{"key": f"cron:sync:{region}", "permanent": False} | fields)


def missing_keys(rounds):
    return sorted(found.job_key for found in rounds.report.findings if found.job_key)


def test_namesakes_in_one_queue_go_and_return_each_by_itself(rounds):
    rounds.see(*map(sync, ("eu", "us", "asia")))
    rounds.see(sync("eu"))
    assert missing_keys(rounds) == ["cron:sync:asia", "cron:sync:us"]
    rounds.see(*map(sync, ("eu", "us", "africa")))
    assert missing_keys(rounds) == ["cron:sync:asia"]


def test_namesakes_that_all_get_a_new_pattern_are_not_missing(rounds):
    rounds.see(sync("eu"), sync("us"))
    assert rounds.see(*(sync(f"{region}-new", cadence=cron("0 3 * * *")) for region in ("eu", "us"))) == []


@pytest.mark.parametrize("permanent", [False, True])
def test_later_namesake_in_another_queue_is_not_its_return(rounds, permanent):
    rounds.see(sync("eu", permanent=permanent))
    rounds.see()
    assert rounds.see(sync("x", queue="mail")) == [("sync", "critical", False)]


FIVE = [job(name, queue=name, permanent=False) for name in "abcde"]


@pytest.mark.parametrize("was_reset", [True, None], ids=["restart-seen", "restart-cannot-be-seen"])
def test_schedules_are_lost_though_one_was_registered_again_before_the_next_round(rounds, was_reset):
    rounds.see(*FIVE)
    assert rounds.see(FIVE[0], was_reset=was_reset) == [
        (None, "critical", False),
        *((n, "critical", True) for n in "bcde"),
    ]


def test_most_schedules_may_be_removed_from_a_store_that_kept_running_and_none_by_a_restart(rounds):
    rounds.see(*FIVE)
    assert rounds.see(*FIVE, was_reset=True) == []
    assert {severity for _, severity, _ in rounds.see(FIVE[0])} == {"info"}


def test_second_wipe_is_alerted_while_the_first_is_open(rounds):
    night = Night()
    for stored, was_reset in (([A, B, *FIVE[2:]], False), (FIVE[2:], False), ([], True)):
        rounds.see(*stored, was_reset=was_reset)
        night.stay(rounds.report)
    assert night.titles == [
        "Critical: 2 schedules vanished: a and b (shop)",
        "Critical: 3 schedules vanished: c, d and e (shop)",
    ]


def test_retired_schedule_is_missing_again_when_that_is_undone(rounds):
    rounds.see(job("feed"), A)
    rounds.retired.add(handle_of("cron:feed"))
    assert rounds.see(A) == rounds.see(A) == []
    rounds.retired.clear()
    assert rounds.see(A) == [("feed", "critical", False)]
