"""What one destination has been told, and what it is still to be told. While the state fails, that is in memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import count
from threading import Lock
from typing import TypeVar

from sqlalchemy import Connection, bindparam, func, select

from unjam.base.clock import utcnow
from unjam.base.stored import decoded, encoded
from unjam.model.incident import Incident
from unjam.state.database import StateError, transaction
from unjam.state.history_tables import deliveries, notices, told, upsert_into
from unjam.state.incidents import Delivery, open_in
from unjam.state.leases import Leases

T = TypeVar("T")
Decide = Callable[[dict[str, T], list[Incident]], tuple[dict[str, T], Sequence[object]]]

FIRST_IN_MEMORY = 2**40  # Beyond the id of any stored notice, since those are older.


class AlertStore:
    """`destination` is a digest: the URL holds a secret, and is never stored."""

    def __init__(self, leases: Leases, destination: str) -> None:
        self.leases, self.engine, self.destination = leases, leases.engine, destination
        self._told: dict[str, str] = {}  # By store, as last decided.
        self._unstored: set[str] = set()  # The stores of which the state does not have that.
        self._lock, self._numbers = Lock(), count(FIRST_IN_MEMORY)
        self._queue: dict[int, str] = {}  # As last read, and the notices that are only here.
        # What the state is still to be told of the deliveries.
        self._changes: dict[int, str | None] = {}
        self._outcomes: list[Delivery] = []
        self._may_deliver = True

    def review(self, store: str, lease_ttl: timedelta, shape: type[dict[str, T]], decide: Decide[T]) -> None:
        """Stores what `decide` has told of a store's incidents, by their ids, and queues its notices: both or neither.

        Does nothing while another replica holds the lease.
        """
        key, is_behind = {"store": store, "destination": self.destination}, self._has_any_in_memory()
        with transaction(self.engine) as connection:
            is_held = self.leases.hold_in(connection, f"review {store} {self.destination}", lease_ttl)
            record = stored = connection.scalar(select(told.c.record).filter_by(**key)) or "{}"
            news: Sequence[object] = ()
            if is_held:
                before = decoded(self._told[store] if store in self._unstored else stored, shape)
                after, news = decide(before, open_in(connection, store, also=before))
                record = encoded(after)
                if after != before or store in self._unstored:
                    connection.execute(upsert_into(told, connection), key | {"record": record, "at": utcnow()})
            if news and not is_behind:
                self._enqueue(connection, list(map(encoded, news)))
        self._told[store] = record
        self._unstored.discard(store)
        self._keep_in_memory(news if is_behind else ())

    def recall(self, store: str) -> None:
        """Reads what has been told, in case the state fails before the first review."""
        told_there = select(told.c.record).filter_by(store=store, destination=self.destination)
        with transaction(self.engine) as connection:
            self._told[store] = connection.scalar(told_there) or "{}"

    def review_in_memory(
        self, store: str, shape: type[dict[str, T]], incidents: list[Incident], decide: Decide[T]
    ) -> None:
        after, news = decide(decoded(self._told.get(store, "{}"), shape), incidents)
        self._told[store] = encoded(after)
        self._unstored.add(store)
        self._keep_in_memory(news)

    def may_deliver(self, lease_ttl: timedelta) -> bool:
        """Whether this replica is the one to send the stored notices. Without the state, it stays as it was."""
        if not self._unstored:
            with suppress(StateError):
                self._may_deliver = self.leases.hold(f"deliver {self.destination}", lease_ttl)
        return self._may_deliver

    def waiting(self, shape: type[T], lease_ttl: timedelta) -> dict[int, T]:
        """The notices that this replica is to send, by id and oldest first."""
        query = select(notices.c.id, notices.c.record).where(notices.c.destination == self.destination)
        if not self._unstored:
            with suppress(StateError), transaction(self.engine) as connection:
                stored = {number: record for number, record in connection.execute(query)}  # noqa: C416
                with self._lock:
                    self._queue = stored | {n: record for n, record in self._queue.items() if n >= FIRST_IN_MEMORY}
        with self._lock:
            queue = {n: record for n, old in sorted(self._queue.items()) if (record := self._changes.get(n, old))}
        first = (
            0
            if min(queue, default=FIRST_IN_MEMORY) < FIRST_IN_MEMORY and self.may_deliver(lease_ttl)
            else FIRST_IN_MEMORY
        )
        return {number: decoded(record, shape) for number, record in queue.items() if number >= first}

    def record(self, changes: Mapping[int, object | None], outcomes: Sequence[Delivery]) -> None:
        """Rewrites notices by their ids, and strikes off those that are None. The state is told when it can be."""
        records = {number: None if notice is None else encoded(notice) for number, notice in changes.items()}
        with self._lock:
            self._queue = {n: record for n, old in self._queue.items() if (record := records.get(n, old))}
        self._changes |= {number: record for number, record in records.items() if number < FIRST_IN_MEMORY}
        self._outcomes += outcomes
        if self._unstored or not (self._changes or self._outcomes):
            return
        this = notices.c.id == bindparam("number")
        with suppress(StateError):
            with transaction(self.engine) as connection:
                if done := [{"number": n} for n, record in self._changes.items() if record is None]:
                    connection.execute(notices.delete().where(this), done)
                if kept := [{"number": n, "record": record} for n, record in self._changes.items() if record]:
                    connection.execute(notices.update().where(this), kept)
                if self._outcomes:
                    connection.execute(deliveries.insert(), [outcome._asdict() for outcome in self._outcomes])
            self._changes, self._outcomes = {}, []

    def catch_up(self) -> None:
        """Stores what is only in memory. Those notices get new ids, so none may be on its way."""
        self.record({}, ())
        with self._lock:
            held = {number: record for number, record in sorted(self._queue.items()) if number >= FIRST_IN_MEMORY}
        if held and not self._unstored:
            with suppress(StateError):
                with transaction(self.engine) as connection:
                    self._enqueue(connection, list(held.values()))
                with self._lock:
                    self._queue = {number: record for number, record in self._queue.items() if number not in held}

    def _enqueue(self, connection: Connection, records: Sequence[str]) -> None:
        rows = [{"destination": self.destination, "record": record, "at": utcnow()} for record in records]
        connection.execute(notices.insert(), rows)

    def unsent(self) -> int:
        """Of the stored notices."""
        with transaction(self.engine) as connection:
            return connection.scalar(select(func.count()).where(notices.c.destination == self.destination)) or 0

    def _has_any_in_memory(self) -> bool:
        with self._lock:
            return max(self._queue, default=0) >= FIRST_IN_MEMORY

    def _keep_in_memory(self, news: Sequence[object]) -> None:
        with self._lock:
            self._queue |= {next(self._numbers): encoded(notice) for notice in news}
