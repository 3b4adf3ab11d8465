"""Which of the queues were asked for, and what to say when there is none."""

from collections.abc import Collection, Sequence

from unjam.base.text import listed
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader.discovery import databases_with_queues
from unjam.schedulers.bullmq.redis.reader.gaps import Gaps
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.store import RedisStore


def choose(names: Collection[QueueName], queues: Sequence[str], prefixes: Sequence[str], gaps: Gaps) -> list[QueueName]:
    under_prefix = [name for name in sorted(names) if not prefixes or name.prefix in prefixes]
    wanted = [name for name in under_prefix if not queues or spellings_of(name) & set(queues)]
    for asked in queues:
        if not any(asked in spellings_of(name) for name in wanted):
            gaps.add("No such queue: {}.", asked)
    return wanted


def spellings_of(name: QueueName) -> set[str]:
    return {name.name, name.name.strip("{}"), f"{name.prefix}:{name.name}"}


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
