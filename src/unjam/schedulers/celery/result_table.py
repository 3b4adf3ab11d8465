"""Reads the table of django-celery-results."""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import tzinfo
from typing import Any

from sqlalchemy import Connection, case, func, null, or_, select

from unjam.base.grouping import pages
from unjam.base.stacks import stack_of
from unjam.model.detail import MAX_RUNS
from unjam.model.facts import Outcome, Run
from unjam.schedulers.celery.keys import json_of
from unjam.schedulers.celery.results import error_in, failure, printed_call
from unjam.schedulers.celery.snapshot import MAX_RESULTS, BeatEntry, TaskResult, original_name
from unjam.stores.sql.backends import backend_of
from unjam.stores.sql.expressions import Expression, both_ends, one_of
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment

MAX_CALLS, MAX_TASKS = 5000, 900
ARGUMENTS = ("task_args", "task_kwargs")
OUTCOMES: dict[str, Outcome] = {"SUCCESS": "succeeded", "FAILURE": "failed", "REVOKED": "failed", "RETRY": "retrying"}


class ResultTable:
    def __init__(self, connection: Connection, table: Table, zone: tzinfo) -> None:
        self.connection, self.table, self.zone = connection, table, zone
        self.name = self._optional("periodic_task_name")

    def successes(self, tasks: Collection[str]) -> Iterator[TaskResult]:
        """Each schedule's latest and the newest of all. Of those that name only one of `tasks`, each call's latest."""
        table, done, succeeded = self.table, self.table["date_done"], self._has("SUCCESS")
        if "periodic_task_name" in table:
            named = select(self.name, table["task_name"]).where(succeeded, self.name.is_not(None))
            newest = named.add_columns(done, self._optional("worker")).order_by(done.desc()).limit(MAX_RESULTS)
            latest = named.add_columns(func.max(done), null()).group_by(self.name, table["task_name"])
            rows = self.connection.execute(newest).all()
            seen = {row[0] for row in rows}
            for name, task, ended, worker in (*rows, *(r for r in self.connection.execute(latest) if r[0] not in seen)):
                if at := read_moment(ended, self.zone):
                    yield TaskResult(**names_of(name), task=task, at=at, worker=worker)
        # Ticks repeat their arguments, so the commonest calls are taken.
        arguments = [self._text(name) for name in ARGUMENTS if name in table]
        calls = select(table["task_name"], func.max(done), *arguments).group_by(table["task_name"], *arguments)
        calls = calls.where(succeeded, self.name.is_(None)).order_by(func.count().desc()).limit(MAX_CALLS)
        for page in pages(sorted(tasks), MAX_TASKS):
            for task, ended, *printed in self.connection.execute(calls.where(one_of(table["task_name"], page))):
                if at := read_moment(ended, self.zone):
                    yield TaskResult(task=task, call=call_of(task, printed), at=at)

    def failures(self, ids: Sequence[str] | None = None) -> Iterator[TaskResult]:
        table = self.table
        traceback = case((table["task_name"].is_(None), self._text("traceback")))
        arguments = (case((self.name.is_(None), self._text(name))) for name in ARGUMENTS if name in table)
        columns = (table["status"], self._text("result"), traceback, table["task_id"], self.name, table["task_name"])
        query = select(*columns, table["date_done"], self._optional("worker"), *arguments)
        query = query.where(self._has("FAILURE", "REVOKED"), *([] if ids is None else [one_of(table["task_id"], ids)]))
        newest = query.order_by(table["date_done"].desc()).limit(MAX_RESULTS)
        for status, result, printed, id, name, task, done, worker, *given in self.connection.execute(newest):
            known = {"id": id, "task": task, "call": call_of(task, given), "worker": worker, **names_of(name)}
            yield from failure(status, result, printed, at=read_moment(done, self.zone), **known)

    def past_runs(self, entry: BeatEntry, *, is_only_one: bool) -> Iterator[Run]:
        """Its latest runs. If it `is_only_one` with its task, results that name only the task are its own."""
        table, result = self.table, self.table["result"]
        is_its_own = [self.name == entry.name, self.name.startswith(f"{entry.name} (run-now ", autoescape=True)]
        is_its_own += [result.contains(f'"NotRegistered", "exc_message": [{json.dumps(entry.task)}]', autoescape=True)]
        is_its_own += [self.name.is_(None) & (table["task_name"] == entry.task)] * is_only_one
        columns = [table["task_id"], table["status"], self.name, self._optional("date_started"), table["date_done"]]
        texts = self._text("result"), self._text("traceback"), backend_of(self.connection).ending(table["traceback"])
        query = select(*columns, *texts).where(self._has(*OUTCOMES))
        newest = query.where(or_(*is_its_own)).order_by(table["date_done"].desc()).limit(MAX_RUNS)
        for id, status, name, start, done, stored, *traceback in self.connection.execute(newest):
            yield Run(
                id=id,
                outcome=OUTCOMES[status],
                started=read_moment(start, self.zone),
                ended=read_moment(done, self.zone),
                error=None if status == "SUCCESS" else error_in(stored),
                stack=stack_of(both_ends(*traceback)),
                is_extra=name not in (None, entry.name),
            )

    def _has(self, *statuses: str) -> Expression:
        return one_of(self.table["status"], statuses)

    def _optional(self, column: str) -> Expression:
        return self.table[column] if column in self.table else null()

    def _text(self, column: str) -> Expression:
        return backend_of(self.connection).beginning(self.table[column])


def names_of(name: str | None) -> dict[str, Any]:
    return {"name": name and original_name(name), "is_extra": bool(name) and name != original_name(name or "")}


def call_of(task: str | None, stored: Sequence[str | None]) -> str | None:
    """The digest of the arguments, which are stored as their printed form in a JSON string."""
    return printed_call(task, *map(json_of, stored)) if task and len(stored) == len(ARGUMENTS) else None
