"""Finds the locks of celery-singleton and celery-once that belong to schedules."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice, takewhile
from typing import Any

from unjam.base.grouping import grouped
from unjam.schedulers.celery.keys import each
from unjam.schedulers.celery.snapshot import Entry, Lock
from unjam.stores.redis.connection import Connection, raw, text

SINGLETON, ONCE = "SINGLETONLOCK_", "qo_"
MAX_LOCKS = 1000  # Of one task, and of those that only a result can place.


def read_locks(
    redis: Connection, signs: Sequence[bytes], entries: Sequence[Entry], arguments: Mapping[str, list[Any]]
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


def once_locks(
    keys: list[str], entries: Sequence[Entry], arguments: Mapping[str, list[Any]]
) -> Iterator[tuple[str, str]]:
    """The key is `qo_TASK`, then `_NAME-VALUE` for each argument. The names of positional ones are not stored."""
    # A longer name comes later, so that `sync_all` takes its locks back from `sync`.
    for task, same_task in sorted(grouped(entries, lambda entry: entry.task).items()):
        start = ONCE + task
        following = keys[(first := bisect_left(keys, start)) : first + MAX_LOCKS]
        for key in takewhile(lambda key: key.startswith(start), following):  # noqa: B023
            rest = key[len(start) :] + "_"
            for entry in same_task if rest.startswith("_") else ():
                values = [value for value in arguments.get(entry.key, ()) if not isinstance(value, list | dict)]
                if rest == "_" or all(f"-{value}_" in rest for value in values):
                    yield key, entry.key
                    break
