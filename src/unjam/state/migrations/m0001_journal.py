"""The journal: an entry for each attempt to repair, and a batch for each of its writes."""

from sqlalchemy import BigInteger, Boolean, Column, Connection, ForeignKey, Integer, LargeBinary, MetaData, Table, Text


def upgrade(connection: Connection, _schema: str | None) -> None:
    schema = MetaData()
    Table(
        "unjam_entries",
        schema,
        Column("id", Integer, primary_key=True),
        Column("at", BigInteger, nullable=False, index=True),
        *(Column(name, Text, nullable=False) for name in ("actor", "source", "url", "address", "system", "action")),
        *(Column(name, Text) for name in ("kind", "queue", "job", "job_key")),
        *(Column(name, Text, nullable=False) for name in ("change", "afterwards", "detail", "ids")),
        Column("outcome", Text, nullable=False, index=True),
        Column("count", Integer, nullable=False),
        Column("undoes", Integer),
        Column("undone_by", Integer),
        Column("can_undo", Boolean, nullable=False),
        Column("is_pruned", Boolean, nullable=False),
        Column("host", Text, nullable=False),
        Column("pid", Integer, nullable=False),
        Column("seen_at", BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    Table(
        "unjam_batches",
        schema,
        Column("id", Integer, primary_key=True),
        Column("entry_id", ForeignKey("unjam_entries.id"), nullable=False, index=True),
        Column("is_pending", Boolean, nullable=False, index=True),
        Column("ids", Text, nullable=False),
        Column("in_force", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    Table(
        "unjam_archives",
        schema,
        Column("batch_id", ForeignKey("unjam_batches.id"), primary_key=True, autoincrement=False),
        Column("archive", LargeBinary, nullable=False),
    )
    schema.create_all(connection)
