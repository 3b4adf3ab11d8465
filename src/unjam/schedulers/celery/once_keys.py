"""Which schedule a key of celery-once belongs to."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from unjam.base.grouping import grouped
from unjam.schedulers.celery.snapshot import Arguments, Entry, Lock

ONCE = "qo_"
MAX_OF_A_TASK = 1000
ANY_NAME = r"[^\W\d]\w*"


def once_locks(
    keys: list[str], entries: Sequence[Entry], arguments: Mapping[str, Arguments]
) -> Iterator[tuple[str, str]]:
    """Each lock of celery-once that a schedule's call would take, with that schedule."""
    # A longer name comes later, so that `sync_all` takes its locks back from `sync`.
    for task, same_task in sorted(grouped(entries, lambda entry: entry.task).items()):
        start = ONCE + task
        following = keys[(first := bisect_left(keys, start)) : first + MAX_OF_A_TASK]
        for key in takewhile(lambda key: key.startswith(start), following):  # noqa: B023
            own = (entry for entry in same_task if spells(key[len(start) :], *arguments.get(entry.key, ([], {}))))
            if entry := next(own, None):
                yield key, entry.key


def spells(ending: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a key's ending is `_NAME-VALUE` for each argument, or empty as with `keys = []`.

    The names of positional arguments are not stored, so any will do.
    """
    named = [(ANY_NAME, value) for value in args] + [(re.escape(name), value) for name, value in kwargs.items()]
    parts = [f"_{name}-{re.escape(str(as_written(value)))}" for name, value in named]
    if not ending or not parts or not all(re.search(f"{part}(?:_|$)", ending) for part in parts):
        return not ending
    return re.fullmatch(f"(?:{'|'.join(set(parts))}){{{len(parts)}}}", ending) is not None


def as_written(value: Any) -> Any:
    """celery-once turns each dict, however deep, into a text with its keys in order."""
    if isinstance(value, dict):
        return str({key: as_written(value[key]) for key in sorted(value)})
    return list(map(as_written, value)) if isinstance(value, list) else value


def may_be_of(lock: Lock, task: str) -> bool:
    """Whether some call of that task would take it."""
    return re.fullmatch(rf"(?s){re.escape(ONCE + task)}(?:_{ANY_NAME}-.*)?", lock.key) is not None


def may_be_of_another_task(lock: Lock, entry: Entry) -> bool:
    """`qo_sync_user_id-7` is the lock of `sync(user_id=7)`, and of `sync_user(id=7)`."""
    return lock.key.startswith(ONCE) and "_" in lock.key[len(f"{ONCE}{entry.task}_") :].partition("-")[0]
