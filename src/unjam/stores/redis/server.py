"""Reads the server's clock, memory and connections. A read-only user may be denied each of them."""

import time
from base64 import b64decode
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unjam.base.errors import UnjamError
from unjam.model.facts import MemoryUse, StoreHealth
from unjam.stores.redis.connection import Connection, text
from unjam.stores.redis.pipeline import Command

ASKED = (("TIME",), ("INFO", "memory"), ("INFO", "replication"), ("CLIENT", "LIST"), ("DBSIZE",), ("PING",))
GENERATION = ("run_id", "cmdstat_flushall", "cmdstat_flushdb")
WRITES = ("brpop", "brpoplpush", "bzpopmin", "lpush", "sadd", "zadd", "zrem", "exec")
DEMOTED = "It is a replica, and workers are still connected to it, as after a failover that they did not notice."


class Client(NamedTuple):
    name: str
    database: int
    idle_seconds: int
    command: str  # Its last, or the one that it is blocked in. Empty on Dragonfly, which does not say.
    subscriptions: int = 0
    is_server: bool = False  # A master, a replica or a sentinel.

    @property
    def needs_a_master(self) -> bool:
        """Whether it is named as a worker, or its last command is one that a replica refuses."""
        return not self.is_server and (self.command in WRITES or queue_in(self.name) is not None)


@dataclass
class ServerInfo:
    keys: int
    clock_lead_ms: float  # Over this machine's monotonic clock.
    health: StoreHealth = field(default_factory=StoreHealth)
    clients: list[Client] | None = None  # None if they cannot be seen.
    is_replica: bool = False  # Its clients are then not those of the master.
    notes: list[str] = field(default_factory=list)  # What could not be checked.

    def now(self) -> int:
        """The server's clock, in milliseconds."""
        return self.time_at(time.monotonic())

    def time_at(self, monotonic: float) -> int:
        """What the server's clock showed at a monotonic time of this machine."""
        return int(monotonic * 1000 + self.clock_lead_ms)


def ask_every_node(connection: Connection, *commands: Command) -> list[tuple[Any, ...]]:
    """Returns, for each command, the replies of all masters. A refusal is a reply too."""
    requests = [connection.pipeline.ask(node, commands, optional=True) for node in connection.nodes]
    connection.run(())
    return list(zip(*(request.result() for request in requests), strict=True))


def read_server(connection: Connection) -> ServerInfo:
    clocks, memories, replications, listings, sizes, pings = ask_every_node(connection, *ASKED)
    has_clock = isinstance(clocks[0], list)
    now = int(clocks[0][0]) + int(clocks[0][1]) / 1e6 if has_clock else time.time()
    server = ServerInfo(sum(size for size in sizes if isinstance(size, int)), (now - time.monotonic()) * 1000)
    if not has_clock:
        server.notes.append("The server's clock: TIME is denied, so unjam uses this machine's clock (grant +time).")

    if all(isinstance(listing, bytes) for listing in listings):
        server.clients = [client_in(line) for listing in listings for line in text(listing).splitlines()]
    replication = info(replications[0])
    if connection.is_replica or (replication.get("role") == "slave" and not connection.is_cluster):
        server.is_replica = True
        if any(client.needs_a_master and client.database == connection.database for client in server.clients or ()):
            server.health = StoreHealth(write_refusal=DEMOTED)
        elif replication.get("master_link_status") == "down":
            raise UnjamError("this replica has lost its master, so what it holds is out of date")
        server.notes.append(
            "Workers and the master's memory: this is a replica, which shows neither and cannot be repaired."
        )
        return server

    names = [node.name if connection.is_cluster else "" for node in connection.nodes]
    memory, refusal = list(filter(None, map(memory_in, names, memories))), None
    if len(memory) < len(names):
        server.notes.append("Memory and the eviction policy: INFO is denied or does not show them (grant +info).")
    if any(str(ping).startswith("MISCONF") for ping in pings):
        refusal = "It cannot save to its disk, and is set to stop writes until it can (MISCONF)."
    elif any(info(reply).get("min_slaves_good_slaves") == "0" for reply in replications):
        refusal = "It has no replica that is up to date, and min-replicas-to-write asks for one (NOREPLICAS)."
    server.health = StoreHealth(memory=memory, write_refusal=refusal)
    if server.clients is None:
        server.notes.append(
            "Workers: CLIENT LIST is denied, so a missing one looks like an idle one (grant +client|list)."
        )
    return server


def read_generation(connection: Connection) -> str:
    """Returns a text that changes when a server is restarted, replaced or flushed. It is empty where INFO is denied."""
    replies = zip(*ask_every_node(connection, ("INFO", "server"), ("INFO", "commandstats")), strict=True)
    nodes = (info(server) | info(commands) for server, commands in replies)
    return "".join(sorted("".join(node.get(key, "").partition(",")[0] for key in GENERATION) for node in nodes))


def info(reply: object) -> dict[str, str]:
    lines = text(reply).splitlines() if isinstance(reply, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


def memory_in(node: str, reply: object) -> MemoryUse | None:
    fields = info(reply)
    if not {"used_memory", "maxmemory", "maxmemory_policy"} <= fields.keys():
        return None
    # Replication and AOF buffers do not count against the cap.
    used = int(fields["used_memory"]) - int(fields.get("mem_not_counted_for_evict", 0))
    return MemoryUse(node=node, used=used, cap=int(fields["maxmemory"]), policy=fields["maxmemory_policy"])


def client_fields(line: str) -> dict[str, str]:
    """Parses a line of CLIENT LIST."""
    return dict(word.split("=", 1) for word in line.split(" ") if "=" in word)


def client_in(line: str) -> Client:
    fields = client_fields(line)
    database, idle, subscriptions = (int(fields.get(name, 0)) for name in ("db", "idle", "sub"))
    subscriptions = subscriptions if "sub" in fields else int("P" in fields.get("flags", ""))
    is_server = bool({"M", "S"} & set(fields.get("flags", ""))) or fields.get("name", "").startswith("sentinel-")
    return Client(fields.get("name", ""), database, idle, fields.get("cmd", ""), subscriptions, is_server)


def queue_in(name: str) -> str | None:
    """Returns the `prefix:queue` that a worker's connection is named after. The name has the queue in Base64."""
    prefix, _, encoded = name.partition(":w:")[0].rpartition(":")
    try:
        queue = b64decode(encoded, validate=True).decode()
    except ValueError:
        return None
    return f"{prefix}:{queue}" if prefix and queue.isprintable() and len(queue) > 2 else None
