"""An outbox as facts for the core. A claim has no owner, no time and no heartbeat, so only its age can be judged."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import is_later, latest
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cron import Cadence
from unjam.cron.offsets import fitted
from unjam.health.limits import limit_for
from unjam.model.facts import (
    ALWAYS,
    NO_LAG,
    ActiveRun,
    Dispatcher,
    DueWork,
    Expected,
    Facts,
    Gap,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
)
from unjam.schedulers.cap import ATTEMPTS
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.snapshot import OutboxSnapshot, Row, backoff

HOUR = timedelta(hours=1)
SHARE_OF_GAP = 0.9
KEEPS_FAILURES = Retention(failures_since=ALWAYS)  # A row counts its attempts until one succeeds.
MAY_BE_RUNNING = (
    "It is due, and may be running: cds 9 does not show that on this database. "
    "Look in the application's log, or lower the job's max_runtime."
)


def facts_of(outbox: Outbox) -> Facts[OutboxSnapshot]:
    snapshot, now = outbox.snapshot, outbox.snapshot.now
    # Of the copies of one schedule, the one that is furthest behind stands for all.
    by_key = grouped(sorted(snapshot.rows, key=lambda row: (row.first_due, row.id)), outbox.key)
    by_lane = grouped(snapshot.rows, lambda row: row.lane) or {"": []}
    due = grouped((row for row in outbox.waiting if row.due <= now), lambda row: row.lane)
    unseen = {lane: longest_unseen_run(rows, outbox) for lane, rows in due.items()}
    schedules = [
        schedule_of(rows[0], key, unseen.get(rows[0].lane, NO_LAG), outbox) for key, rows in by_key.items() if key
    ]
    return Facts(
        now=now,
        checked=[],
        schedules=schedules,
        runs=[run_of(row, outbox) for row in snapshot.rows if outbox.is_running(row)],
        dispatchers=[runner_of(lane, rows, due.get(lane, []), outbox) for lane, rows in by_lane.items()],
        expected=list(logged_without_row(outbox)) if snapshot.is_complete else [],
        not_checked=list(map(Gap, blind_spots(outbox, schedules))),
        hides_repairs=True,
        extra=snapshot,
    )


def longest_unseen_run(due: list[Row], outbox: Outbox) -> timedelta:
    """Returns how long a lane's due rows may wait because one of their schedules is running, where that is hidden."""
    runs = (run_of(row, outbox) for row in due if row.is_schedule and outbox.hides_runs)
    return max((limit_for(run, outbox.source, run.queue or None, None).duration for run in runs), default=NO_LAG)


def schedule_of(row: Row, key: str, unseen_run: timedelta, outbox: Outbox) -> Schedule:
    log, cadence = outbox.snapshot.logs.get(outbox.name(row) or ""), outbox.cadence(row)
    is_running, is_broken = outbox.is_running(row), outbox.is_dead(row) or outbox.is_moved_wedge(row)
    timetable = cadence and fitted(cadence, row.timestamp)
    following = timetable.next_after(outbox.snapshot.now) if timetable and is_running else None
    return Schedule(
        key=key,
        name=outbox.name(row) or row.id,
        queue=row.lane,
        cadence=cadence,
        timetable=timetable,
        next_due=None if is_broken else following if is_running else row.due,
        missed_from=row.first_due,
        stop=Stop(state="broken") if is_broken else None,
        history=replace(log or RunHistory(retention=KEEPS_FAILURES), runs=tuple(runs_of(row, log, outbox))),
        retry_at=row.due if row.attempts and not is_running else None,
        extra_runs=sum(id.endswith(row.mark) for id in outbox.snapshot.extra_runs),
        lag=outbox.lag(row) + unseen_run,
        doubt=MAY_BE_RUNNING if unseen_run and outbox.is_overdue(row) else "",
        is_read=row.is_readable or is_broken,
        is_new=not row.is_schedule,
        uses_log=log is not None,
        is_permanent=row.is_schedule,
        can_run_now=row.is_schedule,
    )


