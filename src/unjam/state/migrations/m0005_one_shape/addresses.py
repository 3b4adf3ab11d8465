"""Gives entries and incidents today's address, and lets each source take over the history that it had.

A history's handle is a digest of an address and of filters that the state does not hold. So `upgrade` only lists the
histories, and `claim_histories` finishes the step once a watcher brings its sources. A history keeps its handle,
since the identities of its faults, and so its snoozes, are digests of that.
"""

import json
import re
from collections.abc import Sequence

from sqlalchemy import Column, Connection, MetaData, Table, Text, text

from unjam.base.address import address_of
from unjam.base.urls import MASK, scheme_of
from unjam.settings.source import Source
from unjam.state.migrations.former_addresses import SELECTOR, former_address, former_handles

FILED_BY_STORE = ("jobs", "retirements", "last_seen", "incidents", "snoozes", "told")


def upgrade(connection: Connection) -> None:
    columns = Column("store", Text, primary_key=True), Column("source", Text, unique=True)
    Table("unjam_stores", MetaData(), *columns).create(connection)
    in_use = " UNION ".join(f"SELECT store FROM unjam_{table}" for table in FILED_BY_STORE)
    connection.execute(text(f"INSERT INTO unjam_stores (store) {in_use}"))

    moved = {}
    for url, old in connection.execute(text("SELECT DISTINCT url, address FROM unjam_entries")).all():
        if (new := address_today(url, old)) != old:
            moved[old] = new
            update = "UPDATE unjam_entries SET address = :new WHERE url = :url AND address = :old"
            connection.execute(text(update), {"url": url, "old": old, "new": new})
    for incident, record in connection.execute(text("SELECT id, record FROM unjam_incidents")).all():
        if address := moved.get(json.loads(record)["address"]):
            set_address(connection, incident, record, address)


def address_today(shown_url: str, stored: str) -> str:
    """The stored address has what the shown URL may lack: a schema from the settings, and options that are masked."""
    url = re.split(r" and (?=[\w+]+://)", shown_url)[0]  # A snooze shows both URLs of a source that spans stores.
    if scheme_of(url) == "sqlite":  # Its URL may be relative to another folder, and its address has not changed.
        return stored
    for option in re.findall(rf"(?:^|/)({SELECTOR}[^/]+)", stored):
        if f"{option}&" not in f"{url}&":
            url = url.replace(f"{option.partition('=')[0]}={MASK}", option, 1)
    former = former_address(url)
    if not (former and f"{stored}/".startswith(f"{former}/")):
        return stored
    return str(address_of(url, stored[len(former) + 1 :]))


def claim_histories(connection: Connection, sources: Sequence[Source], handles: Sequence[str]) -> None:
    """Gives each source that has no history yet the one that it had. `handles` are those of the sources today."""
    claims = {row.store: row.source for row in connection.execute(text("SELECT store, source FROM unjam_stores"))}
    if None not in claims.values():
        return
    for source, handle, former in zip(sources, handles, former_handles(sources), strict=True):
        store = next((each for each in former if each in claims and claims[each] is None), None)
        if store and handle not in claims.values():
            claims[store] = handle
            claim = "UPDATE unjam_stores SET source = :handle WHERE store = :store AND source IS NULL"
            connection.execute(text(claim), {"handle": handle, "store": store})
            own = text("SELECT id, record FROM unjam_incidents WHERE store = :store ORDER BY id")
            for incident, record in connection.execute(own, {"store": store}).all():
                set_address(connection, incident, record, source.address)


def set_address(connection: Connection, incident: str, record: str, address: str) -> None:
    values = {"id": incident, "record": json.dumps(json.loads(record) | {"address": address}, separators=(",", ":"))}
    connection.execute(text("UPDATE unjam_incidents SET record = :record WHERE id = :id"), values)
