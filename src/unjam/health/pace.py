"""Learns a job's rhythm from the gaps between its runs, and works out when it is next due."""

from calendar import SATURDAY
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from unjam.base.clock import EPOCH, MILLISECOND, is_later, latest
from unjam.cron import Cadence
from unjam.health.owed import CLOCK_CHANGE
from unjam.model.facts import Schedule

# Gaps within such a factor count as the same. The loose one is for an interval that counts from the end of a run.
LOOSE, EXACT = 1.4, 1.05
REPEATS = 3
RUNS_TO_LEARN = 20
CLOCK_SKEW = timedelta(minutes=1)
SHORTEST_NIGHT = timedelta(hours=6)
REGULAR_SHARE = 0.7
RUNS_PER_OUTAGE, MAX_OUTAGES = 20, 3
HALF_HOUR, DAY, WEEK = timedelta(minutes=30), timedelta(days=1), timedelta(days=7)
SHORTEST_CRON_GAP, START_JITTER = timedelta(seconds=55), timedelta(seconds=10)
EVERY_OFFSET = [timezone(HALF_HOUR * halves) for halves in range(-20, 27)]  # From Hawaii to New Zealand.
MAY_PAUSE = "It may only be pausing for a night or a weekend. Give it `cron` or `every` in its settings."


class Pace(NamedTuple):
    usual: timedelta  # The median gap.
    longest: timedelta
    is_regular: bool
    span: timedelta = WEEK  # From the first of those runs to the last.

    def is_steady(self, runs: int) -> bool:
        """Whether so many runs at this pace can stand for a schedule."""
        return self.is_regular and runs >= RUNS_TO_LEARN


def at_its_pace(
    schedule: Schedule, pace: Pace, last_start: datetime, now: datetime, zone: str | None, since: datetime | None = None
) -> Schedule:
    """Gives the schedule a learned cadence. It is late only past its longest known gap, or once a run has failed.

    That gap counts from `since`, if a run before then may be unknown.
    """
    start = since or last_start
    due, success = start + pace.longest, schedule.history.last_success
    if zone:
        before, after = (moment.astimezone(ZoneInfo(zone)).utcoffset() for moment in (start, due))
        due += CLOCK_CHANGE * (before != after)
    elif pace.longest >= SHORTEST_NIGHT:
        due += CLOCK_CHANGE  # The night in which clocks go back is longer than any that was kept.
    pause_ends = last_start + possible_pause(pace, last_start, zone)
    return replace(
        schedule,
        cadence=Cadence(every=pace.usual, is_learned=True),
        timetable=Cadence(every=pace.longest),
        next_due=last_start + pace.usual if last_start + pace.usual > now else None,
        missed_from=latest(due, pause_ends, success and success + MILLISECOND),
        doubt=MAY_PAUSE if due < now < pause_ends else "",
    )


def possible_pause(pace: Pace, last_start: datetime, zone: str | None) -> timedelta:
    """Says how long the job may be pausing for a night or a weekend that its known runs do not show.

    A cron pattern pauses only from a full hour, which in some time zones is a half hour of UTC.
    """
    into_half_hour = (last_start - EPOCH) % HALF_HOUR
    was_last_of_its_hour = into_half_hour + pace.usual + START_JITTER >= HALF_HOUR
    if pace.span >= WEEK or pace.usual < SHORTEST_CRON_GAP or not was_last_of_its_hour:
        return timedelta(0)
    night = max(DAY - pace.span, timedelta(0))
    gap = pace.longest + night + START_JITTER
    pauses = [night]
    for place in [ZoneInfo(zone)] if zone else EVERY_OFFSET:
        last_day, next_day = (moment.astimezone(place).weekday() for moment in (last_start, last_start + gap))
        if next_day != last_day and next_day >= SATURDAY:
            pauses.append(gap + DAY * (7 - next_day))  # Until the same time on Monday.
    return max(pauses)


def first_owed(
    cadence: Cadence, start: datetime | None, end: datetime | None, since: datetime | None
) -> datetime | None:
    """Finds the first tick after a job's last run whose run would have been heard. All have been `since` then."""
    tick = tick_after(cadence, start, None, end)
    return since and (latest(tick, cadence.next_after(since)) if is_later(since, latest(start, end)) else tick)


def tick_after(
    cadence: Cadence, start: datetime | None, held_until: datetime | None, end: datetime | None
) -> datetime | None:
    """Finds the tick that follows a run."""
    busy_until = latest(start, held_until, end)
    due, start = busy_until and cadence.next_after(busy_until), start or end
    return cadence.unless_started_early(due, start, CLOCK_SKEW) if due and start else due


def pace_of(gaps: Mapping[int, int]) -> Pace | None:
    """Learns a pace from how often each gap, in seconds, lay between two starts. Starts in one second count as one."""
    counts = sorted((gap, count) for gap, count in gaps.items() if gap > 0)
    if not counts:
        return None
    half = sum(count for _, count in counts) / 2
    usual = next(gap for gap, count in counts if (half := half - count) <= 0)
    span = timedelta(seconds=sum(gap * count for gap, count in counts))
    return Pace(timedelta(seconds=usual), timedelta(seconds=counts[-1][0]), is_regular(counts), span)


def is_regular(counts: list[tuple[int, int]]) -> bool:
    """Whether a few repeated gaps fill most of the time. Counted by runs, any burst would seem regular."""
    runs = sum(count for _, count in counts)
    outages = min(1 + runs // RUNS_PER_OUTAGE, MAX_OUTAGES)
    others, in_patterns = list(counts), 0
    # The usual gap, then those of a job that rests at night and at the weekend.
    for width, least in ((LOOSE, max(REPEATS, runs // 3)), (EXACT, REPEATS), (EXACT, REPEATS)):
        seconds, first, end = fullest_pattern(others, width, least)
        in_patterns += seconds
        del others[first:end]
    singles = [gap for gap, count in others[-outages:] for _ in range(min(count, outages))]
    in_others = sum(gap * count for gap, count in others) - sum(singles[-outages:])
    return in_patterns > 0 and in_patterns >= REGULAR_SHARE * (in_patterns + in_others)


def fullest_pattern(counts: list[tuple[int, int]], width: float, least: int) -> tuple[int, int, int]:
    """Finds the similar gaps that fill the most time. Returns their seconds, and their slice of `counts`."""
    best, first, seconds, repeats = (0, 0, 0), 0, 0, 0
    for last, (gap, count) in enumerate(counts):
        seconds, repeats = seconds + gap * count, repeats + count
        while counts[first][0] * width + 1 < gap:
            seconds, repeats = seconds - counts[first][0] * counts[first][1], repeats - counts[first][1]
            first += 1
        if repeats >= least:
            best = max(best, (seconds, first, last + 1))
    return best
