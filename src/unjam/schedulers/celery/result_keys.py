"""Reads the Redis backend's results, which may be in another database of the server."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from typing import Any

from unjam.base.clock import from_ms
from unjam.base.stacks import stack_of
from unjam.model.detail import MAX_RUNS
from unjam.model.facts import Outcome, Run
from unjam.schedulers.celery import BINDING, USUAL_EXCHANGES
from unjam.schedulers.celery.keys import PAGE, json_object, replies, reply
from unjam.schedulers.celery.results import failure
from unjam.schedulers.celery.snapshot import MAX_RESULTS, TaskResult, digest
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.store import RedisStore, databases_in_use
from unjam.stores.sql.times import read_moment

RESULT_KEY = b"celery-task-meta-"
LONGEST_PART = 64 * 1024  # Of a result: its beginning and, if it is longer, its end.
STATUS = re.compile(rb'\{"status": ?"(\w+)"')
AFTER_THE_VALUE = re.compile(rb'"(?:traceback|children)": ?')
KEYS_IN_A_PAGE, PAGES_IN_A_SAMPLE, MAX_DATABASES = 1000, 5, 16


class ResultKeys:
    """What one pass through the keys has found."""

    def __init__(self) -> None:
        self.results: list[TaskResult] = []
        self.read_at: datetime | None = None
        self.has_more_failures = False
        self.other_databases: list[int] = []  # Those that have results, where nothing shows whose they are.
        self._prefixes: set[bytes] = set()  # What the keys begin with.
        self._database: int | None = None  # If it is not the source's own.

    def read(
        self, store: RedisStore, redis: Connection, tasks: Collection[str], database: int | None, *, may_search: bool
    ) -> None:
        """Reads the failures that name no task, and the latest results of `tasks`. `database` is the configured one."""
        self.read_at = from_ms(store.server.time_at(store.keys.at))  # A later result's key may not be listed.
        if database in (None, redis.database):
            keys = store.keys.all if store.keys.all and not store.keys.all.is_full else keys_in(redis)
            self._add(redis, (key for key in keys if RESULT_KEY in key), tasks)
        if database is None and may_search and not (self._prefixes or redis.is_cluster):
            database = self._search(store.url, redis)
        if database not in (None, redis.database):
            self._database = database
            with in_database(store.url, database) as other:
                self._add(other, keys_in(other), tasks)

    def with_ids(self, redis: Connection, ids: Sequence[str]) -> list[TaskResult]:
        """The results of these runs, also those that have come since the keys were listed."""
        stored = results_in(stored_results(redis, [RESULT_KEY + raw(id) for id in ids]))
        return [*(result for result in self.results if result.id in ids), *stored]

    def as_runs(self, results: Sequence[TaskResult], url: str) -> Iterator[Run]:
        """The runs of these results, with the tracebacks of the newest failures."""
        failed, stacks = [result.id for result in results if result.error][:MAX_RUNS], {}
        if keys := [prefix + RESULT_KEY + raw(id) for prefix in self._prefixes for id in failed]:
            with in_database(url, self._database) as redis:
                records = stored_results(redis, keys)
                stacks = {str(each.get("task_id")): stack_of(str(each.get("traceback") or "")) for each in records}
        for each in results:
            outcome: Outcome = "failed" if each.error else "succeeded"
            yield Run(id=each.id, outcome=outcome, ended=each.at, error=each.error, stack=stacks.get(each.id, ()))

    def _search(self, url: str, redis: Connection) -> int | None:
        """The only other database with results, unless a second broker shows that they may be another application's."""
        found, has_another_broker = [], False
        for number in islice((number for number in databases_in_use(redis) if number != redis.database), MAX_DATABASES):
            with in_database(url, number) as other:
                if any(replies(other, (("EXISTS", raw(BINDING + name)) for name in USUAL_EXCHANGES))):
                    has_another_broker = True
                elif next(keys_in(other, PAGES_IN_A_SAMPLE), None):
                    found.append(number)
        if len(found) == 1 and not has_another_broker:
            return found[0]
        self.other_databases = found
        return None

    def _add(self, redis: Connection, keys: Iterator[bytes], tasks: Collection[str]) -> None:
        """Reads the keys in little memory, however many there are."""
        limit = 4 * MAX_RESULTS
        while page := list(islice(keys, PAGE)):
            self._prefixes |= {key.partition(RESULT_KEY)[0] for key in page}
            self.results += (r for r in results_in(stored_results(redis, page)) if r.task is None or r.task in tasks)
            if len(self.results) > limit:
                self._keep_newest()
                limit = max(limit, 2 * len(self.results))
        self._keep_newest()

    def _keep_newest(self) -> None:
        """Keeps the newest failures, and the newest successes of each call. SCAN may give a key twice."""
        by_id = {result.id: result for result in self.results}
        self.results, counts = [], Counter[str | None]()
        for result in sorted(by_id.values(), key=lambda result: result.at, reverse=True):
            counts[group := None if result.error else result.call] += 1
            if counts[group] <= (MAX_RESULTS if result.error else MAX_RUNS):
                self.results.append(result)
        self.has_more_failures |= counts[None] > MAX_RESULTS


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


def stored_results(redis: Connection, keys: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """Each key's record, which is empty if it is not JSON. Of a long one, the value in its middle is not read."""
    for key, head in zip(keys, replies(redis, (("GETRANGE", key, 0, LONGEST_PART - 1) for key in keys)), strict=True):
        if head and len(head) == LONGEST_PART and (status := STATUS.match(head)):
            tail = reply(redis, "GETRANGE", key, -LONGEST_PART, -1) or b""
            yield {"status": text(status[1]), "result": text(head[:1000])} | fields_after_the_value(tail)
        else:
            yield json_object(head)


def fields_after_the_value(tail: bytes) -> dict[str, Any]:
    starts = [found.start() for found in AFTER_THE_VALUE.finditer(tail)][-4:]
    return next((fields for start in starts if "date_done" in (fields := json_object(b"{" + tail[start:]))), {})


def results_in(records: Iterable[dict[str, Any]]) -> Iterator[TaskResult]:
    """The failures, and the successes that name their task, which they do only under `result_extended`."""
    for record in records:
        task = record.get("name") if isinstance(record.get("name"), str) else None
        id, call = str(record.get("task_id")), task and digest(task, record.get("args"), record.get("kwargs"))
        at, status = read_moment(record.get("date_done")), record.get("status", "")
        if status != "SUCCESS":
            yield from failure(
                status, record.get("result"), record.get("traceback"), id=id, task=task, call=call, at=at
            )
        elif task and at:
            yield TaskResult(id=id, task=task, call=call, at=at)
