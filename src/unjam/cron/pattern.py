"""A cron pattern that has been read: its dialect, its times of day and its days."""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from unjam.cron.dialects import Dialect

DAY = 86400
_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
LAST = -1


class Unreadable(Exception):
    """A pattern or a zone that cannot be read; the message says why."""


class Days(NamedTuple):
    """The days on which a pattern fires. Sunday is weekday 0."""

    of_month: frozenset[int]  # LAST is the month's last day, LAST - 1 the one before
    months: frozenset[int]
    weekdays: frozenset[tuple[int, int]]  # (weekday, which in the month): 0 is each, LAST the last
    either: bool  # a day of the month or a weekday will do, rather than both
    near_days: frozenset[int]  # more days of the month, which move to the nearest from Monday to Friday
    rule: str  # the dialect's `day_rule`

    @lru_cache(maxsize=4096)  # noqa: B019 - equal values share an entry
    def in_month(self, month: int, first_weekday: int, length: int) -> tuple[int, ...]:
        if month not in self.months:
            return ()
        near_days = {min(day, length) for day in self.near_days} if self.rule == "croniter" else self.near_days
        moved = {_nearest_weekday(day, first_weekday, length) for day in near_days}
        either, only_week = self.either, 0
        if self.rule == "cron-parser":  # 4 takes a list as long as the month for `*`, and `#` narrows its days too.
            either = self.either and len(self.of_month) < _MONTH_LENGTHS[month - 1]
            only_week = max(which for _, which in self.weekdays)
        days = []
        for day in range(1, length + 1):
            weekday, week = (first_weekday + day - 1) % 7, (day + 6) // 7
            by_date = day in self.of_month or day in moved or LAST - (length - day) in self.of_month
            by_weekday = any((weekday, which) in self.weekdays for which in (0, week, LAST * (day + 7 > length)))
            if (by_date or by_weekday if either else by_date and by_weekday) and (only_week <= 0 or week == only_week):
                days.append(day)
        return tuple(days)

    def by_kind_of_month(self) -> "list[tuple[int, tuple[int, ...]]]":
        """(length, days) for each month, starting on each weekday. February is there with both its lengths."""
        lengths = [*enumerate(_MONTH_LENGTHS, 1), (2, 28)]
        return [(length, self.in_month(month, weekday, length)) for month, length in lengths for weekday in range(7)]


def _nearest_weekday(day: int, first_weekday: int, length: int) -> int:
    day = day if day > 0 else length + day - LAST
    saturday, sunday = 2 if day == 1 else -1, -2 if day == length else 1
    return day + {6: saturday, 0: sunday}.get((first_weekday + day - 1) % 7, 0)


class Pattern(Struct, frozen=True):
    fields: tuple[str, ...]  # all six, seconds first, in the common syntax
    dialect: Dialect
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    years: frozenset[int] | None = None

    @property
    def ticks_a_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    @property
    def same_in_every_zone(self) -> bool:
        """Zones differ by multiples of a quarter of an hour."""
        return (
            len(self.hours) == 24
            and self.years is None
            and all((minute + 15) % 60 in self.minutes for minute in self.minutes)
            and all(len(days) == length for length, days in self.days.by_kind_of_month())
        )

    def ticks_before(self, second_of_day: int) -> int:
        hour, minute, second = second_of_day // 3600, second_of_day // 60 % 60, second_of_day % 60
        ticks = bisect_left(self.hours, hour) * len(self.minutes) * len(self.seconds)
        if hour in self.hours:
            ticks += bisect_left(self.minutes, minute) * len(self.seconds)
            if minute in self.minutes:
                ticks += bisect_left(self.seconds, second)
        return ticks

    def tick_of_day(self, index: int) -> int:
        """The second of the day of the tick that has `index` ticks before it."""
        minutes, second = divmod(index, len(self.seconds))
        hour, minute = divmod(minutes, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]
