"""What one destination has been told, and what it is still to be told."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import TypeVar

from sqlalchemy import func, select

from unjam.base.clock import utcnow
from unjam.state.database import transaction
from unjam.state.history_tables import decoded, encoded, incidents, notices, upsert_into
from unjam.state.leases import Leases

T = TypeVar("T")


class AlertStore:
    """`destination` is a digest: the URL holds a secret, and is never stored."""

    def __init__(self, leases: Leases, destination: str) -> None:
        self.leases, self.engine, self.destination = leases, leases.engine, destination

    def review(
        self, store: str, lease_ttl: timedelta, shape: type[T], decide: Callable[[T], tuple[T, Sequence[object]]]
    ) -> None:
        """Stores what `decide` makes of a store's incidents and queues its notices, both or neither.

        Does nothing while another replica holds the lease.
        """
        key = {"store": store, "destination": self.destination}
        with transaction(self.engine) as connection:
            if not self.leases.hold_in(connection, f"review {store} {self.destination}", lease_ttl):
                return
            before = connection.scalar(select(incidents.c.record).filter_by(**key)) or "{}"
            after, news = decide(decoded(before, shape))
            if encoded(after) != before:
                connection.execute(upsert_into(incidents, connection), key | {"record": encoded(after), "at": utcnow()})
            if news:
                rows = [{"destination": self.destination, "record": encoded(notice), "at": utcnow()} for notice in news]
                connection.execute(notices.insert(), rows)

    def claim(self, lease_ttl: timedelta, shape: type[T], most: int) -> dict[int, T]:
        """The oldest unsent notices by id, unless another replica is sending them."""
        if not self.unsent() or not self.leases.hold(f"deliver {self.destination}", lease_ttl):
            return {}
        query = select(notices.c.id, notices.c.record).where(notices.c.destination == self.destination)
        with transaction(self.engine) as connection:
            rows = connection.execute(query.order_by(notices.c.id).limit(most))
            return {number: decoded(record, shape) for number, record in rows}

    def mark_sent(self, ids: Collection[int]) -> None:
        with transaction(self.engine) as connection:
            connection.execute(notices.delete().where(notices.c.id.in_(ids)))

    def unsent(self) -> int:
        with transaction(self.engine) as connection:
            return connection.scalar(select(func.count()).where(notices.c.destination == self.destination)) or 0
