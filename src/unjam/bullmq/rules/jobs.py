"""A row for every schedule."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from unjam.bullmq.keys import due_time_in, series_of
from unjam.bullmq.rules.case import SYSTEM, Case, moment
from unjam.bullmq.rules.due import Due, late_work
from unjam.bullmq.rules.schedules import first_missed
from unjam.bullmq.snapshot import HOUR, Schedule
from unjam.catalogue import JobStatus
from unjam.clock import from_ms
from unjam.report import Job, Tally


def jobs_of(case: Case, *, is_halted: bool) -> Iterator[Job]:
    """`is_halted`: a finding says that the queue does not move, so a late tick is not just waiting its turn."""
    late = {due.job.record.member: due for due in reversed(late_work(case, with_grace=not is_halted))}
    activity = activity_by_member(case)
    for member, schedule in case.queue.schedules.items():
        upcoming = next_run(case, schedule)
        missed_from = late[member].since if member in late else None
        if member in case.queue.unarmed and not case.has_ended(schedule) and upcoming is None:
            missed_from = first_missed(case, schedule)
        is_overdue = missed_from is not None and missed_from <= case.now
        yield job_row(
            case,
            member,
            status=status_of(case, schedule, late.get(member), is_halted=is_halted),
            next_run=moment(upcoming),
            overdue_since=moment(missed_from) if is_overdue else None,
            missed_runs=case.runs_due_since(member, missed_from) if missed_from and is_overdue else 0,
            activity=activity.get(member, {}),
            can_run_now=not schedule.is_legacy or bool(kept_ticks(case, member)),
        )


def job_row(case: Case, member: str, **fields: Any) -> Job:
    success, failure = (case.ticks.last_run(member, succeeded=succeeded) for succeeded in (True, False))
    return Job(
        source=case.source.name,
        queue=case.queue.name.name,
        name=case.schedule_name(member),
        key=case.queue.name.base + member,
        system=SYSTEM,
        cadence=case.cadence_of(member),
        last_success=moment(success.finished) if success else None,
        last_error=failure.reason if failure else None,
        last_error_at=moment(failure.finished) if failure else None,
        permanent=case.has_permanent_schedules,
        **fields,
    )


def next_run(case: Case, schedule: Schedule) -> int | None:
    """The armed tick's time. The score in `repeat` can name a tick that has run, or one that is lost."""
    queued = case.ticks.queued.get(schedule.member, ())
    times = [job.due or due_time_in(job.record.id) for job in queued if series_of(job.record.id)]
    if times:
        return min(times)
    return None if schedule.member in case.queue.unarmed or case.ticks.has_ended(schedule) else schedule.score


def status_of(case: Case, schedule: Schedule, late: Due | None, *, is_halted: bool) -> JobStatus:
    runs = case.ticks.runs.get(schedule.member)
    if case.has_ended(schedule):
        return "ended"
    if any(run.is_locked for run in case.ticks.running.get(schedule.member, ())):
        return "running"
    if late:
        return "overdue" if is_halted else "waiting"
    return "failing" if runs and not runs[0].succeeded else "ok"


def kept_ticks(case: Case, member: str) -> tuple[str, ...]:
    """Those whose data an extra run could copy, newest first."""
    finished = [run.id for run in case.ticks.runs.get(member, ()) if run.is_kept and run.repeat]
    return (*(tick.id for tick in case.ticks.live_ticks(member) if tick.created), *finished)


def activity_by_member(case: Case) -> dict[str, dict[datetime, Tally]]:
    """Records and events each miss some runs, so each hour takes the higher count."""
    queue = case.queue
    counts = queue.activity | queue.failures.activity | queue.events.activity
    activity: dict[str, dict[datetime, Tally]] = {}
    for series, hour, _ in counts:
        tally = Tally(counts[series, hour, True], counts[series, hour, False])
        activity.setdefault(case.ticks.member_of(series), {})[from_ms(hour * HOUR)] = tally
    return activity
