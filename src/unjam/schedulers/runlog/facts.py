"""Run logs and guarded jobs as facts for the core."""

from collections.abc import Iterator
from datetime import datetime

from unjam.base.clock import latest
from unjam.model.facts import ActiveRun, Facts, Gap, RunHistory, Schedule
from unjam.schedulers.runlog.snapshot import GuardedJob, OpenRun, RunLogSnapshot
from unjam.settings.source import Source


def facts_of(log: RunLogSnapshot, source: Source) -> Facts[RunLogSnapshot]:
    open_since = {run.job: run.started for run in sorted(log.open_runs, key=lambda run: run.started)}
    histories = {name: history.as_facts(open_since.get(name)) for name, history in log.histories.items()}
    return Facts(
        now=log.now,
        checked=log.tables,
        schedules=[schedule_of(name, history, log, source) for name, history in histories.items()],
        runs=list(runs_of(log, histories)),
        not_checked=list(map(Gap, log.not_checked)),
        extra=log,
    )


def schedule_of(name: str, history: RunHistory, log: RunLogSnapshot, source: Source) -> Schedule:
    job = log.guarded.get(name)
    return Schedule(
        key=name,
        name=name,
        cadence=job.cadence if job else None,
        state="active" if job and job.cadence else "logged",
        next_due=next_due(job, history, log.now, source) if job else None,
        history=history,
        is_log=job is None,
        is_permanent=False,  # Logs are pruned, and a guard's row goes only when someone retires the job.
    )


def runs_of(log: RunLogSnapshot, histories: dict[str, RunHistory]) -> Iterator[ActiveRun]:
    """A lease is evidence of life or death. Without one, only age can tell."""
    for run in log.open_runs:
        if not is_leased(run, log.now):
            yield ActiveRun(
                id=run.id,
                job=run.job,
                schedule=run.job,
                started=run.started,
                owner="dead" if run.is_guarded else "unknown",
                holds="record",
                durations=histories.get(run.job or "", RunHistory()).durations,
                scope=run.table,
            )
    for job in log.guarded.values():
        if job.is_running(log.now) and job.last_start:
            durations = histories.get(job.name, RunHistory()).durations
            yield ActiveRun(
                id=job.run_id or "",
                job=job.name,
                schedule=job.name,
                started=job.last_start,
                owner="alive",
                durations=durations,
            )


def is_leased(run: OpenRun, now: datetime) -> bool:
    return run.lease_until is not None and run.lease_until >= now


def next_due(job: GuardedJob, history: RunHistory, now: datetime, source: Source) -> datetime | None:
    """Ticks that fall into a run are skipped by design, so this counts from the end of the last one."""
    if job.cadence is None or job.last_start is None:
        return None
    busy_until = latest(job.last_start, history.last_sign, now if job.is_running(now) else job.lease_until)
    due = job.cadence.next_after(busy_until or job.last_start)
    following = due and job.cadence.next_after(due)
    if not (job.cadence.pattern and due and following):
        return due
    # A scheduler whose clock is ahead of the database's starts a tick just before it is due.
    was_started_early = due - job.last_start < min(source.grace_for(job.name), (following - due) / 2)
    return following if was_started_early else due
