"""Reads the Redis backend's results, which may be in another database of the server."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from unjam.base.stacks import stack_of
from unjam.model.detail import MAX_RUNS
from unjam.schedulers.celery import BINDING
from unjam.schedulers.celery.keys import PAGE, each, json_object
from unjam.schedulers.celery.results import failure
from unjam.schedulers.celery.snapshot import MAX_FAILURES, Result, digest
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.store import RedisStore, databases_in_use
from unjam.stores.sql.times import read_moment

RESULT_KEY = b"celery-task-meta-"
LONGEST_PART = 64 * 1024  # Of a result: its beginning and, if it is longer, its end.
STATUS = re.compile(rb'\{"status": ?"(\w+)"')
AFTER_THE_VALUE = re.compile(rb'"(?:traceback|children)": ?')
KEYS_IN_A_PAGE, PAGES_IN_A_SAMPLE, MAX_DATABASES = 1000, 5, 16


class StoredResults(NamedTuple):
    results: list[Result]
    prefixes: tuple[str, ...]  # What their keys begin with.
    database: int | None = None  # If it is not the source's own.
    has_more_failures: bool = False
    other_databases: tuple[int, ...] = ()  # Those that have results, where nothing tells whose.


def read_results(store: RedisStore, redis: Connection, tasks: Collection[str], database: int | None) -> StoredResults:
    """The failures that name no task, and the latest results of these tasks. `database` is that of the settings."""
    if database is None or database == redis.database:
        keys = store.keys.all if store.keys.all and not store.keys.all.is_full else keys_in(redis)
        return kept_of(redis, (key for key in keys if RESULT_KEY in key), tasks)
    with in_database(store.url, database) as other:
        return kept_of(other, keys_in(other), tasks)._replace(database=database)


def databases_with_results(store: RedisStore, redis: Connection) -> tuple[list[int], bool]:
    """Those that have no broker, and whether another has one. Another application may then have the same tasks."""
    found, has_another_broker = [], False
    for number in islice((number for number in databases_in_use(redis) if number != redis.database), MAX_DATABASES):
        with in_database(store.url, number) as other:
            if any(each(other, (("EXISTS", raw(BINDING + name)) for name in ("celery", "celeryev", "celery.pidbox")))):
                has_another_broker = True
            elif next(keys_in(other, PAGES_IN_A_SAMPLE), None):
                found.append(number)
    return found, has_another_broker


@contextmanager
def in_database(url: str, database: int | None) -> Iterator[Connection]:
    with Connection(url) as redis:
        if database is not None:
            redis.call(("SELECT", database))
        yield redis


def keys_in(redis: Connection, most_pages: int = -1) -> Iterator[bytes]:
    cursor, pages = None, 0
    while cursor != b"0" and pages != most_pages:
        ((cursor, page),) = redis.call(("SCAN", cursor or 0, "COUNT", KEYS_IN_A_PAGE, "MATCH", b"*%b*" % RESULT_KEY))
        pages += 1
        yield from page


def kept_of(redis: Connection, keys: Iterable[bytes], tasks: Collection[str]) -> StoredResults:
    """In little memory, however many there are."""
    results: dict[str, Result] = {}
    prefixes, remaining, limit, is_cut = set(), iter(keys), 4 * MAX_FAILURES, False
    while page := list(islice(remaining, PAGE)):
        prefixes |= {text(key.partition(RESULT_KEY)[0]) for key in page}
        results |= {r.id: r for r in results_in(stored_results(redis, page)) if r.task is None or r.task in tasks}
        if len(results) > limit:
            results, was_cut = newest_of(results.values())
            limit, is_cut = max(limit, 2 * len(results)), is_cut or was_cut
    results, was_cut = newest_of(results.values())
    return StoredResults(list(results.values()), tuple(prefixes), has_more_failures=is_cut or was_cut)


def newest_of(results: Iterable[Result]) -> tuple[dict[str, Result], bool]:
    """By id: the newest failures, and the newest successes of each call. With whether failures were left out."""
    kept, counts = {}, Counter[str | None]()
    for result in sorted(results, key=lambda result: result.at, reverse=True):
        counts[sort := None if result.error else result.call] += 1
        if counts[sort] <= (MAX_FAILURES if result.error else MAX_RUNS):
            kept[result.id] = result
    return kept, counts[None] > MAX_FAILURES


def stored_results(redis: Connection, keys: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """One that is no JSON is empty. Of a long one, the value in its middle is not read."""
    for start in range(0, len(keys), PAGE):
        page = keys[start : start + PAGE]
        heads = list(each(redis, (("GETRANGE", key, 0, LONGEST_PART - 1) for key in page)))
        for key, head in zip(page, heads, strict=True):
            if head and len(head) == LONGEST_PART and (status := STATUS.match(head)):
                (tail,) = each(redis, [("GETRANGE", key, -LONGEST_PART, -1)])
                yield {"status": text(status[1]), "result": text(head[:1000])} | fields_after_the_value(tail or b"")
            else:
                yield json_object(head)


def fields_after_the_value(tail: bytes) -> dict[str, Any]:
    starts = [found.start() for found in AFTER_THE_VALUE.finditer(tail)][-4:]
    return next((fields for start in starts if "date_done" in (fields := json_object(b"{" + tail[start:]))), {})


def results_in(records: Iterable[dict[str, Any]]) -> Iterator[Result]:
    """The Redis backend names a task and its arguments only under `result_extended`."""
    for record in records:
        task = record.get("name") if isinstance(record.get("name"), str) else None
        call = task and digest(task, record.get("args"), record.get("kwargs"))
        known = {"id": str(record.get("task_id")), "task": task, "call": call}
        at, status = read_moment(record.get("date_done")), record.get("status", "")
        if status == "SUCCESS" and task and at:
            yield Result(id=str(known["id"]), task=task, call=call, at=at)
        elif status != "SUCCESS":
            yield from failure(status, record.get("result"), record.get("traceback"), at=at, **known)


def stacks_of(redis: Connection, ids: Sequence[str], prefixes: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The tracebacks of these failures."""
    records = stored_results(redis, [raw(prefix) + RESULT_KEY + raw(id) for prefix in prefixes for id in ids])
    return {str(record.get("task_id")): stack_of(str(record.get("traceback") or "")) for record in records if record}
