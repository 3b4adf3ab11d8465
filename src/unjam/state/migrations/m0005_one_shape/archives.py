"""Adds to each archive the fields that its scheduler has gained since, with the values that were implied."""

from typing import Any

from msgspec import DecodeError, msgpack
from sqlalchemy import Connection, text

Archive = dict[str, Any]


def complete_bullmq(archive: Archive) -> None:
    archive["witness"].setdefault("history", None)
    for item in archive["items"]:
        if archive["write"] == "rearm" and isinstance(item, dict):  # A text says why nothing was armed.
            item.setdefault("offset", 0)
            item.setdefault("is_counted", True)


def complete_celery(archive: Archive) -> None:
    if "copy_of" in archive:
        archive.setdefault("spent", [])


def complete_quartz(archive: Archive) -> None:
    for write in archive["writes"]:
        if write["type"] == "StaleCheckIn":
            write.setdefault("silent_since", 0)


COMPLETE = {"bullmq": complete_bullmq, "celery": complete_celery, "quartz": complete_quartz}
BATCHES = """
    SELECT a.batch_id FROM unjam_archives a JOIN unjam_batches b ON b.id = a.batch_id
    JOIN unjam_entries e ON e.id = b.entry_id WHERE e.system = :system"""


def upgrade(connection: Connection) -> None:
    """One at a time, since an archive may hold megabytes of payloads."""
    for system, complete in COMPLETE.items():
        for batch in connection.scalars(text(BATCHES), {"system": system}).all():
            stored = connection.scalar(text("SELECT archive FROM unjam_archives WHERE batch_id = :id"), {"id": batch})
            try:
                archive = msgpack.decode(stored)
                complete(archive)
            except (DecodeError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
                continue  # It is damaged, which its undo will say, or it is only an undo's note.
            if (completed := msgpack.encode(archive)) != bytes(stored):
                update = "UPDATE unjam_archives SET archive = :archive WHERE batch_id = :id"
                connection.execute(text(update), {"id": batch, "archive": completed})
