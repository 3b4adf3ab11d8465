"""Conditional updates of single rows. The journal keeps them, so that a later process can check or undo them."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Self

import msgspec
from sqlalchemy import Connection, and_, select, true, update

from unjam.model.repair import Change, Result
from unjam.stores.sql.database import Database
from unjam.stores.sql.expressions import Expression, raw
from unjam.stores.sql.tables import Table

ROWS_AT_ONCE = 50
MOVED_ON = "the row has changed since it was read"
CHANGED_SINCE = "the row has changed since the repair"
NOT_SHOWN = "the row does not show the repair, or has changed again since"

Values = dict[str, Any]


class Edit(msgspec.Struct, frozen=True):
    """The change of one row. The journal stores it, so its fields keep their names."""

    id: str
    same: Values  # What identifies the row before and after: its key, and for a schedule its due time.
    before: Values
    after: Values
    uncompared: tuple[str, ...] = ()  # Large texts, which HANA cannot compare.


Swap = Callable[[Connection, Edit], bool]  # Writes one row, and says whether it was as expected.


class Edits(msgspec.Struct, frozen=True):
    """Changes all of its rows, or none."""

    schema: str | None
    table: str
    rows: list[Edit]

    @classmethod
    def of(cls, change: Change) -> Self:
        return msgspec.convert(change.archive, cls)

    def as_change(self) -> Change:
        return Change(tuple(row.id for row in self.rows), msgspec.to_builtins(self))

    def apply(self, database: Database, provided: Callable[[Connection, Edit], Expression] | None = None) -> Result:
        def forward(connection: Connection, row: Edit) -> bool:
            return self._swap(connection, row, row.before, row.after, provided(connection, row) if provided else true())

        return self._write(database, self.rows, forward, MOVED_ON)

    def undo(self, database: Database, ids: Sequence[str]) -> Result:
        def back(connection: Connection, row: Edit) -> bool:
            return self._swap(connection, row, row.after, row.before, true())

        return self._write(database, [row for row in reversed(self.rows) if row.id in ids], back, CHANGED_SINCE)

    def was_applied(self, database: Database) -> Result:
        """Counts all rows as changed if one shows the repair, and none is still as it was before."""
        repaired, untouched = self._showing(database, "after"), self._showing(database, "before")
        ids = [row.id for row in self.rows]
        return result(ids, ids if repaired and set(untouched) <= set(repaired) else [], NOT_SHOWN)

    def _write(self, database: Database, rows: list[Edit], swap: Swap, reason: str) -> Result:
        with database.writing() as connection:
            if missed := next((row for row in rows if not swap(connection, row)), None):
                connection.rollback()
                others = dict.fromkeys(
                    (row.id for row in rows), f"it is repaired together with {missed.id}, which has changed"
                )
                return Result(skipped=others | {missed.id: reason})
        return Result(tuple(row.id for row in self.rows if row in rows))

    def _showing(self, database: Database, side: Literal["before", "after"]) -> list[str]:
        with database.reading() as connection:
            return [r.id for r in self.rows if connection.scalar(self._finding(r, getattr(r, side))) is not None]

    def _table(self, row: Edit) -> Table:
        return Table(self.schema, self.table, tuple({**row.same, **row.before}))

    def _finding(self, row: Edit, values: Values) -> Any:
        table = self._table(row)
        return select(table[next(iter(row.same))]).where(holds(table, row, values))

    def _swap(self, connection: Connection, row: Edit, old: Values, new: Values, also: Expression) -> bool:
        table = self._table(row)
        written = {table[name]: raw(decode_value(value)) for name, value in new.items()}
        statement = update(table.clause).where(holds(table, row, old), also).values(written)
        if connection.dialect.supports_sane_rowcount:
            return connection.execute(statement).rowcount > 0
        if connection.scalar(self._finding(row, old).where(also).with_for_update()) is None:
            return False
        connection.execute(statement)
        return True


class SeparateEdits(Edits, frozen=True):
    """Changes each row independently of the others. They share a transaction only for speed."""

    def was_applied(self, database: Database) -> Result:
        return result([row.id for row in self.rows], self._showing(database, "after"), NOT_SHOWN)

    def _write(self, database: Database, rows: list[Edit], swap: Swap, reason: str) -> Result:
        with database.writing() as connection:
            written = {row.id for row in rows if swap(connection, row)}
        return result([row.id for row in rows], [row.id for row in self.rows if row.id in written], reason)


def holds(table: Table, row: Edit, values: Values) -> Expression:
    """Returns the condition that the row is there, with these values."""
    compared = {name: value for name, value in (row.same | values).items() if name not in row.uncompared}
    return and_(*(equals(table[name], decode_value(value)) for name, value in compared.items()))


def equals(column: Expression, value: object) -> Expression:
    if isinstance(value, datetime):  # HANA keeps a digit more than Python does.
        return and_(column > raw(value - timedelta.resolution), column < raw(value + timedelta.resolution))
    return column.is_(None) if value is None else column == raw(value)


def encode_values(values: Mapping[str, object]) -> Values:
    """Encodes a row's values for the journal. A timestamp must not come back as text, or gain a zone."""
    return {str(name): encode_value(value) for name, value in values.items()}


def encode_value(value: object) -> object:
    match value:
        case datetime():
            return {"timestamp": value.isoformat()}
        case bytes():
            return {"bytes": value.hex()}
    return msgspec.to_builtins(value)


def decode_value(value: object) -> object:
    match value:
        case {"timestamp": str(text)}:
            return datetime.fromisoformat(text)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
    return value


def result(ids: Sequence[str], applied: Sequence[str], reason: str) -> Result:
    return Result(tuple(applied), {id: reason for id in ids if id not in applied})
