"""Run logs, and the guard's tables, as schedulers."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Run
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.schedulers.runlog import RUN_TABLES
from unjam.schedulers.runlog.facts import facts_of
from unjam.schedulers.runlog.finding_logs import Found, find_guard_log, find_logs
from unjam.schedulers.runlog.log import Log
from unjam.schedulers.runlog.queries import latest_runs
from unjam.schedulers.runlog.reader import Reader, past_run
from unjam.schedulers.runlog.repairs import close_guarded_runs, closings
from unjam.schedulers.runlog.rules import RunLogRules
from unjam.schedulers.runlog.snapshot import RunLogSnapshot
from unjam.stores.sql.edits import SeparateEdits
from unjam.stores.sql.store import SqlStore


class RunLogs(Scheduler[SqlStore, RunLogSnapshot]):
    rules = RunLogRules
    _logs: dict[str, Log]

    def find(self, connection: Connection) -> Found | None:
        mapped = self.source.option(RUN_TABLES) or ()
        return find_logs(connection, self.store.catalog, self.store.database.backend, mapped)

    def read(self, context: ScanContext) -> Facts[RunLogSnapshot] | None:
        context.progress("reading run logs")
        with self.store.reading() as connection:
            if (found := self.find(connection)) is None:
                return None
            self._logs = {log.table.name: log.with_samples(connection) for log in found.logs}
            reader = Reader(connection, self.source.shortest_grace, with_activity=context.watching)
            return facts_of(reader.read(found._replace(logs=list(self._logs.values()))), self.source)

    def past_runs(self, facts: Facts[RunLogSnapshot], job: JobQuery) -> list[Run]:
        """Reads successes and failures apart, so that a long streak of one does not hide the other."""
        with self.store.database.reading() as connection:
            return [
                past_run(log, row, has_failed=stage == "failed")
                for log in self._logs.values()
                for stage in ("succeeded", "failed")
                for row in connection.execute(latest_runs(log, job.name, stage))
            ]

    def changes(self, repair: Repair) -> Iterator[Change]:
        return closings(self.store.database, self._logs[repair.target[0].table], repair.target)

    def apply(self, change: Change) -> Result:
        return SeparateEdits.of(change).apply(self.store.database)

    def was_applied(self, change: Change) -> Result:
        return SeparateEdits.of(change).was_applied(self.store.database)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return SeparateEdits.of(change).undo(self.store.database, ids)


class GuardedJobs(RunLogs):
    def find(self, connection: Connection) -> Found | None:
        return find_guard_log(connection, self.store.catalog, self.store.database.backend)

    def apply(self, change: Change) -> Result:
        return close_guarded_runs(self.store.database, SeparateEdits.of(change))
