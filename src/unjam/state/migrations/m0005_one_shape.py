"""A store has one address, each kind of archive has one shape, and the watcher's records hold no secrets."""

import json
import re

from msgspec import DecodeError, msgpack
from sqlalchemy import Column, Connection, MetaData, Table, Text, text

from unjam.base.address import address_of
from unjam.base.masking import without_secrets_in
from unjam.base.text import storable
from unjam.base.urls import MASK, scheme_of
from unjam.state.migrations.former_addresses import SELECTOR, former_address
from unjam.state.migrations.records import Stored, edit_records

FILED_BY_STORE = ("jobs", "retirements", "last_seen", "incidents", "snoozes", "told")
ARCHIVES = """
    SELECT a.batch_id, e.system FROM unjam_archives a JOIN unjam_batches b ON b.id = a.batch_id
    JOIN unjam_entries e ON e.id = b.entry_id WHERE e.system IN ('bullmq', 'celery', 'quartz')"""
QUOTING_FIELDS = frozenset(("last_error", "details", "evidence", "lines"))
QUOTING_TABLES = {"jobs": ("store", "job"), "last_seen": ("store",), "incidents": ("id",), "notices": ("id",)}


def upgrade(connection: Connection, _schema: str | None) -> None:
    list_histories(connection)
    update_addresses(connection)
    complete_archives(connection)
    mask_secrets(connection)


def list_histories(connection: Connection) -> None:
    """Lists the handles in use. They are digests of filters that only a watcher knows, so it claims them later."""
    columns = Column("store", Text, primary_key=True), Column("source", Text, unique=True)
    Table("unjam_stores", MetaData(), *columns).create(connection)
    in_use = " UNION ".join(f"SELECT store FROM unjam_{table}" for table in FILED_BY_STORE)
    connection.execute(text(f"INSERT INTO unjam_stores (store) {in_use}"))


def update_addresses(connection: Connection) -> None:
    moved = {}
    for url, old in connection.execute(text("SELECT DISTINCT url, address FROM unjam_entries")).all():
        if (new := address_today(url, old)) != old:
            moved[old] = new
            update = "UPDATE unjam_entries SET address = :new WHERE url = :url AND address = :old"
            connection.execute(text(update), {"url": url, "old": old, "new": new})
    for _, incident in edit_records(connection, "incidents", "id"):
        incident["address"] = moved.get(incident["address"], incident["address"])


def address_today(shown_url: str, stored: str) -> str:
    """Returns an entry's address in today's form. The stored one may have a schema and options that the URL lacks."""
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


def complete_archives(connection: Connection) -> None:
    """Adds the fields that archives have gained. It reads one at a time, since each may hold megabytes."""
    for batch, system in connection.execute(text(ARCHIVES)).all():
        stored = connection.scalar(text("SELECT archive FROM unjam_archives WHERE batch_id = :id"), {"id": batch})
        try:
            archive = msgpack.decode(stored)
            add_implied_fields(archive, system)
        except (DecodeError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
            continue  # It is damaged, which its undo will say, or it is only an undo's note.
        if (completed := msgpack.encode(archive)) != bytes(stored):
            update = "UPDATE unjam_archives SET archive = :archive WHERE batch_id = :id"
            connection.execute(text(update), {"id": batch, "archive": completed})


def add_implied_fields(archive: Stored, system: str) -> None:
    if system == "bullmq":
        archive["witness"].setdefault("history", None)
        for item in archive["items"]:
            if archive["write"] == "rearm" and isinstance(item, dict):  # A text says why nothing was armed.
                item.setdefault("offset", 0)
                item.setdefault("is_counted", True)
    elif system == "celery" and "copy_of" in archive:
        archive.setdefault("spent", [])
    elif system == "quartz":
        for write in archive["writes"]:
            if write["type"] == "StaleCheckIn":
                write.setdefault("silent_since", 0)


def mask_secrets(connection: Connection) -> None:
    """Masks the credentials in quoted errors, also in the searched text, where a search could confirm a guess."""
    update = text("UPDATE unjam_incidents SET words = replace(words, :old, :new) WHERE id = :id")
    for table, key in QUOTING_TABLES.items():
        for row, record in edit_records(connection, table, *key):
            masked = json.loads(row["record"], object_hook=with_quotes_masked)
            if table == "incidents" and masked != record:
                old, new = (storable(" ".join(each["description"]["details"]).casefold()) for each in (record, masked))
                connection.execute(update, {"old": old, "new": new, "id": row["id"]})
            record.update(masked)


def with_quotes_masked(fields: Stored) -> Stored:
    quotes = QUOTING_FIELDS & fields.keys()
    return fields | {name: without_secrets_in(fields[name], has_names=name != "last_error") for name in quotes}
