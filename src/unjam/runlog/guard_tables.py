"""The guard's tables. They are a stored format: a change is a new migration, and a released one is never edited."""

import os
from collections.abc import Callable

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    DateTime,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    Unicode,
    func,
    insert,
    select,
)

from unjam.errors import UnjamError
from unjam.sql import tables
from unjam.sql.database import Database

JOBS, RUNS, VERSIONS = "unjam_guard_jobs", "unjam_guard_runs", "unjam_guard_version"
LONGEST_NAME = 200
MIGRATION_LOCK = 0x756E6A616D67  # "unjamg"


def create_first_tables(connection: Connection, schema: str | None) -> None:
    moment = DateTime(timezone=True).with_variant(Text(), "sqlite").with_variant(DateTime(), "hana")
    metadata = MetaData(schema=schema)
    Table(VERSIONS, metadata, Column("version", Integer, primary_key=True, autoincrement=False))
    Table(
        JOBS,
        metadata,
        Column("job", Unicode(200), primary_key=True),
        Column("cron", Unicode(1000)),
        Column("timezone", Unicode(100)),
        Column("every_ms", BigInteger),
        Column("run_id", Unicode(36)),
        Column("holder", Unicode(300)),
        Column("lease_until", moment),
        Column("last_started_at", moment),
        Column("last_success_at", moment),
        Column("last_error_at", moment),
        Column("last_error", Unicode(2000)),
    )
    Table(
        RUNS,
        metadata,
        Column("id", Unicode(36), primary_key=True),
        Column("job", Unicode(200), nullable=False),
        Column("status", Unicode(10), nullable=False),
        Column("holder", Unicode(300)),
        Column("started_at", moment, nullable=False),
        Column("finished_at", moment),
        Column("duration_ms", BigInteger),
        Column("error", Unicode(2000)),
        Index("unjam_guard_runs_by_job", "job", "status", "started_at"),
    )
    metadata.create_all(connection)


MIGRATIONS: tuple[Callable[[Connection, str | None], None], ...] = (create_first_tables,)


def version_in(connection: Connection, catalog: tables.Catalog) -> int:
    versions = catalog.named(VERSIONS)
    version: int = (versions and connection.scalar(select(func.max(versions["version"])))) or 0
    if version > len(MIGRATIONS):
        raise UnjamError(f"the guard's tables have format {version}, from a later release: upgrade unjam")
    return version


def prepared(database: Database) -> tuple[tables.Table, tables.Table]:
    """The jobs and runs tables. Once they are up to date this takes no lock, for many jobs start on the hour."""
    if not database.is_sqlite or os.access(database.url.database or "", os.F_OK):
        with database.reading() as connection:
            catalog = tables.Catalog(connection, database.schema)
            if version_in(connection, catalog) == len(MIGRATIONS):
                return catalog.required(JOBS), catalog.required(RUNS)
    return migrated(database)


def migrated(database: Database) -> tuple[tables.Table, tables.Table]:
    """Processes take turns."""
    with database.writing() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        catalog = tables.Catalog(connection, database.schema)
        for done in range(version_in(connection, catalog), len(MIGRATIONS)):
            MIGRATIONS[done](connection, catalog.schema)
            catalog = tables.Catalog(connection, database.schema)
            versions = catalog.required(VERSIONS)
            connection.execute(insert(versions.clause).values({versions["version"]: done + 1}))
        return catalog.required(JOBS), catalog.required(RUNS)
