"""The incidents, open and ended, and the alerts that were sent about them."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Engine, or_, select

from unjam.base.clock import utcnow
from unjam.base.grouping import pages
from unjam.base.stored import decoded, encoded
from unjam.base.text import folded
from unjam.model.incident import Incident
from unjam.state.database import fetch, transaction
from unjam.state.decisions import end_snoozes_of
from unjam.state.leases import Leases
from unjam.state.tables import deliveries, incidents, snoozes, upsert

PAGE = 100
UNWATCHED = "its store is no longer watched"


class Delivery(NamedTuple):
    incident: str
    at: datetime
    destination: str  # "alert URL 1 (Slack)"
    title: str
    outcome: str  # `sent`, `partly-sent` or `refused`


class Incidents:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def open_in(self, store: str) -> list[Incident]:
        with transaction(self.engine) as connection:
            return open_in(connection, store)

    def claim(self, store: str, leases: Leases, lease_ttl: timedelta) -> tuple[bool, list[Incident]]:
        """Takes the lease for reviewing a store if it can. Returns whether it has it, and the open incidents."""
        with transaction(self.engine) as connection:
            return leases.hold_in(connection, f"review {store}", lease_ttl), open_in(connection, store)

    def save(
        self, store: str, leases: Leases, lease_ttl: timedelta, before: Sequence[Incident], after: Sequence[Incident]
    ) -> None:
        """Writes the difference, unless another replica has taken over. An incident's snooze ends with it."""
        stored = {incident.id: incident for incident in before}
        rows = [row_of(incident, store) for incident in after if incident != stored.get(incident.id)]
        dropped = {incident.id for incident in before if not incident.is_confirmed} - {
            incident.id for incident in after
        }
        if not (rows or dropped):
            return
        with transaction(self.engine) as connection:
            if not leases.hold_in(connection, f"review {store}", lease_ttl):
                return
            upsert(connection, incidents, rows)
            connection.execute(incidents.delete().where(incidents.c.id.in_(dropped)))
            if over := dropped | {incident.id for incident in after if incident.ended}:
                end_snoozes_of(connection, store, over)

    def with_id(self, incident_id: str) -> Incident | None:
        with transaction(self.engine) as connection:
            return next(selected(connection, incidents.c.id == incident_id), None)

    def latest(
        self, words: Sequence[str] = (), since: datetime | None = None, *, is_open: bool | None = None
    ) -> Iterator[Incident]:
        """Yields those that have all these words and lasted beyond `since`: the open ones, then the newest."""
        wanted = [incidents.c.is_confirmed == 1]
        wanted += [incidents.c.words.contains(folded(word), autoescape=True) for word in words]
        if since:
            wanted.append(or_(incidents.c.ended.is_(None), incidents.c.ended >= since))
        if is_open is not None:
            wanted.append(incidents.c.ended.is_(None) if is_open else incidents.c.ended.is_not(None))
        order = incidents.c.ended.is_not(None), incidents.c.noticed.desc(), incidents.c.id
        ids = [row.id for row in fetch(self.engine, select(incidents.c.id).where(*wanted).order_by(*order))]
        for page in pages(ids, PAGE):
            with transaction(self.engine) as connection:
                found = {incident.id: incident for incident in selected(connection, incidents.c.id.in_(page))}
            yield from (found[each] for each in page if each in found)

    def deliveries_of(self, ids: Collection[str]) -> list[Delivery]:
        query = select(*(deliveries.c[name] for name in Delivery._fields)).where(deliveries.c.incident.in_(ids))
        return [Delivery(*row) for row in fetch(self.engine, query.order_by(deliveries.c.id))]

    def prune(self, ended_before: datetime, unwatched_before: datetime, stores: Collection[str]) -> None:
        """Drops old incidents, and ends those whose store nobody watches any more. `stores` are watched."""
        is_open = incidents.c.ended.is_(None)
        with transaction(self.engine) as connection:
            connection.execute(incidents.update().where(is_open, incidents.c.store.in_(stores)).values(at=utcnow()))
            abandoned = select(incidents.c.store, incidents.c.record, incidents.c.at)
            abandoned = abandoned.where(is_open, incidents.c.store.not_in(stores), incidents.c.at < unwatched_before)
            for store, record, at in connection.execute(abandoned).all():
                ended = replace(decoded(record, Incident), ended=at, outcome="unwatched", ending=UNWATCHED)
                upsert(connection, incidents, [row_of(ended, store)])
            connection.execute(incidents.delete().where(incidents.c.ended < ended_before))
            connection.execute(deliveries.delete().where(deliveries.c.incident.not_in(select(incidents.c.id))))
            connection.execute(snoozes.delete().where(snoozes.c.ends < ended_before))


def selected(connection: Connection, *conditions: ColumnElement[bool]) -> Iterator[Incident]:
    query = select(incidents.c.record).where(*conditions).order_by(incidents.c.noticed, incidents.c.id)
    return (decoded(record, Incident) for record in connection.scalars(query).all())


def open_in(connection: Connection, store: str, also: Collection[str] = ()) -> list[Incident]:
    """Returns the open incidents, oldest first, and those with an id in `also` even if they have ended."""
    is_wanted = or_(incidents.c.ended.is_(None), incidents.c.id.in_(also))
    return list(selected(connection, incidents.c.store == store, is_wanted))


def row_of(incident: Incident, store: str) -> dict[str, Any]:
    words = [incident.id, incident.source, incident.kind, incident.level, incident.outcome or "open"]
    words += [incident.description.headline, *incident.description.details]
    words += [*(error.message for error in incident.errors), *incident.jobs, *incident.queues, *incident.findings]
    return {
        "id": incident.id,
        "store": store,
        "words": folded(" ".join(words)),
        "record": encoded(incident),
        "noticed": incident.noticed,
        "ended": incident.ended,
        "is_confirmed": int(incident.is_confirmed),
        "at": utcnow(),
    }
