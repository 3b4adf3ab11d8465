"""Celery beat as a scheduler. SQLAlchemy is imported only once there is a database."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from unjam.base.errors import NotNeeded, Refused
from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Run
from unjam.model.record import Hearing
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery import RESULTS, redis_repairs
from unjam.schedulers.celery.copies import Copies
from unjam.schedulers.celery.facts import facts_of
from unjam.schedulers.celery.heard import with_hearing
from unjam.schedulers.celery.reader import Reader, zone_of
from unjam.schedulers.celery.result_owners import ResultOwners
from unjam.schedulers.celery.rules import CeleryRules
from unjam.schedulers.celery.snapshot import Snapshot
from unjam.schedulers.interface import Listener, ScanContext, Scheduler
from unjam.settings.source import Source
from unjam.stores import StoreKind

if TYPE_CHECKING:
    from unjam.schedulers.celery.sql_repairs import ResetLastRun, RowCopy

SECONDS_A_LOOK_HOLDS = 5


class Celery(Scheduler[dict[StoreKind, Any], Snapshot]):
    rules = CeleryRules

    def __init__(self, source: Source, store: dict[StoreKind, Any]) -> None:
        super().__init__(source, store)
        self._reader = Reader(source)
        self._context = ScanContext()  # Of the last scan.
        self._last_look: tuple[float, CeleryRules] | None = None

    def read(self, context: ScanContext) -> Facts[Snapshot] | None:
        context.progress("reading Celery")
        self._context, self._last_look = context, None
        stores = {kind: self.store[kind] for kind in context.answering}
        snapshot = self._reader.read(context, stores.get("sql"), stores.get("redis"))
        return facts_of(snapshot) if snapshot else None

    @property
    def can_listen(self) -> bool:  # type: ignore[override]
        return "redis" in self._context.answering

    def listener(self, notes: str) -> Listener[Snapshot]:
        from unjam.schedulers.celery.listening.listener import EventListener

        return EventListener(self.source, self.store["redis"], notes)

    def with_hearing(self, facts: Facts[Snapshot], hearing: Hearing) -> Facts[Snapshot]:
        return facts_of(with_hearing(facts.extra, hearing, self.source))

    def past_runs(self, facts: Facts[Snapshot], job: JobQuery) -> Iterable[Run]:
        owners = ResultOwners(Copies(facts.extra.entries).originals, facts.extra.results)
        entry = next((each for each in owners.entries if each.key == job.schedule), None)
        if entry is None or entry.is_in_file:
            return ()
        if not facts.extra.has_result_table:
            own = [result for result in facts.extra.results if entry in owners.entries_of(result)]
            return self._reader.result_keys.as_runs(own, self._store("redis").url) if own else ()
        from unjam.schedulers.celery.result_table import ResultTable
        from unjam.stores.sql.tables import Catalog

        database, is_only_one = self.store["sql"].database, len(owners.by_task[entry.task]) == 1
        with database.reading() as connection:
            table = Catalog(connection, database.schema).required(RESULTS)
            return list(ResultTable(connection, table, zone_of(self.source)).past_runs(entry, is_only_one=is_only_one))

    def changes(self, repair: Repair) -> Iterator[Change]:
        if repair.store == "sql":
            from unjam.schedulers.celery import sql_repairs

            yield from sql_repairs.changes(self._store("sql").database, repair, zone_of(self.source))
        else:
            repair = self._checked_again(repair) if repair.action in ("release-lock", "requeue") else repair
            yield from redis_repairs.changes(self._store("redis").url, repair)

    def apply(self, change: Change) -> Result:
        write, store = self._write_of(change)
        return write.apply(store)

    def was_applied(self, change: Change) -> Result:
        write, store = self._write_of(change)
        return write.was_applied(store)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        write, store = self._write_of(change)
        return write.undo(store, ids)

    def _checked_again(self, repair: Repair) -> Repair:
        """Looks for signs of life again, as no single write can. Of several messages, it keeps those that show none."""
        rules = self._look_again()
        if repair.action == "requeue":
            application, (queue, messages) = rules.application, repair.target
            lost = {m.tag for m in application.broker.messages if m.tag and application.is_abandoned(m)}
            if still_lost := [message for message in messages if message.tag in lost]:
                return replace(repair, target=(queue, still_lost))
        else:
            offered = (f.repair for f in rules.own_findings() if f.repair and f.repair.target == repair.target)
            if any(repair.safety in ("confirm", each.safety) for each in offered):
                return repair
        raise NotNeeded("a last check shows that its holder may be alive")

    def _look_again(self) -> CeleryRules:
        """Reads the stores again. Repairs in quick succession share one look, as the first makes the workers busy."""
        if self._last_look is None or time.monotonic() - self._last_look[0] > SECONDS_A_LOOK_HOLDS:
            with ExitStack() as stores:
                for kind in self._context.answering:
                    stores.enter_context(self.store[kind].opened(watching=self._context.watching))
                if (facts := self.read(self._context)) is None:
                    raise NotNeeded("the store no longer holds the application")
            self._last_look = time.monotonic(), CeleryRules(facts, self.source)
        return self._last_look[1]

    def _write_of(self, change: Change) -> tuple["redis_repairs.ScriptStep | ResetLastRun | RowCopy", Any]:
        """The write that a change describes, and the Redis URL or the database that it is made on."""
        if "keys" in change.archive:
            return redis_repairs.ScriptStep(change), self._store("redis").url
        from unjam.schedulers.celery.sql_repairs import write_of

        return write_of(change), self._store("sql").database

    def _store(self, kind: StoreKind) -> Any:
        if kind not in self.store:
            raise Refused("this repair is in the application's other store")
        return self.store[kind]
