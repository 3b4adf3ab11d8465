"""The CAP outbox as a system."""

from collections.abc import Iterator, Sequence

from unjam.cap import repairs, rules
from unjam.cap.extra_run import Copy
from unjam.cap.queries import Messages
from unjam.cap.reader import Reader, find_outbox
from unjam.cap.releases import with_releases
from unjam.cap.rules.jobs import ExtraRun, extra_run
from unjam.cap.rules.wedges import Release
from unjam.cap.snapshot import Row
from unjam.errors import Refused
from unjam.report import Job, Repair
from unjam.runlog.logs import passed_over
from unjam.runlog.snapshot import RunLogSnapshot
from unjam.settings.source import Source
from unjam.sql.database import Database, staleness
from unjam.sql.edits import Edits
from unjam.sql.tables import Catalog
from unjam.system import Change, Examination, Look, Result

NO_CLAIMS = "This outbox is from before cds 9 and does not mark a row that is running, so a long run looks overdue."


class Outbox:
    _case: rules.Case
    _messages: Messages

    def __init__(self, source: Source) -> None:
        self.source = source
        self.database = Database(source.url, source.schema)

    def examine(self, look: Look) -> Examination:
        look.progress("reading the outbox")
        with self.database.reading() as connection:
            self._messages = messages = find_outbox(connection, self.database.schema)
            outbox = Reader(connection, messages, self.source).read()
            notes = staleness(connection)
            if "runlog" not in look.earlier:
                notes += passed_over(Catalog(connection, self.database.schema), self.source.run_tables)
        if "status" not in messages.table and messages.dialect != "postgresql":
            notes.append(NO_CLAIMS)
        log = look.earlier["runlog"].snapshot if "runlog" in look.earlier else RunLogSnapshot(now=outbox.now)
        self._case = rules.Case(with_releases(outbox, self.source.url), log, self.source)
        jobs, findings = rules.judge(self._case)
        return Examination(
            now=outbox.now,
            checked=[messages.table.name],
            jobs=jobs,
            findings=findings,
            not_checked=[*notes, *rules.blind_spots(self._case)],
            is_partial=not outbox.is_complete,
        )

    def extra_run(self, job: Job) -> Repair:
        for row in self._case.outbox.rows:
            if row.is_schedule and self._case.key(row) == job.key:
                return extra_run(row, self._case)
        raise Refused(f"{job.name} has no readable schedule in the outbox to copy a run from")

    def changes(self, repair: Repair) -> Iterator[Change]:
        match repair.target:
            case ExtraRun(row):
                return iter([Copy(self._messages.table.schema, row.id).as_change()])
            case Release(rows):
                return repairs.releases(self.database, self._messages, self._not_released_since(rows))
        return repairs.revivals(self.database, self._messages, repair.target)

    def _not_released_since(self, rows: Sequence[Row]) -> list[Row]:
        """A row that someone has released since the scan, and that is running again, looks just as it did."""
        before, since = self._case.outbox.released, with_releases(self._case.outbox, self.source.url).released
        return [row for row in rows if since.get(row.id) == before.get(row.id)]

    def make(self, change: Change) -> Result:
        return (Copy.of(change) or Edits.of(change)).make(self.database)

    def settle(self, change: Change) -> Result:
        return (Copy.of(change) or Edits.of(change)).settle(self.database)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        copy = Copy.of(change)
        return copy.undo(self.database) if copy else Edits.of(change).undo(self.database, ids)

    def close(self) -> None:
        """No connection outlives its use."""
