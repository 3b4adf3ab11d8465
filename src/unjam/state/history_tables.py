"""The watcher's tables as they are today. A `record` is JSON."""

from sqlalchemy import Column, Connection, Integer, MetaData, Table, Text
from sqlalchemy.dialects import postgresql, sqlite

from unjam.state.columns import Moment, Words

schema = MetaData()

# Histories that began under another formula for a handle. `source` is the handle of the one that has taken it over.
stores = Table("unjam_stores", schema, Column("store", Text, primary_key=True), Column("source", Text))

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
    Column("entry_id", Integer),
    Column("name", Words),
    Column("queue", Words),
)

last_seen = Table(
    "unjam_last_seen",
    schema,
    Column("store", Text, primary_key=True),
    Column("record", Text),
    Column("at", Moment),
)

incidents = Table(
    "unjam_incidents",
    schema,
    Column("id", Text, primary_key=True),
    Column("store", Text),
    Column("words", Words),  # What a search goes by.
    Column("record", Text),
    Column("noticed", Moment),
    Column("ended", Moment),
    Column("is_confirmed", Integer),
    Column("at", Moment),
)

snoozes = Table(
    "unjam_snoozes",
    schema,
    Column("entry_id", Integer, primary_key=True),
    Column("store", Text),
    Column("record", Text),
    Column("ends", Moment),
)

spent_forms = Table("unjam_spent_forms", schema, Column("form", Text, primary_key=True), Column("at", Moment))

deliveries = Table(
    "unjam_deliveries",
    schema,
    Column("id", Integer, primary_key=True),
    Column("incident", Text),
    *(Column(name, Words) for name in ("destination", "title", "outcome")),
    Column("at", Moment),
)

told = Table(
    "unjam_told",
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
    news = {column.name: insert.excluded[column.name] for column in table.columns if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=news)
