"""Column types that hold the same values on SQLite and PostgreSQL."""

import json
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import BigInteger, Dialect, Text, TypeDecorator

from unjam.base.clock import from_ms, to_ms
from unjam.base.text import storable


class Moment(TypeDecorator[datetime]):
    """Milliseconds since the epoch."""

    impl, cache_ok = BigInteger, True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_ms(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_ms(value)


class Words(TypeDecorator[str]):
    """Text from a store, with NUL and bytes that are not UTF-8 spelled out."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


class Ids(TypeDecorator[tuple[str, ...]]):
    """A JSON list, whose escapes keep any id without loss."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Sequence[str] | None, dialect: Dialect) -> str:
        return json.dumps(list(value or ()), separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[str, ...]:
        return tuple(json.loads(value or "[]"))
