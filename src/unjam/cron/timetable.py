"""A pattern's ticks in a time zone, found and counted a month at a time.

A moment is Unix time. A wall time is a moment plus the zone's offset: the local clock's reading as a number.
Where clocks change at midnight or by half an hour, cron-parser's releases differ from this by a tick on that night.
"""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from datetime import date, timedelta, tzinfo
from typing import NamedTuple

from msgspec import Struct

from unjam.cron.pattern import DAY, Pattern
from unjam.cron.zones import ClockChange, clock_changes, offset_at


class _Stretch(NamedTuple):
    """The wall times from `start` to before `end`, on a clock that is `offset` ahead of UTC."""

    start: int
    end: int
    offset: int


class Timetable(Struct, frozen=True):
    pattern: Pattern
    zone: tzinfo

    def next_after(self, moment: int) -> int | None:
        for stretch in self._stretches(moment, moment + self.pattern.dialect.horizon_days * DAY):
            if (wall := self._first_tick(stretch.start, stretch.end)) is not None:
                return wall - stretch.offset
        return None

    def back_from(self, moment: int, steps: int) -> int | None:
        """The earliest of the last `steps` ticks up to and including `moment`."""

        def holds_them(seconds: int) -> bool:
            return self.count(moment - seconds, moment) >= steps

        span = 1
        while not holds_them(span):
            if span > self.pattern.dialect.horizon_days * DAY:
                return None
            span *= 4
        return moment + 1 - bisect_left(range(span), True, lo=span // 4, key=holds_them)

    def count(self, after: int, until: int) -> int:
        return sum(self._count(stretch.start, stretch.end) for stretch in self._stretches(after, until))

    def _stretches(self, after: int, until: int) -> Iterator[_Stretch]:
        """The wall times that can fire later than `after` and up to `until`, in order of their moments."""
        # Only a pattern that fires in every hour runs through a repeated hour again.
        every_hour = self.pattern.dialect.follows_clock_changes and len(self.pattern.hours) == 24
        if self.pattern.dialect.repeated_hour == "second" and not every_hour:
            yield from self._without_first_passes(after, until)
            return
        start, offset = after + 1, offset_at(self.zone, after - DAY)
        for change in clock_changes(self.zone, after - DAY, until + 1):
            yield _Stretch(start + offset, change.at + offset, offset)
            offset = change.after
            repeated = 0 if every_hour else max(0, change.before - change.after)
            start = max(start, change.at + repeated)
            if self.pattern.dialect.follows_clock_changes and not every_hour and change.at > after:
                yield from self._made_up(change, until)
        yield _Stretch(start + offset, until + 1 + offset, offset)

    def _without_first_passes(self, after: int, until: int) -> Iterator[_Stretch]:
        """Like `_stretches`, for a scheduler that takes the later moment where a wall time occurs twice."""
        start, offset = after + 1 + offset_at(self.zone, after), offset_at(self.zone, after)
        for change in clock_changes(self.zone, after, until + DAY):
            yield _Stretch(start, min(change.at + min(change.before, change.after), until + 1 + offset), offset)
            start, offset = max(start, change.at + change.after), change.after
        yield _Stretch(start, until + 1 + offset, offset)

    def _made_up(self, change: ClockChange, until: int) -> Iterator[_Stretch]:
        """Yields the first tick that a clock change skips, an hour later, unless that hour has its own."""
        skipped = self._first_tick(change.at + change.before, change.at + change.after)
        landing_hour = (change.at + change.after) % DAY // 3600
        if skipped is not None and skipped - change.before <= until and landing_hour not in self.pattern.hours:
            yield _Stretch(skipped, skipped + 1, change.before)

    def _first_tick(self, start: int, end: int) -> int | None:
        for first, days in self._months(start, end):
            day, index = divmod(self._in_month(days, start - first), self.pattern.ticks_a_day)
            if day < len(days):
                tick = first + (days[day] - 1) * DAY + self.pattern.tick_of_day(index)
                return tick if tick < end else None
        return None

    def _count(self, start: int, end: int) -> int:
        months = self._months(start, end)
        return sum(self._in_month(days, end - first) - self._in_month(days, start - first) for first, days in months)

    def _in_month(self, days: tuple[int, ...], second_of_month: int) -> int:
        """How many of a month's ticks come before that second."""
        day = second_of_month // DAY + 1
        today = self.pattern.ticks_before(second_of_month % DAY) if day in days else 0
        return bisect_left(days, day) * self.pattern.ticks_a_day + today

    def _months(self, start: int, end: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """For each month from `start` to before `end`: the wall time at which it begins, and its days with ticks."""
        if start >= end:
            return
        today = date(1970, 1, 1) + timedelta(start // DAY)
        first, year, month = (start // DAY - today.day + 1) * DAY, today.year, today.month
        while first < end:
            weekday, length = monthrange(year, month)
            if self.pattern.years is None or year in self.pattern.years:
                yield first, self.pattern.days.in_month(month, (weekday + 1) % 7, length)
            first, year, month = first + length * DAY, year + month // 12, month % 12 + 1
