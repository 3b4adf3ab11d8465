"""A server that is full, or that may evict."""

from collections.abc import Iterator

from unjam.bullmq.snapshot import Server
from unjam.report import Finding

MEBIBYTE = 1024 * 1024


def memory_findings(server: Server, source: str) -> Iterator[Finding]:
    for node, memory in server.memory.items():
        which = f"Redis at {node}" if server.is_cluster else "Redis"
        usage = f"It uses {memory.used / MEBIBYTE:,.1f} MB of {memory.cap / MEBIBYTE:,.1f} MB, under {memory.policy}."
        if not memory.cap or (memory.policy == "noeviction" and memory.used <= memory.cap):
            continue
        is_full = memory.policy == "noeviction"
        yield Finding(
            kind="out-of-memory" if is_full else "eviction-policy",
            severity="critical" if is_full else "warning",
            source=source,
            scope=node if server.is_cluster else "",
            summary=f"{which} is full and refuses every add" if is_full else f"{which} may evict the queues' keys",
            details=(usage,),
            evidence={"used_memory": memory.used, "maxmemory": memory.cap, "policy": memory.policy},
            next_step="Raise maxmemory, or free memory by removing finished jobs." if is_full else "",
        )
