"""Which tables of a database are run logs, and how each is laid out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, and_, true

from unjam.base.errors import NothingFound, UnjamError
from unjam.base.text import listed
from unjam.guard import tables as guard_tables
from unjam.schedulers.runlog.run_table import RunTable
from unjam.stores.sql.backends import Backend
from unjam.stores.sql.expressions import Expression, raw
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
)
GUARD_RUNS = RunTable(table=guard_tables.RUNS, finished="finished_at", duration_ms="duration_ms", error="error")
LAST_RUN = "JobLastRun"
LAST_RUN_COLUMNS = ("jobName", "lastSuccessAt", "lastErrorAt", "lastErrorMessage")


@dataclass(frozen=True)
class Log:
    table: Table
    layout: RunTable
    backend: Backend
    leases: Table | None = None  # The guard's jobs, if this is its log.

    @property
    def job(self) -> Expression:
        column, key = self.table[self.layout.job], self.layout.job_json_key
        return self.backend.exactly(self.backend.json_member(column, key) if key else column)

    @property
    def status(self) -> Expression:
        return self.backend.exactly(self.table[self.layout.status])

    @property
    def started(self) -> Expression:
        return self.table[self.layout.started]

    @property
    def finished(self) -> Expression:
        return self.table[self.layout.finished or self.layout.started]

    @property
    def is_a_job(self) -> Expression:
        return and_(true(), *(self.table[name] == raw(value) for name, value in self.layout.where.items()))

    def has_status(self, status: str | int) -> Expression:
        return and_(self.is_a_job, self.table[self.layout.status] == raw(status))

    def name_from(self, found: object) -> str | None:
        if self.layout.job_json_key:
            return self.backend.member_text(found)
        return None if found is None else word(found) or None


def word(value: object) -> str:
    """A status or a name, without the padding of a CHAR column."""
    return str(value).rstrip()


@dataclass
class Found:
    logs: list[Log] = field(default_factory=list)
    last_runs: list[Table] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


def find_logs(catalog: Catalog, backend: Backend, mapped: Sequence[RunTable]) -> Found | None:
    found = Found()
    for layout in mapped:
        table = catalog.required(layout.table)
        if lacking := table.lacks(*layout.columns):
            raise UnjamError(f"the run table {table.name} has no {listed(lacking)}; it has {listed(table.columns, 20)}")
        if any(log.table == table for log in found.logs) or table.name.lower() == guard_tables.RUNS:
            raise UnjamError(f"the run table {table.name} is mapped twice")
        found.logs.append(Log(table, layout, backend))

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


def find_guard_log(connection: Connection, catalog: Catalog, backend: Backend) -> Found | None:
    if not guard_tables.MIGRATIONS.version(connection, catalog):
        return None
    runs, jobs = catalog.required(guard_tables.RUNS), catalog.required(guard_tables.JOBS)
    return Found([Log(runs, GUARD_RUNS, backend, leases=jobs)])
