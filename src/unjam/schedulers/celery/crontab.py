"""Celery's crontab, rewritten in the plain digits that `unjam.cron` reads."""

import re
from functools import lru_cache
from typing import Any

from unjam.cron import Cadence, Dialect

DIALECT = Dialect(name="celery", day_rule="both", digits_only=True, follows_clock_changes=True)
FIELDS = {
    "minute": range(60),
    "hour": range(24),
    "day_of_month": range(1, 32),
    "month_of_year": range(1, 13),
    "day_of_week": range(7),
}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
NAMES = dict(zip(MONTHS, range(1, 13), strict=True)) | {
    name: number for number, name in enumerate(("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
}
# Celery passes over whatever follows a range or a step.
SPAN = re.compile(r"(?:(?P<low>\w+)-(?P<high>\w+)|\*(?=/|$))(?:/(?P<step>\w*))?")
PLAIN = re.compile(r"\*(/\d+)?|\d+(,\d+)*")


class BadCrontab(Exception):
    """One that Celery does not take. django-celery-beat skips its row, unless it `is_fatal` and ends beat."""

    def __init__(self, problem: str, *, is_fatal: bool = False) -> None:
        super().__init__(problem)
        self.is_fatal = is_fatal


@lru_cache(maxsize=4096)
def cadence_of(fields: tuple[str, ...], zone: str | None) -> Cadence:
    """`fields` are in the order of `FIELDS`."""
    cadence = Cadence(pattern=" ".join(map(in_digits, FIELDS, fields)), zone=zone, dialect=DIALECT)
    if cadence.problem:
        raise BadCrontab(cadence.problem, is_fatal="time zone" in cadence.problem)
    return cadence


def field_text(value: Any) -> str:
    """RedBeat keeps a number or a list as such."""
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def in_digits(name: str, written: str) -> str:
    allowed = FIELDS[name]
    try:
        values = sorted({value for term in written.split(",") for value in values_of(term, allowed)})
    except (ValueError, BadCrontab) as error:
        problem = f"Celery cannot read its {name} {written[:60]!r}, which takes {allowed[0]} to {allowed[-1]}"
        raise BadCrontab(problem, is_fatal=isinstance(error, BadCrontab)) from None
    if PLAIN.fullmatch(written) and written.isascii():
        return written
    is_run = len(values) > 2 and values[-1] - values[0] == len(values) - 1
    return f"{values[0]}-{values[-1]}" if is_run else ",".join(map(str, values))


def values_of(term: str, allowed: range) -> list[int]:
    span = SPAN.match(term)
    if (span and span["step"] == "") or (not span and term[:1] in ("", "-")):
        raise BadCrontab(term)
    if not span:
        return [number_of(term, allowed)]
    values = list(allowed)
    if span["low"]:
        low, high = (allowed.index(number_of(span[end], allowed)) for end in ("low", "high"))
        values = values[low : high + 1] if low <= high else values[low:] + values[: high + 1]
    return values[:: int(span["step"] or 1)]


def number_of(word: str, allowed: range) -> int:
    number = NAMES[word[:3].lower()] if word[:3].lower() in NAMES else int(word)
    if number not in allowed:
        raise ValueError(word)
    return number
