"""One more run of a schedule: a copy of its row with a new ID, no task and no `queue`. The row itself is not
touched, since moving the timestamp of one that is in flight would wedge it."""

from collections.abc import Sequence
from uuid import uuid4

import msgspec
from sqlalchemy import delete, insert, select

from unjam.model.repair import Change, Result
from unjam.schedulers.cap import OUTBOX
from unjam.schedulers.cap.message import once_only
from unjam.schedulers.cap.queries import Messages
from unjam.schedulers.cap.snapshot import EXTRA_RUN_PREFIX, Row
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.expressions import raw
from unjam.stores.sql.tables import Catalog

COPIED = ("target", "partition", "appid")


class Copy(msgspec.Struct, frozen=True):
    """A stored format: the journal holds it. The message itself is read only when the copy is made."""

    schema: str | None
    copy_of: str
    id: str

    @classmethod
    def of_row(cls, schema: str | None, row: Row) -> "Copy":
        return cls(schema, row.id, EXTRA_RUN_PREFIX + str(uuid4())[len(EXTRA_RUN_PREFIX) : -len(row.mark)] + row.mark)

    @classmethod
    def of(cls, change: Change) -> "Copy | None":
        return msgspec.convert(change.archive, cls) if "copy_of" in change.archive else None

    def as_change(self) -> Change:
        return Change((self.id,), msgspec.to_builtins(self))

    def apply(self, database: Database) -> Result:
        table = self._messages(database).table
        copied = [table[name] for name in COPIED if name in table]
        with database.writing() as connection:
            original = connection.execute(select(table["msg"], *copied).where(table["ID"] == raw(self.copy_of))).first()
            if original is None:
                return Result(skipped={self.id: "the schedule's row is gone"})
            now = database.backend.stored(now_of(connection))
            own = {"ID": self.id, "timestamp": now, "msg": once_only(original[0]), "attempts": 0}
            values = {table[name]: value for name, value in own.items()} | dict(zip(copied, original[1:], strict=True))
            connection.execute(insert(table.clause).values({column: raw(value) for column, value in values.items()}))
        return Result((self.id,))

    def was_applied(self, database: Database) -> Result:
        table = self._messages(database).table
        with database.reading() as connection:
            is_there = connection.scalar(select(table["ID"]).where(table["ID"] == raw(self.id)))
        return Result((self.id,)) if is_there else Result(skipped={self.id: "it was never queued, or has already run"})

    def undo(self, database: Database, ids: Sequence[str]) -> Result:
        messages = self._messages(database)
        key = messages.table["ID"]
        is_untouched = key == raw(self.id), messages.is_unclaimed, messages.table["attempts"] == raw(0)
        with database.writing() as connection:
            if connection.scalar(select(key).where(*is_untouched).with_for_update()) is None:
                return Result(skipped={self.id: "the run has already started"})
            connection.execute(delete(messages.table.clause).where(*is_untouched))
        return Result((self.id,))

    def _messages(self, database: Database) -> Messages:
        with database.reading() as connection:
            return Messages(Catalog(connection, self.schema).required(OUTBOX), database.backend)
