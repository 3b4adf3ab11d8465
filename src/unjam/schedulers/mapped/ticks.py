"""Works out a mapped schedule's ticks from those that its rows show."""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import lru_cache

from unjam.base.clock import is_later, latest
from unjam.cron import Cadence
from unjam.cron.offsets import OFFSETS, SECOND, fitted
from unjam.health.owed import CLOCK_CHANGE
from unjam.health.pace import tick_after

LONGEST_GAP = timedelta(days=400)


def first_tick_after(cadence: Cadence, tick: datetime | None, moment: datetime | None) -> datetime | None:
    """Gives the first tick that follows both an earlier tick and a moment, as far as they are known."""
    return latest(tick_after(cadence, tick, None, None), moment and cadence.next_after(moment))


@lru_cache(maxsize=4096)
def tick_before(cadence: Cadence, tick: datetime) -> datetime | None:
    if cadence.every:
        return tick - cadence.every

    def reaches_one(seconds: int) -> bool:
        return is_later(tick, cadence.next_after(tick - seconds * SECOND) or tick)

    seconds = bisect_left(range(LONGEST_GAP // SECOND), True, key=reaches_one)
    return cadence.next_after(tick - seconds * SECOND) if reaches_one(seconds) else None


def timetable_of(cadence: Cadence, next_due: datetime | None, last_tick: datetime | None) -> Cadence:
    """Gives the cadence to count by. Only its ticks show the zone of a stored pattern that has none."""
    if cadence.zone or cadence.zone_free or cadence.problem:
        return cadence
    if next_due:
        return fitted(cadence, next_due.replace(microsecond=0))
    return latest_in_any_zone(cadence, last_tick.replace(second=0, microsecond=0)) if last_tick else Cadence()


@lru_cache(maxsize=4096)
def latest_in_any_zone(cadence: Cadence, tick: datetime) -> Cadence:
    """Gives the longest wait after that tick in any zone that it fits, for a pattern whose zone is not known.

    A wait of over an hour may hold a clock change, and so gets another hour. If no zone fits, the times are unknown.
    """
    local = (tick + timedelta(minutes=minutes) for minutes in OFFSETS)
    fitting = (moment for moment in local if cadence.next_after(moment - SECOND) == moment)
    waits = [following - moment for moment in fitting if (following := cadence.next_after(moment))]
    return Cadence(every=max(waits) + CLOCK_CHANGE * (max(waits) > CLOCK_CHANGE)) if waits else Cadence()
