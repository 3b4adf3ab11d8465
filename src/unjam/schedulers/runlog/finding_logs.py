"""Which tables of a database are run logs, and how each is laid out."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from unjam.base.errors import NothingFound, UnjamError
from unjam.base.text import listed
from unjam.guard import tables as guard_tables
from unjam.schedulers.runlog.log import Log, matching, word
from unjam.schedulers.runlog.run_table import JobTable, RunTable
from unjam.stores.sql.backends import Backend
from unjam.stores.sql.tables import Catalog, Table

PIPELINE_LOG = RunTable(
    table="PipelineLog",
    job="metadata",
    job_json_key="jobName",
    started="startedAt",
    finished="finishedAt",
    duration_ms="durationMs",
    error="errorDetails",
    where={"pipelineType": "SCHEDULED_JOB"},
    repair=True,
)
GUARD_RUNS = RunTable(
    table=guard_tables.RUNS, finished="finished_at", duration_ms="duration_ms", error="error", repair=True
)
LAST_RUN = "JobLastRun"
LAST_RUN_COLUMNS = ("jobName", "lastSuccessAt", "lastErrorAt", "lastErrorMessage")


class Found(NamedTuple):
    logs: list[Log]
    last_runs: Sequence[Table] = ()
    unknown: Sequence[str] = ()  # A sentence for each table that has a known name and other columns.


def find_logs(connection: Connection, catalog: Catalog, backend: Backend, mapped: Sequence[RunTable]) -> Found | None:
    logs: list[Log] = []
    for layout in mapped:
        table = catalog.required(layout.table)
        if lacking := table.lacks(*layout.columns):
            raise UnjamError(f"the run table {table.name} has no {listed(lacking)}; it has {listed(table.columns, 20)}")
        if any(log.table == table for log in logs) or table.name.lower() == guard_tables.RUNS:
            raise UnjamError(f"the run table {table.name} is mapped twice")
        names = job_names(connection, catalog, layout.jobs) if layout.jobs else None
        logs.append(Log(table, layout, backend, names=names, is_mapped=True))

    last_runs, unknown = [], []
    for suffix, columns in ((PIPELINE_LOG.table, PIPELINE_LOG.columns), (LAST_RUN, LAST_RUN_COLUMNS)):
        for table in catalog.ending_in(suffix):
            if any(log.table == table for log in logs):
                continue
            if lacking := table.lacks(*columns):
                unknown.append(f"{table.name} has no {listed(lacking)}: map it under run_tables in unjam.toml")
            elif suffix == LAST_RUN:
                last_runs.append(table)
            else:
                logs.append(Log(table, PIPELINE_LOG, backend))
    if unknown and not (logs or last_runs):
        raise NothingFound("; ".join(unknown))
    return Found(logs, last_runs, unknown) if logs or last_runs else None


def job_names(connection: Connection, catalog: Catalog, jobs: JobTable) -> dict[str, str]:
    """Returns the jobs' names by their keys. A job without a name is called by its key."""
    table = catalog.required(jobs.table)
    rows = connection.execute(select(table[jobs.id], table[jobs.name]).where(matching(table, jobs.where)))
    return {word(key): word(name) or word(key) for key, name in rows}


def find_guard_log(connection: Connection, catalog: Catalog, backend: Backend) -> Found | None:
    if not guard_tables.MIGRATIONS.version(connection, catalog):
        return None
    runs, jobs = catalog.required(guard_tables.RUNS), catalog.required(guard_tables.JOBS)
    return Found([Log(runs, GUARD_RUNS, backend, leases=jobs)])
