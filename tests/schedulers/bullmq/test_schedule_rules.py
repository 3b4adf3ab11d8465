from dataclasses import replace
from datetime import timedelta

import pytest

from tests.schedulers.bullmq.snapshots import (
    DAY,
    EVERY_TEN_MINUTES,
    HOUR,
    MINUTE,
    NOW,
    a_queue,
    add_schedule,
    findings_on,
    rules_for,
    verdict_on,
    verdicts,
)
from tests.support.cadences import cron
from unjam.base.clock import from_ms, to_ms
from unjam.cron import Cadence
from unjam.schedulers.bullmq.failures import group_of
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX
from unjam.schedulers.bullmq.record import Record, Repeat
from unjam.schedulers.bullmq.snapshot import Chain, Failures, Queued, Run, Running
from unjam.schedulers.bullmq.ticks import QueueTicks


@pytest.mark.parametrize(
    ("cadence", "settings", "safety"),
    [
        (Cadence(every=timedelta(hours=1)), {}, "safe"),
        (cron("*/5 * * * *"), {}, "safe"),
        (cron("0 2 * * *", zone="Europe/Berlin"), {}, "safe"),
        (cron("0 2 * * *"), {"timezone": "Asia/Tokyo"}, "safe"),
        (cron("0 2 * * *"), {}, "confirm"),
        (cron("0 * * * *"), {}, "confirm"),
    ],
)
def test_arming_is_safe_only_when_no_guess_at_the_zone_is_needed(cadence, settings, safety):
    queue = a_queue()
    queue.version = "bullmq:5.81.6"
    due = to_ms(replace(cadence, zone=cadence.zone or settings.get("timezone")).next_after(from_ms(NOW - 2 * DAY)))
    add_schedule(queue, due=due, cadence=cadence, armed=False, count=4)
    stored = {"pattern": cadence.pattern, "tz": cadence.zone, "every": cadence.every and to_ms(cadence.every), "ic": 4}
    definition = {name: str(value) for name, value in stored.items() if value}
    definition |= {"offset": "0"} if cadence.every else {}
    queue.chains = dict.fromkeys(queue.schedules, Chain(definition, ""))
    (finding,) = findings_on(queue, **settings)
    assert (finding.kind, finding.severity, finding.repair.safety) == ("scheduler-not-armed", "critical", safety)


@pytest.mark.parametrize(
    ("ticks", "is_doubled"),
    [
        ([(-900, 100), (-890, 110)], True),
        ([(-1005, -5), (-1002, -2)], True),  # They have just become due.
        ([(10, 1010), (20, 1020)], True),  # They were armed while the queue was read.
        ([(-1005, -5), (-2, 995)], False),  # One follows the other.
    ],
)
def test_two_ticks_that_were_ahead_at_the_same_time_are_two_chains(ticks, is_doubled):
    queue = a_queue()
    for created, due in ticks:
        add_schedule(queue, created=NOW + created, due=NOW + due)
    assert verdicts(queue) == [("duplicate-scheduler", "warning")] * is_doubled


def test_old_tick_that_is_retried_by_hand_is_no_second_chain():
    queue, due = a_queue(), NOW - HOUR
    add_schedule(queue, created=NOW - MINUTE, due=NOW + MINUTE)
    tick = Record(f"repeat:digest:{due}", "digest", due - MINUTE, member="digest", planned=due)
    queue.queued.append(Queued(tick, "delayed", NOW))  # As one that moved while it was read.
    assert "duplicate-scheduler" not in dict(verdicts(queue))


@pytest.mark.parametrize(("count", "status"), [(1, "running"), (8, "overdue")])
def test_tick_that_a_boot_armed_does_not_make_a_late_first_attempt_a_retry(count, status):
    queue, daily, due = a_queue(), cron("0 8 * * *", zone="UTC"), NOW - 2 * HOUR
    add_schedule(queue, cadence=daily, created=NOW - 11 * MINUTE, due=due + DAY, count=count)
    times = {"created": due - DAY, "planned": due, "delay": DAY, "started": NOW - 10 * MINUTE}
    tick = Record(f"repeat:digest:{due}", "digest", member="digest", starts=1, repeat=Repeat(daily, count=7), **times)
    queue.running.append(Running(tick, True, False))
    assert verdict_on(queue).jobs[0].status == status


