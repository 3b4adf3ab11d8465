"""Tells Bull's queues from BullMQ's, which share a prefix and most names of keys.

A queue belongs to the library whose workers serve it and, without any, to the one that added its jobs. `meta` proves
nothing: a dashboard that opens a queue of Bull writes it.
"""

from dataclasses import dataclass

from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader.discovery import Found, bases_with_workers, discover, name_of
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import Server
from unjam.stores.redis.connection import Connection, text
from unjam.stores.redis.pipeline import Command, Denied, Node
from unjam.stores.redis.store import RedisStore

CHANNEL = "delayed"  # Each worker of Bull subscribes to it, and nothing else does.


@dataclass(frozen=True)
class Libraries:
    """Bases, such as `bull:mail:`."""

    bullmq: set[str]
    bull: set[str]
    subscribed: set[str] | None  # Those with a worker of Bull. None if that cannot be seen.

    def has_bull_worker(self, base: str) -> bool:
        return base in (self.subscribed or ())


def libraries_in(connection: Connection, store: RedisStore, server: Server) -> Libraries:
    """Worked out once for both libraries."""
    proved = store.keys.proved
    if "found" not in proved:
        proved["found"] = discover(connection, store.keys)
    if proved.get("libraries on") is not store.server:
        proved["libraries"] = tell_apart(connection, proved["found"], server, subscribed_bases(connection, store))
        proved["libraries on"] = store.server
    libraries: Libraries = proved["libraries"]
    return libraries


def tell_apart(connection: Connection, found: Found, server: Server, subscribed: set[str] | None) -> Libraries:
    bases = found.bullmq | found.counting | found.worker_only | set(bases_with_workers(server))
    served = subscribed or set()

    async def library_of(base: str) -> str | None:
        name = name_of(base, server)
        if any(worker.command == "bzpopmin" for worker in server.workers_of(name) or ()):
            return "bullmq"
        try:
            if base not in served:
                is_bulls = await has_bulls_jobs(QueueReader(connection, name, Gaps()))
                return "bull" if is_bulls or (is_bulls is None and base not in found.bullmq) else "bullmq"
            return "bull" if base in bases or await has_counter(connection, name) else None
        except Denied:  # Reading the queue will say so.
            return "bullmq" if base in bases else None

    doubtful = sorted((found.counting - found.logging) | {base for base in served if base.count(":") >= 2})
    bull = {b for b, lib in zip(doubtful, connection.run(map(library_of, doubtful)), strict=True) if lib == "bull"}
    return Libraries(bases - bull, bull, subscribed)


async def has_counter(connection: Connection, name: QueueName) -> bool:
    reader = QueueReader(connection, name, Gaps())
    return bool((await reader.read([("EXISTS", reader.key("id"))]))[0])


async def has_bulls_jobs(reader: QueueReader) -> bool | None:
    """By the newest job in each state. None without any."""
    newest: list[Command] = [("LRANGE", reader.key(state), 0, 0) for state in ("wait", "paused", "active")]
    newest += [("ZRANGE", reader.key(state), -1, -1) for state in ("delayed", "completed", "failed")]
    records = await reader.records(text(job_id) for ids in await reader.read(newest) for job_id in ids or ())
    whole = [record for record in records.values() if record.created and not record.is_corrupt]
    return any(record.is_from_bull for record in whole) if whole else None


def subscribed_bases(connection: Connection, store: RedisStore) -> set[str] | None:
    """Channels span databases, so they count only if some client of this one subscribes."""
    clients = store.server.clients
    if store.server.is_replica:
        return None
    if clients is not None and not any(c.subscriptions and c.database == connection.database for c in clients):
        return set()

    async def ask(node: Node) -> object:
        return (await connection.pipeline.ask(node, [("PUBSUB", "CHANNELS", f"*:{CHANNEL}")], optional=True))[0]

    replies = connection.run(map(ask, connection.nodes))
    lists = [reply for reply in replies if isinstance(reply, list)]
    return {text(each).removesuffix(CHANNEL) for reply in lists for each in reply} if lists == replies else None
