"""Hears the adds to some queues, on a connection of its own."""

from collections import Counter
from itertools import islice

from msgspec import Struct

from unjam.base.errors import UnjamError
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.record import parse_int
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.subscription import Subscription, literally

MAX_MESSAGES = 100_000
EVENTS = (b"duplicated", b"waiting", b"debounced")


class Heard(Struct):
    adds: int  # Dropped or not.
    duplicated: Counter[str]
    has_other_adds: bool


class Adds:
    def __init__(self, url: str, reading: Connection, queues: list[QueueName]) -> None:
        self.queues = queues
        self.patterns = {literally(raw(q.base)) + event + b"@*": (q, event) for q in queues for event in EVENTS}
        self.subscription = Subscription(url, list(self.patterns))
        try:
            self.counts = self.read_counts(reading)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.subscription.close()

    def hear(self, reading: Connection) -> dict[QueueName, Heard]:
        """Returns what has happened since the last call. Nothing, if the connection was lost or flooded."""
        before, self.counts = self.counts, self.read_counts(reading)
        heard = {
            queue: Heard(max(0, counter - before[queue][0]), Counter(), has_other_adds=delayed != before[queue][1])
            for queue, (counter, delayed) in self.counts.items()
        }
        try:
            messages = list(islice(self.subscription.messages(), MAX_MESSAGES)) if self.queues else []
        except UnjamError:
            messages = None
        if messages is None or len(messages) == MAX_MESSAGES:
            self.queues, self.counts = [], {}
            return {}
        for pattern, _, job_id in messages:
            queue, event = self.patterns[pattern]
            if event == b"duplicated":
                heard[queue].duplicated[text(job_id)] += 1
            else:
                heard[queue].has_other_adds = True
        return heard

    def read_counts(self, reading: Connection) -> dict[QueueName, tuple[int, int]]:
        """Reads each queue's counter, and the number of its delayed jobs, whose adds send no message of their own."""

        async def read(queue: QueueName) -> tuple[int, int]:
            commands = [("GET", raw(queue.base + "id")), ("ZCARD", raw(queue.base + "delayed"))]
            counter, delayed = await reading.pipeline.ask(reading.node_for(commands[0][1]), commands, optional=True)
            return parse_int(counter) or 0, parse_int(delayed) or 0

        return dict(zip(self.queues, reading.run(map(read, self.queues)), strict=True))
