"""Reads a cron pattern in a dialect.

Releases 4 and 5 of cron-parser disagree on a few patterns, such as `0 0 */1 * MON`. There only the days on which
both fire count, so that no tick is ever invented.
"""

import re
from functools import lru_cache
from typing import cast

from unjam.cron.pattern import LAST, Days, Dialect, Pattern, Unreadable

MAX_LENGTH = 1024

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
_FIELDS = {"second": (0, 59), "minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (0, 7)}
_DIGITS_TERM = re.compile(r"(?:\*|(?P<low>[0-9]+)(?:-(?P<high>[0-9]+))?)(?:/(?P<step>0*[1-9][0-9]*))?")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_QUARTZ_NAMES = {"month": _MONTHS, "weekday": _WEEKDAYS}
_QUARTZ_FIELDS = _FIELDS | {"weekday": (1, 7), "year": (1970, 2199)}
_QUARTZ_TERM = re.compile(
    r"(?:\*|(?=/)|(?P<low>[0-9]{1,4}|[A-Z]{3})(?:-(?P<high>[0-9]{1,4}|[A-Z]{3}))?)(?:/(?P<step>[0-9]+))?"
)
_ONE_DAY = re.compile(r"(?:L(?:-(?P<before>[0-9]+))?|(?P<day>[0-9]+)(?=W))(?P<nearest>W?)")
_ONE_WEEKDAY = re.compile(r"([1-7]|[A-Z]{3})(?:L|#([1-5]))")


@lru_cache(maxsize=4096)
def read_pattern(text: str, dialect: Dialect) -> Pattern:
    if len(text) > MAX_LENGTH:
        raise Unreadable(f"the cron pattern is longer than {MAX_LENGTH} characters")
    try:
        if dialect.syntax == "quartz":
            pattern = _read_quartz(text, dialect)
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
    for number, name in enumerate(_WEEKDAYS):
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


def _read_quartz(text: str, dialect: Dialect) -> Pattern:
    """Seconds first, Sunday as 1, ranges that wrap, `L`, `W`, `#` and an optional year."""
    fields = text.upper().split()
    if len(fields) < 6 or (fields[3] == "?") == (fields[5] == "?"):
        raise Unreadable("does not have 6 or 7 fields, with ? for either the day or the weekday")
    second, minute, hour, day, month, weekday, year = (*("*" if f == "?" else f for f in fields), "*")[:7]
    of_month: set[int] = set()
    near_days: set[int] = set()
    for term in day.split(","):  # From Quartz 2.5, `L` and `W` may be in a list.
        if one_day := _ONE_DAY.fullmatch(term):
            number = _quartz_number("day", one_day["day"]) if one_day["day"] else LAST - int(one_day["before"] or 0)
            (near_days if one_day["nearest"] else of_month).add(number)
        else:
            of_month.update(_quartz_values("day", term))
    if one_weekday := _ONE_WEEKDAY.fullmatch(weekday):
        weekdays = [(_quartz_number("weekday", one_weekday[1]) - 1, int(one_weekday[2] or LAST))]
    else:
        weekdays = [(number - 1, 0) for number in _quartz_values("weekday", "7" if weekday == "L" else weekday)]
    days = Days(
        frozenset(of_month),
        frozenset(_quartz_values("month", month)),
        frozenset(weekdays),
        either=False,
        near_days=frozenset(near_days),
    )
    times = _quartz_values("second", second), _quartz_values("minute", minute), _quartz_values("hour", hour)
    return Pattern(
        tuple(fields), dialect, *times, days, None if year == "*" else frozenset(_quartz_values("year", year))
    )


def _quartz_values(field: str, written: str) -> tuple[int, ...]:
    least, most = _QUARTZ_FIELDS[field]
    values: set[int] = set()
    for text in written.split(","):
        if not (text and (term := _QUARTZ_TERM.fullmatch(text))):
            raise Unreadable(f"has a bad {field} field")
        step = 0 if (term["low"] or "").isalpha() else int(term["step"] or 0)  # It is ignored after a name.
        low = _quartz_number(field, term["low"]) if term["low"] else least
        high = _quartz_number(field, term["high"]) if term["high"] else low if term["low"] and not step else most
        size = most - least + 1
        values.update(least + (value - least) % size for value in range(low, high + size * (high < low) + 1, step or 1))
    return tuple(sorted(values))


def _quartz_number(field: str, text: str) -> int:
    if text in _QUARTZ_NAMES.get(field, ()):
        return _QUARTZ_NAMES[field].index(text) + 1
    if not (text.isdigit() and _QUARTZ_FIELDS[field][0] <= int(text) <= _QUARTZ_FIELDS[field][1]):
        raise Unreadable(f"has a bad {field} field")
    return int(text)
