"""Which tables of a database are run logs, and how each is laid out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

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


@dataclass
class Found:
    logs: list[Log] = field(default_factory=list)
    last_runs: list[Table] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


def find_logs(connection: Connection, catalog: Catalog, backend: Backend, mapped: Sequence[RunTable]) -> Found | None:
    found = Found()
    for layout in mapped:
        table = catalog.required(layout.table)
        if lacking := table.lacks(*layout.columns):
            raise UnjamError(f"the run table {table.name} has no {listed(lacking)}; it has {listed(table.columns, 20)}")
        if any(log.table == table for log in found.logs) or table.name.lower() == guard_tables.RUNS:
            raise UnjamError(f"the run table {table.name} is mapped twice")
        names = job_names(connection, catalog, layout.jobs) if layout.jobs else None
        found.logs.append(Log(table, layout, backend, names=names, is_mapped=True))

    unmapped = []
    for suffix, columns in ((PIPELINE_LOG.table, PIPELINE_LOG.columns), (LAST_RUN, LAST_RUN_COLUMNS)):
        for table in catalog.ending_in(suffix):
            if any(log.table == table for log in found.logs):
                continue
            if lacking := table.lacks(*columns):
                unmapped.append(f"{table.name} has no {listed(lacking)}: map it under run_tables in unjam.toml")
            elif suffix == LAST_RUN:
                found.last_runs.append(table)
            else:
                found.logs.append(Log(table, PIPELINE_LOG, backend))
    found.not_checked = [f"{note}." for note in unmapped]
    if unmapped and not (found.logs or found.last_runs):
        raise NothingFound("; ".join(unmapped))
    return found if found.logs or found.last_runs else None


def job_names(connection: Connection, catalog: Catalog, jobs: JobTable) -> dict[str, str]:
    """A job without a name goes by its key."""
    table = catalog.required(jobs.table)
    rows = connection.execute(select(table[jobs.id], table[jobs.name]).where(matching(table, jobs.where)))
    return {word(key): word(name) or word(key) for key, name in rows}


def find_guard_log(connection: Connection, catalog: Catalog, backend: Backend) -> Found | None:
    if not guard_tables.MIGRATIONS.version(connection, catalog):
        return None
    runs, jobs = catalog.required(guard_tables.RUNS), catalog.required(guard_tables.JOBS)
    return Found([Log(runs, GUARD_RUNS, backend, leases=jobs)])
