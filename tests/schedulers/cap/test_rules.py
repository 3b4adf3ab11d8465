from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.judging import a_source, judged
from unjam.base.clock import parse_duration
from unjam.health.memory import Past
from unjam.health.missing import missing_schedules
from unjam.schedulers.cap.facts import facts_of
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.rules import CapRules
from unjam.schedulers.cap.snapshot import OutboxSnapshot, Row, backoff
from unjam.schedulers.runlog.snapshot import History

NOW = datetime(2026, 3, 10, 12, 0, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def ago(duration):
    return NOW - parse_duration(duration)


def schedule(task, due, every=300_000, **fields):
    return Row(id=task, task=task, event=f"cron.{task}", timestamp=due, every=every, **fields)


def rules_for(*rows, histories=None, open_since=None, now=NOW, released=None, fronts=None, release=None, **settings):
    logs = {name: history.as_facts([open_since] if open_since else []) for name, history in (histories or {}).items()}
    source = a_source(**{"deadline": timedelta(days=365)} | settings)
    facts = facts_of(
        Outbox(OutboxSnapshot(now=now, rows=list(rows), fronts=fronts or {}, logs=logs, release=release), source)
    )
    return CapRules(facts, source, Past(records=released or {}))


def judge(*rows, **more):
    report = judged(rules_for(*rows, **more))
    return list(report.jobs), list(report.findings)


def verdicts(*rows, **more):
    return [(finding.kind, finding.job, finding.severity) for finding in judge(*rows, **more)[1]]


@pytest.mark.parametrize(
    ("age", "severity"), [("6m", None), ("6m 1s", "warning"), ("1h", "warning"), ("61m", "critical")]
)
def test_wedge_is_a_warning_past_its_next_tick_and_critical_past_the_limit(age, severity):
    assert verdicts(schedule("a", ago(age), is_claimed=True)) == [("outbox-wedge", "a", severity)] * bool(severity)


@pytest.mark.parametrize(
    ("long_runs", "age", "severity"),
    [(3, "20m", None), (1, "20m", "warning"), (3, "40m", "warning"), (99, "2h", "critical")],
)
def test_duration_that_the_log_shows_to_be_usual_is_no_warning(long_runs, age, severity):
    histories = {"a": History(durations=[(MINUTE, 100), (18 * MINUTE, long_runs)])}
    found = verdicts(schedule("a", ago(age), is_claimed=True), histories=histories)
    assert found == [("outbox-wedge", "a", severity)] * bool(severity)


@pytest.mark.parametrize(("failed", "is_wedged"), [("2m", False), ("2h", True)])
def test_claimed_retry_counts_from_when_the_retry_was_due(failed, is_wedged):
    retry = schedule("a", ago("5h"), is_claimed=True, attempts=4, last_attempt=ago(failed))
    assert verdicts(retry) == [("outbox-wedge", "a", "critical")] * is_wedged


def test_hourly_cron_in_a_half_hour_zone_is_not_past_its_tick_after_forty_minutes():
    due = NOW - 30 * MINUTE
    assert verdicts(schedule("a", due, "0 * * * *", is_claimed=True), now=due + 40 * MINUTE) == []


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_missed_runs_of_a_cron_row_are_counted_in_the_applications_zone(zone):
    due = datetime(2026, 3, 7, 17, 13, tzinfo=UTC)
    [job], _ = judge(schedule("a", due, "13 2 * * *"), timezone=zone)
    assert (job.missed_runs, job.overdue_since) == (3, due)


def test_cron_row_needs_both_its_days_to_match():
    [job], _ = judge(schedule("a", datetime(2026, 2, 13, tzinfo=UTC), "0 0 13 * 5"), timezone="UTC")
    assert job.missed_runs == 1


def test_evidence_for_and_against_a_live_handler_is_given_and_never_called_proof():
    wedge = schedule("a", ago("2h"), is_claimed=True)
    _, [dead] = judge(wedge, schedule("b", NOW + MINUTE), histories={"a": History(durations=[(MINUTE, 9)])})
    _, [alive, _] = judge(wedge, schedule("b", ago("110m")), histories={"a": History()}, open_since=ago("119m"))
    assert [len(dead.evidence[side]) for side in ("for_a_dead_handler", "for_a_live_handler")] == [2, 0]
    assert [len(alive.evidence[side]) for side in ("for_a_dead_handler", "for_a_live_handler")] == [0, 2]
    assert dead.details[-1] == alive.details[-1] == "The table cannot show whether the handler is dead or alive."


def test_waiting_behind_an_unflagged_run_is_not_overdue_but_in_another_queue_it_is():
    running = schedule("long", ago("30m"), "0 3 1 1 *", is_claimed=True)
    rows = running, schedule("behind", ago("25m")), schedule("apart", ago("25m"), lane="mail")
    assert verdicts(*rows) == [("overdue-task", "apart", "critical")]


def test_row_passed_over_for_days_is_overdue_even_while_a_neighbour_runs():
    given_up = schedule("a", ago("3d"), attempts=3, last_attempt=ago("3d"))
    _, [finding] = judge(given_up, schedule("b", ago("1s"), is_claimed=True), schedule("c", NOW + MINUTE))
    assert (finding.kind, finding.job) == ("overdue-task", "a")
    assert "--max-attempts 3" in finding.next_step


def test_messages_of_one_event_that_are_passed_over_and_that_wait_are_all_reported():
    left, claimed, waiting = (Row(id=due, event="mail", timestamp=ago(due)) for due in ("9h", "5h", "4h"))
    _, findings = judge(left, replace(claimed, is_claimed=True), waiting)
    assert sorted(id for finding in findings for id in finding.ids) == ["4h", "5h", "9h"]


@pytest.mark.parametrize(("attempts", "failed", "is_dead"), [(12, "1m", False), (15, "1h", True), (20, "1s", True)])
def test_attempts_above_ten_show_a_higher_limit(attempts, failed, is_dead):
    row = schedule("a", ago("2h"), attempts=attempts, last_attempt=ago(failed))
    assert verdicts(row) == [("dead-letter", "a", "critical")] * is_dead


@pytest.mark.parametrize(("front", "is_wedged"), [("9h", True), ("5h", False), ("2m", True)])
def test_backlog_that_moves_excuses_only_the_claims_at_its_front(front, is_wedged):
    claimed = Row(id="1", event="mail", timestamp=ago("5h"), is_claimed=True)
    assert verdicts(claimed, fronts={"": ago(front)}) == [("outbox-wedge", "mail", "critical")] * is_wedged


def test_expected_job_that_another_scheduler_keeps_starting_is_not_missing():
    hourly = History(last_success=ago("50m"), runs=25, first_start=ago("24h 50m"), last_start=ago("50m"))
    assert list(missing_schedules(rules_for(schedule("b", NOW), histories={"a": hourly}, expect=("a",)), [])) == []


def listed(last, **more):
    return {"a": History(listed_in="JobLastRun", last_success=last and ago(last), **more)}


def test_job_in_the_last_run_table_without_a_row_is_missing():
    jobs, [finding] = judge(schedule("b", NOW), histories=listed("2m"))
    assert (finding.kind, finding.severity) == ("missing-schedule", "critical")
    assert [(job.key, job.status) for job in jobs] == [("a", "missing"), ("b", "unproved")]


def test_task_that_is_named_after_its_event_is_the_job_that_the_log_knows_unless_another_task_is():
    unnamed = replace(schedule("cron.a", NOW), event="cron.a")
    jobs, findings = judge(unnamed, histories=listed("2m"))
    assert ([(job.key, job.last_success) for job in jobs], findings) == ([("a", ago("2m"))], [])
    assert [job.key for job in judge(unnamed, schedule("a", NOW), histories=listed("2m"))[0]] == ["a", "cron.a"]


@pytest.mark.parametrize(("due", "is_said"), [(ago("1h"), True), (NOW + MINUTE, False)])
def test_extra_run_of_a_job_that_is_due_says_that_there_will_be_two(due, is_said):
    row = schedule("a", due)
    rules = rules_for(row)
    assert ("will start both" in rules.extra_run(rules.schedules["a"]).stakes) == is_said


def test_job_known_only_from_the_log_is_missing_only_if_expected():
    histories = {"a": History(last_success=ago("1d"))}
    assert verdicts(schedule("b", NOW), histories=histories) == []
    assert verdicts(schedule("b", NOW), histories=histories, expect=("a",)) == [("missing-schedule", "a", "critical")]


@pytest.mark.parametrize(("last", "is_missing"), [("50m", False), ("3h", True)])
def test_with_no_schedule_in_the_outbox_a_job_is_missing_once_it_stops_running(last, is_missing):
    hourly = listed(last, runs=25, first_start=ago(last) - timedelta(days=1), last_start=ago(last))
    assert verdicts(histories=hourly) == [("missing-schedule", "a", "warning")] * is_missing


@pytest.mark.parametrize(("ahead", "is_wedged"), [("30s", False), ("2m", True), ("21h", True)])
def test_claim_on_a_tick_that_is_not_due_is_a_wedge_unless_clocks_explain_it(ahead, is_wedged):
    jobs, findings = judge(schedule("a", NOW + parse_duration(ahead), "0 9 * * *", is_claimed=True))
    assert [(f.kind, f.severity, f.repair.safety) for f in findings] == [
        ("outbox-wedge", "critical", "confirm")
    ] * is_wedged
    assert jobs[0].status == ("stuck" if is_wedged else "running")


@pytest.mark.parametrize(("failed", "is_wedged"), [("1m", False), ("2h", True)])
def test_claimed_retry_that_a_boot_has_moved_goes_by_its_age(failed, is_wedged):
    retry = schedule("a", NOW + 600 * MINUTE, "0 22 * * *", is_claimed=True, attempts=2, last_attempt=ago(failed))
    assert verdicts(retry) == [("outbox-wedge", "a", "critical")] * is_wedged


@pytest.mark.parametrize(
    ("release", "due", "failed", "is_dead"),
    [(10, "1h", "1s", True), (9, "1h", "1s", False), (9, "1h", "50m", False), (None, "1h", "1s", False),
     (None, "1h", "5m", True), (None, "2s", "1s", True)],
)  # fmt: skip
def test_tenth_attempt_is_the_last_only_where_that_shows(release, due, failed, is_dead):
    row = Row(id="1", event="mail", timestamp=ago(due), attempts=10, last_attempt=ago(failed))
    assert any(kind == "dead-letter" for kind, _, _ in verdicts(row, release=release)) == is_dead


def test_locked_batch_is_one_run_and_what_waits_for_it_is_late_only_at_its_deadline():
    rows = [
        schedule(job, ago("20m"), every, is_locked=True) for job, every in (("often", 60_000), ("rare", "40 11 * * *"))
    ]
    rows.append(schedule("later", NOW + MINUTE, is_locked=True))
    assert verdicts(*rows, release=9) == []
    jobs, [late] = judge(*rows, release=9, deadline=15 * MINUTE)
    assert [(job.name, job.status) for job in jobs] == [
        ("later", "unproved"),
        ("often", "overdue"),
        ("rare", "running"),
    ]
    assert (late.kind, late.job, "waits behind rare" in late.details[0]) == ("missed-run", "often", True)


@pytest.mark.parametrize(
    ("tasks", "contents", "jobs", "copies"),
    [
        ((None, None), "xx", 1, 2),
        (("a", "a"), "xx", 1, 2),
        (("a", None), "xx", 2, 2),
        ("ab", "xx", 2, 0),
        ((None, None), "xy", 2, 0),
    ],
)
def test_rows_are_copies_unless_their_data_or_their_tasks_differ(tasks, contents, jobs, copies):
    def on_tick(tick):
        rows = [replace(schedule("e", NOW), id=f"{tick}{n}", task=tasks[n], content=contents[n]) for n in (0, 1)]
        listed, findings = judge(*rows)
        return [job.key for job in listed], [(finding.id, finding.count) for finding in findings]

    keys, findings = on_tick(1)
    assert (len(keys), sum(count for _, count in findings)) == (jobs, copies)
    assert on_tick(2) == (keys, findings)


def nightly(last, **more):
    runs = {"runs": 30, "first_start": ago(last) - timedelta(days=29), "last_start": ago(last)}
    return {"histories": {"a": History(**runs | {"last_success": ago(last)} | more)}, "deadline": 15 * MINUTE}


@pytest.mark.parametrize(
    ("pattern", "next_tick", "last", "is_missed"),
    [
        ("0 3 * * *", "15h", "9h", False),
        ("0 3 * * *", "15h", "33h", True),
        ("0 5 * * *", "17h", "9h", False),  # Changed from 03:00 after that run.
        ("0 3,9 * * *", "15h", "9h", False),
        ("0 3 * * 3", "15h", "33h", False),
    ],
)
def test_tick_that_a_boot_dropped_is_missed_and_a_changed_pattern_is_not(pattern, next_tick, last, is_missed):
    row = schedule("a", NOW + parse_duration(next_tick), pattern)
    _, findings = judge(row, timezone="UTC", **nightly(last))
    assert [(f.kind, f.since, f.repair.action) for f in findings] == [("missed-run", ago("9h"), "run-now")] * is_missed


def test_daily_job_whose_wrapper_only_logs_its_error_is_critical_that_night():
    failed = nightly("2h", last_success=ago("26h"), last_error_at=ago("2h"), last_error="503")
    assert verdicts(schedule("a", NOW + 22 * 60 * MINUTE, 86_400_000), **failed) == [("missed-run", "a", "critical")]


def test_first_long_run_with_an_open_log_row_is_not_missed():
    row = schedule("a", ago("40m"), "20 11 * * *", is_claimed=True)
    assert verdicts(row, open_since=ago("39m"), **nightly("24h 40m")) == []


ages = st.timedeltas(-timedelta(hours=2), timedelta(hours=5))
rows = st.builds(
    Row,
    id=st.uuids().map(str),
    timestamp=ages.map(lambda age: NOW - age),
    lane=st.sampled_from(["", "mail", "shop"]),
    task=st.sampled_from([None, "a", "b"]),
    event=st.sampled_from([None, "a", "cron.a", "mail"]),
    every=st.sampled_from([None, 60_000, 0, "*/5 * * * *", "13 2 * * *", "0 0 30 2 *", "nonsense"]),
    is_readable=st.booleans(),
    attempts=st.sampled_from([0, 0, 1, 9, 10, 14, 20, 10**9]),
    last_attempt=st.none() | ages.map(lambda age: NOW - abs(age)),
    is_claimed=st.booleans(),
)
outboxes = st.lists(rows, max_size=8, unique_by=lambda row: row.id)


@seeded
@given(outboxes, st.randoms(use_true_random=False))
def test_any_outbox_in_any_order_gets_one_verdict_a_row_with_distinct_ids_and_no_unasked_repair(outbox, random):
    def essence(findings):
        return {(finding.id, finding.severity, frozenset(finding.ids)) for finding in findings}

    jobs, findings = judge(*outbox)
    assert essence(findings) == essence(judge(*random.sample(outbox, len(outbox)))[1])
    blamed = [id for finding in findings for id in finding.ids]
    assert len(blamed) == len(set(blamed))
    assert len({finding.id for finding in findings}) == len(findings)
    assert len({job.key for job in jobs}) == len(jobs)
    assert {finding.job_key for finding in findings} <= {None, *(job.key for job in jobs)}
    assert {finding.caused_by for finding in findings} <= {None, *(f.id for f in findings if f.kind != "dead-letter")}
    assert all(finding.repair.safety == "confirm" for finding in findings if finding.repair)


@seeded
@given(outboxes)
def test_every_row_is_reported_if_nothing_happens_for_a_day(outbox):
    _, findings = judge(*outbox, now=NOW + timedelta(days=1))
    assert {id for finding in findings if finding.needs_attention for id in finding.ids} == {row.id for row in outbox}


@seeded
@given(outboxes, st.integers(0, 9), st.timedeltas(timedelta(0), MINUTE))
def test_rows_that_came_due_within_the_grace_raise_no_alarm(outbox, attempts, lateness):
    failed = NOW - lateness - backoff(attempts)
    fresh = [replace(row, timestamp=min(row.timestamp, NOW), attempts=attempts, last_attempt=failed) for row in outbox]
    assert judge(*fresh)[1] == []


@seeded
@given(outboxes)
def test_row_that_was_just_released_is_never_wedged_or_overdue(outbox):
    outbox = [replace(row, timestamp=min(row.timestamp, NOW)) for row in outbox]
    _, findings = judge(*outbox, released={row.id: NOW for row in outbox})
    assert {finding.kind for finding in findings} <= {"dead-letter"}
