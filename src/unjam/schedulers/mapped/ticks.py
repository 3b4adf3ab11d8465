"""Works out a mapped schedule's ticks from those that its rows show."""

from datetime import datetime, timedelta
from functools import lru_cache

from unjam.base.clock import latest
from unjam.cron import Cadence
from unjam.cron.offsets import OFFSETS, SECOND, fitted
from unjam.health.owed import CLOCK_CHANGE
from unjam.health.pace import tick_after


def first_tick_after(cadence: Cadence, tick: datetime | None, moment: datetime | None) -> datetime | None:
    """Returns the first tick after both an earlier tick and a moment. Either may be unknown."""
    return latest(tick_after(cadence, tick, None, None), moment and cadence.next_after(moment))


def timetable_of(cadence: Cadence, next_due: datetime | None, last_tick: datetime | None) -> Cadence:
    """Returns the cadence to count ticks by. If a stored pattern has no zone, its ticks are used to guess one."""
    if cadence.zone or cadence.zone_free or cadence.problem:
        return cadence
    if next_due:
        return fitted(cadence, next_due.replace(microsecond=0))
    return longest_wait_in_any_zone(cadence, last_tick.replace(second=0, microsecond=0)) if last_tick else Cadence()


@lru_cache(maxsize=4096)
def longest_wait_in_any_zone(cadence: Cadence, tick: datetime) -> Cadence:
    """Returns, as an interval, the longest wait after that tick in any zone in which the pattern has that tick.

    A wait of over an hour may include a clock change, so it gets one more hour. If no zone fits, the cadence is empty.
    """
    local = (tick + timedelta(minutes=minutes) for minutes in OFFSETS)
    fitting = (moment for moment in local if cadence.next_after(moment - SECOND) == moment)
    waits = [following - moment for moment in fitting if (following := cadence.next_after(moment))]
    return Cadence(every=max(waits) + CLOCK_CHANGE * (max(waits) > CLOCK_CHANGE)) if waits else Cadence()
