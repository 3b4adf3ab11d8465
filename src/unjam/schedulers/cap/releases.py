"""What differs between cds 8, 9 and 10, and how a row shows which of them wrote it."""

from hashlib import sha256
from typing import NamedTuple
from uuid import UUID


class Release(NamedTuple):
    """Its defaults, which the database does not store, and its advice."""

    max_attempts: int
    reads_table: str  # When the application does.
    why_idle: str
    how_to_wake: str
    lasting_fix: str = ""  # For an overdue row, where the catalogue's does not apply.


RELEASES = {
    8: Release(
        20,
        "only when it queues another message for that service",
        "The application is down or has been restarted: cds 8 does not pick up what was waiting.",
        "Start the application if it is down, then make it queue any message for that service.",
        "Have the application queue a message for each service when it starts, or upgrade cds.",
    ),
    9: Release(
        20,
        "when it queues a message, as a boot that schedules its tasks does",
        "The application is down, or the instance that had this row's timer is gone.",
        "Start the application if it is down. If it is up, make it read the table: cds.flush(), or any message.",
        "Keep an instance running, and call cds.flush() at boot and on a timer.",
    ),
    10: Release(
        10,
        "when it queues a message, at a restart, or at its sweep",
        "The application is down, or it has no timer for this row and reads the table only at its hourly sweep.",
        "Start the application if it is down. If it is up, make it read the table: cds.flush(), or any message.",
    ),
}


def writer_of(id: str, task: str | None, service: str | None, target: str | None, appid: str | None) -> int | None:
    """The release that wrote a schedule. Each hashes other names into the ID, and only cds 9 leaves one unnamed."""
    if task is None:
        return 9
    hashed = {10: f"{service}:{task}" + (f":{appid}" if appid else ""), 9: f"{target}||{task}"}
    return next((release for release, text in hashed.items() if id == id_of(text)), None)


def id_of(text: str) -> str:
    return str(UUID(bytes=sha256(text.encode(errors="replace")).digest()[:16], version=4))
