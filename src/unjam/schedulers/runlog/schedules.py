"""A logged job's schedule: the guard's, the one in its settings, or one learned from its runs."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import earliest, latest
from unjam.cron import Cadence
from unjam.health.failures import CRITICAL_STREAK
from unjam.health.pace import at_its_pace, tick_after
from unjam.model.facts import Schedule
from unjam.schedulers.runlog.snapshot import GuardedJob, History, RunLogSnapshot
from unjam.settings.source import Source

DAY, OVER_A_WEEK = timedelta(days=1), timedelta(days=8)
FEW_RUNS = 3
GAPS_OF_SILENCE = 3


def schedule_of(name: str, open_starts: Sequence[datetime], log: RunLogSnapshot, source: Source) -> Schedule:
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
    """Ticks that fall into a run may be skipped by design, so the next one counts from the end of the last."""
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
    """A job that may be run by hand owes a success only where something shows that it recurs, and not for ever."""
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
        history=history.as_facts(open_starts, owed, 1) if is_gone else history.as_facts(open_starts, owed),
    )