def runs_of(row: Row, log: RunHistory | None, outbox: Outbox) -> Iterator[Run]:
    """Yields the runs that the log and the row show. A logged failure counts as due at its start."""
    for run in log.runs if log else ():
        yield replace(run, due=run.started if run.outcome == "failed" else None)
    if tick := log and dropped_tick(row, outbox.cadence(row), log):
        yield Run(outcome="dropped", due=tick)
    if row.attempts:
        logged = next((run.error for run in log.failures), None) if log else None
        yield Run(outcome="retrying", ended=row.last_attempt, error=row.last_error or logged)
    elif not log and row.timestamp > outbox.snapshot.now and (ended := outbox.last_end(row)):
        yield Run(outcome="sent", started=ended)


def logged_without_row(outbox: Outbox) -> Iterator[Expected]:
    """Yields the logged jobs that have no row, if a last-run table or `expect` lists them."""
    rows = outbox.snapshot.rows
    present, has_schedules = set(map(outbox.name, rows)), any(row.is_schedule for row in rows)
    for name, log in outbox.snapshot.logs.items():
        is_expected, belongs_there = name in outbox.source.expect, has_schedules and log.listed_in
        if name not in present and (log.listed_in or is_expected):
            yield Expected(
                schedule=Schedule(key=name, name=name, history=log, uses_log=True, is_permanent=False),
                known_from=log.listed_in or "configuration",
                certainty="sure" if is_expected or (belongs_there and log.last_sign) else "likely",
                since=log.last_sign,
                may_run_otherwise=not belongs_there,
            )


def dropped_tick(row: Row, cadence: Cadence | None, history: RunHistory) -> datetime | None:
    """Finds a tick that the run log lacks although the row is past it, as after a boot that scheduled the task again.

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
    due = retry if retry and outbox.is_ahead(row) else row.due
    return ActiveRun(
        id=row.id,
        job=outbox.name(row),
        schedule=outbox.key(row),
        queue=row.lane,
        started=max(due, row.held_after or due),
        due=row.first_due,
        is_retry=row.attempts > 0,
        is_start_exact=False,
        owner="alive" if row.is_locked else "unknown",
        holds="schedule" if row.is_claimed else "slot",  # A lock goes with its process, so it cannot be a wedge.
        durations=outbox.history(row).durations,
        lag=outbox.lag(row),
    )


def runner_of(lane: str, rows: list[Row], due: list[Row], outbox: Outbox) -> Dispatcher:
    """Describes what runs a lane. It does not poll, so it can be up and still leave a row that it has no timer for."""
    left, unseen_run = outbox.snapshot.fronts.get(lane), longest_unseen_run(due, outbox)
    claimed = (row.first_due for row in rows if row.is_claimed and not outbox.is_ahead(row))
    return Dispatcher(
        key=lane,
        name=lane or None,
        due=[due_work(row, outbox.lag(row) + unseen_run, outbox) for row in due],
        front=left or latest(*claimed),
        last_seen=outbox.last_ticks.get(lane, (None, None))[0],
        is_moving=left is not None,
        may_idle=True,
    )


def due_work(row: Row, lag: timedelta, outbox: Outbox) -> DueWork:
    return DueWork(id=row.id, job=outbox.name(row), schedule=outbox.key(row), since=row.due, count=row.count, lag=lag)


def blind_spots(outbox: Outbox, schedules: list[Schedule]) -> Iterator[str]:
    snapshot = outbox.snapshot
    if unreadable := [row for row in snapshot.rows if not row.is_readable]:
        rows, names = counted(sum(row.count for row in unreadable), "outbox row"), [r.task or r.id for r in unreadable]
        yield f"{rows} with unreadable JSON in msg, which makes the application exit: {listed(names)}."
    if zoneless := [s.name for s in schedules if (c := s.cadence) and not (c.zone or c.zone_free or c.problem)]:
        yield f"The time zone of {listed(zoneless)} is not stored, so unjam guessed it. Set it with --timezone."
    if outbox.source.option(ATTEMPTS) is None and any(row.attempts for row in snapshot.rows):
        yield f"maxAttempts is not stored, so unjam assumed {outbox.max_attempts}. Set it with --max-attempts."
    if outbox.hides_runs:
        yield f"On this database, cds {snapshot.release} does not show whether a due row is running."
    if snapshot.holds_markers:
        yield "This is the provider's outbox (t0), which has no jobs: scan each tenant's database too."
    elif snapshot.tenant:
        yield f"This is the outbox of the tenant {snapshot.tenant}. Each other tenant has its own."
