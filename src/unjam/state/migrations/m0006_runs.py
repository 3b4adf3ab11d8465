"""The record of runs. Until now every success that was remembered had been shown by the store itself."""

from sqlalchemy import BigInteger, Column, Connection, Integer, MetaData, SmallInteger, Table, Text

from unjam.state.migrations.records import edit_records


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

    for _, job in edit_records(connection, "jobs", "store", "job"):
        if success := job.get("last_success"):
            job["kept_success"] = success
