"""Tells whether a queue is the one that was repaired.

Redis has no identity that outlasts a restart. A queue has: its id counter never falls, and an event stays in its
stream until enough later ones have pushed it out.
"""

import re
from typing import Any, TypedDict

from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.repairs.queue import PAGE, Queue
from unjam.stores.redis.connection import pairs, text

DEFAULT_MAX_EVENTS = 10_000
SIGNS_OF_USE = (b"added", b"completed", b"failed")


class QueueFingerprint(TypedDict):
    counter: int
    last_event: bytes | None
    events_added: int | None  # Redis 6 does not count them.
    history: str | None  # The server's replication id, and the database.


def stream_of(queue: Queue) -> dict[bytes, Any]:
    key = queue.key("events")
    return pairs(queue.read([("XINFO", "STREAM", key)])[0] or ()) if queue.ask("EXISTS", "events") else {}


def fingerprint_of(queue: Queue) -> QueueFingerprint:
    stream = stream_of(queue)
    return {
        "counter": parse_int(queue.ask("GET", "id")) or 0,
        "last_event": stream[b"last-generated-id"] if stream.get(b"length") else None,
        "events_added": stream.get(b"entries-added"),
        "history": next(iter(histories_of(queue)), None),
    }


def histories_of(queue: Queue) -> list[str]:
    """Returns the server's replication ids with the database. A promoted replica also has its former master's."""
    (info,) = queue.connection.call(("INFO", "replication"), near=queue.key("meta"), optional=True)
    ids = re.findall(rb"master_replid2?:(\w*[^0\s]\w*)", info) if isinstance(info, bytes) else []
    return [f"{each.decode()}/{queue.connection.database}" for each in ids]


def continues(queue: Queue, then: QueueFingerprint) -> bool:
    """Whether a queue at another address surely has the same data. A higher counter alone does not prove that."""
    event = then["last_event"]
    return bool(event and queue.ask("XRANGE", "events", event, event)) or then["history"] in histories_of(queue)


def is_the_same_queue(queue: Queue, then: QueueFingerprint) -> bool:
    event = then["last_event"]
    if event and queue.ask("XRANGE", "events", event, event):
        return True
    if (parse_int(queue.ask("GET", "id")) or 0) < then["counter"]:
        return False
    if not event:
        return True
    stream = stream_of(queue)
    was_trimmed: bool
    if then["events_added"] is None or b"entries-added" not in stream:
        most = parse_int(queue.ask("HGET", "meta", "opts.maxLenEvents")) or DEFAULT_MAX_EVENTS
        was_trimmed = stream.get(b"length", 0) >= most  # BullMQ trims only a stream that is full.
    else:
        was_trimmed = stream[b"entries-added"] - stream[b"length"] >= then["events_added"]
    return was_trimmed and not queue.ask("XRANGE", "events", "-", event, "COUNT", 1)


class IdsAddedSince:
    """The ids that a queue has been given since a repair, as far as its events still show."""

    def __init__(self, then: QueueFingerprint) -> None:
        self._read_to = then["last_event"] or b"0"
        self._added: set[str] = set()

    def read(self, queue: Queue) -> set[str]:
        """Returns them all, and reads only the events that are new since the last call."""
        while events := queue.ask("XRANGE", "events", b"(" + self._read_to, "+", "COUNT", PAGE):
            self._read_to = events[-1][0]
            named = (pairs(fields) for _, fields in events)
            self._added.update(text(event.get(b"jobId", b"")) for event in named if event.get(b"event") in SIGNS_OF_USE)
            if len(events) < PAGE:
                break
        return self._added
