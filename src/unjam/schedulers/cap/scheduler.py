"""The CAP outbox as a scheduler."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from unjam.base.errors import UnjamError
from unjam.base.stacks import message_of, stack_of
from unjam.base.text import listed
from unjam.model.detail import MAX_RUNS, JobQuery
from unjam.model.facts import Facts, Run
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.cap import OUTBOX, repairs
from unjam.schedulers.cap.facts import facts_of
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.queries import COLUMNS, Messages
from unjam.schedulers.cap.reader import Reader
from unjam.schedulers.cap.rules import CapRules
from unjam.schedulers.cap.snapshot import OutboxSnapshot
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.stores.sql.expressions import LONGEST_TEXT
from unjam.stores.sql.store import SqlStore


class Cap(Scheduler[SqlStore, OutboxSnapshot]):
    rules = CapRules
    _last: OutboxSnapshot | None = None

    def read(self, context: ScanContext) -> Facts[OutboxSnapshot] | None:
        context.progress("reading the outbox")
        with self.store.reading() as connection:
            if (table := self.store.catalog.named(OUTBOX)) is None:
                return None
            if lacking := table.lacks(*COLUMNS):
                raise UnjamError(
                    f"{table.name} has no {listed(lacking)}: unjam reads the outbox of CAP Node.js 8 to 10"
                )
            self._messages = Messages(table, self.store.database.backend)
            reader = Reader(connection, self._messages, self.source)
            self._last = reader.read(context.logs).following(self._last)
        facts = facts_of(Outbox(self._last, self.source))
        return replace(facts, checked=[table.name], not_checked=[*reader.gaps, *facts.not_checked], schema=table.schema)

    def past_runs(self, facts: Facts[OutboxSnapshot], job: JobQuery) -> Iterator[Run]:
        """Yields a job's failed attempts. A run that succeeds leaves no trace in the outbox."""
        outbox = Outbox(facts.extra, self.source)
        own = (row for row in facts.extra.rows if outbox.key(row) == job.schedule and outbox.name(row) == job.name)
        failed = sorted((row for row in own if row.attempts), key=lambda row: row.last_attempt or row.timestamp)
        rows = {row.id: row for row in failed[-MAX_RUNS:]}
        with self.store.database.reading() as connection:
            records = connection.execute(self._messages.by_id(list(rows))).all() if rows else []
        for record in records:
            row = rows[str(record.id)]
            yield Run(
                id=row.id,
                outcome="failed" if outbox.is_dead(row) else "retrying",
                ended=row.last_attempt,
                attempts=row.attempts,
                error=message_of(str(record.error)) if record.error else "No reason was stored",
                stack=stack_of(str(record.error), LONGEST_TEXT),
            )

    def changes(self, repair: Repair) -> Iterator[Change]:
        """Plans the writes. The repair's target is a list of rows."""
        if repair.action == "run-now":
            return iter([repairs.extra_run(self._messages.table.schema, repair.target[0])])
        if repair.action == "force-unwedge":
            return repairs.releases(self.store.database, self._messages, repair.target)
        ungrouped = {row.id for row in self._last.rows if not row.is_group} if self._last else set()
        return repairs.revivals(self.store.database, self._messages, repair.target, ungrouped)

    def apply(self, change: Change) -> Result:
        return repairs.write_of(change).apply(self.store.database)

    def was_applied(self, change: Change) -> Result:
        return repairs.write_of(change).was_applied(self.store.database)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return repairs.write_of(change).undo(self.store.database, ids)
