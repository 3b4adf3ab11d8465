"""Reads the table of django-celery-results."""

import json
from collections.abc import Iterator, Sequence
from datetime import tzinfo

from sqlalchemy import Connection, func, null, or_, select

from unjam.base.stacks import stack_of
from unjam.model.detail import MAX_RUNS
from unjam.model.facts import Outcome, Run
from unjam.schedulers.celery.results import error_in, failure
from unjam.schedulers.celery.snapshot import Entry, Result, original_name
from unjam.stores.sql.backends import backend_of
from unjam.stores.sql.expressions import Expression, both_ends, one_of
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment

MAX_FAILURES = 5000
OUTCOMES: dict[str, Outcome] = {"SUCCESS": "succeeded", "FAILURE": "failed", "REVOKED": "failed", "RETRY": "retrying"}


class ResultTable:
    def __init__(self, connection: Connection, table: Table, zone: tzinfo) -> None:
        self.connection, self.table, self.zone = connection, table, zone
        self.name: Expression = table["periodic_task_name"] if "periodic_task_name" in table else null()

    def successes(self) -> Iterator[Result]:
        names = [self.table[name] for name in ("task_name", "periodic_task_name") if name in self.table]
        newest = select(func.max(self.table["date_done"]), self.name, self.table["task_name"])
        for done, name, task in self.connection.execute(newest.where(self._has("SUCCESS")).group_by(*names)):
            if (name or task) and (at := read_moment(done, self.zone)):
                yield Result(name=name and original_name(name), task=task, at=at)

    def failures(self, ids: Sequence[str] | None = None) -> Iterator[Result]:
        table = self.table
        columns = (table["status"], self._text("result"), table["task_id"], self.name, table["task_name"])
        query = select(*columns, table["date_done"]).where(self._has("FAILURE", "REVOKED"))
        query = query if ids is None else query.where(one_of(table["task_id"], ids))
        newest = query.order_by(table["date_done"].desc()).limit(MAX_FAILURES)
        for status, result, id, name, task, done in self.connection.execute(newest):
            at = read_moment(done, self.zone)
            yield from failure(status, result, id=id, name=name and original_name(name), task=task, at=at)

    def past_runs(self, entry: Entry, *, is_only_one: bool) -> Iterator[Run]:
        """`is_only_one`: no other schedule has its task, so results that name only the task are its own."""
        table, result = self.table, self.table["result"]
        is_its_own = [self.name == entry.name, self.name.startswith(f"{entry.name} (run-now ", autoescape=True)]
        is_its_own += [result.contains(f'"NotRegistered", "exc_message": [{json.dumps(entry.task)}]', autoescape=True)]
        is_its_own += [self.name.is_(None) & (table["task_name"] == entry.task)] * is_only_one
        started = table["date_started"] if "date_started" in table else null()
        query = select(table["task_id"], table["status"], self.name, started, table["date_done"])
        texts = self._text("result"), self._text("traceback"), backend_of(self.connection).ending(table["traceback"])
        query = query.add_columns(*texts).where(self._has(*OUTCOMES))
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

    def _text(self, column: str) -> Expression:
        return backend_of(self.connection).beginning(self.table[column])
