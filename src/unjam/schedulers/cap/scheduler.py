"""The CAP outbox as a scheduler."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Run
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.cap import repairs
from unjam.schedulers.cap.facts import facts_of
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.reader import Reader, find_outbox, past_runs
from unjam.schedulers.cap.rules import CapRules
from unjam.schedulers.cap.snapshot import OutboxSnapshot
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.stores.sql.store import SqlStore


class Cap(Scheduler[SqlStore, OutboxSnapshot]):
    rules = CapRules

    def read(self, context: ScanContext) -> Facts[OutboxSnapshot] | None:
        context.progress("reading the outbox")
        with self.store.reading() as connection:
            if (messages := find_outbox(self.store.catalog, self.store.database.backend)) is None:
                return None
            reader = Reader(connection, messages, self.source)
            facts = facts_of(Outbox(reader.read(dict(context.logs)), self.source))
        self._messages, self._rows, table = messages, facts.extra.rows, messages.table
        gaps = [*reader.gaps, *facts.not_checked]
        return replace(facts, checked=[table.name], not_checked=gaps, schema=table.schema)

    def past_runs(self, facts: Facts[OutboxSnapshot], job: JobQuery) -> list[Run]:
        with self.store.database.reading() as connection:
            return list(past_runs(connection, self._messages, Outbox(facts.extra, self.source), job))

    def changes(self, repair: Repair) -> Iterator[Change]:
        """The target is the rows."""
        if repair.action == "run-now":
            return iter([repairs.extra_run(self._messages.table.schema, repair.target[0])])
        if repair.action == "force-unwedge":
            return repairs.releases(self.store.database, self._messages, repair.target)
        judged_apart = {row.id for row in self._rows if not row.is_group}
        return repairs.revivals(self.store.database, self._messages, repair.target, judged_apart)

    def apply(self, change: Change) -> Result:
        return repairs.write_of(change).apply(self.store.database)

    def was_applied(self, change: Change) -> Result:
        return repairs.write_of(change).was_applied(self.store.database)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return repairs.write_of(change).undo(self.store.database, ids)
