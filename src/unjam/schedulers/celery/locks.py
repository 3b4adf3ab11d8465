"""Tells which schedule each lock of celery-singleton or celery-once belongs to."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from unjam.base.grouping import grouped
from unjam.schedulers.celery.snapshot import Arguments, BeatEntry, Lock

SINGLETON, ONCE = "SINGLETONLOCK_", "qo_"
MAX_LOCKS = 1000  # Of one task, and of those whose schedule only a result can show.
ANY_NAME = r"[^\W\d]\w*"


def lock_owners(names: Iterable[str], entries: list[BeatEntry], arguments: Mapping[str, Arguments]) -> dict[str, str]:
    """Each lock's entry. A singleton's lock with `unique_on` matches no entry's digest, and gets an empty one."""
    keys = sorted(key for key in names if key.startswith((SINGLETON, ONCE)))
    entries = [entry for entry in entries if entry.is_on and not entry.flaw] if keys else []
    by_digest = {SINGLETON + entry.call: entry.key for entry in entries}
    owners = dict(once_locks(keys, entries, arguments)) | {key: by_digest[key] for key in keys if key in by_digest}
    others = (key for key in keys if key.startswith(SINGLETON) and key not in owners)
    return owners | dict.fromkeys(islice(others, MAX_LOCKS if entries else 0), "")


def once_locks(keys: list[str], entries: list[BeatEntry], calls: Mapping[str, Arguments]) -> Iterator[tuple[str, str]]:
    """Each lock of celery-once that a schedule's call would take, with that schedule."""
    # A longer name comes later, so that `sync_all` takes its locks back from `sync`.
    for task, same_task in sorted(grouped(entries, lambda entry: entry.task).items()):
        start = ONCE + task
        for key in keys[bisect_left(keys, start) : bisect_left(keys, start + "\U0010ffff")][:MAX_LOCKS]:
            own = (entry for entry in same_task if spells(key[len(start) :], *calls.get(entry.key, ([], {}))))
            if entry := next(own, None):
                yield key, entry.key


def spells(ending: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a key's ending is `_NAME-VALUE` for each argument, or empty as with `keys = []`.

    The names of positional arguments are not stored, so any name matches.
    """
    named = [(ANY_NAME, value) for value in args] + [(re.escape(name), value) for name, value in kwargs.items()]
    parts = [f"_{name}-{re.escape(str(as_written(value)))}" for name, value in named]
    if not ending or not parts or not all(re.search(f"{part}(?:_|$)", ending) for part in parts):
        return not ending
    return re.fullmatch(f"(?:{'|'.join(set(parts))}){{{len(parts)}}}", ending) is not None


def as_written(value: Any) -> Any:
    """A value as celery-once writes it: each dict, however deep, is a text with its keys in order."""
    if isinstance(value, dict):
        return str({key: as_written(value[key]) for key in sorted(value)})
    return list(map(as_written, value)) if isinstance(value, list) else value


def may_be_of(lock: Lock, task: str) -> bool:
    """Whether some call of that task would take this lock of celery-once."""
    return re.fullmatch(rf"(?s){re.escape(ONCE + task)}(?:_{ANY_NAME}-.*)?", lock.key) is not None


def may_be_of_another_task(lock: Lock, entry: BeatEntry) -> bool:
    """Whether its key can be read in two ways: `qo_sync_user_id-7` fits `sync(user_id=7)` and `sync_user(id=7)`."""
    return lock.key.startswith(ONCE) and "_" in lock.key[len(f"{ONCE}{entry.task}_") :].partition("-")[0]
