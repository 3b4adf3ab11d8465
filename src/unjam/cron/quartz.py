"""Reads Quartz's patterns: seconds first, Sunday as 1, ranges that wrap, `L`, `W`, `#` and an optional year."""

import re

from unjam.cron.dialect import Dialect
from unjam.cron.pattern import LAST, WEEKDAYS, Days, Pattern, Unreadable

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
NAMES = {"month": MONTHS, "weekday": WEEKDAYS}
RANGES = {
    "second": (0, 59), "minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (1, 7),
    "year": (1970, 2199),
}  # fmt: skip
TERM = re.compile(r"(?:\*|(?=/)|(?P<low>[0-9]{1,4}|[A-Z]{3})(?:-(?P<high>[0-9]{1,4}|[A-Z]{3}))?)(?:/(?P<step>[0-9]+))?")
ONE_DAY = re.compile(r"(?:L(?:-(?P<before>[0-9]+))?|(?P<day>[0-9]+)(?=W))(?P<nearest>W?)")
ONE_WEEKDAY = re.compile(r"([1-7]|[A-Z]{3})(?:L|#([1-5]))")


def read_quartz(text: str, dialect: Dialect) -> Pattern:
    fields = text.upper().split()
    if len(fields) < 6 or (fields[3] == "?") == (fields[5] == "?"):
        raise Unreadable("does not have 6 or 7 fields, with ? for either the day or the weekday")
    second, minute, hour, day, month, weekday, year = (*("*" if f == "?" else f for f in fields), "*")[:7]
    if one_day := ONE_DAY.fullmatch(day):
        of_month = [int(one_day["day"]) if one_day["day"] else LAST - int(one_day["before"] or 0)]
    else:
        of_month = list(values_of("day", day))
    if one_weekday := ONE_WEEKDAY.fullmatch(weekday):
        weekdays = [(number_of("weekday", one_weekday[1]) - 1, int(one_weekday[2] or LAST))]
    else:
        weekdays = [(number - 1, 0) for number in values_of("weekday", "7" if weekday == "L" else weekday)]
    days = Days(
        frozenset(of_month),
        frozenset(values_of("month", month)),
        frozenset(weekdays),
        either=False,
        nearest_weekday=bool(one_day and one_day["nearest"]),
    )
    times = values_of("second", second), values_of("minute", minute), values_of("hour", hour)
    return Pattern(tuple(fields), dialect, *times, days, None if year == "*" else frozenset(values_of("year", year)))


def values_of(field: str, written: str) -> tuple[int, ...]:
    least, most = RANGES[field]
    values: set[int] = set()
    for text in written.split(","):
        if not (text and (term := TERM.fullmatch(text))):
            raise Unreadable(f"has a bad {field} field")
        step = 0 if (term["low"] or "").isalpha() else int(term["step"] or 0)  # It is ignored after a name.
        low = number_of(field, term["low"]) if term["low"] else least
        high = number_of(field, term["high"]) if term["high"] else low if term["low"] and not step else most
        size = most - least + 1
        values.update(least + (value - least) % size for value in range(low, high + size * (high < low) + 1, step or 1))
    return tuple(sorted(values))


def number_of(field: str, text: str) -> int:
    if text in NAMES.get(field, ()):
        return NAMES[field].index(text) + 1
    if not (text.isdigit() and RANGES[field][0] <= int(text) <= RANGES[field][1]):
        raise Unreadable(f"has a bad {field} field")
    return int(text)
