"""Celery's crontab in plain digits, or what beat does with one that it cannot read."""

import re
from datetime import timedelta
from functools import lru_cache

from unjam.cron import DIALECTS, Cadence
from unjam.cron.fields import in_digits, respelled, values_of
from unjam.cron.pattern import Unreadable

DIALECT = DIALECTS["celery"]
FIELDS = {"minute": "minute", "hour": "hour", "day_of_month": "day", "month_of_year": "month", "day_of_week": "weekday"}
FATAL = re.compile(r"$|-|(\w+-\w+|\*)/(?!\w)")  # An empty term or step, or a negative number.
PLAIN = re.compile(r"\*(/\d+)?|\d+(,\d+)*")


class BadCrontab(Exception):
    """A schedule that Celery refuses. django-celery-beat skips its row, unless it `is_fatal` and ends beat."""

    def __init__(self, problem: str, *, is_fatal: bool = False) -> None:
        super().__init__(problem)
        self.is_fatal = is_fatal


@lru_cache(maxsize=4096)
def cadence_of(fields: tuple[str, ...], zone: str | None) -> Cadence:
    """The cadence of a crontab, whose `fields` are in the order of `FIELDS`."""
    cadence = Cadence(pattern=" ".join(map(plain_field, FIELDS, fields)), zone=zone, dialect=DIALECT)
    if cadence.problem:
        raise BadCrontab(cadence.problem, is_fatal="time zone" in cadence.problem)
    return cadence


def zone_of_offset(offset: timedelta) -> str:
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    return f"{'-' if offset < timedelta(0) else '+'}{hours:02}:{minutes:02}"


def plain_field(name: str, written: str) -> str:
    field, values = FIELDS[name], set[int]()
    for term in written.split(","):
        try:
            values.update(values_of(field, respelled(field, term, DIALECT), DIALECT))
        except Unreadable:
            allowed = values_of(field, "*", DIALECT)
            problem = f"Celery cannot read its {name} {written[:60]!r}, which takes {allowed[0]} to {allowed[-1]}"
            raise BadCrontab(problem, is_fatal=bool(FATAL.match(term))) from None
    return written if PLAIN.fullmatch(written) and written.isascii() else in_digits(sorted(values))
