"""Celery's results, and the Redis backend that keeps them. Only JSON is decoded, never a pickle."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from unjam.base.stacks import stack_of
from unjam.base.text import excerpt
from unjam.schedulers.celery.keys import each, json_object
from unjam.schedulers.celery.snapshot import EXPIRED, UNREGISTERED, Result, digest
from unjam.stores.redis.connection import Connection as Redis
from unjam.stores.redis.connection import raw
from unjam.stores.sql.times import read_moment

RESULT_KEY = b"celery-task-meta-"
LONGEST_RESULT = 64 * 1024
ERROR_TYPE = re.compile(r'"exc_type": ?"([^"]+)"')


def error_in(result: Any) -> str:
    """`result` is a failure's, decoded or as stored. One that was cut short still shows its type."""
    stored = json_object(result) if isinstance(result, str) else result
    if isinstance(stored, dict) and "exc_type" in stored:
        words = stored.get("exc_message") or []
        return excerpt(f"{stored['exc_type']}: {', '.join(map(str, words if isinstance(words, list) else [words]))}")
    found = ERROR_TYPE.search(result) if isinstance(result, str) else None
    return excerpt(found[1]) if found else "The error is not stored as JSON"


def failure(status: str, result: Any, **fields: Any) -> Iterator[Result]:
    """A run that was revoked by hand may still be running, so it is none."""
    error = error_in(result)
    if error.startswith(UNREGISTERED):
        fields |= {"task": error.removeprefix(UNREGISTERED).strip("'"), "is_unregistered": True}
    if fields["at"] and (status == "FAILURE" or (status == "REVOKED" and error == EXPIRED)):
        yield Result(error=error, **fields)


def stored_results(redis: Redis, keys: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The Redis backend's. A result that is too long or no JSON is an empty one."""
    return map(json_object, each(redis, (("GETRANGE", key, 0, LONGEST_RESULT) for key in keys)))


def results_in(records: Iterable[dict[str, Any]]) -> Iterator[Result]:
    """The Redis backend names a task and its arguments only under `result_extended`."""
    for record in records:
        task = record.get("name") if isinstance(record.get("name"), str) else None
        call = task and digest(task, record.get("args"), record.get("kwargs"))
        at, status = read_moment(record.get("date_done")), record.get("status", "")
        if status == "SUCCESS" and task and at:
            yield Result(id=str(record.get("task_id")), task=task, call=call, at=at)
        elif status != "SUCCESS":
            yield from failure(status, record.get("result"), id=str(record.get("task_id")), task=task, call=call, at=at)


def stacks_of(redis: Redis, ids: Sequence[str], prefixes: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The tracebacks of these failures in the Redis backend."""
    records = stored_results(redis, (raw(prefix) + RESULT_KEY + raw(id) for prefix in prefixes for id in ids))
    return {str(record.get("task_id")): stack_of(str(record.get("traceback") or "")) for record in records if record}
