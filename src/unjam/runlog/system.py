"""Run logs as a system."""

from collections.abc import Iterator, Sequence

from unjam.errors import Refused
from unjam.report import Job, Repair
from unjam.runlog import rules
from unjam.runlog.logs import Log, find_logs
from unjam.runlog.reader import Reader
from unjam.runlog.repairs import close_runs, closings
from unjam.settings.source import Source
from unjam.sql.database import Database, staleness
from unjam.sql.edits import Edits
from unjam.system import Change, Examination, Look, Result


class RunLog:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.database = Database(source.url, source.schema)
        self._logs: dict[str, Log] = {}

    def examine(self, look: Look) -> Examination:
        look.progress("reading run logs")
        with self.database.reading() as connection:
            found = find_logs(connection, self.database.schema, self.source.run_tables)
            snapshot = Reader(connection, with_activity=look.watching).read(found)
            notes = staleness(connection)
        self._logs = {log.table.name: log for log in found.logs}
        return Examination(
            now=snapshot.now,
            checked=snapshot.tables,
            jobs=list(rules.jobs(snapshot, self.source)),
            findings=list(rules.findings(snapshot, self.source)),
            offers=list(rules.offers(snapshot, self.source)),
            not_checked=[*notes, *rules.blind_spots(snapshot)],
            snapshot=snapshot,
        )

    def extra_run(self, job: Job) -> Repair:
        raise Refused(f"{job.name} is known only from its run log, and nothing in the database starts it")

    def changes(self, repair: Repair) -> Iterator[Change]:
        runs = repair.target.runs
        return closings(self.database, self._logs[runs[0].table], runs)

    def make(self, change: Change) -> Result:
        return close_runs(self.database, Edits.of(change))

    def settle(self, change: Change) -> Result:
        return Edits.of(change).settle(self.database)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return Edits.of(change).undo(self.database, ids)

    def close(self) -> None:
        """No connection outlives its use."""