def test_a_dead_schedule_counts_its_missed_runs_and_has_no_next():
    queue = a_queue()
    add_schedule(queue, due=NOW - HOUR, armed=False)
    (job,) = verdict_on(queue).jobs
    assert (job.missed_runs, job.next_run) == (7, None)


def test_a_legacy_schedule_without_a_kept_tick_may_have_ended_and_has_no_repair():
    queue = a_queue()
    add_schedule(queue, due=NOW - HOUR, armed=False, legacy=True)
    (finding,) = findings_on(queue)
    assert (finding.severity, finding.repair) == ("warning", None)


@pytest.mark.parametrize("end", [{"limit": 2, "count": 2}, {"end": NOW - MINUTE}, {"end": NOW + MINUTE}])
def test_a_schedule_with_no_run_left_has_ended(end):
    queue = a_queue()
    add_schedule(queue, due=NOW - HOUR, armed=False, **end)
    verdict = verdict_on(queue)
    assert (verdict.findings, verdict.jobs[0].status) == ((), "ended")


def test_an_unreadable_pattern_is_said_and_judged_by_its_tick():
    queue = a_queue()
    add_schedule(queue, due=NOW + HOUR, cadence=cron("every tuesday"))
    verdict = verdict_on(queue)
    assert verdict.findings == ()
    assert "digest" in verdict.sources[0].not_checked[0]


def failing(numbers, *, age=MINUTE, armed_number=None):
    """A schedule whose ticks with these numbers, newest first, are kept as failed."""
    queue = a_queue()
    picked_up = NOW - (MINUTE if armed_number else age) - 1
    add_schedule(queue, due=NOW + MINUTE, created=picked_up, count=armed_number or numbers[0] + 1)
    times = [NOW - age - place * HOUR for place in range(len(numbers))]
    runs = [
        Run(f"repeat:digest:{at}", at, False, "boom", Repeat(count=n)) for at, n in zip(times, numbers, strict=True)
    ]
    queue.runs["digest"] = runs
    newest = Record(runs[0].id, "digest", finished=times[0], reason="boom", member="digest")
    group = group_of(newest.id, b"digest", b"boom")
    tally = Failures(group.kind, group, len(runs), [run.id.encode() for run in runs], newest=newest, since=times[-1])
    queue.failures.append(tally)
    return queue


@pytest.mark.parametrize(
    ("queue", "severity"),
    [
        (failing([9, 8, 7]), "critical"),
        (failing([9, 8, 7], age=6 * DAY), "critical"),
        (failing([9, 8]), "warning"),
        (failing([9, 5, 2]), "warning"),
        (failing([9, 8, 7], armed_number=15), "warning"),
        (failing([9], age=2 * DAY), "info"),
    ],
    ids=["three", "three-of-a-weekly-job", "two", "unkept-successes-between", "unkept-successes-since", "old"],
)
def test_failures_are_critical_when_they_are_a_schedules_last_three_runs(queue, severity):
    assert verdicts(queue, deadline=timedelta(days=30)) == [("exhausted-retries", severity)]


@pytest.mark.parametrize(("numbers", "in_a_row"), [([9, 8, 7, 6], 4), ([9, 8, 7, 2], 3), ([9, 8, 2], 2), ([9, 5], 1)])
def test_a_miss_begins_with_the_failures_that_are_known_to_follow_each_other(numbers, in_a_row):
    queue = failing(numbers)
    (schedule,) = rules_for(queue).facts.schedules
    assert schedule.history.failures[0].due == from_ms(queue.runs["digest"][in_a_row - 1].finished)


@pytest.mark.parametrize(("booted_after", "is_in_a_row"), [(MINUTE, True), (30 * DAY, False)])
def test_failures_before_a_boot_join_a_later_one_only_if_no_run_was_due_between(booted_after, is_in_a_row):
    queue, last = a_queue(), NOW - 2 * MINUTE - booted_after
    add_schedule(queue, due=NOW + MINUTE, created=last + booted_after, count=1)
    ticks = {last - place * 10 * MINUTE: Repeat(EVERY_TEN_MINUTES, count=9 - place) for place in range(3)}
    queue.runs["digest"] = [Run(f"repeat:digest:{at}", at, False, "boom", repeat) for at, repeat in ticks.items()]
    queue.runs["digest"].append(Run(f"{EXTRA_RUN_PREFIX}digest:{NOW - MINUTE}", NOW - MINUTE, False, "boom"))
    assert QueueTicks(queue)["digest"].keeps_failing is is_in_a_row


