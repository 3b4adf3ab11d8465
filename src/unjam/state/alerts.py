"""What one destination has been told, and what it is still to be told."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

from sqlalchemy import bindparam, func, select

from unjam.base.clock import utcnow
from unjam.base.stored import decoded, encoded
from unjam.model.incident import Incident
from unjam.state.database import transaction
from unjam.state.history_tables import deliveries, notices, told, upsert_into
from unjam.state.incidents import Delivery, open_in
from unjam.state.leases import Leases

T = TypeVar("T")
Decide = Callable[[dict[str, T], list[Incident]], tuple[dict[str, T], Sequence[object]]]


class AlertStore:
    """`destination` is a digest: the URL holds a secret, and is never stored."""

    def __init__(self, leases: Leases, destination: str) -> None:
        self.leases, self.engine, self.destination = leases, leases.engine, destination

    def review(self, store: str, lease_ttl: timedelta, shape: type[dict[str, T]], decide: Decide[T]) -> None:
        """Stores what `decide` has told of a store's incidents, by their ids, and queues its notices: both or neither.

        Does nothing while another replica holds the lease.
        """
        key = {"store": store, "destination": self.destination}
        with transaction(self.engine) as connection:
            if not self.leases.hold_in(connection, f"review {store} {self.destination}", lease_ttl):
                return
            before = decoded(connection.scalar(select(told.c.record).filter_by(**key)) or "{}", shape)
            after, news = decide(before, open_in(connection, store, also=before))
            if after != before:
                connection.execute(upsert_into(told, connection), key | {"record": encoded(after), "at": utcnow()})
            if news:
                rows = [{"destination": self.destination, "record": encoded(notice), "at": utcnow()} for notice in news]
                connection.execute(notices.insert(), rows)

    def may_deliver(self, lease_ttl: timedelta) -> bool:
        """False while another replica is sending."""
        return self.leases.hold(f"deliver {self.destination}", lease_ttl)

    def waiting(self, shape: type[T]) -> dict[int, T]:
        """The unsent notices by id, oldest first."""
        query = select(notices.c.id, notices.c.record).where(notices.c.destination == self.destination)
        with transaction(self.engine) as connection:
            rows = connection.execute(query.order_by(notices.c.id))
            return {number: decoded(record, shape) for number, record in rows}

    def record(self, changes: Mapping[int, object | None], outcomes: Sequence[Delivery]) -> None:
        """Rewrites notices by their ids, and strikes off those that are None."""
        this = notices.c.id == bindparam("number")
        with transaction(self.engine) as connection:
            if done := [{"number": number} for number, notice in changes.items() if notice is None]:
                connection.execute(notices.delete().where(this), done)
            if kept := [{"number": number, "record": encoded(notice)} for number, notice in changes.items() if notice]:
                connection.execute(notices.update().where(this), kept)
            if outcomes:
                connection.execute(deliveries.insert(), [outcome._asdict() for outcome in outcomes])

    def unsent(self) -> int:
        with transaction(self.engine) as connection:
            return connection.scalar(select(func.count()).where(notices.c.destination == self.destination)) or 0
