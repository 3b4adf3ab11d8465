"""Follows BullMQ's table of events from saved cursors."""

from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from threading import Event
from typing import Any

from sqlalchemy import Connection

from unjam.base.grouping import grouped
from unjam.model.facts import Facts
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import Hearing
from unjam.schedulers.bullmq.event_runs import WANTED, Cursor, EventRuns, about_queues
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.postgres.tables import Tables
from unjam.schedulers.interface import Listener
from unjam.settings.source import Source
from unjam.stores.sql.database import Database

PAUSE_SECONDS = 1
SETTLING_MS = 2000  # Ids commit out of order, so one is read only this long after a higher one was seen.
EVENTS_AT_ONCE = 2000
FAR_BEHIND_MS = 15_000


class TableListener(Listener[Application]):
    def __init__(self, source: Source, database: Database, notes: str) -> None:
        self.database, self.runs = database, EventRuns(source, notes)
        self._open = ExitStack()
        self._connection: Connection | None = None
        self._has_schedules: dict[QueueName, bool] = {}
        self._newest: deque[tuple[int, dict[str, int]]] = deque()  # Times, each with every queue's newest id then.
        self._read: set[str] = set()  # The queues that have been read up to `_until`.
        self._behind: dict[str, int] = {}  # The others, each with since when.
        self._until: int | None = None

    def follow(self, facts: Facts[Application], heard: HeardRuns) -> None:
        self.runs.follow(facts, heard)
        self._has_schedules = {queue.name: bool(queue.schedules) for queue in facts.extra.store.queues}

    def listen(self, heard: HeardRuns, hurry: Event) -> None:
        hurry.wait(0 if self._behind else PAUSE_SECONDS)
        self._connection = self._connection or self._open.enter_context(self.database.reading())
        newest: dict[str, int] = {}
        while len(self._newest) > 1 and self._newest[1][0] <= self._newest[-1][0] - SETTLING_MS:
            self._newest.popleft()
        is_settled = bool(self._newest) and self._newest[0][0] <= self._newest[-1][0] - SETTLING_MS
        until, settled = self._newest[0] if is_settled else (None, {})
        behind, self._behind, now = self._behind, {}, 0
        with self.database.explaining_errors():
            for schema, queues in grouped(self._has_schedules, lambda queue: queue.prefix).items():
                tables = Tables(self._connection, schema)
                rows = tables.read("newest events", queues=[queue.name for queue in queues])
                newest |= {QueueName(schema, row.queue).base: row.id or 0 for row in rows}
                for queue in self._read_events(tables, [q for q in queues if q.base in settled], settled, heard):
                    self._behind[queue] = behind.get(queue, tables.now)
                now = tables.now
                self._connection.rollback()
        self._newest.append((now, newest))
        self._until, self._read = until, settled.keys() - self._behind.keys()

    def hearing(self) -> Hearing:
        since = {queue: cursor.since for queue, cursor in self.runs.cursors.items() if queue in self._read}
        late = [queue for queue, at in self._behind.items() if (self._until or 0) - at > FAR_BEHIND_MS]
        problem = f"unjam is behind with the events of {about_queues(late)}" if late else ""
        return self.runs.hearing(since, self._until, problem)

    def close(self) -> None:
        if self._connection:
            self._connection.invalidate()  # A rollback would wait for a server that may be gone.
        self._open.close()
        self._connection, self._until, self._newest = None, None, deque()

    def _read_events(
        self, tables: Tables, queues: list[QueueName], settled: dict[str, int], heard: HeardRuns
    ) -> list[str]:
        """Reads new events, and returns the queues that have more.

        It starts at each cursor's own event: if that is still there, none after it has been trimmed.
        """
        cursors = self.runs.cursors
        for queue in queues:
            if queue.base not in cursors or int(cursors[queue.base].id) > settled[queue.base]:  # It was emptied.
                cursors[queue.base] = Cursor(str(0 if self._has_schedules[queue] else settled[queue.base]), None)
        wanted = [queue for queue in queues if int(cursors[queue.base].id) < settled[queue.base]]
        rows: Iterable[Any] = tables.stream(
            "next events",
            queues=[queue.name for queue in wanted],
            firsts=[int(cursors[queue.base].id) for queue in wanted],
            lasts=[settled[queue.base] for queue in wanted],
            most=EVENTS_AT_ONCE,
        )
        counts: dict[str, int] = {}
        for name, id, at, event, job_id, detail in rows if wanted else ():
            queue_base = QueueName(tables.schema, name).base
            cursor, is_first = cursors[queue_base], queue_base not in counts
            counts[queue_base] = counts.get(queue_base, 0) + 1
            if id != int(cursor.id):
                since = at if is_first else cursor.since or at
                if not tables.is_possible(at):
                    since = None  # What it told is lost, so hearing starts anew.
                elif event.encode() in WANTED:
                    self.runs.add(heard, queue_base, at, event.encode(), job_id or "", detail or "")
                cursors[queue_base] = Cursor(str(id), since)
        return [queue for queue, count in counts.items() if count == EVENTS_AT_ONCE]
