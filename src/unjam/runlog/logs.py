"""Which tables of a database are run logs, and how each is laid out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, and_, true

from unjam.errors import NothingFound, UnjamError
from unjam.runlog import guard_tables
from unjam.settings.run_table import RunTable
from unjam.sql.expressions import Expression, json_member, member_text, raw
from unjam.sql.tables import OUTBOX, Catalog, Table, spelled
from unjam.text import listed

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
SUFFIXES = (PIPELINE_LOG.table.lower(), LAST_RUN.lower(), guard_tables.RUNS)


@dataclass(frozen=True)
class Log:
    table: Table
    layout: RunTable
    dialect: str
    leases: Table | None = None  # The guard's jobs, if this is its log.

    @property
    def job(self) -> Expression:
        column, key = self.table[self.layout.job], self.layout.job_json_key
        return json_member(self.dialect, column, key) if key else column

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
            return member_text(self.dialect, found)
        return None if found is None else word(found) or None


def word(value: object) -> str:
    """A status or a name, without the padding of a CHAR column."""
    return str(value).rstrip()


@dataclass
class Found:
    logs: list[Log] = field(default_factory=list)
    last_runs: list[Table] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    is_beside_an_outbox: bool = False


def find_logs(connection: Connection, schema: str | None, mapped: Sequence[RunTable]) -> Found:
    catalog, dialect, found = Catalog(connection, schema), connection.dialect.name, Found()
    found.not_checked = list(passed_over(catalog, mapped))
    found.is_beside_an_outbox = catalog.has(OUTBOX)
    for layout in mapped:
        table = catalog.required(layout.table)
        if lacking := table.lacks(*layout.columns):
            raise UnjamError(f"the run table {table.name} has no {listed(lacking)}; it has {listed(table.columns, 20)}")
        if any(log.table == table for log in found.logs) or table.name.lower() == guard_tables.RUNS:
            raise UnjamError(f"the run table {table.name} is mapped twice")
        found.logs.append(Log(table, layout, dialect))
    for table in catalog.ending_in(PIPELINE_LOG.table):
        if all(log.table != table for log in found.logs) and not table.lacks(*PIPELINE_LOG.columns):
            found.logs.append(Log(table, PIPELINE_LOG, dialect))
    found.last_runs = [table for table in catalog.ending_in(LAST_RUN) if not table.lacks(*LAST_RUN_COLUMNS)]
    if guard_tables.version_in(connection, catalog):
        runs, jobs = catalog.required(guard_tables.RUNS), catalog.required(guard_tables.JOBS)
        found.logs.append(Log(runs, GUARD_RUNS, dialect, leases=jobs))
    if not found.logs and not found.last_runs:
        if misfit := next(misfits(catalog, mapped), None):
            raise NothingFound(misfit)
        raise catalog.absence("run log (*PipelineLog, *JobLastRun, the guard's tables or run_tables)", SUFFIXES)
    return found


def passed_over(catalog: Catalog, mapped: Sequence[RunTable]) -> Iterator[str]:
    """The tables that someone might take a scan of this database to cover."""
    yield from (f"{misfit}." for misfit in misfits(catalog, mapped))
    if catalog.schema is None and (others := catalog.schemas_with((*SUFFIXES, OUTBOX.lower()))):
        yield f"Another schema has an outbox or a run log: scan {listed(others)} with --schema."


def misfits(catalog: Catalog, mapped: Sequence[RunTable]) -> Iterator[str]:
    for suffix, columns in ((PIPELINE_LOG.table, PIPELINE_LOG.columns), (LAST_RUN, LAST_RUN_COLUMNS)):
        for table in catalog.ending_in(suffix):
            if (lacking := table.lacks(*columns)) and not spelled(table.name, (layout.table for layout in mapped)):
                yield f"{table.name} has no {listed(lacking)}: map it under run_tables in unjam.toml"
