"""An outbox as facts for the core. A claim has no owner, no time and no heartbeat, so only its age can be judged."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import earliest, is_later
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cron import Cadence
from unjam.cron.offsets import fitted
from unjam.health.missing import logged_without_schedule
from unjam.model.facts import ActiveRun, DueWork, Facts, Gap, Queue, RunHistory, Schedule
from unjam.schedulers.cap import ATTEMPTS
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.snapshot import OutboxSnapshot, Row, backoff

HOUR = timedelta(hours=1)
SHARE_OF_GAP = 0.9


def facts_of(outbox: Outbox) -> Facts[OutboxSnapshot]:
    snapshot, now = outbox.snapshot, outbox.snapshot.now
    # Of the copies of one schedule, the one that is furthest behind stands for all.
    by_key = grouped(sorted(snapshot.rows, key=lambda row: (row.first_due, row.id)), outbox.key)
    schedules = [schedule_of(rows[0], key, outbox) for key, rows in by_key.items() if key]
    due = grouped((row for row in outbox.waiting if row.due <= now), lambda row: row.lane)
    present = set(map(outbox.name, snapshot.rows))
    others = {name: log for name, log in snapshot.logs.items() if snapshot.is_complete and name not in present}
    has_schedules = any(row.is_schedule for row in snapshot.rows)
    return Facts(
        now=now,
        checked=[],
        schedules=schedules,
        runs=[run_of(row, outbox) for row in snapshot.rows if outbox.is_running(row)],
        queues=[queue_of(lane, due.get(lane, []), outbox) for lane in {row.lane: 0 for row in snapshot.rows}],
        expected=list(logged_without_schedule(others, outbox.source, now, has_schedules=has_schedules)),
        not_checked=list(map(Gap, blind_spots(outbox, schedules))),
        hides_repairs=True,
        extra=snapshot,
    )


def schedule_of(row: Row, key: str, outbox: Outbox) -> Schedule:
    history, cadence = outbox.history(row), outbox.cadence(row)
    timetable = cadence and fitted(cadence, row.timestamp)
    is_running, failing_since = outbox.is_running(row), history.failing_since if history.failure_streak else None
    history = replace(history, owed_since=earliest(failing_since, dropped_tick(row, cadence, history)))
    if row.attempts and not is_later(history.last_error_at, row.last_attempt):
        history = replace(history, last_error=row.last_error or history.last_error, last_error_at=row.last_attempt)
    return Schedule(
        key=key,
        name=outbox.name(row) or row.id,
        queue=row.lane,
        cadence=cadence,
        timetable=timetable,
        state="broken"
        if outbox.is_dead(row) or outbox.is_moved_wedge(row)
        else "active"
        if row.is_readable
        else "unknown",
        next_due=(timetable.next_after(outbox.snapshot.now) if timetable else None) if is_running else row.due,
        missed_from=row.first_due,
        retry_at=row.due if row.attempts and not is_running else None,
        extra_runs=sum(id.endswith(row.mark) for id in outbox.snapshot.extra_runs),
        lag=outbox.lag(row),
        history=replace(history, failure_streak=max(history.failure_streak, min(row.attempts, 1))),
        uses_log=history.is_logged,
        is_permanent=row.is_schedule,
        can_run_now=row.is_schedule,
    )


def dropped_tick(row: Row, cadence: Cadence | None, history: RunHistory) -> datetime | None:
    """A tick that the run log lacks although the row is past it, as after a boot that scheduled the task again.

    The pattern may have been changed since, so the tick must also be about as far from the last run as is usual.
    """
    start = history.last_start or history.last_success
    if not (cadence and cadence.pattern and start and history.last_success) or cadence.problem:
        return None
    if not (cadence.zone or cadence.zone_free or cadence.pattern.split()[-4].isdecimal()):
        return None  # Several offsets from UTC fit the row.
    timetable = fitted(cadence, row.timestamp)
    if history.usual_gap is None and is_later(timetable.next_after(start - HOUR), start):
        return None
    tick = timetable.next_after(max(history.last_success, start + (history.usual_gap or timedelta(0)) * SHARE_OF_GAP))
    return tick if tick and tick < row.timestamp else None


def run_of(row: Row, outbox: Outbox) -> ActiveRun:
    retry = row.last_attempt and row.last_attempt + backoff(row.attempts)
    return ActiveRun(
        id=row.id,
        job=outbox.name(row),
        schedule=outbox.key(row),
        queue=row.lane,
        started=retry if retry and outbox.is_ahead(row) else row.due,
        due=row.first_due,
        is_retry=row.attempts > 0,
        is_start_exact=False,
        owner="alive" if row.is_locked else "unknown",
        holds="schedule" if row.is_claimed else "slot",  # A lock goes with its process, so it cannot be a wedge.
        durations=outbox.history(row).durations,
        lag=outbox.lag(row),
    )


def queue_of(lane: str, rows: list[Row], outbox: Outbox) -> Queue:
    due = [
        DueWork(id=r.id, job=outbox.name(r), schedule=outbox.key(r), since=r.due, count=r.count, lag=outbox.lag(r))
        for r in rows
    ]
    front, (last_tick, _) = outbox.snapshot.fronts.get(lane), outbox.last_ticks.get(lane, (None, None))
    return Queue(key=lane, name=lane or None, due=due, is_in_order=True, front=front, last_tick=last_tick)


def blind_spots(outbox: Outbox, schedules: list[Schedule]) -> Iterator[str]:
    snapshot = outbox.snapshot
    if unreadable := [row for row in snapshot.rows if not row.is_readable]:
        rows, names = counted(sum(row.count for row in unreadable), "outbox row"), [r.task or r.id for r in unreadable]
        yield f"{rows} with unreadable JSON in msg, on which the application exits: {listed(names)}."
    if zoneless := [s.name for s in schedules if (c := s.cadence) and not (c.zone or c.zone_free or c.problem)]:
        yield (
            f"The time zone of {listed(zoneless)} is not stored: missed runs are counted by the offset that fits the "
            "due time. --timezone sets it."
        )
    if outbox.source.option(ATTEMPTS) is None and any(row.attempts for row in snapshot.rows):
        yield f"maxAttempts is not stored and is taken as {outbox.max_attempts}; --max-attempts sets it."
    if outbox.is_before_cds_10 and not snapshot.shows_locks:
        yield f"cds {snapshot.release} does not mark a row that is running, so a long run looks overdue here."
    if snapshot.holds_markers:
        yield "This is the provider's outbox (t0), which holds only markers: scan each tenant's database too."
    elif snapshot.tenant:
        yield f"This is the outbox of the tenant {snapshot.tenant}; each other tenant has its own."
