"""The time zone of a pattern that stores none, as far as one of its ticks shows it."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache

from unjam.cron import Cadence

SECOND = timedelta(seconds=1)
# Whole hours first, since few zones are not.
OFFSETS = sorted(range(-12 * 60, 14 * 60 + 1, 15), key=lambda minutes: (minutes % 60 != 0, abs(minutes)))


@lru_cache(maxsize=4096)
def fitted(cadence: Cadence, tick: datetime) -> Cadence:
    """The cadence with the offset from UTC at which it fires at `tick`, if it needs one and one fits."""
    for minutes in () if cadence.problem or cadence.zone or cadence.zone_free else OFFSETS:
        shift = timedelta(minutes=minutes)
        if cadence.next_after(tick + shift - SECOND) == tick + shift:
            return replace(cadence, zone=f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}")
    return cadence
