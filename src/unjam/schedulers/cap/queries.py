"""The statements that read the outbox. However many messages it holds, a bounded number leave the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Unicode, and_, case, cast, func, null, or_, select

from unjam.schedulers.cap.snapshot import EXTRA_RUN_PREFIX, LONGEST_BACKOFF_AT, backoff
from unjam.stores.sql.backends import Backend
from unjam.stores.sql.expressions import NEVER, Expression, Query, constant, one_of, raw
from unjam.stores.sql.tables import Table

COLUMNS = ("ID", "timestamp", "target", "msg", "attempts", "lastError", "lastAttemptTimestamp")
RELABELLED = {"first_due": "timestamp", "last_attempt": "lastAttemptTimestamp"}
MAX_ROWS = 10_000
MAX_TROUBLED = 500
MAX_GROUPS = 1_000


@dataclass(frozen=True)
class Messages:
    table: Table
    backend: Backend

    def column(self, name: str) -> Expression:
        """Returns a column, or NULL if an older release lacks it."""
        return self.table[name] if name in self.table else cast(null(), Unicode(1))

    @property
    def attempts(self) -> Expression:
        return func.coalesce(self.table["attempts"], constant(0))

    @property
    def event(self) -> Expression:
        return self.backend.json_member(self.table["msg"], "event", comes_first=True)

    @property
    def is_unclaimed(self) -> Expression:
        return self.table["status"].is_(None) if "status" in self.table else ~NEVER

    def is_late(self, cutoff: datetime) -> Expression:
        timestamp, stored = self.table["timestamp"], self.backend.stored
        failed = func.coalesce(self.table["lastAttemptTimestamp"], timestamp)
        waits = [(self.attempts <= constant(n), raw(stored(cutoff - backoff(n)))) for n in range(1, LONGEST_BACKOFF_AT)]
        is_past_backoff = or_(
            failed < raw(stored(cutoff - backoff(LONGEST_BACKOFF_AT))),
            *(and_(has_failed_so_often, failed < since) for has_failed_so_often, since in waits),
        )
        is_due = and_(timestamp < raw(stored(cutoff)), or_(self.attempts == constant(0), is_past_backoff))
        return or_(is_due, timestamp.is_(None))

    def one_message(self, id: str | None) -> Query:
        """Selects the message with that ID, or else the first."""
        key = self.table["ID"]
        return select(self.table["msg"]).where(key == raw(id) if id else ~NEVER).order_by(key).limit(1)

    def schedules_and_runs(self) -> Query:
        """Selects the schedules, then the running rows, then the other named tasks."""
        is_locked = self.backend.is_row_locked
        # A search stops at each occurrence of its first letter, and v is rare. The second rules out `"delivery":`.
        may_recur = and_(*(self.table["msg"].like(constant(text)) for text in ('%very":%', '%"queue":%"every":%')))
        is_in_flight = or_(~self.is_unclaimed, is_locked)
        order = case((may_recur, constant(0)), (is_in_flight, constant(1)), else_=constant(2)).label("precedence")
        running_first = case((is_in_flight, constant(0)), else_=constant(1))
        locked = case((is_locked, constant(1)), else_=constant(0)).label("locked")
        return (
            select(*self._described(), self.table["msg"].label("msg"), locked, order)
            .where(or_(self.column("task").is_not(None), is_in_flight, may_recur))
            .order_by(order, running_first, self.table["timestamp"], self.table["ID"])
            .limit(MAX_ROWS)
        )

    def extra_runs(self) -> Query:
        """Selects the extra runs that have not started, from a range of the primary key."""
        key = self.table["ID"]
        first, last = (raw(str(UUID(EXTRA_RUN_PREFIX.ljust(32, digit)))) for digit in "0f")
        is_waiting = self.is_unclaimed & (self.attempts == constant(0))
        return select(key).where(key.between(first, last), is_waiting).limit(MAX_ROWS)

    def oldest(self, is_troubled: Expression) -> Query:
        """Selects the IDs of the first late or dead rows, the head of the queue first."""
        order = self.attempts, self.table["timestamp"], self.table["ID"]
        return select(self.table["ID"]).where(is_troubled).order_by(*order).limit(MAX_TROUBLED)

    def by_id(self, ids: Sequence[str]) -> Query:
        return select(*self._described(), self.event.label("event")).where(one_of(self.table["ID"], ids))

    def row_groups(self, is_troubled: Expression) -> Query:
        alike = [self.event.label("event"), self.attempts.label("attempts"), *self._labelled("target", "appid")]
        rows = select(*alike, *self._labelled("id", "first_due", "last_attempt")).where(is_troubled).subquery()
        keys = [rows.c[key.name] for key in alike]
        oldest = [func.min(rows.c[name]).label(name) for name in ("id", "first_due", "last_attempt")]
        return select(*keys, *oldest, func.count().label("size")).group_by(*keys).limit(MAX_GROUPS)

    def with_attempts(self, attempts: int, after: str) -> Query:
        key = self.table["ID"]
        wanted = self.is_unclaimed, self.table["attempts"] == raw(attempts), key > raw(after)
        columns = *self._labelled("id", "target", "appid"), self.event.label("event")
        return select(*columns).where(*wanted).order_by(key).limit(MAX_ROWS)

    def _described(self) -> list[Expression]:
        names = "id", "first_due", "target", "appid", "task", "status", "last_attempt"
        error = self.backend.beginning(self.table["lastError"])
        return [*self._labelled(*names), self.attempts.label("attempts"), error.label("error")]

    def _labelled(self, *labels: str) -> list[Any]:
        return [self.column(RELABELLED.get(label, label)).label(label) for label in labels]
