"""Run logs and guarded jobs as facts for the core."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import earliest, latest
from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.cron import Cadence
from unjam.health.failures import CRITICAL_STREAK
from unjam.health.pace import at_its_pace, tick_after
from unjam.model.facts import ActiveRun, Facts, Gap, Schedule
from unjam.schedulers.runlog.snapshot import GuardedJob, History, RunLogSnapshot
from unjam.settings.source import Source

DAY, OVER_A_WEEK = timedelta(days=1), timedelta(days=8)
FEW_RUNS = 3
GAPS_OF_SILENCE = 3


def facts_of(log: RunLogSnapshot, source: Source) -> Facts[RunLogSnapshot]:
    open_runs = grouped(log.open_runs, lambda run: run.job)
    schedules = [schedule_of(name, [r.started for r in open_runs.get(name, ())], log, source) for name in log.histories]
    gaps = list(log.gaps)
    if names := sorted(name for name, history in log.histories.items() if history.has_undated_failure):
        gaps.append(Gap(f"Failed runs of {listed(names)} have no time, so they may be the latest runs."))
    return Facts(
        now=log.now, checked=log.tables, schedules=schedules, runs=list(runs_of(log)), not_checked=gaps, extra=log
    )


def runs_of(log: RunLogSnapshot) -> Iterator[ActiveRun]:
    """Yields the open runs. A lease shows whether one is alive; without a lease, only its age is known."""
    for run in log.open_runs:
        if run.lease_until is None or run.lease_until < log.now:
            yield ActiveRun(
                id=run.id,
                job=run.job,
                schedule=run.job,
                started=run.started,
                owner="dead" if run.is_guarded else "unknown",
                holds="record",
                durations=log.histories.get(run.job or "", History()).usual_durations,
                scope=run.table,
            )
    for name, job in log.guarded.items():
        if job.is_running(log.now) and job.last_start:
            usual = log.histories[name].usual_durations
            yield ActiveRun(
                id=job.run_id or "", job=name, schedule=name, started=job.last_start, owner="alive", durations=usual
            )


def schedule_of(name: str, open_starts: Sequence[datetime], log: RunLogSnapshot, source: Source) -> Schedule:
    """Builds a job's schedule from the guard's cadence, the one in its settings, or one learned from its runs."""
    history, job = log.histories[name], log.guarded.get(name) or GuardedJob(name=name)
    schedule = Schedule(
        key=name,
        name=name,
        history=history.as_facts(open_starts, history.unmet_since(open_starts)),
        is_read=not history.is_in_doubt,
        is_log=job.cadence is None,
        is_permanent=False,  # Logs are pruned, and a guard's row goes only when someone retires the job.
    )
    if cadence := job.cadence or source.cadence_for(name):
        return on_cadence(replace(schedule, cadence=cadence), cadence, open_starts, job, log)
    if history.pace and history.last_start and history.pace.is_steady(history.runs):
        return at_its_pace(schedule, history.pace, history.last_start, log.now, source.zone_for(name))
    return unscheduled(schedule, history, open_starts, log.now, is_expected=name in source.expect)


def on_cadence(
    schedule: Schedule, cadence: Cadence, open_starts: Sequence[datetime], job: GuardedJob, log: RunLogSnapshot
) -> Schedule:
    """Adds the next due time. It counts from the end of the last run, since ticks during a run may be skipped."""
    history, held_until = log.histories[job.name], log.now if job.is_running(log.now) else job.lease_until
    next_due = tick_after(cadence, latest(job.last_start, history.last_start), held_until, schedule.history.last_sign)
    owed = history.unmet_since(open_starts)
    if history.last_success and (owed or history.failure_streak):
        tick = tick_after(cadence, history.last_good_start, None, history.last_success)
        owed = tick if cadence.pattern else earliest(tick, owed)  # A run by hand between two ticks was not due.
    is_read = schedule.is_read and bool(owed or not cadence.problem)  # Otherwise nothing shows that it is on time.
    return replace(schedule, is_read=is_read, next_due=next_due, history=history.as_facts(open_starts, owed))


def unscheduled(
    schedule: Schedule, history: History, open_starts: Sequence[datetime], now: datetime, *, is_expected: bool
) -> Schedule:
    """Judges a job that may be run by hand. It must succeed only while something shows that it recurs."""
    pace, last_sign = history.pace, schedule.history.last_sign
    longest_silence = max(
        GAPS_OF_SILENCE * pace.longest if pace else DAY, DAY if history.runs >= FEW_RUNS else OVER_A_WEEK
    )
    silent_since = last_sign + longest_silence if last_sign and is_expected else None
    is_gone = not is_expected and last_sign is not None and now - last_sign > max(longest_silence, OVER_A_WEEK)
    tries = history.failures + sum(history.unmapped.values())
    recurs = is_expected or history.listed_in or (pace and pace.is_regular) or tries >= CRITICAL_STREAK
    owed = history.unmet_since(open_starts) if recurs and not is_gone else None
    is_unclear = (history.unmapped or history.has_undated_failure) and (earliest(owed, silent_since, now) or now) >= now
    return replace(
        schedule,
        is_read=schedule.is_read and not is_unclear,
        missed_from=silent_since,
        history=history.as_facts(open_starts, owed, is_gone=is_gone),
    )
