"""What `unjam serve` remembers: jobs, retirements, incidents, unsent alerts, and which replica does what."""

from sqlalchemy import BigInteger, Column, Connection, Integer, MetaData, Table, Text


def upgrade(connection: Connection, _schema: str | None) -> None:
    schema = MetaData()
    Table(
        "unjam_jobs",
        schema,
        Column("store", Text, primary_key=True),
        Column("job", Text, primary_key=True),
        Column("record", Text, nullable=False),
        Column("at", BigInteger, nullable=False),
    )
    Table(
        "unjam_retirements",
        schema,
        Column("store", Text, primary_key=True),
        Column("job", Text, primary_key=True),
    )
    Table(
        "unjam_incidents",
        schema,
        Column("store", Text, primary_key=True),
        Column("destination", Text, primary_key=True),
        Column("record", Text, nullable=False),
        Column("at", BigInteger, nullable=False),
    )
    Table(
        "unjam_notices",
        schema,
        Column("id", Integer, primary_key=True),
        Column("destination", Text, nullable=False, index=True),
        Column("record", Text, nullable=False),
        Column("at", BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    Table(
        "unjam_leases",
        schema,
        Column("duty", Text, primary_key=True),
        Column("holder", Text, nullable=False),
        Column("host", Text, nullable=False),
        Column("pid", Integer, nullable=False),
        Column("until", BigInteger, nullable=False),
    )
    schema.create_all(connection)
