"""Reads the outbox."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import monotonic, sleep
from typing import Any

from sqlalchemy import Connection, and_, or_, select

from unjam.base.errors import UnjamError
from unjam.base.handles import handle_of
from unjam.base.stacks import message_of, stack_of
from unjam.base.text import excerpt, listed
from unjam.model.detail import MAX_RUNS, JobQuery
from unjam.model.facts import Gap, Run, RunHistory
from unjam.schedulers.cap import ATTEMPTS, OUTBOX, queries
from unjam.schedulers.cap.message import read_envelope
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.releases import writer_of
from unjam.schedulers.cap.snapshot import MAX_ATTEMPTS, OutboxSnapshot, Row, lane_of
from unjam.settings.source import Source
from unjam.stores.sql.backends import Backend
from unjam.stores.sql.database import now_of
from unjam.stores.sql.expressions import LONGEST_TEXT, NEVER, constant, one_of
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import read_moment

SECOND_LOOK_SECONDS, CLAIM_LOOK_SECONDS = 0.5, 0.1
MAX_NAMED_ONE_OFFS = 100  # Beyond this the names are those of orders or users, and rows go by their event.
STACK = re.compile(r"\n\s+at .*", re.DOTALL)


def find_outbox(catalog: Catalog, backend: Backend) -> queries.Messages | None:
    table = catalog.named(OUTBOX)
    if table and (lacking := table.lacks(*queries.COLUMNS)):
        raise UnjamError(f"{table.name} has no {listed(lacking)}: unjam knows the outbox of CAP Node.js 8 to 10")
    return queries.Messages(table, backend) if table else None


class Reader:
    def __init__(self, connection: Connection, messages: queries.Messages, source: Source) -> None:
        self.connection, self.messages = connection, messages
        self.now = now_of(connection)
        self.cutoff = self.now - source.shortest_grace
        is_late = messages.is_late(self.cutoff)
        may_be_dead = messages.attempts >= constant(source.option(ATTEMPTS) or MAX_ATTEMPTS)
        # On cds 8 one failure holds up the messages behind it.
        may_block = NEVER if "status" in messages.table else messages.attempts > constant(0)
        self.is_troubled = and_(messages.is_unclaimed, or_(may_be_dead, may_block, is_late))
        self.undated: dict[str, str] = {}  # What each row is called, by its ID.
        self.gaps: list[Gap] = []

    def read(self, logs: dict[str, RunHistory]) -> OutboxSnapshot:
        records = self.connection.execute(self.messages.schedules_and_runs()).all()
        is_complete = len(records) < queries.MAX_ROWS or records[-1].precedence > 1
        if not is_complete:
            sentence = f"Only {queries.MAX_ROWS:,} of the outbox's schedules and rows in flight are judged."
            self.gaps.append(Gap(sentence, hides_schedules=True, hides_kinds=("outbox-wedge", "duplicate-scheduler")))
        rows = {row.id: row for record in records if (row := self.with_envelope(record))}
        rows |= {row.id: row for row in self.claims_read_again(list(rows.values()))}
        read_at = now_of(self.connection)
        troubled = self.connection.scalars(self.messages.oldest(self.is_troubled)).all()
        is_complete &= not self.undated  # So far, only of schedules and claimed rows.
        rows |= {row.id: row for row in self.by_id([id for id in troubled if id not in rows])}
        first_look = monotonic()
        groups = list(self.row_groups([*rows, *self.undated])) if len(troubled) == queries.MAX_TROUBLED else []
        gone = self.moved_on(list(rows.values()), first_look)
        if self.undated:
            sentence = f"Outbox rows whose timestamp cannot be read: {listed(sorted(self.undated.values()))}."
            self.gaps.append(Gap(sentence, hides_schedules=not is_complete))
        flush = min((row.id for row in (*rows.values(), *groups) if row.event == "flush"), default=None)
        sample = read_envelope(self.connection.scalar(self.messages.one_message(flush)))
        writer = max((row.writer for row in rows.values() if row.writer), default=None)
        return OutboxSnapshot(
            now=self.now,
            rows=[*without_countless_names([row for row in rows.values() if row.id not in gone]), *groups],
            is_complete=is_complete,
            read_at=read_at,
            release=8 if "status" not in self.messages.table else 9 if "task" not in self.messages.table else writer,
            shows_locks=self.messages.backend.is_row_locked is not NEVER,
            tenant=sample.tenant if sample else None,
            holds_markers=bool(sample and sample.is_marker),
            fronts={row.lane: row.first_due for row in sorted((rows[id] for id in gone), key=lambda r: r.first_due)},
            extra_runs=list(map(str, self.connection.scalars(self.messages.extra_runs()))),
            logs=logs,
        )

    def claims_read_again(self, rows: Sequence[Row]) -> Iterator[Row]:
        """A second look at schedules with an old claim, which may be just ending. `moved_on` does that for messages."""
        if old := {row.id for row in rows if row.is_schedule and row.is_claimed and row.due < self.cutoff}:
            sleep(CLAIM_LOOK_SECONDS)
            records = self.connection.execute(self.messages.schedules_and_runs()).all()
            yield from filter(None, (self.with_envelope(record) for record in records if str(record.id) in old))

    def row_of(self, record: Any, **fields: Any) -> Row | None:
        if (timestamp := read_moment(record.first_due)) is None:
            name = fields.get("task") or fields.get("event")
            self.undated[str(record.id)] = f"{name} ({record.id})" if name else str(record.id)
            return None
        return Row(
            id=str(record.id),
            timestamp=timestamp,
            lane=lane_of(record.target, record.appid),
            attempts=record.attempts if isinstance(record.attempts, int) else 0,
            last_attempt=read_moment(record.last_attempt),
            **fields,
        )

    def with_envelope(self, record: Any) -> Row | None:
        envelope = read_envelope(record.msg)
        task, of_schedule = record.task or (envelope.task if envelope else None), {}
        if envelope and envelope.every is not None:
            what = record.target, record.appid, envelope.service, envelope.event, envelope.data_digest
            writer = writer_of(str(record.id), task, envelope.service, record.target, record.appid)
            of_schedule = {"content": handle_of(*what, str(envelope.every))[:8], "writer": writer}
        return self.row_of(
            record,
            **of_schedule,
            task=task,
            event=envelope and envelope.event,
            every=envelope and envelope.every,
            is_readable=envelope is not None,
            last_error=headline(record.error),
            is_claimed=record.status is not None,
            is_locked=bool(record.locked),
        )

    def by_id(self, ids: Sequence[str]) -> Iterator[Row]:
        for record in self.connection.execute(self.messages.by_id(ids)) if ids else ():
            state = {"last_error": headline(record.error), "is_claimed": record.status is not None}
            if row := self.row_of(record, task=record.task, **self.event_of(record), **state):
                yield row

    def event_of(self, record: Any) -> dict[str, Any]:
        event = self.messages.backend.member_text(record.event)
        return {"event": event, "is_readable": event is not None}

    def row_groups(self, known: Sequence[str]) -> Iterator[Row]:
        is_another = and_(self.is_troubled, ~one_of(self.messages.table["ID"], known))
        records = self.messages.backend.groups(self.connection, self.messages.row_groups(is_another))
        if len(records) == queries.MAX_GROUPS:
            # Sorting is slow, so only now: the same ones must be left out each time.
            query = self.messages.row_groups(is_another)
            records = self.connection.execute(query.order_by("first_due", "id")).all()
            sentence = f"Only {queries.MAX_GROUPS:,} kinds of late or dead messages are counted."
            self.gaps.append(Gap(sentence, hides_kinds=("dead-letter", "overdue-task")))
        errors = {row.id: row.last_error for row in self.by_id([record.id for record in records if record.attempts])}
        for record in records:
            size = {"is_group": True, "count": record.size}
            if group := self.row_of(record, last_error=errors.get(record.id), **self.event_of(record), **size):
                yield group

    def moved_on(self, rows: Sequence[Row], first_look: float) -> set[str]:
        """In a backlog that drains, every message looks late and every claimed one wedged. A second look tells."""
        messages = (row for row in rows if not row.is_schedule and row.due < self.cutoff)
        suspects = [row for row in messages if row.is_claimed or row.is_locked or row.attempts < MAX_ATTEMPTS]
        if not suspects:
            return set()
        sleep(max(0, first_look + SECOND_LOOK_SECONDS - monotonic()))
        again = {row.id: (row.due, row.is_claimed) for row in self.by_id([row.id for row in suspects])}
        return {row.id for row in suspects if again.get(row.id) != (row.due, row.is_claimed)}


def without_countless_names(rows: Sequence[Row]) -> Sequence[Row]:
    one_offs = {row.id for row in rows if row.task and row.event and not row.is_schedule}
    return (
        [replace(r, task=None) if r.id in one_offs else r for r in rows] if len(one_offs) > MAX_NAMED_ONE_OFFS else rows
    )


def headline(error: object) -> str | None:
    """CAP stores a printed error. What follows its message is the stack and its properties, which may hold data."""
    return excerpt(STACK.sub("", str(error))) if error else None


def past_runs(connection: Connection, messages: queries.Messages, outbox: Outbox, job: JobQuery) -> Iterator[Run]:
    """A job's failed attempts. The outbox keeps no other trace of a run: a row that succeeds goes or is moved on."""
    own = (row for row in outbox.snapshot.rows if outbox.key(row) == job.schedule and outbox.name(row) == job.name)
    failed = sorted((row for row in own if row.attempts), key=lambda row: row.last_attempt or row.timestamp)
    rows, table = {row.id: row for row in failed[-MAX_RUNS:]}, messages.table
    query = select(table["ID"], messages.backend.beginning(table["lastError"])).where(one_of(table["ID"], rows))
    for id, error in connection.execute(query) if rows else ():
        row = rows[str(id)]
        yield Run(
            id=row.id,
            outcome="failed" if outbox.is_dead(row) else "retrying",
            ended=row.last_attempt,
            attempts=row.attempts,
            error=message_of(str(error)) if error else "No reason was stored",
            stack=stack_of(str(error), LONGEST_TEXT),
        )
