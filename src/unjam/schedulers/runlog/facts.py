"""Run logs and guarded jobs as facts for the core."""

from collections.abc import Iterator
from datetime import datetime

from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.model.facts import ActiveRun, Facts, Gap, RunHistory
from unjam.schedulers.runlog.schedules import schedule_of
from unjam.schedulers.runlog.snapshot import OpenRun, RunLogSnapshot
from unjam.settings.source import Source


def facts_of(log: RunLogSnapshot, source: Source) -> Facts[RunLogSnapshot]:
    open_runs = grouped(log.open_runs, lambda run: run.job)
    schedules = [schedule_of(name, [r.started for r in open_runs.get(name, ())], log, source) for name in log.histories]
    return Facts(
        now=log.now,
        checked=log.tables,
        schedules=schedules,
        runs=list(runs_of(log, {schedule.name: schedule.history for schedule in schedules})),
        not_checked=[*log.gaps, *blind_spots(log)],
        extra=log,
    )


def blind_spots(log: RunLogSnapshot) -> Iterator[Gap]:
    if names := sorted(name for name, history in log.histories.items() if history.has_undated_failure):
        yield Gap(f"Failed runs of {listed(names)} have no time, so it is not known whether they are the latest.")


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