@pytest.mark.parametrize(
    ("ticks", "in_a_row"),
    [([(2, 5 * MINUTE), (1, 15 * MINUTE)], 2), ([(2, 5 * MINUTE), (1, 21 * DAY)], 1), ([(2, 0), (2, 10 * MINUTE)], 2)],
    ids=["one-boot", "another-boot", "a-number-twice"],
)
def test_numbers_join_failures_only_if_the_earlier_can_have_armed_the_later(ticks, in_a_row):
    queue = a_queue()
    add_schedule(queue, due=NOW + MINUTE, created=NOW - ticks[0][1], count=3)
    queue.runs["digest"] = [
        Run(f"repeat:digest:{NOW - age}", NOW - age, False, "boom", Repeat(count=n), created=NOW - age - 10 * MINUTE)
        for n, age in ticks
    ]
    assert len(QueueTicks(queue)["digest"].latest_failures) == in_a_row


def test_failed_tick_that_waits_for_its_retry_in_a_paused_queue_is_one_fault():
    queue, due = a_queue(), NOW - 6 * HOUR
    queue.is_paused, queue.counts["paused"] = True, 1
    add_schedule(queue, cadence=cron("0 4 * * *", zone="UTC"), due=due + DAY, created=due, count=6)
    tick = Record(f"repeat:digest:{due}", "digest", due - DAY, member="digest", planned=due, attempts_made=1)
    queue.queued.append(Queued(tick, "paused"))
    assert [finding.kind for finding in findings_on(queue) if not finding.caused_by] == ["queue-paused"]


@pytest.mark.parametrize(("armed_number", "is_missed"), [(6, True), (200, False)])
def test_old_tick_that_runs_again_is_owed_unless_later_ones_left_no_trace(armed_number, is_missed):
    queue, due = a_queue(), NOW - 2 * DAY
    add_schedule(queue, due=NOW + MINUTE, created=NOW - MINUTE, count=armed_number)
    times, repeat = {"created": due - MINUTE, "planned": due, "started": NOW - 1000}, Repeat(EVERY_TEN_MINUTES, count=5)
    tick = Record(f"repeat:digest:{due}", member="digest", starts=2, repeat=repeat, removes_itself=True, **times)
    queue.running.append(Running(tick, True))
    assert any(finding.schedules for finding in findings_on(queue)) is is_missed


@pytest.mark.parametrize(
    ("age", "severity"), [(20 * MINUTE, "warning"), (61 * MINUTE, "critical"), (2 * DAY, "critical")]
)
def test_one_failed_run_turns_critical_after_four_deadlines(age, severity):
    assert verdicts(failing([9], age=age)) == [("exhausted-retries", severity)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Order 48151 was not found", "Order 7 was not found"),
        ("cart_01MAPWW5SBYB261W2RA7XN776H is locked", "cart_01JBCD0000000000000000000X is locked"),
        ("no row f6a3ec1d-f167-4aaf-9010-1711835ac529", "no row abcdefab-abcd-4bcd-abcd-abcdefabcdef"),
        ("connect ECONNREFUSED 10.0.0.1:5432", "connect ECONNREFUSED 10.0.0.22:5432"),
        ("ann@example.com bounced", "bo.b+x@example.org bounced"),
    ],
)
def test_reasons_that_differ_only_in_ids_and_numbers_are_one_group(one, other):
    assert group_of("1", b"sync", one.encode()) == group_of("2", b"sync", other.encode())


def test_different_reasons_and_different_jobs_are_different_groups():
    groups = {group_of("1", name, reason) for name in (b"sync", b"mail") for reason in (b"timeout", b"refused")}
    assert len(groups) == 4


def test_a_legacy_schedule_whose_last_run_left_no_record_is_unproved_and_a_fault_if_expected():
    queue = a_queue()
    add_schedule(queue, due=NOW - HOUR, armed=False, legacy=True)
    queue.events.runs["digest"] = [Run(f"repeat:digest:{NOW - HOUR}", NOW - HOUR, True, is_kept=False)]
    verdict = verdict_on(queue)
    assert ([finding.severity for finding in verdict.findings], verdict.jobs[0].status) == (["info"], "unproved")
    assert "`expect`" in verdict.jobs[0].to_prove
    assert verdicts(queue, expect=("digest",)) == [("scheduler-not-armed", "warning")]
