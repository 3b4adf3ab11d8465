"""A guarded job's three writes: take the lease, renew it, give it back. Each is one short transaction."""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from time import monotonic
from uuid import uuid4
from zlib import crc32

from sqlalchemy import Connection, delete, insert, select, update

from unjam.base.clock import to_ms
from unjam.base.errors import Refused
from unjam.cron import Cadence
from unjam.guard.tables import INTERRUPTED, prepared
from unjam.stores.sql.backends import backend_of
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.expressions import Expression, raw
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment

EARLY_SHARE = 0.25  # Of the time between two ticks.
EARLIEST_START = timedelta(minutes=1)


class Busy(Refused):
    """Another run of the job holds the lease, or has already started for this tick."""


@dataclass(frozen=True, kw_only=True)
class Terms:
    job: str
    database: Database
    cadence: Cadence
    lease: timedelta
    keep: timedelta
    once_per_tick: bool = False


class Lease:
    """One run's hold on its job. All times are the database's, and are read while the job's row is locked."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self.run_id = terms, str(uuid4())
        self.jobs, self.runs = prepared(terms.database)

    def take(self) -> None:
        terms, holder = self.terms, f"{socket.gethostname()}:{os.getpid()}"
        with terms.database.writing() as connection:
            self._enrol(connection)
            other, until, _, last_start = self._locked(connection)
            self.started = now = now_of(connection)
            if until and until >= now:
                raise Busy(f"{terms.job} is already running on {other}")
            if terms.once_per_tick and last_start and is_same_tick(terms.cadence, last_start, now):
                raise Busy(f"{terms.job} has already been started for this tick, on {other}")
            self._close_orphans(connection, now)
            run = {"id": self.run_id, "job": terms.job, "status": "RUNNING", "holder": holder, "started_at": now}
            connection.execute(insert(self.runs.clause).values(values(connection, self.runs, run)))
            self._set_job(
                connection,
                **schedule_of(terms.cadence),
                run_id=self.run_id,
                holder=holder,
                lease_until=now + terms.lease,
                last_started_at=now,
            )

    def renew(self) -> bool:
        """Extends the lease, even an expired one. Returns False if a later run has taken it."""
        with self.terms.database.writing() as connection:
            is_ours = self._locked(connection)[2] == self.run_id
            if is_ours:
                self._set_job(connection, lease_until=now_of(connection) + self.terms.lease)
            return is_ours

    def give_back(self, error: str | None, ended_at: float) -> None:
        """Records a run that ended at a monotonic time. The database may have been busy or away since then."""
        with self.terms.database.writing() as connection:
            is_ours = self._locked(connection)[2] == self.run_id
            now = now_of(connection)
            ended = max(self.started, now - timedelta(seconds=monotonic() - ended_at))
            self._end_run(connection, self.run_id, self.started, ended, error)
            outcome = {"last_error_at": ended, "last_error": error} if error else {"last_success_at": ended}
            self._set_job(connection, **outcome, **({"run_id": None, "lease_until": None} if is_ours else {}))
            is_old = self.runs["started_at"] < raw(backend_of(connection).stored(now - self.terms.keep))
            for status in ("SUCCESS", "FAILED"):
                connection.execute(delete(self.runs.clause).where(self._runs_that_are(status), is_old))

    def _enrol(self, connection: Connection) -> None:
        """Adds the job's row if it has none, since that is what its runs lock."""
        name = self.jobs["job"]
        known = select(name).where(name == self.terms.job)
        if connection.scalar(known) is None:
            backend_of(connection).take_lock(connection, crc32(self.terms.job.encode()))
            if connection.scalar(known) is None:
                connection.execute(insert(self.jobs.clause).values({name: self.terms.job}))

    def _locked(self, connection: Connection) -> tuple[str | None, datetime | None, str | None, datetime | None]:
        jobs = self.jobs
        columns = (jobs[name] for name in ("holder", "lease_until", "run_id", "last_started_at"))
        row = select(*columns).where(jobs["job"] == self.terms.job)
        holder, until, run_id, started = connection.execute(row.with_for_update()).first() or (None, None, None, None)
        return holder, read_moment(until), run_id, read_moment(started)

    def _close_orphans(self, connection: Connection, now: datetime) -> None:
        still_open = select(self.runs["id"], self.runs["started_at"]).where(self._runs_that_are("RUNNING"))
        for run_id, started in connection.execute(still_open).all():
            self._end_run(connection, run_id, read_moment(started) or now, now, INTERRUPTED)

    def _end_run(self, connection: Connection, run: str, started: datetime, now: datetime, error: str | None) -> None:
        status = "FAILED" if error else "SUCCESS"
        ending = {"status": status, "finished_at": now, "duration_ms": to_ms(now - started), "error": error}
        statement = update(self.runs.clause).where(self.runs["id"] == run)
        connection.execute(statement.values(values(connection, self.runs, ending)))

    def _runs_that_are(self, status: str) -> Expression:
        return (self.runs["job"] == self.terms.job) & (self.runs["status"] == status)

    def _set_job(self, connection: Connection, **changed: object) -> None:
        statement = update(self.jobs.clause).where(self.jobs["job"] == self.terms.job)
        connection.execute(statement.values(values(connection, self.jobs, changed)))


def is_same_tick(cadence: Cadence, last_start: datetime, now: datetime) -> bool:
    """Whether both starts belong to one tick. One may be a little early, if the scheduler's clock is ahead."""
    if cadence.every:
        return now - last_start < cadence.every * (1 - EARLY_SHARE)
    tick = cadence.next_after(last_start)
    following = tick and cadence.next_after(tick)
    if not (tick and following):
        return False
    early = min(EARLIEST_START, (following - tick) * EARLY_SHARE)
    return now < (following if tick - last_start <= early else tick) - early


def schedule_of(cadence: Cadence) -> dict[str, object]:
    """Returns the schedule's columns. A run without a schedule, such as one by hand, keeps the stored one."""
    if not (cadence.pattern or cadence.every):
        return {}
    return {"cron": cadence.pattern, "timezone": cadence.zone, "every_ms": cadence.every and to_ms(cadence.every)}


def values(connection: Connection, table: Table, given: Mapping[str, object]) -> dict[Expression, Expression]:
    stored = backend_of(connection).stored
    return {table[name]: raw(stored(v) if isinstance(v, datetime) else v) for name, v in given.items()}
