"""A finding names only the causes that the store allows."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from msgspec import structs

from tests.schedulers.bullmq.snapshots import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    a_queue,
    add_running,
    add_schedule,
    add_waiting,
    findings_on,
)
from tests.support.cadences import cron
from unjam.base.clock import to_ms
from unjam.schedulers.bullmq.failures import STALLED, group_of
from unjam.schedulers.bullmq.postgres.reader import dropped_by_a_boot
from unjam.schedulers.bullmq.record import Record, Repeat, cadence_from
from unjam.schedulers.bullmq.snapshot import Child, Failures, Parent, Run, Running, Sighting
from unjam.schedulers.bullmq.ticks import QueueTicks

HOURLY = cadence_from("", HOUR, None)


def wording(finding):
    return " ".join([finding.summary, *finding.details, finding.advice])


def only(kind, queue):
    (finding,) = (finding for finding in findings_on(queue) if finding.kind == kind)
    return finding


@pytest.mark.parametrize(
    ("fields", "says", "never_says"),
    [
        ({}, "commandTimeout", "event loop"),
        ({"stalls": 4}, "may have run before", "event loop"),
        ({"started": NOW - HOUR}, "event loop", "commandTimeout"),
        ({"attempts_made": 1}, "event loop", "commandTimeout"),
    ],
)
def test_a_stalled_job_blames_its_handler_only_if_that_started(fields, says, never_says):
    queue, job = a_queue(), Record("1", "send", NOW - HOUR, finished=NOW - MINUTE, reason=STALLED, **fields)
    group = group_of("1", b"send", STALLED.encode())
    queue.failures = [Failures(group.kind, group, 1, [b"1"], b"1", job, job.finished)]
    said = wording(only("stalled-past-limit", queue))
    assert says in said
    assert never_says not in said


@pytest.mark.parametrize("stalls", [0, 2])
def test_a_missing_lock_is_put_down_to_a_stall_only_if_there_was_one(stalls):
    reason = "Missing lock for job 1. moveToFinished"
    queue, job = a_queue(), Record("1", "send", NOW - HOUR, NOW - HOUR, NOW - MINUTE, reason=reason, stalls=stalls)
    group = group_of("1", b"send", reason.encode())
    queue.failures = [Failures(group.kind, group, 1, [b"1"], b"1", job, job.finished)]
    assert ("event loop" in wording(only("exhausted-retries", queue))) == bool(stalls)


def test_an_active_job_that_never_started_is_not_half_done():
    queue = a_queue(running=[Running(Record("1", "send", NOW - HOUR), is_locked=False)])
    finding = only("abandoned-active", queue)
    assert (finding.summary, finding.repair.safety) == ("send was fetched and never started", "confirm")
    assert "half" not in finding.repair.stakes


@pytest.mark.parametrize(
    ("fields", "has_backlog", "may_be_blocked", "has_repair"),
    [
        ({}, True, True, False),
        ({}, False, True, True),
        ({"concurrency": 1}, True, True, True),
        ({"last_finish": NOW - MINUTE}, True, True, True),
        ({"workers": None}, True, True, True),
        ({"workers": []}, True, False, True),
    ],
)
def test_a_lost_lock_beside_a_connected_worker_may_be_a_blocked_loop(fields, has_backlog, may_be_blocked, has_repair):
    queue = a_queue(**fields)
    add_running(queue, age=HOUR, locked=False)
    if has_backlog:
        add_waiting(queue, age=HOUR)
    finding = only("abandoned-active", queue)
    assert ("event loop" in wording(finding), finding.repair is not None) == (may_be_blocked, has_repair)


@pytest.mark.parametrize(
    ("child", "fix"),
    [
        (Child("c", Record("c", finished=NOW - DAY, reason="boom")), ""),
        (Child("c", Record("c", finished=NOW - DAY, reason="boom"), other_parent="p2"), "ids of their own"),
        (Child("c", Record("c", reason="boom"), is_stranded=True), "only through the library"),
        (Child("c", None), "only through the library"),
    ],
)
def test_only_a_failed_child_gets_the_advice_on_failed_children(child, fix):
    queue = a_queue(parents=[Parent(Record("p", "pack", NOW - DAY), NOW - DAY, (child,))])
    advice = only("parent-never-ready", queue).lasting_fix
    assert (fix or "failParentOnFailure") in advice
    assert ("failParentOnFailure" in advice) == (not fix)


@pytest.mark.parametrize(
    ("release", "needs_upgrade"),
    [
        *((release, True) for release in ("5.34.9", "5.39.2", "5.41.9", "5.44.3", "5.51.0", "5.53.0")),
        *((release, False) for release in ("5.34.8", "5.40.0", "5.41.8", "5.44.4", "5.50.0", "5.53.1", "6.9.0")),
    ],
)
def test_an_interval_needs_an_upgrade_where_a_boot_can_end_it(release, needs_upgrade):
    for cadence in (HOURLY, cron("0 * * * *")):
        queue = a_queue(version=f"bullmq:{release}")
        add_schedule(queue, due=NOW - DAY, cadence=cadence, armed=False, count=4)
        said, is_affected = wording(only("scheduler-not-armed", queue)), needs_upgrade and cadence is HOURLY
        assert ("Upgrade" in said, "at every boot" in said) == (is_affected, not is_affected)
        assert "set it back" not in said


@pytest.mark.parametrize(
    ("release", "due", "is_stranded"), [("5.52.2", -1, False), ("5.52.2", 1, True), ("5.81.6", -1, True)]
)
def test_the_hash_of_a_tick_that_a_boot_replaced_is_not_stranded(release, due, is_stranded):
    queue = a_queue(version=f"bullmq:{release}")
    add_schedule(queue, due=NOW + HOUR, cadence=HOURLY, armed=due < 0, count=4)
    tick = Record(f"repeat:digest:{NOW + due * HOUR}", "digest", NOW - 2 * HOUR, member="digest")
    queue.stranded[tick.id] = Sighting(tick, ())
    assert ("stranded-job" in {finding.kind for finding in findings_on(queue)}) == is_stranded


def daily_after_a_boot(last, boot, upcoming, now, zone=None):
    """Times are hours after the midnight that begins 25 October 2025. Europe's clocks go back on the 26th."""
    start = to_ms(datetime(2025, 10, 25, tzinfo=UTC))
    last, boot, upcoming, now = (start + int(hours * HOUR) for hours in (last, boot, upcoming, now))
    queue, cadence = replace(a_queue(), now=now), cadence_from("0 12 * * *", None, zone)
    add_schedule(queue, due=upcoming, cadence=cadence, created=boot, count=1)
    queue.schedules["digest"] = structs.replace(queue.schedules["digest"], repeat=Repeat(cadence, count=5))
    queue.runs["digest"] = [Run(f"repeat:digest:{last}", last + 1000, True, repeat=Repeat(cadence, count=4), due=last)]
    queue.events.oldest = last - DAY
    return queue


@pytest.mark.parametrize(
    ("times", "is_missed"),
    [
        ((108, 131, 154, 140), True),  # Registered two hours east, where that day's run had passed.
        ((108, 131, 154, 131.5), False),  # Nothing is due yet.
        ((108, 120, 137, 136), True),  # Registered five hours west, which puts the run off.
        ((108, 120, 130, 129), False),  # Two hours east, in good time.
        ((10, 20, 35, 34.9), False),  # Berlin's clocks went back.
    ],
)
def test_ticks_that_fit_no_one_zone_show_a_skipped_run(times, is_missed):
    queue = daily_after_a_boot(*times)
    assert [(f.kind, f.evidence["cause"]) for f in findings_on(queue)] == [("missed-run", "another-zone")] * is_missed


@pytest.mark.parametrize(
    ("times", "is_dropped"),
    [((107, 115, 131, 120), False), ((10, 34.5, 35, 34.6), False), ((107, 133, 155, 140), True)],
)
def test_postgres_looks_for_a_dropped_tick_in_the_zone_of_the_last_run(times, is_dropped):
    assert bool(dropped_by_a_boot(QueueTicks(daily_after_a_boot(*times))["digest"])) == is_dropped
