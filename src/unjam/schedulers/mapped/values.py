"""Reads the values of a mapping's result columns, in whatever form each database gives them."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin
from uuid import UUID

import pytimeparse2  # type: ignore[import-untyped]
from msgspec.structs import fields

from unjam.base.clock import LONGEST_DURATION
from unjam.base.text import listed
from unjam.model.facts import Fact
from unjam.stores.sql.times import read_moment

Row = TypeVar("Row", bound=Fact)
Reader = Callable[[Any, tzinfo], object]  # Gives None for a value that it cannot read.
NUMBERS = (int, float, Decimal)


class BadValue(Exception):
    """A value that cannot be read. The message names the column, and never shows the value."""


def read_duration(value: object, zone: tzinfo) -> timedelta | None:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    seconds = pytimeparse2.parse(seconds) if isinstance(seconds, str) else seconds
    is_usable = isinstance(seconds, NUMBERS) and 0 <= float(seconds) <= LONGEST_DURATION.total_seconds()
    return timedelta(seconds=float(seconds)) if is_usable else None  # type: ignore[arg-type]


READERS: dict[object, tuple[str, Reader]] = {
    str: ("text", lambda value, _: str(value) if isinstance(value, str | UUID | int | Decimal) else None),
    datetime: ("a time", read_moment),
    timedelta: ("a number of seconds or a duration", read_duration),
    bool: ("true or false", lambda value, _: bool(value) if isinstance(value, NUMBERS) else None),
    int: ("a number", lambda value, _: int(value) if isinstance(value, int | Decimal) else None),
}


def reader_of(annotation: Any) -> tuple[str, Reader]:
    """Says what a column of that type holds, and gives the function that reads it."""
    if get_origin(annotation) is Literal:
        choices = get_args(annotation)
        return listed(choices, len(choices), "or"), lambda value, _: value if value in choices else None
    return READERS.get(annotation) or reader_of(get_args(annotation)[0])


@cache
def columns_of(row: type[Fact]) -> dict[str, tuple[bool, str, Reader]]:
    """Returns, by column name: whether it is required, what it holds, and its reader."""
    return {each.name: (each.required, *reader_of(each.type)) for each in fields(row)}


def read_row(row: type[Row], values: Mapping[str, object], zone: tzinfo) -> Row:
    """Reads one row's values. `zone` is used for times that have none."""
    read = {}
    for name, (is_required, holds, reader) in columns_of(row).items():
        if (value := values.get(name)) is not None:
            if (found := reader(value, zone)) is None:
                raise BadValue(f"its column {name} has a value that is not {holds}")
            read[name] = found
        elif is_required:
            raise BadValue(f"its column {name} is NULL")
    return row(**read)
