"""Time zones as Node and Java name them, and the moments at which their clocks change."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from unjam.base.clock import EPOCH
from unjam.cron.pattern import DAY, Unreadable

_PROBE = 4 * DAY  # no zone changes its clocks twice in so short a time
_BLOCK = 90 * _PROBE
_FIXED_OFFSET = re.compile(r"(?:utc|gmt)?([+-])([01]?[0-9])(?::?([0-5][0-9]))?")


class ClockChange(NamedTuple):
    at: int  # Unix time
    before: int  # offsets from UTC, in seconds
    after: int


@lru_cache(maxsize=1024)
def read_zone(name: str | None) -> tzinfo:
    if not name or name.lower() == "utc":
        return UTC
    if fixed := _FIXED_OFFSET.fullmatch(name.lower()):
        sign, hours, minutes = fixed.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    if re.fullmatch(r"[A-Z]\w+(/[\w+-]+)+", name):  # Listing all names opens hundreds of files.
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name)
    if name.lower() not in _names():
        raise Unreadable(f"the time zone {name[:100]!r} is unknown")
    return ZoneInfo(_names()[name.lower()])


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def offset_at(zone: tzinfo, moment: int) -> int:
    offset = (EPOCH + timedelta(seconds=moment)).astimezone(zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def clock_changes(zone: tzinfo, start: int, end: int) -> Iterator[ClockChange]:
    """The changes after `start` and before `end`, in order."""
    if isinstance(zone, ZoneInfo):
        for block in range(start // _BLOCK, end // _BLOCK + 1):
            yield from (change for change in _changes_in(zone, block) if start < change.at < end)


@lru_cache(maxsize=4096)
def _changes_in(zone: ZoneInfo, block: int) -> list[ClockChange]:
    changes = []
    for low in range(block * _BLOCK - 1, (block + 1) * _BLOCK - 1, _PROBE):
        high = low + _PROBE
        before, after = offset_at(zone, low), offset_at(zone, high)
        if before != after:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset_at(zone, middle) == before else (low, middle)
            changes.append(ClockChange(high, before, after))
    return changes
