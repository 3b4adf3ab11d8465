"""Reads a cron pattern in a dialect.

Releases 4 and 5 of cron-parser disagree on a few patterns, such as `0 0 */1 * MON`. There only the days on which
both fire count, so that no tick is ever invented.
"""

import re
from functools import lru_cache

from unjam.cron.dialects import Dialect
from unjam.cron.fields import FIELDS, SYNTAXES, respelled, values_of
from unjam.cron.pattern import LAST, Days, Pattern, Unreadable

MAX_LENGTH = 1024

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@quarterly": "0 0 1 */3 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
    "@minutely": "* * * * *",
    "@secondly": "* * * * * *",
    "@weekdays": "0 0 * * 1-5",
    "@weekends": "0 0 * * 0,6",
}
_ONE_DAY = re.compile(r"(?:L(?:-(?P<before>[0-9]+))?|(?P<day>[0-9]+)(?=W))(?P<nearest>W?)")
_ONE_WEEKDAY = re.compile(r"(?P<days>.+)(?:L|#(?P<nth>[1-5]))")


@lru_cache(maxsize=4096)
def read_pattern(text: str, dialect: Dialect) -> Pattern:
    if len(text) > MAX_LENGTH:
        raise Unreadable(f"the cron pattern is longer than {MAX_LENGTH} characters")
    try:
        pattern = _read(text, dialect)
        if not (pattern.ticks_a_day and _ever_fires(pattern.days)):
            raise Unreadable("never fires")
    except Unreadable as error:
        raise Unreadable(f"the cron pattern {text!r} {error}") from None
    return pattern


@lru_cache(maxsize=4096)
def _ever_fires(days: Days) -> bool:
    return bool(days.weekdays) and any(matching for _, matching in days.by_kind_of_month())


def _read(text: str, dialect: Dialect) -> Pattern:
    fields = {field: respelled(field, written, dialect) for field, written in _split(text, dialect).items()}
    seconds, minutes, hours = (values_of(field, fields[field], dialect) for field in ("second", "minute", "hour"))
    year = fields.pop("year", "*")
    years = None if year == "*" else frozenset(values_of("year", year, dialect))
    return Pattern(tuple(fields.values()), dialect, seconds, minutes, hours, _days(fields, dialect), years)


def _split(text: str, dialect: Dialect) -> dict[str, str]:
    """Names the fields, seconds first."""
    if dialect.syntax not in ("quartz", "celery") and not dialect.digits_only:
        text = _ALIASES.get(text.lower(), text)
    fields = (re.sub(r"\s*,\s*", ",", text) if dialect.syntax == "celery" else text).split()
    if dialect.syntax == "quartz":
        if len(fields) < 6 or (fields[3] == "?") == (fields[5] == "?"):
            raise Unreadable("does not have 6 or 7 fields, with ? for either the day or the weekday")
    elif dialect.syntax == "croniter" and len(fields) in (6, 7):
        fields.insert(0, fields.pop(5))
    elif dialect.syntax == "pg_cron" and len(fields) > 5:  # It takes the rest for a crontab's command.
        fields = ["0", *fields[:5]]
    elif dialect.min_fields <= len(fields) <= 6:
        fields = ["0", "*", "*", "*", "*"][: 6 - len(fields)] + fields
    else:
        raise Unreadable("does not have 5 or 6 fields")
    return dict(zip(FIELDS, fields, strict=False))


def _days(fields: dict[str, str], dialect: Dialect) -> Days:
    day, weekday = fields["day"], fields["weekday"]
    of_month: set[int] = set()
    near_days: set[int] = set()
    for term in day.split(","):
        if not (one := _ONE_DAY.fullmatch(term)):
            of_month.update(values_of("day", term, dialect))
        elif one["day"]:
            near_days.update(values_of("day", one["day"], dialect))
        else:
            (near_days if one["nearest"] else of_month).add(LAST - int(one["before"] or 0))
    months = values_of("month", fields["month"], dialect)
    weekdays: set[tuple[int, int]] = set()
    for term in weekday.split(","):
        one = _ONE_WEEKDAY.fullmatch(term)
        which = int(one["nth"] or LAST) if one else 0
        weekdays.update((number, which) for number in values_of("weekday", one["days"] if one else term, dialect))
    is_any_weekday = "," not in weekday and weekdays >= {(number, 0) for number in range(1, 8)}
    has_one_day = bool(near_days) or any(which for _, which in weekdays)
    takes_either = {
        "both": False,
        "crontab": not (day.startswith("*") or weekday.startswith("*")),
        "cron-parser": not is_any_weekday and day != "*",
        "croniter": "*" not in f"{day},{weekday}".split(",") and not has_one_day,
    }
    sunday = SYNTAXES[dialect.syntax].weekdays[0]
    return Days(
        of_month=frozenset(of_month),
        months=frozenset(months),
        weekdays=frozenset(((number - sunday) % 7, which) for number, which in weekdays),
        either=takes_either[dialect.day_rule],
        near_days=frozenset(near_days),
        rule=dialect.day_rule,
    )
