"""Reads one field of a cron pattern. A dialect's own spellings are first rewritten as the common ones."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unjam.cron.dialects import Dialect
from unjam.cron.pattern import Unreadable

FIELDS = {"second": range(60), "minute": range(60), "hour": range(24), "day": range(1, 32), "month": range(1, 13)}
FIELDS |= {"weekday": range(8), "year": range(1970, 2200)}
_NAMES = {
    "month": ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"),
    "weekday": ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"),
}
_TERM = re.compile(r"(?:\*|(?P<low>\w+)(?:-(?P<high>\w+))?)(?:/(?P<step>\d{1,9}))?")


class Syntax(NamedTuple):
    weekdays: range  # From Sunday.
    spellings: tuple[tuple[str | None, str, str], ...]  # In this field or any: a term's text, and what it means.
    lacks: str | None = None  # What it refuses of the common syntax.
    wraps: bool = True  # Whether it takes a range such as 22-2.


_ANY = (None, r"\?", "*")
SYNTAXES = {
    "crontab": Syntax(range(8), (_ANY,), lacks=r"W\b|\bL-|#.*,|,.*#|[-/*]\w*#|[-/*](\d*|[A-Z]{3})L", wraps=False),
    "pg_cron": Syntax(range(8), (("day", r"^\$$", "L"), (None, "#.*", "")), wraps=False),
    "quartz": Syntax(
        range(1, 8),
        (_ANY, ("weekday", "^L$", "7"), (None, "^/", "*/"), (None, "/0+$", ""), (None, r"^([A-Z]{3}.*)/\d+$", r"\1")),
    ),
    "croniter": Syntax(
        range(7),
        (
            _ANY,
            (None, r"^([LW])(\d+)$", r"\2\1"),
            ("weekday", r"(?<![/\d])0*7(?!\d)|SUN", "0"),
            (None, r"^0*(\w{1,3})-0*\1(?=#|$)", r"\g<0>/1"),
            (None, r"^0*(\w{1,3})-0*\1/", "*/"),  # A range that ends where it starts goes all the way round.
            ("day", r"-L\b", "-31"),
        ),
    ),
    "celery": Syntax(
        range(7),
        (
            (None, r"^\s*\+?(\d+)\s*$", r"\1"),
            (None, r"\b([A-Z]{3})\w+", r"\1"),
            (None, r"^(\w+-\w+(/\w*)?|\*/\w*|[A-Z]{3}).*", r"\1"),  # It ignores whatever follows.
        ),
        lacks=r"(^|,)\d+/|\b\d*[LW]+\b|#",
    ),
}


def respelled(field: str, written: str, dialect: Dialect) -> str:
    """Gives the field in the common syntax."""
    if dialect.digits_only and re.search(r"[^0-9*,/-]", written):
        raise Unreadable(f"has a bad {field} field: its scheduler knows only digits and * , - /")
    syntax, terms = SYNTAXES[dialect.syntax], written.upper().split(",")
    for only_in, own, common in syntax.spellings:
        terms = [re.sub(own, common, term) if only_in in (None, field) else term for term in terms]
    text = ",".join(terms)
    if random := re.search(r"\b[HR]\b", text):
        raise Unreadable(f"uses {random[0]}, which is filled in at random")
    if syntax.lacks and re.search(syntax.lacks, text):
        raise Unreadable(f"has a bad {field} field")
    return text


def values_of(field: str, text: str, dialect: Dialect) -> tuple[int, ...]:
    """Gives the numbers that a field in the common syntax lists, in order."""
    allowed = SYNTAXES[dialect.syntax].weekdays if field == "weekday" else FIELDS[field]
    try:
        return tuple(sorted({value for term in text.split(",") for value in _expand(term, field, allowed, dialect)}))
    except ValueError:
        raise Unreadable(f"has a bad {field} field") from None


def in_digits(values: Sequence[int]) -> str:
    """Writes sorted values as a range or a list."""
    is_range = len(values) > 2 and values[-1] - values[0] == len(values) - 1
    return f"{values[0]}-{values[-1]}" if is_range else ",".join(map(str, values))


def _expand(text: str, field: str, allowed: range, dialect: Dialect) -> Sequence[int]:
    def number(word: str) -> int:
        for named in _NAMES if dialect.syntax == "celery" else (field,):  # Celery takes any name in any field.
            if word in _NAMES.get(named, ()):
                return _NAMES[named].index(word) + (allowed[0] if named == field else FIELDS[named][0])
        return int(word)

    if not (term := _TERM.fullmatch(text)):
        raise ValueError(text)
    low = number(term["low"]) if term["low"] else allowed[0]
    high = number(term["high"]) if term["high"] else low if term["low"] and not term["step"] else allowed[-1]
    step = int(term["step"] or 1)
    if dialect.digits_only:
        return [value for value in range(low, min(high, allowed[-1]) + 1, step) if value in allowed]
    first, last = allowed.index(low), allowed.index(high)
    if first > last and not SYNTAXES[dialect.syntax].wraps:
        raise ValueError(text)
    return (allowed[first : last + 1] if first <= last else [*allowed[first:], *allowed[: last + 1]])[::step]
