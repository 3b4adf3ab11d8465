"""The few expressions that SQLite, PostgreSQL and HANA each spell in their own way."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec
from sqlalchemy import (
    Boolean,
    ColumnElement,
    DateTime,
    Select,
    Text,
    and_,
    bindparam,
    case,
    cast,
    func,
    literal,
    literal_column,
)
from sqlalchemy.types import NullType

from unjam.sql.times import FIRST_UNIX_MS

LONGEST_TEXT = 3000
DEEPEST_JSON = 8
JSON_STRING = r'(?:[^"\\]|\\.)*'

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


def beginning(dialect: str, text: Expression) -> Expression:
    return func.substring(cast(text, Text) if dialect == "postgresql" else text, constant(1), constant(LONGEST_TEXT))


def json_member(dialect: str, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
    """The string under `key`, or NULL where there is none or the JSON is broken. Read it with `member_text`.

    `comes_first` promises that no nested object has the same key before it, which is faster on PostgreSQL.
    """
    path = constant(f"$.{key}")
    if dialect == "hana":
        return func.json_value(document, path)
    if dialect == "sqlite":
        is_text = func.json_type(document, path) == "text"
        return case((func.json_valid(document), case((is_text, func.json_extract(document, path)))))
    return searched_for(key, cast(document, Text), comes_first)


def searched_for(key: str, document: Expression, comes_first: bool) -> Expression:
    """Before PostgreSQL 16, one broken document fails any query that parses JSON, so the text is searched.

    Splitting serves what JavaScript, Python and PostgreSQL write. The pattern serves the rest, and is far slower.
    """
    inner = f'(?:[^"{{}}]|"{JSON_STRING}")*'
    for _ in range(DEEPEST_JSON):
        inner = rf'(?:[^"{{}}]|"{JSON_STRING}"|\{{{inner}\}})*'
    member = func.substring(document, constant(rf'^\s*\{{{inner}"{key}"\s*:\s*"({JSON_STRING})"'))
    matched = case((document.regexp_match(constant(r"^\s*\{.*\}\s*$")), member))
    rests = [func.split_part(document, constant(f'"{key}":{gap}"'), constant(2)) for gap in ("", " ")]
    splits = [func.split_part(rest, constant('"'), constant(1)) for rest in rests]
    # As bytes, since finding the last character of a text means decoding all of it.
    last_byte = func.get_byte(func.textsend(document), func.octet_length(document) - constant(1))
    is_nested = and_(
        ~func.starts_with(document, constant(f'{{"{key}"'), type_=Boolean),
        func.split_part(document, constant(f'"{key}":'), constant(3)) != constant(""),
    )
    return case(
        (~func.starts_with(document, constant("{"), type_=Boolean), matched),
        (last_byte != constant(ord("}")), matched),
        *([] if comes_first else [(is_nested, matched)]),
        *((func.right(split, constant(1)).not_in([constant(""), constant("\\")]), split) for split in splits),
        else_=matched,
    )


def member_text(dialect: str, found: object) -> str | None:
    if found is None or dialect != "postgresql":
        return str(found) if found else None
    try:
        return msgspec.json.decode(f'"{found}"', type=str) or None
    except msgspec.DecodeError:
        return str(found)


def milliseconds_between(dialect: str, start: Expression, end: Expression, sample: object) -> Expression:
    """`sample` is one of the times, as it is stored."""
    if isinstance(sample, int | float | Decimal):
        return end - start if sample >= FIRST_UNIX_MS else (end - start) * constant(1000)
    if dialect == "hana":
        return func.seconds_between(start, end) * constant(1000)
    if dialect == "sqlite":
        return func.round((func.julianday(end) - func.julianday(start)) * 86_400_000)
    if isinstance(sample, str):
        looks_like_one = constant(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d")  # An empty text would fail the whole query.
        start, end = (
            case((cast(time, Text).regexp_match(looks_like_one), cast(time, DateTime(timezone=True))))
            for time in (start, end)
        )
    return func.date_part(literal_column("'epoch'"), end - start) * 1000
