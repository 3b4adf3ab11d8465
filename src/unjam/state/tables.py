"""The state's tables as they are today. Their history is in `migrations`. A `record` is JSON."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Connection, Dialect, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import TypeDecorator

from unjam.base.clock import from_ms, to_ms
from unjam.base.text import storable

schema = MetaData()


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


def table(name: str, key: Mapping[str, Any], /, **others: Any) -> Table:
    """Returns the table `unjam_NAME`, from the types of its primary key's columns and of its others."""
    columns: list[Column[Any]] = [
        Column(each, kind, primary_key=each in key) for each, kind in {**key, **others}.items()
    ]
    return Table(f"unjam_{name}", schema, *columns)


entries = table(
    "entries",
    {"id": Integer},
    at=Moment,
    **dict.fromkeys(("actor", "source", "url", "address", "system", "kind", "queue", "job", "job_key"), Words),
    **dict.fromkeys(("action", "change", "afterwards", "outcome", "detail"), Words),
    count=Integer,
    ids=Ids,
    undoes=Integer,
    undone_by=Integer,
    can_undo=Boolean,
    is_pruned=Boolean,
    # The process that is making it, and its last sign of life.
    host=Words,
    pid=Integer,
    seen_at=Moment,
)
batches = table(
    "batches",
    {"id": Integer},
    entry_id=Integer,
    is_pending=Boolean,  # Journalled, and not known to have been made or not.
    ids=Ids,
    in_force=Ids,  # Those that were changed and have not been put back.
)
archives = table("archives", {"batch_id": Integer}, archive=LargeBinary)  # `Change.archive` as MessagePack.

# Histories that began under another formula for a handle. `source` is the handle of the one that has taken it over.
stores = table("stores", {"store": Text}, source=Text)
retirements = table("retirements", {"store": Text, "job": Text}, entry_id=Integer, name=Words, queue=Words)
snoozes = table("snoozes", {"entry_id": Integer}, store=Text, record=Text, ends=Moment)
spent_forms = table("spent_forms", {"form": Text}, at=Moment)
leases = table("leases", {"duty": Text}, holder=Text, host=Words, pid=Integer, until=Moment)
deliveries = table(
    "deliveries", {"id": Integer}, incident=Text, destination=Words, title=Words, outcome=Words, at=Moment
)

# In these five, `at` is when a watcher last had a use for the row.
jobs = table("jobs", {"store": Text, "job": Text}, record=Text, at=Moment)
last_seen = table("last_seen", {"store": Text}, record=Text, at=Moment)
told = table("told", {"store": Text, "destination": Text}, record=Text, at=Moment)
notices = table("notices", {"id": Integer}, destination=Text, record=Text, at=Moment)
incidents = table(
    "incidents",
    {"id": Text},
    store=Text,
    words=Words,  # The text that is searched.
    record=Text,
    noticed=Moment,
    ended=Moment,
    is_confirmed=Integer,
    at=Moment,
)

# Whoever writes a scheduler's runs locks its row here first. `record` is its `Hearing`, if it has a listener.
listeners = table("listeners", {"store": Text, "system": Text}, record=Text)
totals = table(
    "run_totals",
    {"job": BigInteger},
    store=Text,
    system=Text,
    version=BigInteger,  # Rises with each write.
    is_created=Integer,  # As its summary says.
    oldest=Moment,  # Nothing in its record is older.
    at=Moment,  # Of the last write that added something.
    subject=Text,
    summary=Text,
    details=Text,
)
runs = table(
    "runs",
    {"job": BigInteger, "id": Text},
    outcome=Text,
    due=Moment,
    started=Moment,
    ended=Moment,
    attempts=Integer,
    is_extra=Integer,
    error=Text,
)


def insert_into(table: Table, connection: Connection) -> postgresql.Insert | sqlite.Insert:
    """Returns an INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Inserts the rows, and replaces those that have the same key."""
    if rows:
        insert = insert_into(table, connection)
        values = {column.name: insert.excluded[column.name] for column in table.columns if not column.primary_key}
        connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values), rows)
