"""Finds the locks of celery-singleton and celery-once that belong to schedules."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import islice

from unjam.schedulers.celery.keys import each
from unjam.schedulers.celery.once_keys import ONCE, once_locks
from unjam.schedulers.celery.snapshot import Arguments, Entry, Lock
from unjam.stores.redis.connection import Connection, raw, text

SINGLETON = "SINGLETONLOCK_"
MAX_LOCKS = 1000  # Of those that only a result can place.


def read_locks(
    redis: Connection, signs: Sequence[bytes], entries: Sequence[Entry], arguments: Mapping[str, Arguments]
) -> list[Lock]:
    """A singleton lock with `unique_on` matches no entry's digest, and gets an empty `entry`."""
    keys = sorted(text(key) for key in signs if key.startswith((SINGLETON.encode(), ONCE.encode())))
    entries = [entry for entry in entries if entry.is_on and not entry.flaw] if keys else []
    by_digest = {SINGLETON + entry.call: entry.key for entry in entries}
    owners = dict(once_locks(keys, entries, arguments)) | {key: by_digest[key] for key in keys if key in by_digest}
    others = (key for key in keys if key.startswith(SINGLETON) and key not in owners)
    owners |= dict.fromkeys(islice(others, MAX_LOCKS if entries else 0), "")
    values, ttls = (list(each(redis, ((verb, raw(key)) for key in owners))) for verb in ("GET", "PTTL"))
    return [
        Lock(key=key, value=text(value), entry=entry, ends=timedelta(milliseconds=ttl) if ttl > 0 else None)
        for (key, entry), value, ttl in zip(owners.items(), values, ttls, strict=True)
        if value
    ]
