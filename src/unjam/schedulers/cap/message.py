"""The JSON in the `msg` column. Only its envelope is kept, since `data` belongs to the application."""

from hashlib import sha256
from typing import Any
from uuid import UUID

import msgspec

from unjam.base.clock import LONGEST_DURATION, to_ms


class Message(msgspec.Struct):
    """The members that unjam reads. An application can put anything in them."""

    service: Any = None
    event: Any = None
    queue: Any = None
    context: Any = None
    data: msgspec.Raw = msgspec.Raw()

    @property
    def every(self) -> str | int | None:
        """Its cron pattern, or its interval in milliseconds."""
        every = member(self.queue, "every")
        if every and isinstance(every, int | float):
            return int(max(min(every, to_ms(LONGEST_DURATION)), 0))
        return word(every)


def read_message(stored: object) -> Message | None:
    try:
        return msgspec.json.decode(as_text(stored), type=Message)
    except (msgspec.DecodeError, RecursionError):
        return None


def without_schedule(stored: object) -> str:
    """Removes `queue` from a message, and keeps everything else byte for byte."""
    parts = msgspec.json.decode(as_text(stored), type=dict[str, msgspec.Raw])
    return msgspec.json.encode({name: part for name, part in parts.items() if name != "queue"}).decode()


def writer_of(id: str, task: str | None, service: str | None, target: str | None, appid: str | None) -> int | None:
    """Finds the release that wrote a schedule. Each hashes other names into the ID, and only cds 9 may name no task."""
    if task is None:
        return 9
    hashed = {10: f"{service}:{task}" + (f":{appid}" if appid else ""), 9: f"{target}||{task}"}
    for release, text in hashed.items():
        if id == str(UUID(bytes=sha256(text.encode(errors="replace")).digest()[:16], version=4)):
            return release
    return None


def as_text(stored: object) -> str:
    return stored.decode(errors="replace") if isinstance(stored, bytes) else str(stored)


def member(document: object, key: str) -> object:
    return document.get(key) if isinstance(document, dict) else None


def word(value: object) -> str | None:
    return value if isinstance(value, str) and value else None
