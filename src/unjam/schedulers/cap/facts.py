"""An outbox as facts for the core. A claim has no owner, no time and no heartbeat, so only its age can be judged."""

from collections.abc import Iterator

from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cron.offsets import fitted
from unjam.health.missing import logged_without_schedule
from unjam.model.facts import ActiveRun, DueWork, Facts, Gap, Queue, Schedule
from unjam.schedulers.cap import ATTEMPTS
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.snapshot import OutboxSnapshot, Row


def facts_of(outbox: Outbox) -> Facts[OutboxSnapshot]:
    snapshot, now = outbox.snapshot, outbox.snapshot.now
    schedules = [schedule_of(row, key, outbox) for row in snapshot.rows if (key := outbox.key(row))]
    due = grouped((row for row in outbox.waiting if row.due <= now), lambda row: row.lane)
    present = set(map(outbox.name, snapshot.rows))
    others = {name: log for name, log in snapshot.logs.items() if snapshot.is_complete and name not in present}
    has_schedules = any(row.is_schedule for row in snapshot.rows)
    return Facts(
        now=now,
        checked=[],
        schedules=schedules,
        runs=[run_of(row, outbox) for row in snapshot.rows if row.is_in_flight],
        queues=[queue_of(lane, due.get(lane, []), outbox) for lane in {row.lane: 0 for row in snapshot.rows}],
        expected=list(logged_without_schedule(others, outbox.source, now, has_schedules=has_schedules)),
        not_checked=list(map(Gap, blind_spots(outbox, schedules))),
        hides_repairs=True,
        extra=snapshot,
    )


def schedule_of(row: Row, key: str, outbox: Outbox) -> Schedule:
    history, cadence = outbox.history(row), outbox.cadence(row)
    timetable = cadence and fitted(cadence, row.timestamp)
    if row.attempts and not is_later(history.last_error_at, row.last_attempt):
        history = replace(history, last_error=row.last_error or history.last_error, last_error_at=row.last_attempt)
    return Schedule(
        key=key,
        name=outbox.name(row) or row.id,
        queue=row.lane,
        cadence=cadence,
        timetable=timetable,
        state="broken" if outbox.is_dead(row) else "active" if row.is_readable else "unknown",
        next_due=(timetable.next_after(outbox.snapshot.now) if timetable else None) if row.is_in_flight else row.due,
        missed_from=row.timestamp,
        retry_at=row.due if row.attempts and not row.is_in_flight else None,
        extra_runs=sum(id.endswith(row.mark) for id in outbox.snapshot.extra_runs),
        lag=outbox.lag(row),
        history=replace(history, failure_streak=max(history.failure_streak, min(row.attempts, 1))),
        uses_log=history.is_logged,
        is_permanent=row.is_schedule,
        can_run_now=row.is_schedule,
    )


def run_of(row: Row, outbox: Outbox) -> ActiveRun:
    return ActiveRun(
        id=row.id,
        job=outbox.name(row),
        schedule=outbox.key(row),
        queue=row.lane,
        started=row.due,
        due=row.timestamp,
        is_retry=row.attempts > 0,
        is_start_exact=False,
        owner="alive" if row.is_locked else "unknown",
        holds="schedule",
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
    if snapshot.holds_markers:
        yield "This is the provider's outbox (t0), which holds only markers: scan each tenant's database too."
    elif snapshot.tenant:
        yield f"This is the outbox of the tenant {snapshot.tenant}; each other tenant has its own."
