"""The record of runs. Until now every success that was remembered had been shown by the store itself."""

import json

from sqlalchemy import BigInteger, Column, Connection, Integer, MetaData, SmallInteger, Table, Text, text


def upgrade(connection: Connection, _schema: str | None) -> None:
    schema = MetaData()
    Table(
        "unjam_listeners",
        schema,
        Column("store", Text, primary_key=True),
        Column("system", Text, primary_key=True),
        Column("record", Text),
    )
    Table(
        "unjam_run_totals",
        schema,
        Column("job", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("store", Text, nullable=False, index=True),
        Column("system", Text, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("is_created", SmallInteger, nullable=False),
        Column("oldest", BigInteger, nullable=False),
        Column("at", BigInteger, nullable=False),
        Column("subject", Text, nullable=False),
        Column("summary", Text, nullable=False),
        Column("details", Text, nullable=False),
    )
    Table(
        "unjam_runs",
        schema,
        Column("job", BigInteger, primary_key=True, autoincrement=False),
        Column("id", Text, primary_key=True),
        Column("outcome", Text, nullable=False),
        Column("due", BigInteger),
        Column("started", BigInteger),
        Column("ended", BigInteger),
        Column("attempts", Integer),
        Column("is_extra", SmallInteger, nullable=False),
        Column("error", Text),
        sqlite_with_rowid=False,
    )
    schema.create_all(connection)

    update = text("UPDATE unjam_jobs SET record = :record WHERE store = :store AND job = :job")
    for store, job, record in connection.execute(text("SELECT store, job, record FROM unjam_jobs")).all():
        if success := (known := json.loads(record)).get("last_success"):
            record = json.dumps(known | {"kept_success": success}, separators=(",", ":"))
            connection.execute(update, {"record": record, "store": store, "job": job})
