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
    """Binds a value with no cast, so that the database reads it as its column's type: a UUID, an enum, a time."""
    return bindparam(None, value, type_=NullType())


def one_of(column: Expression, values: Iterable[object]) -> Expression:
    return column.in_([raw(value) for value in values])


def constant(value: str | int) -> Expression:
    """Writes one of unjam's own values into the statement. HANA cannot always tell the type of a parameter."""
    return literal(value, literal_execute=True)


def both_ends(beginning: object, ending: object) -> str:
    """Joins the two parts of a long text. A line that was cut is dropped: half a URL could show its password."""
    head, tail = str(beginning or ""), str(ending or "")
    if len(tail) < LONGEST_TEXT:
        return head + tail
    return "\n    ...\n".join((head.rpartition("\n")[0] or head.rpartition(" ")[0], tail.partition("\n")[2]))
