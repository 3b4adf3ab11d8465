"""Judges run logs: which open runs are orphans, and which guarded jobs hang or are no longer started."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from unjam.catalogue import JobStatus
from unjam.clock import format_duration, format_relative
from unjam.report import MOST_IDS, Finding, Job, Repair
from unjam.runlog.snapshot import INTERRUPTED, GuardedJob, History, OpenRun, RunLogSnapshot, latest, shown
from unjam.settings.source import DEFAULT_MAX_RUNTIME, Source
from unjam.text import counted, listed

SYSTEM = "runlog"


@dataclass(frozen=True)
class Closing:
    runs: Sequence[OpenRun]


def limit_for(source: Source, job: str | None) -> timedelta:
    limit = source.max_runtime_for(job)
    return DEFAULT_MAX_RUNTIME if limit is None else limit


def is_orphan(run: OpenRun, source: Source, now: datetime) -> bool:
    """A lease is evidence, so age does not matter where there is one."""
    if run.is_guarded:
        return run.lease_until is None or run.lease_until < now
    return now - run.started > limit_for(source, run.job)


def findings(log: RunLogSnapshot, source: Source) -> Iterator[Finding]:
    for runs in by_job([run for run in log.open_runs if is_orphan(run, source, log.now)]):
        yield orphaned(runs, log, source)
    for job in log.guarded.values():
        yield from hung(job, source, log.now)
        yield from not_started(job, log, source)


def offers(log: RunLogSnapshot, source: Source) -> Iterator[Finding]:
    """Runs that may be alive can be closed on request, unless a lease shows that they are."""
    for runs in by_job([run for run in log.open_runs if not run.is_guarded and not is_orphan(run, source, log.now)]):
        stakes = "It may still be running. Closing its row stops nothing, and the application may then start another."
        young = orphaned(runs, log, source)
        summary = f"{runs[0].job or 'A job'} has been RUNNING for {format_duration(log.now - runs[0].started)}"
        repair = replace(force_close(runs, stakes), safety="confirm")
        yield replace(young, severity="info", summary=summary, details=(), repair=repair, scope=f"young {young.scope}")


def by_job(runs: Sequence[OpenRun]) -> list[list[OpenRun]]:
    groups: dict[tuple[str, str | None], list[OpenRun]] = {}
    for run in sorted(runs, key=lambda run: run.started):
        groups.setdefault((run.table, run.job), []).append(run)
    return list(groups.values())


def orphaned(runs: Sequence[OpenRun], log: RunLogSnapshot, source: Source) -> Finding:
    oldest, limit = runs[0], limit_for(source, runs[0].job)
    success = log.histories.get(oldest.job or "", History()).last_success
    if oldest.is_guarded:
        why = "Its lease has lapsed, so the process is dead or cut off from the database."
    else:
        why = f"That is past the limit of {format_duration(limit)}; a process that dies cannot close its row."
    if success and success > runs[-1].started:
        effect = f"The job itself runs on: it last succeeded {format_relative(success, log.now)}."
    else:
        effect = "The open row does not hold up the schedule, but no later run has succeeded."
    age = format_duration(log.now - oldest.started)
    how_many = "a run that has" if len(runs) == 1 else f"{len(runs):,} runs that have"
    return Finding(
        kind="orphaned-run",
        severity="warning",
        source=source.name,
        job=oldest.job,
        job_key=oldest.job,
        scope=oldest.table,
        count=len(runs),
        ids=tuple(shown(run.id) for run in runs[:MOST_IDS]),
        since=oldest.started,
        summary=f"{oldest.job or 'A job whose name cannot be read'} has {how_many} been RUNNING for "
        + (age if len(runs) == 1 else f"up to {age}"),
        details=(f"{why} The log is {oldest.table}.", effect),
        evidence={"table": oldest.table, "last_success": success}
        | ({"lease_until": oldest.lease_until} if oldest.is_guarded else {"max_runtime": limit}),
        repair=force_close(runs, "It changes only the log: nothing is started or stopped."),
    )


def force_close(runs: Sequence[OpenRun], stakes: str) -> Repair:
    return Repair(
        action="force-close",
        outcome="force-closed",
        safety="safe",
        change=f"Close {counted(len(runs), 'run')} of {runs[0].job or 'an unnamed job'} as failed, '{INTERRUPTED}'",
        stakes=stakes,
        system=SYSTEM,
        target=Closing(runs),
    )


def hung(job: GuardedJob, source: Source, now: datetime) -> Iterator[Finding]:
    limit = limit_for(source, job.name)
    if job.is_running(now) and job.last_start and now - job.last_start > limit:
        yield Finding(
            kind="stuck-active",
            severity="critical",
            source=source.name,
            job=job.name,
            job_key=job.name,
            ids=(job.run_id,) if job.run_id else (),
            since=job.last_start,
            summary=f"{job.name} has been running for {format_duration(now - job.last_start)}",
            details=(
                f"The limit is {format_duration(limit)}. Its process, {job.holder}, is alive and renews the lease, "
                "so every later run is skipped.",
            ),
            evidence={"holder": job.holder, "lease_until": job.lease_until, "max_runtime": limit},
            next_step=f"End or restart {job.holder}. Its lease then lapses, and the next run closes this one.",
            own_lasting_fix="Give every call in the job a timeout. If the run is just long, raise its max_runtime.",
        )


def next_due(job: GuardedJob, log: RunLogSnapshot, source: Source) -> datetime | None:
    """Ticks that fall into a run are skipped by design, so this counts from the end of the last one."""
    if job.cadence is None or job.last_start is None:
        return None
    history = log.histories.get(job.name, History())
    busy_until = latest(job.last_start, history.last_sign, log.now if job.is_running(log.now) else job.lease_until)
    due = job.cadence.next_after(busy_until or job.last_start)
    following = due and job.cadence.next_after(due)
    if not (job.cadence.pattern and due and following):
        return due
    # A scheduler whose clock is ahead of the database's starts a tick just before it is due.
    was_started_early = due - job.last_start < min(source.grace_for(job.name), (following - due) / 2)
    return following if was_started_early else due


def not_started(job: GuardedJob, log: RunLogSnapshot, source: Source) -> Iterator[Finding]:
    due = next_due(job, log, source)
    if due and job.last_start and log.now - due > source.grace_for(job.name):
        yield Finding(
            kind="overdue-task",
            severity="critical",
            source=source.name,
            job=job.name,
            job_key=job.name,
            since=due,
            summary=f"{job.name} was due {format_relative(due, log.now)} and has not been started",
            details=(
                f"Its schedule is {job.cadence}, and it last started {format_relative(job.last_start, log.now)} "
                f"on {job.holder}. No run holds its lock.",
            ),
            evidence={"due": due, "last_start": job.last_start, "holder": job.holder},
            next_step="Check the scheduler that starts it. If the job is retired, delete its row in unjam_guard_jobs.",
            own_lasting_fix="Run the scheduler under a supervisor that restarts it.",
        )


def jobs(log: RunLogSnapshot, source: Source) -> Iterator[Job]:
    running = {run.job for run in log.open_runs if not is_orphan(run, source, log.now)}
    for name, history in log.histories.items():
        guarded = log.guarded.get(name, GuardedJob(name=name))
        due = next_due(guarded, log, source)
        late = due if due and log.now - due > source.grace_for(name) else None
        missed = guarded.cadence.count_due(late, log.now) if late and guarded.cadence else 0
        yield Job(
            source=source.name,
            name=name,
            key=name,
            system=SYSTEM,
            cadence=guarded.cadence,
            status=status_of(history, is_running=name in running or guarded.is_running(log.now)),
            last_success=history.last_success,
            last_error=history.last_error,
            last_error_at=history.last_error_at,
            next_run=due,
            overdue_since=late,
            missed_runs=missed if due else None,
            activity=history.activity,
            permanent=False,  # Logs are pruned, and a guard's row goes only when someone retires the job.
        )


def status_of(history: History, *, is_running: bool) -> JobStatus:
    if is_running:
        return "running"
    if history.is_failing:
        return "failing"
    return "ok" if history.last_success else "waiting"


def blind_spots(log: RunLogSnapshot) -> Iterator[str]:
    yield from log.not_checked
    for job in log.guarded.values():
        if job.cadence and job.cadence.problem:
            yield f"Whether {job.name} is overdue: {job.cadence.problem}."
    if not log.is_beside_an_outbox:
        yield from unscheduled(log, ())


def unscheduled(log: RunLogSnapshot, scheduled: Container[str | None]) -> Iterator[str]:
    """A log alone cannot tell a job that has stopped from one that is not due."""
    timed = {job.name for job in log.guarded.values() if job.cadence}
    if names := sorted(name for name in log.histories.keys() - timed if name not in scheduled):
        yield f"No schedule is stored for {listed(names)}, so a missed run would not be noticed."
