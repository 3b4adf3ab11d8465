"""Hears the starts and ends that Bull publishes. Nothing is replayed, so a new connection starts with no history."""

from contextlib import suppress
from threading import Event

import msgspec

from unjam.model.facts import Facts
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import Hearing
from unjam.schedulers.bullmq.event_runs import LONGEST_REASON, EventRuns, about_queues
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.redis.ghosts import QueueEvent, without_ghosts
from unjam.schedulers.interface import Listener
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.store import RedisStore
from unjam.stores.redis.subscription import Message, Subscription, literally

CHANNELS = (b":*:active@*", b":*:completed", b":*:failed")


class Completed(msgspec.Struct, rename="camel"):
    """A message on the `completed` channel, without its return value."""

    job_id: str | int


class Failed(Completed):
    val: object = None


class ChannelListener(Listener[Application]):
    def __init__(self, source: Source, store: RedisStore, notes: str) -> None:
        self.store, self.runs = store, EventRuns(source, notes)
        self._subscription: Subscription | None = None
        self._reading: Connection | None = None
        self._wanted: tuple[str, list[bytes]] = "", []  # The store's generation, and the patterns.
        self._since: dict[str, int | None] = {}  # For each queue, by its base.
        self._shared: list[str] = []
        self._until: int | None = None

    def follow(self, facts: Facts[Application], heard: HeardRuns) -> None:
        """Leaves out a queue whose name is also used in another database, since channels span databases."""
        self.runs.follow(facts, heard)
        server, queues = facts.extra.store.server, [queue.name for queue in facts.extra.store.queues]
        self._shared = [
            q.base for q in queues if any(c.database != server.database for c in server.clients_named_for(q))
        ]
        self._since = {queue.base: self._since.get(queue.base) for queue in queues if queue.base not in self._shared}
        patterns = sorted({literally(raw(queue.prefix)) + channel for queue in queues for channel in CHANNELS})
        if self._wanted != (self.store.generation, patterns):
            self._wanted = self.store.generation, patterns
            self.close()

    def listen(self, heard: HeardRuns, hurry: Event) -> None:
        self._subscription = self._subscription or Subscription(self.store.url, self._wanted[1])
        if not self._subscription.connection.is_replica:  # It would not say if it had lost its master for a while.
            self._since = {queue: since or self.store.server.now() for queue, since in self._since.items()}
        self._reading = self._reading or Connection(self.store.url)
        by_queue: dict[str, list[QueueEvent]] = {}
        for message in self._subscription.awaited(hurry):
            self._add(message, by_queue)
        now = self.store.server.now()
        for message in self._subscription.messages():
            self._add(message, by_queue)
        self._reading.call(("PING",), optional=True)  # A server may close a connection that is idle.
        real = self._reading.run(without_ghosts(self._reading, queue, events) for queue, events in by_queue.items())
        for queue, events in zip(by_queue, real, strict=True):
            for event in events:
                self.runs.add(heard, queue, *event)
        self._until = now

    def hearing(self) -> Hearing:
        problem = f"another database also has {about_queues(self._shared)}, and Bull's events do not say whose they are"
        return self.runs.hearing(self._since, self._until, problem if self._shared else "")

    def close(self) -> None:
        for connection in (self._subscription, self._reading):
            if connection:
                connection.close()
        self._subscription = self._reading = self._until = None
        self._since = dict.fromkeys(self._since)

    def _add(self, message: Message, by_queue: dict[str, list[QueueEvent]]) -> None:
        head, colon, event = message.channel.rpartition(b":")
        if (queue := text(head + colon)) not in self._since:
            return
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # Someone else's message.
            if event.startswith(b"active@"):
                event, job_id, reason = b"active", text(message.data), ""
            elif event == b"failed":
                failed = msgspec.json.decode(message.data, type=Failed)
                job_id, reason = str(failed.job_id), str(failed.val or "")
            else:
                job_id, reason = str(msgspec.json.decode(message.data, type=Completed).job_id), ""
            by_queue.setdefault(queue, []).append((self.store.server.now(), event, job_id, reason[:LONGEST_REASON]))
