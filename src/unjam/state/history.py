"""What has been seen of one store's jobs, and which of them have been retired."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Engine, Table, bindparam, select

from unjam.base.clock import is_later, utcnow
from unjam.base.stored import decoded, encoded
from unjam.model.memory import Memory, Remembered
from unjam.model.report import jsonable
from unjam.state.database import transaction
from unjam.state.tables import jobs, last_seen, leases, notices, retirements, told, upsert

RESAVE_AFTER = timedelta(minutes=5)  # The wording of findings ages, though they stay the same ones.


class History:
    """One store's memory, in which a job is known by the handle of its key. Every failure is a `StateError`."""

    def __init__(self, engine: Engine, store: str) -> None:
        self.engine, self.store = engine, store

    def memory(self) -> Memory:
        with transaction(self.engine) as connection:
            rows = connection.execute(select(jobs.c.job, jobs.c.record).filter_by(store=self.store)).all()
            record = connection.scalar(select(last_seen.c.record).filter_by(store=self.store))
        seen = decoded(record, Memory) if record else Memory()
        return replace(seen, jobs={job: decoded(known, Remembered) for job, known in rows}, retired=self.retired())

    def save(self, before: Memory, after: Memory) -> Memory:
        """Writes the difference, in an order that keeps replicas from deadlocking. Returns what is now stored."""
        own = {"store": self.store, "at": utcnow()}
        changed = sorted(job for job, known in after.jobs.items() if before.jobs.get(job) != known)
        is_new = gist_of(before) != gist_of(after) or is_later(after.at, before.at and before.at + RESAVE_AFTER)
        if changed or is_new:
            with transaction(self.engine) as connection:
                upsert(connection, jobs, [own | {"job": job, "record": encoded(after.jobs[job])} for job in changed])
                if is_new:
                    # A repair is made from a fresh scan, so it is left out.
                    findings = [replace(f, repair=None, evidence=jsonable(f.evidence)) for f in after.findings]
                    record = encoded({"at": after.at, "generation": after.generation, "findings": findings})
                    upsert(connection, last_seen, [own | {"record": record}])
        self._delete(jobs, before.jobs.keys() - after.jobs.keys())
        return after if is_new else replace(after, at=before.at)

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


def gist_of(memory: Memory) -> object:
    return memory.generation, {(each.id, each.severity, each.caused_by, each.last_seen) for each in memory.findings}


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
