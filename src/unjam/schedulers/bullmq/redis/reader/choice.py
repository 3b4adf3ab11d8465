"""What to say when none of the queues that were asked for is there."""

from collections.abc import Collection, Sequence

from unjam.base.text import listed
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader.discovery import databases_with_queues
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.store import RedisStore


def what_was_missed(queues: Sequence[str], prefixes: Sequence[str], connection: Connection) -> str:
    named = f" named {listed(queues)}" if queues else ""
    prefixed = f" with the prefix {listed(prefixes)}" if prefixes else ""
    database = "" if connection.is_cluster else f" in database {connection.database}"
    return f"no BullMQ queues{named}{prefixed} found{database}"


def what_is_there(names: Collection[QueueName], store: RedisStore, connection: Connection) -> str:
    if names:
        return f"; it has {listed(sorted(map(str, names)), 5)}"
    numbers = [str(number) for number in databases_with_queues(store, connection)]
    return f"; database {listed(numbers)} has some: end the URL with /{numbers[0]}" if numbers else ""
