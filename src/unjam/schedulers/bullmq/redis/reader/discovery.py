"""Finds the queues among the keys and the connections of a Redis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from unjam.base.grouping import grouped
from unjam.schedulers.bullmq import BULLMQ
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.snapshot import Server, Worker
from unjam.stores.redis.connection import Connection, pairs, raw, text
from unjam.stores.redis.pipeline import Command, Node
from unjam.stores.redis.server import ServerInfo, queue_in
from unjam.stores.redis.store import Keys, RedisStore

SIGNS = tuple(raw(sign.removeprefix("*")) for sign in BULLMQ.signs)
SIGNS_AT_ONCE = 2500
STATE_KEYS = (b"wait", b"paused", b"active", b"delayed", b"completed", b"failed", b"repeat", b"prioritized")
QUEUE_EVENTS = (b"drained", b"paused", b"resumed", b"cleaned")
DATABASES = 16
PAGES_ELSEWHERE = 40


@dataclass
class Found:
    """Bases, such as `bull:mail:`, by the sign that gave them away."""

    bullmq: set[str] = field(default_factory=set)
    counting: set[str] = field(default_factory=set)  # Bull 3 and 4 count ids too.
    logging: set[str] = field(default_factory=set)  # They have no events.
    worker_only: set[str] = field(default_factory=set)


def discover(connection: Connection, keys: Keys) -> Found:
    """Proves each sign that the store's SCAN has found."""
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
    base, _, sign = text(key).rpartition(":")
    if sign == "events":
        found.logging.add(base + ":")
    if isinstance(proof, Exception):
        # SCAN shows keys that the user may not read. Reading the queue will say so.
        if str(proof).startswith("NOPERM") and sign in ("meta", "events"):
            found.bullmq.add(base + ":")
    elif sign == "meta":
        if proof[0] or (proof[1] or b"").startswith(b"bullmq"):
            found.bullmq.add(base + ":")
    elif sign == "events":
        event = pairs(proof[0][1]) if proof else {}
        if event.get(b"event") in QUEUE_EVENTS or {b"event", b"jobId"} <= event.keys():
            found.bullmq.add(base + ":")
    elif proof > 0:
        (found.counting if sign == "id" else found.worker_only).add(base + ":")


def name_of(base: str, server: Server, prefixes: Sequence[str] = ()) -> QueueName:
    """Prefixes may hold colons, and so may names on BullMQ 4. A worker or the user settles it; else the prefix has."""
    whole = base.removesuffix(":")
    splits = [QueueName(whole[:at], whole[at + 1 :]) for at in range(len(whole) - 1, -1, -1) if whole[at] == ":"]
    return next((name for name in splits if server.clients_named_for(name) or name.prefix in prefixes), splits[0])


def bases_with_workers(server: Server) -> Iterator[str]:
    """After a flush, a worker's name is all that is left of its queue."""
    for name, workers in (server.clients or {}).items():
        if (queue := queue_in(name)) and any(worker.database == server.database for worker in workers):
            yield f"{queue}:"


def databases_with_queues(store: RedisStore, connection: Connection) -> list[int]:
    """A bounded look into the other databases."""
    others = [] if connection.is_cluster else [number for number in range(DATABASES) if number != connection.database]
    commands = (command for number in others for command in (("SELECT", number), ("DBSIZE",)))
    replies = connection.call(*commands, optional=True)
    used = [n for n, chosen, size in zip(others, replies[::2], replies[1::2], strict=True) if chosen == b"OK" and size]

    def has_queues(number: int) -> bool:
        connection.call(("SELECT", number))
        found = discover(connection, store.scan_keys(connection, max_pages=PAGES_ELSEWHERE))
        return bool(found.bullmq or found.counting)

    found = [number for number in used if has_queues(number)]
    connection.call(("SELECT", connection.database), optional=True)
    return found


def server_of(connection: Connection, info: ServerInfo) -> Server:
    """A worker names its connection after its queue, and may add a name of its own."""
    named = grouped((c for c in info.clients or () if ":" in c.name), lambda client: client.name.partition(":w:")[0])
    clients = {name: [Worker(c.database, c.idle_seconds, c.command) for c in each] for name, each in named.items()}
    can_see = info.clients is not None and (not info.is_replica or info.health.write_refusal)
    return Server(connection.database, connection.is_cluster, clients if can_see else None)
