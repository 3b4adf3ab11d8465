"""The guard's tables. They are a stored format: a change is a new migration, and a released one is never edited."""

from typing import Any

from sqlalchemy import BigInteger, Column, Connection, DateTime, Index, MetaData, Table, Text, Unicode, select, update

from unjam.base.errors import Refused
from unjam.stores.sql import tables
from unjam.stores.sql.database import Database
from unjam.stores.sql.expressions import raw
from unjam.stores.sql.migrations import Migrations

JOBS, RUNS, VERSIONS = "unjam_guard_jobs", "unjam_guard_runs", "unjam_guard_version"
MAX_NAME_LENGTH, CRON_FIELDS = 200, 5
INTERRUPTED = "interrupted by restart"  # The error of a run that was closed for a process that died.


def create_first_tables(connection: Connection, schema: str | None) -> None:
    from sqlalchemy.dialects.mysql import DATETIME

    moment = DateTime(timezone=True).with_variant(Text(), "sqlite").with_variant(DateTime(), "hana")
    moment = moment.with_variant(DATETIME(fsp=6), "mysql")
    # Names that differ in letter case are different jobs.
    on_mysql: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}
    metadata = MetaData(schema=schema)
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
        **on_mysql,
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
        **on_mysql,
    )
    metadata.create_all(connection)


MIGRATIONS = Migrations(
    table=VERSIONS,
    steps=(create_first_tables,),
    lock=int.from_bytes(b"unjamg"),
    too_new="the guard's tables have format {}, from a later release: upgrade unjam",
)


def prepared(database: Database) -> tuple[tables.Table, tables.Table]:
    """Returns the jobs and runs tables, up to date. It locks only to migrate, since many jobs start on the hour."""
    try:
        return if_ready(database) or migrated(database)
    except Refused:  # It may have waited too long behind other jobs, the first of which has migrated them.
        if ready := if_ready(database):
            return ready
        raise


def if_ready(database: Database) -> tuple[tables.Table, tables.Table] | None:
    if database.backend.exists(database.url):
        with database.reading() as connection:
            catalog = tables.Catalog(connection, database.schema)
            is_latest = MIGRATIONS.version(connection, catalog) == len(MIGRATIONS.steps)
            if is_latest and not short_patterns(connection, catalog.required(JOBS)):
                return catalog.required(JOBS), catalog.required(RUNS)
    return None


def migrated(database: Database) -> tuple[tables.Table, tables.Table]:
    with database.writing() as connection:
        catalog = MIGRATIONS.run(connection, database.schema)
        jobs = catalog.required(JOBS)
        cron = jobs["cron"]
        for pattern in short_patterns(connection, jobs):
            whole = " ".join((["*"] * CRON_FIELDS + pattern.split())[-CRON_FIELDS:])  # The first fields were left out.
            connection.execute(update(jobs.clause).where(cron == raw(pattern)).values({cron: raw(whole)}))
        return jobs, catalog.required(RUNS)


def short_patterns(connection: Connection, jobs: tables.Table) -> list[str]:
    """Finds the cron patterns of fewer than five fields that release 0.1 stored.

    Completing them is no numbered migration: a guard refuses a later format, so that would stop the jobs of every
    replica that has not been upgraded yet. All releases read a completed pattern alike.
    """
    patterns = connection.scalars(select(jobs["cron"]).distinct())
    return [pattern for pattern in patterns if pattern and len(pattern.split()) < CRON_FIELDS and "@" not in pattern]
