"""Finds the queues among the keys and the connections of a Redis, and tells Bull's from BullMQ's.

The two libraries share a prefix and most names of keys. A queue belongs to the one whose workers serve it and, without
any, to the one that added its jobs. `meta` proves nothing: a dashboard that opens a queue of Bull writes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any

from unjam.base.grouping import grouped
from unjam.schedulers.bullmq import BULLMQ
from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import Server, Worker
from unjam.stores.redis.connection import Connection, pairs, raw, text
from unjam.stores.redis.pipeline import Command, Denied, Node
from unjam.stores.redis.server import ServerInfo, ask_every_node, queue_in
from unjam.stores.redis.store import Keys, RedisStore

SIGNS = tuple(raw(sign.removeprefix("*")) for sign in BULLMQ.signs)
SIGNS_AT_ONCE = 2500
STATE_KEYS = (b"wait", b"paused", b"active", b"delayed", b"completed", b"failed", b"repeat", b"prioritized")
QUEUE_EVENTS = (b"drained", b"paused", b"resumed", b"cleaned")
BULL_CHANNEL = "delayed"  # Each worker of Bull subscribes to it, and nothing else does.


@dataclass
class Found:
    """The bases of queues, such as `bull:mail:`, by the sign that shows them."""

    bullmq: set[str] = field(default_factory=set)
    counting: set[str] = field(default_factory=set)  # They have a counter of ids, as Bull's do too.
    logging: set[str] = field(default_factory=set)  # They have events, which Bull's do not.
    worker_only: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Libraries:
    """The bases of queues, by library."""

    bullmq: set[str]
    bull: set[str]
    subscribed: set[str] | None  # Those with a worker of Bull. None if that cannot be seen.


def libraries_in(connection: Connection, store: RedisStore, server: Server) -> Libraries:
    """Returns the queues of both libraries. The store keeps the answer, so that the second one need not ask."""
    proved = store.keys.proved
    if "found" not in proved:
        proved["found"] = discover(connection, store.keys)
    if proved.get("libraries on") is not store.server:
        proved["libraries"] = tell_apart(connection, proved["found"], server, subscribed_bases(connection, store))
        proved["libraries on"] = store.server
    libraries: Libraries = proved["libraries"]
    return libraries


def discover(connection: Connection, keys: Keys) -> Found:
    """Checks each key that looks like a queue's, since other programs use such names too."""
    found = Found()

    async def prove(node: Node) -> None:
        own = (key for key in keys.signs if key.endswith(SIGNS) and key.count(b":") >= 2)
        own = (key for key in own if connection.node_for(key) is node)
        while page := list(islice(own, SIGNS_AT_ONCE)):
            proofs = await connection.pipeline.ask(node, [proof_for(key) for key in page], optional=True)
            for key, proof in zip(page, proofs, strict=True):
                file_sign(found, key, proof)

    connection.run(map(prove, connection.nodes))
    return found


def has_queues(connection: Connection, keys: Keys) -> bool:
    found = discover(connection, keys)
    return bool(found.bullmq or found.counting)


def proof_for(key: bytes) -> Command:
    base, _, sign = key.rpartition(b":")
    if sign == b"meta":
        return "HMGET", key, "opts.maxLenEvents", "version"
    if sign == b"events":
        return "XREVRANGE", key, "+", "-", "COUNT", 1
    if sign == b"id":
        return "EXISTS", *(base + b":" + suffix for suffix in (*STATE_KEYS, b"stalled-check"))
    return "PTTL", key


