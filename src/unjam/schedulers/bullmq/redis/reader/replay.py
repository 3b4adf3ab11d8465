"""Spares a watcher the long reads of a queue that has not changed since its last round.

Only ids and events are kept. The records, locks, due times and workers are read, and all is judged, in every round.
"""

import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import msgpack


@dataclass
class Replay:
    """The pages that were read, compressed. They are valid while the queue has the same `fingerprint`."""

    fingerprint: object = None  # None where nothing is to be kept.
    kept: dict[str, list[bytes]] = field(default_factory=dict)
    was_replayed: bool = False

    async def pages(self, name: str, read: AsyncIterator[Any], needed: Callable[[Any], Any]) -> AsyncIterator[Any]:
        """Yields the pages of `read`, or, in a later round, the `needed` part of each."""
        if name in self.kept:
            self.was_replayed = True
            for packed in self.kept[name]:
                yield msgpack.decode(zlib.decompress(packed))
            return
        kept = []
        async for page in read:
            if self.fingerprint and (part := needed(page)):
                kept.append(zlib.compress(msgpack.encode(part), 1))
            yield page
        if self.fingerprint:
            self.kept[name] = kept
