"""Whether the beat that holds RedBeat's lock is alive. It renews the lock each time that it wakes."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from unjam.base.clock import MILLISECOND, from_ms
from unjam.schedulers.celery.keys import PAGE, each, json_object
from unjam.schedulers.celery.redbeat import LOCK
from unjam.schedulers.celery.snapshot import LONGEST_SLEEP, LOOP, Beat, Entry
from unjam.stores.redis.connection import Connection, raw
from unjam.stores.redis.server import Client, ServerInfo

PAUSE = 0.25
LONGEST_WATCH = LOOP + timedelta(seconds=1.5)  # A beat that sleeps for longer is seen to wake only by a watcher.
JITTER = timedelta(seconds=1)


class Look(NamedTuple):
    at: datetime
    token: bytes | None
    lapses: datetime | None
    counts: dict[str, int]  # Of the ticks that were sent, by entry.

    def shows_life_since(self, earlier: "Look") -> bool:
        is_renewed = bool(self.lapses and earlier.lapses and self.lapses > earlier.lapses + JITTER)
        has_sent = any(count > earlier.counts.get(key, count) for key, count in self.counts.items())
        return self.token not in (None, earlier.token) or is_renewed or has_sent


class LockWatch:
    """Of one prefix. It is kept from scan to scan, so that an earlier scan's look is the first of the two."""

    def __init__(self) -> None:
        self.first: Look | None = None  # The oldest since the last sign of life.
        self.renewed: datetime | None = None

    def watched(self, beat: Beat, entries: Sequence[Entry], redis: Connection, server: ServerInfo) -> Beat:
        """Waits until the holder shows life, or until the looks span `LONGEST_WATCH`."""
        key, some = raw(beat.prefix or "") + LOCK, [entry.key for entry in entries[:PAGE]]
        while True:
            look = look_at(key, some, redis, server)
            first = self.first = self.first or look
            if look.shows_life_since(first):
                # Between two scans, it may have been at any time since the first.
                self.first, self.renewed = look, first.at
                break
            if look.token is None or look.at - first.at >= LONGEST_WATCH:
                break
            time.sleep(PAUSE)
        may_be_connected = server.clients is None or any(
            may_be_a_beat(c) for c in server.clients if c.database == redis.database
        )
        return replace(beat, lock_renewed=self.renewed, may_be_connected=may_be_connected)


def look_at(lock: bytes, entries: Sequence[str], redis: Connection, server: ServerInfo) -> Look:
    token, ttl = each(redis, [("GET", lock), ("PTTL", lock)])
    now = from_ms(server.now())
    metas = zip(entries, each(redis, (("HGET", raw(key), "meta") for key in entries)), strict=True)
    counts = {key: count for key, meta in metas if isinstance(count := json_object(meta).get("total_run_count"), int)}
    return Look(now, token, now + ttl * MILLISECOND if ttl > 0 else None, counts)


def may_be_a_beat(client: Client) -> bool:
    """A beat's last command before it sleeps ends a transaction. One that waits for the lock has only tried SET."""
    is_ticking = client.command in ("exec", "evalsha", "multi", "hget", "zrangebyscore")
    return is_ticking and timedelta(seconds=client.idle_seconds) <= LONGEST_SLEEP + LOOP
