"""Values in statements, spelled so that every SQL database takes them."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, literal, literal_column
from sqlalchemy.types import NullType

LONGEST_TEXT = 3000
NEVER = literal_column("1") == literal_column("0")  # HANA takes no bare FALSE for a condition.

Expression = ColumnElement[Any]
Query = Select[*tuple[Any, ...]]


def raw(value: object) -> Expression:
    """A bound value with no cast, so that the database reads it as its column's type: a UUID, an enum, a time."""
    return bindparam(None, value, type_=NullType())


def one_of(column: Expression, values: Iterable[object]) -> Expression:
    return column.in_([raw(value) for value in values])


def constant(value: str | int) -> Expression:
    """A value of unjam's own, written into the statement: HANA cannot tell the type of a parameter everywhere."""
    return literal(value, literal_execute=True)


def both_ends(beginning: object, ending: object) -> str:
    """A long text from its two parts. A line that was cut is left out: half a URL keeps its password."""
    head, tail = str(beginning or ""), str(ending or "")
    if len(tail) < LONGEST_TEXT:
        return head + tail
    return "\n    ...\n".join((head.rpartition("\n")[0] or head.rpartition(" ")[0], tail.partition("\n")[2]))
