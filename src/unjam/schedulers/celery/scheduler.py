"""Celery beat as a scheduler. SQLAlchemy is imported only once there is a database."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from unjam.base.errors import Refused
from unjam.model.detail import JobQuery, PastRun
from unjam.model.facts import Facts
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery import RESULTS, redis_repairs
from unjam.schedulers.celery.facts import Application
from unjam.schedulers.celery.reader import Memory, Reader, zone_of
from unjam.schedulers.celery.rules import CeleryRules
from unjam.schedulers.celery.snapshot import Snapshot
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.settings.source import Source
from unjam.stores import StoreKind
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import Denied


class Celery(Scheduler[dict[StoreKind, Any], Snapshot]):
    rules = CeleryRules

    def __init__(self, source: Source, store: dict[StoreKind, Any]) -> None:
        super().__init__(source, store)
        self._memory = Memory()

    def read(self, context: ScanContext) -> Facts[Snapshot] | None:
        context.progress("reading Celery")
        stores = {kind: self.store[kind] for kind in context.answering}
        return Reader(self.source, self._memory, is_watching=context.watching).read(
            stores.get("sql"), stores.get("redis")
        )

    def past_runs(self, facts: Facts[Snapshot], job: JobQuery) -> Iterable[PastRun]:
        application = Application(facts.extra, self.source)
        if (entry := application.entries.get(job.schedule or "")) is None:
            return ()
        if not any(name.lower() == RESULTS for name in facts.checked):
            own = (result for result in facts.extra.results if entry in application.entries_of(result))
            return [
                PastRun(id=r.id, outcome="failed" if r.error else "succeeded", ended=r.at, error=r.error) for r in own
            ]
        from unjam.schedulers.celery.result_table import ResultTable
        from unjam.stores.sql.tables import Catalog

        database = self.store["sql"].database
        with database.reading() as connection:
            table = ResultTable(
                connection, Catalog(connection, database.schema).required(RESULTS), zone_of(self.source)
            )
            return list(table.past_runs(entry, is_only_one=len(application.by_task[entry.task]) == 1))

    def changes(self, repair: Repair) -> Iterator[Change]:
        if repair.store == "sql":
            from unjam.schedulers.celery.sql_repairs import changes

            yield from changes(self._store("sql").database, repair, zone_of(self.source))
        else:
            with self._redis() as redis:
                yield from redis_repairs.changes(redis, repair)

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
