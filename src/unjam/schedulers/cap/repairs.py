"""Releases, revives and copies outbox rows. None of these deletes one: the row is the schedule.

A schedule's row has the same ID on every tick, so each write is also guarded by the timestamp that was read.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import uuid4

import msgspec
from sqlalchemy import delete, insert, select

from unjam.base.grouping import pages
from unjam.model.repair import Change, Result
from unjam.schedulers.cap import OUTBOX
from unjam.schedulers.cap.message import without_schedule
from unjam.schedulers.cap.queries import Messages
from unjam.schedulers.cap.snapshot import EXTRA_RUN_PREFIX, Row, backoff, lane_of
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.edits import ROWS_AT_ONCE, Edit, SeparateEdits, encode_values
from unjam.stores.sql.expressions import one_of, raw
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import read_moment, written_like

COPIED = ("target", "partition", "appid")
KEYS = ("ID", "timestamp")
STATE = ("status", "attempts", "lastAttemptTimestamp")

Record = dict[str, Any]
NewValues = Callable[[Row, Record, datetime], Record | None]  # None if the record is no longer as the scan saw it.


def releases(database: Database, messages: Messages, rows: Sequence[Row]) -> Iterator[Change]:
    def release(row: Row, record: Record, now: datetime) -> Record | None:
        last_attempt = record["lastAttemptTimestamp"]
        if record["status"] is None or not is_as_seen(record, row):
            return None
        # CAP counts a claim as timed out an hour after the last attempt, and a second instance would join the run.
        due_at_once = {"lastAttemptTimestamp": written_like(last_attempt, now - backoff(row.attempts))}
        return {"status": None} | (due_at_once if last_attempt else {})

    return edits(database, messages, {row.id: row for row in rows}, release)


def revivals(
    database: Database, messages: Messages, rows: Sequence[Row], ungrouped: Container[str]
) -> Iterator[Change]:
    """Plans to reset the attempts of rows and groups. The `ungrouped` IDs belong to no group that they match."""

    def revive(row: Row, record: Record, _now: datetime) -> Record | None:
        is_the_same = record["attempts"] == row.attempts if row.is_group else is_as_seen(record, row)
        # With the time of the last attempt left in, the new claim would count as timed out, as above.
        return {"attempts": 0, "lastAttemptTimestamp": None} if is_the_same and record.get("status") is None else None

    yield from edits(database, messages, {row.id: row for row in rows if not row.is_group}, revive)
    for group in (row for row in rows if row.is_group):
        for ids in members(database, messages, group):
            yield from edits(database, messages, {id: group for id in ids if id not in ungrouped}, revive)


def is_as_seen(record: Record, row: Row) -> bool:
    times = read_moment(record["timestamp"]), read_moment(record["lastAttemptTimestamp"])
    return times == (row.timestamp, row.last_attempt) and (record["attempts"] or 0) == row.attempts


def members(database: Database, messages: Messages, group: Row) -> Iterator[list[str]]:
    """Yields the IDs of a group's rows, a page at a time."""
    after = ""
    while True:
        with database.reading() as connection:
            page = connection.execute(messages.with_attempts(group.attempts, after)).all()
        if not page:
            return
        after = page[-1].id
        alike = (group.lane, group.event)
        yield [r.id for r in page if (lane_of(r.target, r.appid), messages.backend.member_text(r.event)) == alike]


def edits(database: Database, messages: Messages, seen: Mapping[str, Row], change: NewValues) -> Iterator[Change]:
    table = messages.table
    names = [name for name in (*KEYS, *STATE) if name in table]

    def spelled(record: Record, wanted: Sequence[str]) -> Record:
        return encode_values({table[name].name: record[name] for name in wanted if name in table})

    for ids in pages(list(seen), ROWS_AT_ONCE):
        batch = select(*(table[name] for name in names)).where(one_of(table["ID"], ids))
        with database.reading() as connection:
            now = now_of(connection)
            records = [dict(zip(names, values, strict=True)) for values in connection.execute(batch)]
        rows = [
            Edit(record["ID"], spelled(record, KEYS), spelled(record, STATE), spelled(record | new, STATE))
            for record in records
            if (new := change(seen[record["ID"]], record, now))
        ]
        if rows:
            yield SeparateEdits(table.schema, table.name, rows).as_change()


class Copy(msgspec.Struct, frozen=True):
    """One more run of a schedule: its row with a new ID, no task and no `queue`. The journal holds this struct.

    The message is read only when the copy is made. The row itself is not touched, since moving the timestamp of one
    that is running would wedge it.
    """

    schema: str | None
    copy_of: str
    id: str

    def apply(self, database: Database) -> Result:
        table = self._messages(database).table
        copied = [table[name] for name in COPIED if name in table]
        with database.writing() as connection:
            original = connection.execute(select(table["msg"], *copied).where(table["ID"] == raw(self.copy_of))).first()
            if original is None:
                return Result(skipped={self.id: "the schedule's row is gone"})
            now = database.backend.stored(now_of(connection))
            own = {"ID": self.id, "timestamp": now, "msg": without_schedule(original[0]), "attempts": 0}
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


def extra_run(schema: str | None, row: Row) -> Change:
    id = EXTRA_RUN_PREFIX + str(uuid4())[len(EXTRA_RUN_PREFIX) : -len(row.mark)] + row.mark
    return Change((id,), msgspec.to_builtins(Copy(schema, row.id, id)))


def write_of(change: Change) -> Copy | SeparateEdits:
    return msgspec.convert(change.archive, Copy) if "copy_of" in change.archive else SeparateEdits.of(change)
