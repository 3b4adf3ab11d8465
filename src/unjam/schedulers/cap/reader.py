"""Reads the outbox into a snapshot."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from time import monotonic, sleep
from typing import Any

from sqlalchemy import Connection, and_, or_

from unjam.base.handles import handle_of
from unjam.base.text import excerpt, listed
from unjam.model.facts import Gap, RunHistory
from unjam.schedulers.cap import ATTEMPTS, queries
from unjam.schedulers.cap.message import member, read_message, word, writer_of
from unjam.schedulers.cap.snapshot import MAX_ATTEMPTS, OutboxSnapshot, Row, lane_of
from unjam.settings.source import Source
from unjam.stores.sql.database import now_of
from unjam.stores.sql.expressions import NEVER, constant, one_of
from unjam.stores.sql.times import read_moment

SECOND_LOOK_SECONDS, CLAIM_LOOK_SECONDS = 0.5, 0.1
MAX_NAMED_ONE_OFFS = 100  # Beyond this the names are those of orders or users, and rows are named by their event.
STACK = re.compile(r"\n\s+at .*", re.DOTALL)


class Reader:
    def __init__(self, connection: Connection, messages: queries.Messages, source: Source) -> None:
        self.connection, self.messages = connection, messages
        self.now = now_of(connection)
        self.cutoff = self.now - source.shortest_grace
        may_be_dead = messages.attempts >= constant(source.option(ATTEMPTS) or MAX_ATTEMPTS)
        # On cds 8 one failure blocks the messages behind it.
        may_block = NEVER if "status" in messages.table else messages.attempts > constant(0)
        self.is_troubled = and_(messages.is_unclaimed, or_(may_be_dead, may_block, messages.is_late(self.cutoff)))
        self.undated: dict[str, str] = {}  # The name of each row without a readable timestamp, by its ID.
        self.gaps: list[Gap] = []

    def read(self, logs: Mapping[str, RunHistory]) -> OutboxSnapshot:
        records = self.connection.execute(self.messages.schedules_and_runs()).all()
        is_complete = len(records) < queries.MAX_ROWS or records[-1].precedence > 1
        if not is_complete:
            sentence = f"Only {queries.MAX_ROWS:,} of the outbox's schedules and running rows were checked."
            self.gaps.append(Gap(sentence, hides_schedules=True, hides_kinds=("outbox-wedge", "duplicate-scheduler")))
        rows = self.rows_in(records)
        # A schedule with an old claim may be just ending its run. `moved_on` checks that for messages.
        if old := {id for id, row in rows.items() if row.is_schedule and row.is_claimed and row.due < self.cutoff}:
            sleep(CLAIM_LOOK_SECONDS)
            again = self.connection.execute(self.messages.schedules_and_runs())
            rows |= self.rows_in([record for record in again if str(record.id) in old])
        read_at = now_of(self.connection)
        is_complete &= not self.undated  # So far, only of schedules and claimed rows.

        troubled = self.connection.scalars(self.messages.oldest(self.is_troubled)).all()
        rows |= self.by_id([id for id in troubled if id not in rows])
        first_look = monotonic()
        groups = list(self.row_groups([*rows, *self.undated])) if len(troubled) == queries.MAX_TROUBLED else []
        gone = self.moved_on(list(rows.values()), first_look)
        if self.undated:
            sentence = f"Could not read the timestamp of these outbox rows: {listed(sorted(self.undated.values()))}."
            self.gaps.append(Gap(sentence, hides_schedules=not is_complete))

        flush = min((row.id for row in (*rows.values(), *groups) if row.event == "flush"), default=None)
        sample = read_message(self.connection.scalar(self.messages.one_message(flush)))
        writer = max((row.writer for row in rows.values() if row.writer), default=None)
        return OutboxSnapshot(
            now=self.now,
            rows=[*without_countless_names([row for row in rows.values() if row.id not in gone]), *groups],
            is_complete=is_complete,
            read_at=read_at,
            release=8 if "status" not in self.messages.table else 9 if "task" not in self.messages.table else writer,
            shows_locks=self.messages.backend.is_row_locked is not NEVER,
            tenant=word(member(sample and sample.context, "tenant")),
            holds_markers=sample is not None and (sample.service, sample.event) == ("scheduling", "flush"),
            fronts={row.lane: row.first_due for row in sorted((rows[id] for id in gone), key=lambda r: r.first_due)},
            extra_runs=list(map(str, self.connection.scalars(self.messages.extra_runs()))),
            logs=dict(logs),
        )

    def rows_in(self, records: Sequence[Any]) -> dict[str, Row]:
        """Turns the records of any query into rows, by ID. Those without a readable timestamp are only noted."""
        rows = {}
        for record in records:
            id, values = str(record.id), record._mapping
            if "msg" in values:
                content = content_of(record)
            else:
                event = self.messages.backend.member_text(record.event)
                content = {"task": values.get("task"), "event": event, "is_readable": event is not None}
            if (timestamp := read_moment(record.first_due)) is None:
                name = content["task"] or content.get("event")
                self.undated[id] = f"{name} ({id})" if name else id
                continue
            rows[id] = Row(
                id=id,
                timestamp=timestamp,
                lane=lane_of(record.target, record.appid),
                attempts=record.attempts if isinstance(record.attempts, int) else 0,
                last_attempt=read_moment(record.last_attempt),
                last_error=headline(values.get("error")),
                is_claimed=values.get("status") is not None,
                is_locked=bool(values.get("locked")),
                is_group="size" in values,
                count=values.get("size", 1),
                **content,
            )
        return rows

    def by_id(self, ids: Sequence[str]) -> dict[str, Row]:
        return self.rows_in(self.connection.execute(self.messages.by_id(ids)).all()) if ids else {}

    def row_groups(self, known: Sequence[str]) -> Iterator[Row]:
        """Counts the late and dead messages that were not read one by one."""
        query = self.messages.row_groups(self.is_troubled & ~one_of(self.messages.table["ID"], known))
        records = self.messages.backend.groups(self.connection, query)
        if len(records) == queries.MAX_GROUPS:
            # Sorting is slow, so only now: the same ones must be left out each time.
            records = self.connection.execute(query.order_by("first_due", "id")).all()
            sentence = f"Only {queries.MAX_GROUPS:,} kinds of late or dead messages were counted."
            self.gaps.append(Gap(sentence, hides_kinds=("dead-letter", "overdue-task")))
        failed = self.by_id([record.id for record in records if record.attempts])
        for id, group in self.rows_in(records).items():
            yield replace(group, last_error=failed[id].last_error) if id in failed else group

    def moved_on(self, rows: Sequence[Row], first_look: float) -> set[str]:
        """Finds the late messages that change by a second look. In a backlog that drains, all of them look stuck."""
        messages = (row for row in rows if not row.is_schedule and row.due < self.cutoff)
        suspects = [row for row in messages if row.is_held or row.attempts < MAX_ATTEMPTS]
        if not suspects:
            return set()
        sleep(max(0, first_look + SECOND_LOOK_SECONDS - monotonic()))
        again = {id: (row.due, row.is_claimed) for id, row in self.by_id([row.id for row in suspects]).items()}
        return {row.id for row in suspects if again.get(row.id) != (row.due, row.is_claimed)}


def content_of(record: Any) -> dict[str, Any]:
    """Returns the fields of `Row` that come from the whole message."""
    if (message := read_message(record.msg)) is None:
        return {"task": record.task, "is_readable": False}
    task, service, event = (
        record.task or word(member(message.queue, "task")),
        word(message.service),
        word(message.event),
    )
    fields: dict[str, Any] = {"task": task, "event": event, "every": message.every}
    if message.every is not None:
        data = sha256(message.data).hexdigest()
        fields["content"] = handle_of(record.target, record.appid, service, event, data, str(message.every))[:8]
        fields["writer"] = writer_of(str(record.id), task, service, record.target, record.appid)
    return fields


def without_countless_names(rows: list[Row]) -> list[Row]:
    one_offs = {row.id for row in rows if row.task and row.event and not row.is_schedule}
    if len(one_offs) <= MAX_NAMED_ONE_OFFS:
        return rows
    return [replace(row, task=None) if row.id in one_offs else row for row in rows]


def headline(error: object) -> str | None:
    """Cuts a printed error down to its message. The stack and the properties after it may hold data."""
    return excerpt(STACK.sub("", str(error))) if error else None