def file_sign(found: Found, key: bytes, proof: Any) -> None:
    sign = text(key).rpartition(":")[2]
    base = text(key).removesuffix(sign)
    if sign == "events":
        found.logging.add(base)
    if isinstance(proof, Exception):
        # SCAN shows keys that the user may not read. Reading the queue will say so.
        if str(proof).startswith("NOPERM") and sign in ("meta", "events"):
            found.bullmq.add(base)
    elif sign == "meta":
        if proof[0] or (proof[1] or b"").startswith(b"bullmq"):
            found.bullmq.add(base)
    elif sign == "events":
        event = pairs(proof[0][1]) if proof else {}
        if event.get(b"event") in QUEUE_EVENTS or {b"event", b"jobId"} <= event.keys():
            found.bullmq.add(base)
    elif proof > 0:
        (found.counting if sign == "id" else found.worker_only).add(base)


def tell_apart(connection: Connection, found: Found, server: Server, subscribed: set[str] | None) -> Libraries:
    bases = found.bullmq | found.counting | found.worker_only
    for name, workers in (server.clients or {}).items():  # After a flush, only a worker's name shows its queue.
        if (queue := queue_in(name)) and any(worker.database == server.database for worker in workers):
            bases.add(f"{queue}:")
    served = subscribed or set()

    async def is_bulls(base: str) -> bool:
        reader = QueueReader(connection, name_of(base, server), Gaps())
        if any(worker.command == "bzpopmin" for worker in server.workers_of(reader.name) or ()):
            return False
        try:
            if base in served:
                return base in bases or bool(await reader.existing(["id"]))
            by_jobs = await has_bulls_jobs(reader)
            return base not in found.bullmq if by_jobs is None else by_jobs
        except Denied:  # Reading the queue will say so.
            return False

    doubtful = sorted((found.counting - found.logging) | {base for base in served if base.count(":") >= 2})
    bull = set(compress(doubtful, connection.run(map(is_bulls, doubtful))))
    return Libraries(bases - bull, bull, subscribed)


async def has_bulls_jobs(reader: QueueReader) -> bool | None:
    """Whether Bull added the newest job of any state. None if there are no jobs."""
    newest: list[Command] = [("LRANGE", reader.key(state), 0, 0) for state in ("wait", "paused", "active")]
    newest += [("ZRANGE", reader.key(state), -1, -1) for state in ("delayed", "completed", "failed")]
    records = await reader.records(text(job_id) for ids in await reader.read(newest) for job_id in ids or ())
    whole = [record for record in records.values() if record.created and not record.is_corrupt]
    return any(record.is_from_bull for record in whole) if whole else None


def subscribed_bases(connection: Connection, store: RedisStore) -> set[str] | None:
    """Returns the queues that have a worker of Bull, or None if that cannot be seen."""
    clients = store.server.clients
    if store.server.is_replica:
        return None
    # Channels span databases, so they count only if some client of this one subscribes.
    if clients is not None and not any(c.subscriptions and c.database == connection.database for c in clients):
        return set()
    (replies,) = ask_every_node(connection, ("PUBSUB", "CHANNELS", f"*:{BULL_CHANNEL}"))
    if not all(isinstance(reply, list) for reply in replies):
        return None
    return {text(channel).removesuffix(BULL_CHANNEL) for reply in replies for channel in reply}


def name_of(base: str, server: Server, prefixes: Sequence[str] = ()) -> QueueName:
    """Splits a base into prefix and name at its last colon, unless a worker's name or a given prefix shows another."""
    whole = base.removesuffix(":")
    splits = [QueueName(whole[:at], whole[at + 1 :]) for at in range(len(whole) - 1, -1, -1) if whole[at] == ":"]
    return next((name for name in splits if server.clients_named_for(name) or name.prefix in prefixes), splits[0])


def server_of(connection: Connection, info: ServerInfo) -> Server:
    """Groups the connections by name. A worker names its own after its queue, and may add `:w:NAME`."""
    named = grouped((c for c in info.clients or () if ":" in c.name), lambda client: client.name.partition(":w:")[0])
    clients = {name: [Worker(c.database, c.idle_seconds, c.command) for c in each] for name, each in named.items()}
    can_see = info.clients is not None and (not info.is_replica or info.health.write_refusal)
    return Server(connection.database, connection.is_cluster, clients if can_see else None)
