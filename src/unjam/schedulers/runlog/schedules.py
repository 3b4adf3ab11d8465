"""A logged job's schedule: the guard's, the one in its settings, or one learned from its runs."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from unjam.base.clock import MILLISECOND, earliest, latest
from unjam.cron import Cadence
from unjam.health.failures import CRITICAL_STREAK
from unjam.model.facts import RunHistory, Schedule
from unjam.schedulers.runlog.snapshot import GuardedJob, History, RunLogSnapshot
from unjam.settings.source import Source

CLOCK_CHANGE = timedelta(hours=1)
SHORTEST_NIGHT = timedelta(hours=6)
DAY, OVER_A_WEEK = timedelta(days=1), timedelta(days=8)
FEW_RUNS = 3
GAPS_OF_SILENCE = 3


def schedule_of(name: str, facts: RunHistory, log: RunLogSnapshot, source: Source) -> Schedule:
    history, job = log.histories[name], log.guarded.get(name)
    schedule = Schedule(
        key=name,
        name=name,
        state="unknown" if history.is_in_doubt else "active" if job and job.cadence else "logged",
        history=facts,
        is_log=job is None,
        is_permanent=False,  # Logs are pruned, and a guard's row goes only when someone retires the job.
    )
    if cadence := (job and job.cadence) or source.cadence_for(name):
        return on_cadence(schedule, cadence, log, source.grace_for(name))
    if history.is_steady:
        return learned(schedule, history, log.now, source.zone_for(name))
    return unscheduled(schedule, history, log.now, is_expected=name in source.expect)


def on_cadence(schedule: Schedule, cadence: Cadence, log: RunLogSnapshot, grace: timedelta) -> Schedule:
    """Ticks that fall into a run may be skipped by design, so the next one counts from the end of the last."""
    facts, job = schedule.history, log.guarded.get(schedule.name) or GuardedJob(name=schedule.name)
    held_until = log.now if job.is_running(log.now) else job.lease_until
    next_due = tick_after(cadence, latest(job.last_start, facts.last_start), held_until, facts.last_sign, grace)
    owed = facts.failing_since
    if facts.last_success and (owed or facts.failure_streak):
        tick = tick_after(cadence, log.histories[schedule.name].last_good_start, None, facts.last_success, grace)
        owed = tick if cadence.pattern else earliest(tick, owed)  # A run by hand between two ticks was not due.
    return replace(schedule, cadence=cadence, next_due=next_due, history=replace(facts, owed_since=owed))


def tick_after(
    cadence: Cadence, start: datetime | None, held_until: datetime | None, end: datetime | None, grace: timedelta
) -> datetime | None:
    """The tick that follows a run."""
    busy_until = latest(start, held_until, end)
    due = busy_until and cadence.next_after(busy_until)
    following, start = due and cadence.next_after(due), start or end
    if not (cadence.pattern and start and due and following):
        return due
    # A scheduler whose clock is ahead of the database's starts a tick just before it is due.
    return following if due - start < min(grace, (following - due) / 2) else due


def learned(schedule: Schedule, history: History, now: datetime, zone: str | None) -> Schedule:
    """It is late only past its longest kept gap, or once a run has failed."""
    assert history.pace is not None
    assert history.last_start is not None
    facts, (usual, longest, _) = schedule.history, history.pace
    due = history.last_start + longest
    if zone:
        before, after = (moment.astimezone(ZoneInfo(zone)).utcoffset() for moment in (history.last_start, due))
        due += CLOCK_CHANGE * (before != after)
    elif longest >= SHORTEST_NIGHT:
        due += CLOCK_CHANGE  # The night in which clocks go back is longer than any that the log has kept.
    silent_since = latest(due, facts.last_success and facts.last_success + MILLISECOND)
    return replace(
        schedule,
        cadence=Cadence(every=usual, is_learned=True),
        timetable=Cadence(every=longest),
        next_due=history.last_start + usual if history.last_start + usual > now else None,
        history=replace(facts, owed_since=earliest(facts.failing_since, silent_since)),
    )


def unscheduled(schedule: Schedule, history: History, now: datetime, *, is_expected: bool) -> Schedule:
    """A job that may be run by hand owes a success only where something shows that it recurs, and not for ever."""
    facts, pace = schedule.history, history.pace
    longest_silence = max(
        GAPS_OF_SILENCE * pace.longest if pace else DAY, DAY if history.runs >= FEW_RUNS else OVER_A_WEEK
    )
    silent_since = facts.last_sign and facts.last_sign + longest_silence
    is_gone = (
        not is_expected and facts.last_sign is not None and now - facts.last_sign > max(longest_silence, OVER_A_WEEK)
    )
    tries = history.failures + sum(history.unmapped.values())
    recurs = is_expected or history.listed_in or (pace and pace.is_regular) or tries >= CRITICAL_STREAK
    owed = earliest(facts.failing_since if recurs and not is_gone else None, silent_since if is_expected else None)
    streak = min(facts.failure_streak, 1) if is_gone else facts.failure_streak
    is_unclear = (history.unmapped or history.has_undated_failure) and not (owed and owed <= now)
    return replace(
        schedule,
        state="unknown" if is_unclear else schedule.state,
        history=replace(facts, owed_since=owed, failure_streak=streak),
    )
