"""What has been seen of one store's jobs, and which of them have been retired."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TypeVar

from sqlalchemy import Engine, Table, bindparam, select

from unjam.base.clock import utcnow
from unjam.state.database import transaction
from unjam.state.history_tables import (
    decoded,
    encoded,
    incidents,
    jobs,
    last_seen,
    leases,
    notices,
    retirements,
    told,
    upsert_into,
)

T = TypeVar("T")


class History:
    """Jobs go by their handles. Every failure is a `StateError`."""

    def __init__(self, engine: Engine, store: str) -> None:
        self.engine, self.store = engine, store

    def exists(self) -> bool:
        with transaction(self.engine) as connection:
            return any(
                connection.scalar(select(t.c.store).filter_by(store=self.store)) for t in (jobs, incidents, told)
            )

    def load(self, shape: type[T]) -> dict[str, T]:
        with transaction(self.engine) as connection:
            rows = connection.execute(select(jobs.c.job, jobs.c.record).where(jobs.c.store == self.store))
            return {job: decoded(record, shape) for job, record in rows}

    def save(self, before: Mapping[str, T], after: Mapping[str, T]) -> None:
        """Writes the difference, in an order that keeps replicas from deadlocking."""
        changed = sorted(job for job, record in after.items() if before.get(job) != record)
        if changed:
            rows = [{"store": self.store, "job": job, "record": encoded(after[job]), "at": utcnow()} for job in changed]
            with transaction(self.engine) as connection:
                connection.execute(upsert_into(jobs, connection), rows)
        self._delete(jobs, before.keys() - after.keys())

    def last_seen(self, shape: type[T]) -> T | None:
        with transaction(self.engine) as connection:
            record = connection.scalar(select(last_seen.c.record).filter_by(store=self.store))
        return decoded(record, shape) if record else None

    def save_last_seen(self, seen: object) -> None:
        with transaction(self.engine) as connection:
            row = {"store": self.store, "record": encoded(seen), "at": utcnow()}
            connection.execute(upsert_into(last_seen, connection), row)

    def retired(self) -> frozenset[str]:
        with transaction(self.engine) as connection:
            return frozenset(connection.scalars(select(retirements.c.job).where(retirements.c.store == self.store)))

    def reinstate(self, handles: Collection[str]) -> None:
        self._delete(retirements, handles)

    def _delete(self, table: Table, handles: Collection[str]) -> None:
        if handles:
            statement = table.delete().where(table.c.store == self.store, table.c.job == bindparam("handle"))
            with transaction(self.engine) as connection:
                connection.execute(statement, [{"handle": handle} for handle in sorted(handles)])


def prune(engine: Engine, before: datetime, stores: Collection[str], destinations: Collection[str]) -> None:
    """Drops what no watcher has used since `before`. What is in use is kept however old, unsent alerts included."""
    in_use = {
        jobs: jobs.c.store.in_(stores),
        last_seen: last_seen.c.store.in_(stores),
        told: told.c.store.in_(stores) & told.c.destination.in_(destinations),
        notices: notices.c.destination.in_(destinations),
    }
    for table, is_used in in_use.items():
        with transaction(engine) as connection:
            connection.execute(table.update().where(is_used).values(at=utcnow()))
            connection.execute(table.delete().where(~is_used, table.c.at < before))
    with transaction(engine) as connection:
        connection.execute(leases.delete().where(leases.c.until < before))
