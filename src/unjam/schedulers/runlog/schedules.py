"""A logged job's schedule: the guard's, the one in its settings, or one learned from its runs."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from unjam.base.clock import MILLISECOND, earliest, latest
from unjam.cron import Cadence
from unjam.health.failures import CRITICAL_STREAK
from unjam.health.owed import CLOCK_CHANGE
from unjam.model.facts import Schedule
from unjam.schedulers.runlog.snapshot import GuardedJob, History, RunLogSnapshot
from unjam.settings.source import Source

CLOCK_SKEW = timedelta(minutes=1)
SHORTEST_NIGHT = timedelta(hours=6)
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
    if history.is_steady:
        return learned(schedule, history, log.now, source.zone_for(name))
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


def tick_after(
    cadence: Cadence, start: datetime | None, held_until: datetime | None, end: datetime | None
) -> datetime | None:
    """The tick that follows a run."""
    busy_until = latest(start, held_until, end)
    due, start = busy_until and cadence.next_after(busy_until), start or end
    return cadence.unless_started_early(due, start, CLOCK_SKEW) if due and start else due


def learned(schedule: Schedule, history: History, now: datetime, zone: str | None) -> Schedule:
    """It is late only past its longest kept gap, or once a run has failed."""
    assert history.pace is not None
    assert history.last_start is not None
    usual, longest, _ = history.pace
    due = history.last_start + longest
    if zone:
        before, after = (moment.astimezone(ZoneInfo(zone)).utcoffset() for moment in (history.last_start, due))
        due += CLOCK_CHANGE * (before != after)
    elif longest >= SHORTEST_NIGHT:
        due += CLOCK_CHANGE  # The night in which clocks go back is longer than any that the log has kept.
    return replace(
        schedule,
        cadence=Cadence(every=usual, is_learned=True),
        timetable=Cadence(every=longest),
        next_due=history.last_start + usual if history.last_start + usual > now else None,
        missed_from=latest(due, history.last_success and history.last_success + MILLISECOND),
    )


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
