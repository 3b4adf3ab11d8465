"""The server's clock, memory and connections. A read-only user may be denied each of them."""

import time
from collections.abc import Callable

from unjam.bullmq.reader.gaps import Gaps
from unjam.bullmq.snapshot import Memory, Server, Worker
from unjam.errors import UnjamError
from unjam.redis.link import Link, text
from unjam.redis.pipeline import Node

Clock = Callable[[], int]
ASKED = (("TIME",), ("INFO", "memory"), ("INFO", "replication"), ("CLIENT", "LIST"), ("DBSIZE",))


def read_server(link: Link, gaps: Gaps) -> tuple[Server, Clock, int]:
    """Also gives the server's clock and its number of keys."""

    async def ask(node: Node) -> list[object]:
        return await link.pipeline.ask(node, ASKED, optional=True)

    clocks, memories, replications, client_lists, sizes = zip(*link.run(map(ask, link.nodes)), strict=True)
    replication = info(replications[0])
    is_replica = link.is_replica or (replication.get("role") == "slave" and not link.is_cluster)
    if is_replica and replication.get("master_link_status") == "down":
        raise UnjamError("this replica has lost its master, so what it holds is out of date")

    memory, clients = {}, None
    if is_replica:
        gaps.add("Workers and the master's memory: this is a replica, which sees neither, and takes no repairs.")
    else:
        memory = {node.name: found for node, raw in zip(link.nodes, memories, strict=True) if (found := memory_in(raw))}
        if len(memory) < len(link.nodes):
            gaps.add("Memory and the eviction policy: INFO is denied or does not show them (grant +info).")
        if all(isinstance(listing, bytes) for listing in client_lists):
            clients = named_clients(b"\n".join(client_lists))
        else:
            gaps.add("Workers: CLIENT LIST is denied, so a missing one looks like an idle one (grant +client|list).")
    keys = sum(size for size in sizes if isinstance(size, int))
    return Server(link.database, link.is_cluster, memory, clients), clock_from(clocks[0], gaps), keys


def clock_from(reply: object, gaps: Gaps) -> Clock:
    if isinstance(reply, list):
        then = int(reply[0]) * 1000 + int(reply[1]) // 1000
    else:
        then = int(time.time() * 1000)
        gaps.add("The server's clock: TIME is denied, so ages go by this machine's clock (grant +time).")
    asked = time.monotonic()
    return lambda: then + int((time.monotonic() - asked) * 1000)


def info(reply: object) -> dict[str, str]:
    lines = text(reply).splitlines() if isinstance(reply, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


def memory_in(reply: object) -> Memory | None:
    fields = info(reply)
    if not {"used_memory", "maxmemory", "maxmemory_policy"} <= fields.keys():
        return None
    # Replication and AOF buffers do not count against the cap.
    used = int(fields["used_memory"]) - int(fields.get("mem_not_counted_for_evict", 0))
    return Memory(used, int(fields["maxmemory"]), fields["maxmemory_policy"])


def named_clients(listing: bytes) -> dict[str, list[Worker]]:
    clients: dict[str, list[Worker]] = {}
    for line in text(listing).splitlines():
        fields = dict(word.split("=", 1) for word in line.split(" ") if "=" in word)
        if ":" in (name := fields.get("name", "")):
            worker = Worker(int(fields.get("db", 0)), int(fields.get("idle", 0)), fields.get("cmd", ""))
            clients.setdefault(name.partition(":w:")[0], []).append(worker)
    return clients
