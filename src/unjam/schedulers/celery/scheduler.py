"""Celery beat as a scheduler. SQLAlchemy is imported only once there is a database."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from unjam.base.errors import NotNeeded, Refused
from unjam.model.detail import MAX_RUNS, JobQuery
from unjam.model.facts import Facts, Run
from unjam.model.record import Hearing
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery import RESULTS, redis_repairs
from unjam.schedulers.celery.facts import Application, facts_of
from unjam.schedulers.celery.heard import with_hearing
from unjam.schedulers.celery.reader import Memory, Reader, zone_of
from unjam.schedulers.celery.result_keys import in_database, stacks_of
from unjam.schedulers.celery.rules import CeleryRules
from unjam.schedulers.celery.snapshot import Snapshot, has_result_table
from unjam.schedulers.interface import Listener, ScanContext, Scheduler
from unjam.settings.source import Source
from unjam.stores import StoreKind
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import Denied

NEED_A_LAST_LOOK = ("release-lock", "requeue")
SECONDS_A_LOOK_HOLDS = 5


class Celery(Scheduler[dict[StoreKind, Any], Snapshot]):
    rules = CeleryRules

    def __init__(self, source: Source, store: dict[StoreKind, Any]) -> None:
        super().__init__(source, store)
        self._memory = Memory()
        self._context = ScanContext()  # Of the last scan.
        self._last_look: tuple[float, CeleryRules] | None = None

    def read(self, context: ScanContext) -> Facts[Snapshot] | None:
        context.progress("reading Celery")
        self._context, self._last_look = context, None
        stores = {kind: self.store[kind] for kind in context.answering}
        return Reader(self.source, self._memory, context).read(stores.get("sql"), stores.get("redis"))

    @property
    def can_listen(self) -> bool:  # type: ignore[override]
        return "redis" in self._context.answering

    def listener(self, notes: str) -> Listener[Snapshot]:
        from unjam.schedulers.celery.listening.listener import EventListener

        return EventListener(self.source, self.store["redis"], notes)

    def with_hearing(self, facts: Facts[Snapshot], hearing: Hearing) -> Facts[Snapshot]:
        return facts_of(with_hearing(facts.extra, hearing, self.source))

    def past_runs(self, facts: Facts[Snapshot], job: JobQuery) -> Iterable[Run]:
        application = Application(facts.extra)
        if (entry := application.entries.get(job.schedule or "")) is None or entry.is_in_file:
            return ()
        if not has_result_table(facts.checked):
            own = [result for result in facts.extra.results if entry in application.owners.entries_of(result)]
            failed = [result.id for result in own if result.error][:MAX_RUNS]
            with in_database(self._store("redis").url, facts.extra.results_db) if failed else nullcontext() as redis:
                stacks = stacks_of(redis, failed, facts.extra.result_prefixes) if redis else {}
            return [
                Run(
                    id=r.id,
                    outcome="failed" if r.error else "succeeded",
                    ended=r.at,
                    error=r.error,
                    stack=stacks.get(r.id, ()),
                )
                for r in own
            ]
        from unjam.schedulers.celery.result_table import ResultTable
        from unjam.stores.sql.tables import Catalog

        database = self.store["sql"].database
        with database.reading() as connection:
            table = ResultTable(
                connection, Catalog(connection, database.schema).required(RESULTS), zone_of(self.source)
            )
            return list(table.past_runs(entry, is_only_one=len(application.owners.by_task[entry.task]) == 1))

    def changes(self, repair: Repair) -> Iterator[Change]:
        if repair.store == "sql":
            from unjam.schedulers.celery.sql_repairs import changes

            yield from changes(self._store("sql").database, repair, zone_of(self.source))
        else:
            if repair.action in NEED_A_LAST_LOOK:
                repair = self._still_offered(repair)
            with self._redis() as redis:
                yield from redis_repairs.changes(redis, repair)

    def _still_offered(self, repair: Repair) -> Repair:
        """Looks for signs of life again, as no single write can. Of several messages, it keeps those that show none."""
        rules = self._look_again()
        if repair.action == "requeue":
            application, (line, messages) = rules.application, repair.target
            lost = {m.tag for m in application.broker.messages if m.tag and application.is_abandoned(m)}
            if still_lost := [message for message in messages if message.tag in lost]:
                return replace(repair, target=(line, still_lost))
        else:
            offered = (f.repair for f in rules.own_findings() if f.repair and f.repair.target == repair.target)
            if any(repair.safety in ("confirm", each.safety) for each in offered):
                return repair
        raise NotNeeded("a last look no longer shows that its holder is dead")

    def _look_again(self) -> CeleryRules:
        """One look serves the repairs that follow each other at once, since the first sets the workers going."""
        if self._last_look is None or time.monotonic() - self._last_look[0] > SECONDS_A_LOOK_HOLDS:
            with ExitStack() as stores:
                for kind in self._context.answering:
                    stores.enter_context(self.store[kind].opened(watching=self._context.watching))
                if (facts := self.read(self._context)) is None:
                    raise NotNeeded("the store no longer holds the application")
            self._last_look = time.monotonic(), CeleryRules(facts, self.source)
        return self._last_look[1]

    def apply(self, change: Change) -> Result:
        if "keys" not in change.archive:
            return self._in_database(change, "apply")
        with self._redis() as redis:
            return redis_repairs.run(redis, change, "step")

    def was_applied(self, change: Change) -> Result:
        if "keys" not in change.archive:
            return self._in_database(change, "was_applied")
        with self._redis() as redis:
            return redis_repairs.was_applied(redis, change)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        if "keys" not in change.archive:
            return self._in_database(change, "undo", ids)
        with self._redis() as redis:
            return redis_repairs.run(redis, change, "undo")

    def _in_database(self, change: Change, method: str, *arguments: Any) -> Result:
        from unjam.schedulers.celery.sql_repairs import write_of

        result: Result = getattr(write_of(change), method)(self._store("sql").database, *arguments)
        return result

    def _store(self, kind: StoreKind) -> Any:
        if kind not in self.store:
            raise Refused("this repair is in the application's other store")
        return self.store[kind]

    @contextmanager
    def _redis(self) -> Iterator[Connection]:
        try:
            with Connection(self._store("redis").url) as connection:
                yield connection
        except Denied as error:  # Only plain reads raise this, and none comes after a write.
            raise Refused(str(error)) from None
