"""Reads a cron pattern in a dialect.

Releases 4 and 5 of cron-parser disagree on a few patterns, such as `0 0 */1 * MON`. There only the days on which
both fire count, so that no tick is ever invented.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, cast

from unjam.cron.dialect import Dialect

MAX_LENGTH = 1024
DAY = 86400

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
    "@minutely": "* * * * *",
    "@secondly": "* * * * * *",
    "@weekdays": "0 0 * * 1-5",
    "@weekends": "0 0 * * 0,6",
}
WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_FIELDS = {"second": (0, 59), "minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (0, 7)}
_DIGITS_TERM = re.compile(r"(?:\*|(?P<low>[0-9]+)(?:-(?P<high>[0-9]+))?)(?:/(?P<step>0*[1-9][0-9]*))?")
LAST = -1


class Unreadable(Exception):
    """A pattern or a zone that cannot be read; the message says why."""


class Days(NamedTuple):
    """The days on which a pattern fires. Sunday is weekday 0."""

    of_month: frozenset[int]  # LAST is the month's last day, LAST - 1 the one before
    months: frozenset[int]
    weekdays: frozenset[tuple[int, int]]  # (weekday, which in the month): 0 is each, LAST the last
    either: bool  # a day of the month or a weekday will do, rather than both
    nearest_weekday: bool = False  # its one day of the month moves to the nearest from Monday to Friday

    @lru_cache(maxsize=4096)  # noqa: B019 - equal values share an entry
    def in_month(self, month: int, first_weekday: int, length: int) -> tuple[int, ...]:
        if month not in self.months:
            return ()
        if self.nearest_weekday:
            return self._nearest_weekday(first_weekday, length)
        # cron-parser 4 takes a list as long as the month for `*`, and lets `#` narrow the days of the month too.
        either = self.either and len(self.of_month) < _MONTH_LENGTHS[month - 1]
        only_week = max(which for _, which in self.weekdays)
        days = []
        for day in range(1, length + 1):
            weekday, week = (first_weekday + day - 1) % 7, (day + 6) // 7
            by_date = day in self.of_month or LAST - (length - day) in self.of_month
            by_weekday = any((weekday, which) in self.weekdays for which in (0, week, LAST * (day + 7 > length)))
            if (by_date or by_weekday if either else by_date and by_weekday) and (only_week <= 0 or week == only_week):
                days.append(day)
        return tuple(days)

    def _nearest_weekday(self, first_weekday: int, length: int) -> tuple[int, ...]:
        (day,) = (day if day > 0 else length + day - LAST for day in self.of_month)
        saturday, sunday = 2 if day == 1 else -1, -2 if day == length else 1
        day += {6: saturday, 0: sunday}.get((first_weekday + day - 1) % 7, 0)
        return (day,) if 1 <= day <= length else ()

    def by_kind_of_month(self) -> "list[tuple[int, tuple[int, ...]]]":
        """(length, days) for each month, starting on each weekday. February is there with both its lengths."""
        lengths = [*enumerate(_MONTH_LENGTHS, 1), (2, 28)]
        return [(length, self.in_month(month, weekday, length)) for month, length in lengths for weekday in range(7)]


@dataclass(frozen=True)
class Pattern:
    fields: tuple[str, ...]  # all six, seconds first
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


@lru_cache(maxsize=4096)
def read_pattern(text: str, dialect: Dialect) -> Pattern:
    if len(text) > MAX_LENGTH:
        raise Unreadable(f"the cron pattern is longer than {MAX_LENGTH} characters")
    try:
        if dialect.syntax == "quartz":
            from unjam.cron.quartz import read_quartz

            pattern = read_quartz(text, dialect)
        else:
            pattern = _read_digits(text, dialect) if dialect.digits_only else _read_with_names(text, dialect)
        if not (pattern.ticks_a_day and _ever_fires(pattern.days)):
            raise Unreadable("never fires")
    except Unreadable as error:
        raise Unreadable(f"the cron pattern {text!r} {error}") from None
    return pattern


@lru_cache(maxsize=4096)
def _ever_fires(days: Days) -> bool:
    return bool(days.weekdays) and any(matching for _, matching in days.by_kind_of_month())


def _six_fields(text: str, fewest: int) -> list[str]:
    fields = text.split()
    if not fewest <= len(fields) <= 6:
        raise Unreadable("does not have 5 or 6 fields")
    return ["0", "*", "*", "*", "*"][: 6 - len(fields)] + fields


def _read_with_names(text: str, dialect: Dialect) -> Pattern:
    from cronsim.cronsim import CronSim, CronSimError, Field

    fields = _six_fields(_ALIASES.get(text, text).upper().replace("?", "*"), dialect.min_fields)
    for number, name in enumerate(WEEKDAYS):
        fields[5] = fields[5].replace(name, str(number))
    values = []
    for field, name, written in zip(Field, _FIELDS, fields, strict=True):
        if re.search(r"\bH\b", written):
            raise Unreadable("uses H, which is filled in at random")
        try:
            if re.search(r"W|L/|L.*/", written) or ("#" in written and not re.fullmatch(r"\d+#\d+", written)):
                raise CronSimError  # cronsim takes these, and no dialect here does
            values.append(field.parse(written))
        except CronSimError:
            raise Unreadable(f"has a bad {name} field") from None
    seconds, minutes, hours, of_month, months = cast("list[set[int]]", values[:5])
    weekdays = [value if isinstance(value, tuple) else (value, 0) for value in values[5]]
    any_weekday = values[5] >= set(range(1, 8)) and "," not in fields[5]
    takes_either = {
        "both": False,
        "crontab": not (fields[3].startswith("*") or fields[5].startswith("*")),
        "cron-parser": not any_weekday and fields[3] != "*",
    }
    days = Days(
        of_month=frozenset(max(day, LAST) for day in of_month),
        months=frozenset(months),
        weekdays=frozenset((day % 7, LAST if which == CronSim.LAST else which) for day, which in weekdays),
        either=takes_either[dialect.day_rule],
    )
    return Pattern(tuple(fields), dialect, tuple(sorted(seconds)), tuple(sorted(minutes)), tuple(sorted(hours)), days)


def _read_digits(text: str, dialect: Dialect) -> Pattern:
    fields = _six_fields(text, dialect.min_fields)
    seconds, minutes, hours, of_month, months, weekdays = map(_digit_values, _FIELDS, fields)
    days = Days(frozenset(of_month), frozenset(months), frozenset((day % 7, 0) for day in weekdays), either=False)
    return Pattern(tuple(fields), dialect, seconds, minutes, hours, days)


def _digit_values(name: str, written: str) -> tuple[int, ...]:
    """Passes over values outside a field's range, as in `0-24`, which cronsim would refuse."""
    least, most = _FIELDS[name]
    values: set[int] = set()
    for text in written.split(","):
        if not (term := _DIGITS_TERM.fullmatch(text)):
            raise Unreadable(f"has a bad {name} field: its scheduler knows only digits and * , - /")
        low = int(term["low"] or least)
        high = int(term["high"] or (low if term["low"] and not term["step"] else most))
        values.update(range(low, min(high, most) + 1, int(term["step"] or 1)))
    return tuple(sorted(value for value in values if value >= least))
