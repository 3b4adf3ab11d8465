"""The watcher's tables as they are today. A `record` is JSON, whose escapes keep any name without loss."""

import json
from typing import TypeVar

import msgspec
from sqlalchemy import Column, Connection, Integer, MetaData, Table, Text
from sqlalchemy.dialects import postgresql, sqlite

from unjam.state.columns import Moment, Words

T = TypeVar("T")

schema = MetaData()

jobs = Table(
    "unjam_jobs",
    schema,
    Column("store", Text, primary_key=True),
    Column("job", Text, primary_key=True),
    Column("record", Text),
    Column("at", Moment),  # When a watcher last had a use for it.
)

retirements = Table(
    "unjam_retirements",
    schema,
    Column("store", Text, primary_key=True),
    Column("job", Text, primary_key=True),
)

incidents = Table(
    "unjam_incidents",
    schema,
    Column("store", Text, primary_key=True),
    Column("destination", Text, primary_key=True),
    Column("record", Text),
    Column("at", Moment),
)

notices = Table(
    "unjam_notices",
    schema,
    Column("id", Integer, primary_key=True),
    Column("destination", Text),
    Column("record", Text),
    Column("at", Moment),
)

leases = Table(
    "unjam_leases",
    schema,
    Column("duty", Text, primary_key=True),
    Column("holder", Text),
    Column("host", Words),
    Column("pid", Integer),
    Column("until", Moment),
)


def insert_into(table: Table, connection: Connection) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert_into(table: Table, connection: Connection) -> postgresql.Insert | sqlite.Insert:
    insert = insert_into(table, connection)
    news = {"record": insert.excluded.record, "at": insert.excluded.at}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=news)


def encoded(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value, str_keys=True), separators=(",", ":"))


def decoded(record: str, shape: type[T]) -> T:
    return msgspec.convert(json.loads(record), shape, str_keys=True)
