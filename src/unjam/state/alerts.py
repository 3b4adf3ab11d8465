"""What one destination has been told, and its queue of notices. While the state fails, both are kept in memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from threading import Lock
from typing import Literal

from msgspec import field
from sqlalchemy import Connection, select

from unjam.base.clock import utcnow
from unjam.base.stored import decoded, encoded
from unjam.model.facts import Fact
from unjam.model.incident import Incident, Level
from unjam.state.database import StateError, transaction
from unjam.state.incidents import Delivery, open_in
from unjam.state.leases import Leases
from unjam.state.tables import deliveries, notices, told, upsert

NoticeLevel = Literal["critical", "warning", "recovered", "closed"]  # What is closed has ended without a success.

FIRST_IN_MEMORY = 2**40  # Beyond the id of any stored notice, since those are older.
DELIVERY_LEASE = timedelta(minutes=1)  # Much longer than Apprise's timeouts.


class Notice(Fact, frozen=True, kw_only=True):
    incident: str  # The same for an alert and its end.
    level: NoticeLevel
    title: str
    lines: tuple[str, ...] = ()  # The most needed first, since a message may have to be cut.
    link: str = ""
    at: datetime = field(default_factory=utcnow)
    reached: frozenset[str] = frozenset()  # The targets that have it, while others do not.

    @property
    def is_digest(self) -> bool:
        return not self.incident


class LastAlert(Fact, frozen=True, kw_only=True):
    """What the destination was last told of an incident."""

    level: Level
    work: frozenset[str] = frozenset()  # What was down then.
    size: int = 1
    relapses: int = 0
    is_snoozed: bool = False  # It was snoozed after that, so it is alerted again when the snooze ends.


Told = dict[str, LastAlert]  # By the incident's id.
Decide = Callable[[Told, list[Incident]], tuple[Told, Sequence[Notice]]]


class AlertStore:
    """One destination's alerts. `destination` is a digest, since the URL holds a secret."""

    def __init__(self, leases: Leases, destination: str) -> None:
        self.leases, self.engine, self.destination = leases, leases.engine, destination
        self._told: dict[str, Told] = {}  # By store, as last decided.
        self._unstored: set[str] = set()  # The stores for which the state does not have that yet.
        self._lock, self._numbers = Lock(), count(FIRST_IN_MEMORY)
        self._queue: dict[int, Notice] = {}  # As last read, and the notices that are only in memory.
        # The results of deliveries that are not stored yet.
        self._changes: dict[int, Notice | None] = {}
        self._outcomes: list[Delivery] = []
        self._has_lease = True

    def load(self, store: str) -> None:
        """Reads what has been told, in case the state fails before the first review."""
        with transaction(self.engine) as connection:
            self._told[store] = self._read_told(connection, store)

    def review(self, store: str, lease_ttl: timedelta, decide: Decide) -> None:
        """Stores both results of `decide`, or neither. Decides nothing while another replica has the lease."""
        with self._lock:
            is_behind = max(self._queue, default=0) >= FIRST_IN_MEMORY  # New notices must not overtake those.
        due: Sequence[Notice] = ()
        with transaction(self.engine) as connection:
            has_lease = self.leases.hold_in(connection, f"review {store} {self.destination}", lease_ttl)
            after = stored = self._read_told(connection, store)
            if has_lease:
                before = self._told[store] if store in self._unstored else stored
                after, due = decide(before, open_in(connection, store, also=before))
            if after != stored:
                row = {"store": store, "destination": self.destination, "record": encoded(after), "at": utcnow()}
                upsert(connection, told, [row])
            self._enqueue(connection, () if is_behind else due)
        self._told[store] = after
        self._unstored.discard(store)
        self._keep_in_memory(due if is_behind else ())

    def review_in_memory(self, store: str, incidents: list[Incident], decide: Decide) -> None:
        self._told[store], due = decide(self._told[store], incidents)
        self._unstored.add(store)
        self._keep_in_memory(due)

    def may_send(self, number: int) -> bool:
        """Returns whether this replica is to send that notice. Without the state, its last lease still counts."""
        if number < FIRST_IN_MEMORY and not self._unstored:
            with suppress(StateError):
                self._has_lease = self.leases.hold(f"deliver {self.destination}", DELIVERY_LEASE)
        return number >= FIRST_IN_MEMORY or self._has_lease

    def waiting(self) -> dict[int, Notice]:
        """Returns the notices that this replica is to send, oldest first. Their ids hold until the next call."""
        if not self._unstored:
            with suppress(StateError):
                self._store_results()
                self._reload_queue()
        with self._lock:
            queue = sorted(self._queue.items())
        first = 0 if queue and self.may_send(queue[0][0]) else FIRST_IN_MEMORY
        return {number: notice for number, notice in queue if number >= first}

    def record(self, changes: Mapping[int, Notice | None], outcomes: Sequence[Delivery]) -> None:
        """Replaces notices by their ids, and removes those that are None. That is stored as soon as it can be."""
        with self._lock:
            self._queue = {n: notice for n, old in self._queue.items() if (notice := changes.get(n, old))}
        self._changes |= {number: notice for number, notice in changes.items() if number < FIRST_IN_MEMORY}
        self._outcomes += outcomes
        if not self._unstored:
            with suppress(StateError):
                self._store_results()

    def _store_results(self) -> None:
        if self._changes or self._outcomes:
            with transaction(self.engine) as connection:
                for number, notice in self._changes.items():
                    change = notices.update().values(record=encoded(notice)) if notice else notices.delete()
                    connection.execute(change.filter_by(id=number))
                if self._outcomes:
                    connection.execute(deliveries.insert(), [outcome._asdict() for outcome in self._outcomes])
            self._changes, self._outcomes = {}, []

    def _reload_queue(self) -> None:
        """Stores the notices that are only in memory, which gives them new ids, and reads the queue."""
        with self._lock:
            unstored = {number: notice for number, notice in sorted(self._queue.items()) if number >= FIRST_IN_MEMORY}
        with transaction(self.engine) as connection:
            self._enqueue(connection, unstored.values())
            rows = connection.execute(select(notices).filter_by(destination=self.destination)).all()
        with self._lock:
            newer = {n: notice for n, notice in self._queue.items() if n >= FIRST_IN_MEMORY and n not in unstored}
            self._queue = {row.id: decoded(row.record, Notice) for row in rows} | newer

    def _read_told(self, connection: Connection, store: str) -> Told:
        query = select(told.c.record).filter_by(store=store, destination=self.destination)
        return decoded(connection.scalar(query) or "{}", Told)

    def _enqueue(self, connection: Connection, due: Collection[Notice]) -> None:
        if rows := [{"destination": self.destination, "record": encoded(notice), "at": utcnow()} for notice in due]:
            connection.execute(notices.insert(), rows)

    def _keep_in_memory(self, due: Sequence[Notice]) -> None:
        with self._lock:
            self._queue |= {next(self._numbers): notice for notice in due}
