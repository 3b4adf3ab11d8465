"""Follows BullMQ's event streams from saved cursors."""

import time
from collections.abc import Sequence
from threading import Event
from typing import Any

from unjam.base.grouping import grouped, pages
from unjam.base.text import non_empty
from unjam.model.facts import Facts
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import LONGEST_SILENCE, Hearing
from unjam.schedulers.bullmq.event_runs import LONGEST_REASON, WANTED, Cursor, EventRuns, about_queues
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.redis.ghosts import QueueEvent, without_ghosts
from unjam.schedulers.interface import Listener
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, key_slot, pairs, raw, text
from unjam.stores.redis.pipeline import Command, Denied, ErrorReply
from unjam.stores.redis.store import RedisStore

# An event may carry a return value of any size, so few are asked for at once.
EVENTS_AT_ONCE, QUEUES_AT_ONCE, KEYS_IN_A_READ = 50, 100, 50
PAUSES = 0.25, 1  # In seconds: the shortest and the longest.
PAUSES_PER_READ = 20  # Each pause is so many times the processor time of the read before it.
LONGEST_READ_SECONDS = 1
START = "0-0"


class StreamListener(Listener[Application]):
    def __init__(self, source: Source, store: RedisStore, notes: str) -> None:
        self.store, self.runs = store, EventRuns(source, notes)
        self._connection: Connection | None = None
        self._generation = store.generation
        self._has_schedules: dict[str, bool] = {}  # For each queue, by its base.
        self._busy: set[str] = set()  # Those that had new events in the last read.
        self._behind: dict[str, float] = {}  # Those that have more, each with since when.
        self._refused: set[str] = set()
        self._until: int | None = None
        self._pause = 0.0

    def follow(self, facts: Facts[Application], heard: HeardRuns) -> None:
        self.runs.follow(facts, heard)
        self._has_schedules = {queue.name.base: bool(queue.schedules) for queue in facts.extra.store.queues}
        for queue in facts.extra.store.queues:
            cursor = self.runs.cursors.get(queue.name.base)
            if cursor and queue.events.oldest is None and (cursor.since or 0) < queue.now:  # Its stream was emptied.
                self.runs.cursors[queue.name.base] = cursor._replace(since=None)
        if self._generation != self.store.generation:  # Its server may no longer be the master.
            self._generation = self.store.generation
            self.close()

    def listen(self, heard: HeardRuns, hurry: Event) -> None:
        hurry.wait(self._pause)
        self._connection = self._connection or Connection(self.store.url)
        now, began, deadline = self.store.server.now(), time.thread_time(), time.monotonic() + LONGEST_READ_SECONDS
        self._refused = set()
        self._connection.run(self._begin(queue) for queue in self._has_schedules if queue not in self.runs.cursors)
        queues = [queue for queue in self._has_schedules if queue in self.runs.cursors]
        idle = [queue for queue in queues if queue not in self._busy]
        is_cluster = self._connection.is_cluster  # There, one command cannot read keys of several slots.
        by_slot = grouped(idle, lambda queue: is_cluster and key_slot(key_of(queue))).values()
        reads = (self._with_new_events(page) for each in by_slot for page in pages(each, KEYS_IN_A_READ))
        woken = self._connection.run(reads)
        wanted = [*(queue for queue in queues if queue in self._busy), *(queue for each in woken for queue in each)]
        behind, self._busy, self._behind = self._behind, set(), {}
        for page in pages(wanted, QUEUES_AT_ONCE):
            self._connection.run(self._read(queue, heard, deadline) for queue in page)
        self._behind = {queue: behind.get(queue, since) for queue, since in self._behind.items()}
        self._until, (shortest, longest) = now, PAUSES
        self._pause = 0 if self._behind else min(max(PAUSES_PER_READ * (time.thread_time() - began), shortest), longest)

    def hearing(self) -> Hearing:
        cursors, long_ago = self.runs.cursors, time.monotonic() - LONGEST_SILENCE.total_seconds()
        read = (queue for queue in self._has_schedules if queue not in self._behind and queue not in self._refused)
        late = [queue for queue, since in self._behind.items() if since < long_ago]
        problems = non_empty(
            f"the events of {about_queues(list(self._refused))} cannot be read" if self._refused else None,
            f"unjam is behind with the events of {about_queues(late)}" if late else None,
        )
        since = {queue: cursors[queue].since for queue in read if queue in cursors}
        return self.runs.hearing(since, self._until, ", and ".join(problems))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._until, self._busy = None, None, set()

    async def _begin(self, queue: str) -> None:
        """Sets a new queue's cursor: to its oldest event if it has schedules, and otherwise to its newest."""
        if self._has_schedules[queue]:
            self.runs.cursors[queue] = Cursor(START, None)
        elif (newest := await self._entries(queue, ("XREVRANGE", key_of(queue), "+", "-", "COUNT", 1))) is not None:
            cursor = Cursor(text(newest[0][0]), time_of(newest[0][0])) if newest else Cursor(START, None)
            self.runs.cursors[queue] = cursor

    async def _with_new_events(self, queues: Sequence[str]) -> Sequence[str]:
        """Returns the queues that have new events, or all of them if one key cannot be read."""
        assert self._connection
        keys, cursors = list(map(key_of, queues)), (self.runs.cursors[queue].id for queue in queues)
        command: Command = "XREAD", "COUNT", 1, "STREAMS", *keys, *cursors
        node = self._connection.node_for(keys[0])
        (streams,) = await self._connection.pipeline.ask(node, [command], optional=True)
        if isinstance(streams, ErrorReply):
            return queues
        return [text(key).removesuffix("events") for key, _ in streams or ()]

    async def _read(self, queue: str, heard: HeardRuns, deadline: float) -> None:
        """Adds a queue's new events. It starts at the cursor's own: if that is still there, none was trimmed."""
        while True:
            cursor = self.runs.cursors[queue]
            entries = await self._entries(queue, ("XRANGE", key_of(queue), cursor.id, "+", "COUNT", EVENTS_AT_ONCE))
            count, is_unbroken = len(entries or ()), bool(entries) and text(entries[0][0]) == cursor.id
            if count <= is_unbroken:
                return
            since = cursor.since if is_unbroken and cursor.since else time_of(entries[is_unbroken][0])
            last, events = text(entries[-1][0]), events_in(entries[is_unbroken:])
            del entries  # Other queues read meanwhile, and these may be large.
            assert self._connection
            for event in await without_ghosts(self._connection, queue, events):
                self.runs.add(heard, queue, *event)
            self.runs.cursors[queue] = Cursor(last, since)
            self._busy.add(queue)
            if count < EVENTS_AT_ONCE:
                return
            if time.monotonic() > deadline:
                self._behind[queue] = time.monotonic()
                return

    async def _entries(self, queue: str, command: Command) -> Any:
        """Returns the entries, or None if the user may not read the stream or its key holds something else."""
        assert self._connection
        try:
            (entries,) = await self._connection.pipeline.ask(self._connection.node_for(key_of(queue)), [command])
        except Denied:
            entries = None
        if not isinstance(entries, list):
            self._refused.add(queue)
            return None
        return entries


def events_in(entries: list[Any]) -> list[QueueEvent]:
    """Returns the events that are about runs."""
    events = []
    for entry_id, fields in entries:
        if len(fields) > 3 and fields[1] in WANTED:
            named = pairs(fields)
            detail = (named.get(b"name") or named.get(b"failedReason") or b"")[:LONGEST_REASON]
            job_id = text(named.get(b"jobId", b""))
            events.append((time_of(entry_id), fields[1], job_id, detail.decode(errors="replace")))
    return events


def key_of(queue: str) -> bytes:
    return raw(queue + "events")


def time_of(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])
