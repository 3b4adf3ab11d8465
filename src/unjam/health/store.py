"""A store that refuses writes, that is full, or that may evict."""

from collections.abc import Iterator
from typing import Any

from unjam.health.rules import Rules
from unjam.model.facts import StoreHealth
from unjam.model.report import Finding

MEBIBYTE = 1024 * 1024


def store_findings(store: StoreHealth, rules: Rules[Any]) -> Iterator[Finding]:
    if refusal := store.write_refusal:
        yield rules.finding(
            "writes-refused",
            "critical",
            summary="Redis refuses the application's writes, so nothing is added and nothing starts",
            details=(refusal,),
            next_step="Point the application at the master and restart it, or let this server take writes again.",
        )
    for memory in store.memory:
        is_full = memory.policy == "noeviction"
        if not memory.cap or (is_full and memory.used <= memory.cap):
            continue
        which = f"Redis at {memory.node}" if memory.node else "Redis"
        usage = f"It uses {memory.used / MEBIBYTE:,.1f} MB of {memory.cap / MEBIBYTE:,.1f} MB, under {memory.policy}."
        yield rules.finding(
            "out-of-memory" if is_full else "eviction-policy",
            "critical" if is_full else "warning",
            scope=memory.node,
            summary=f"{which} is full and refuses every add" if is_full else f"{which} may evict the queues' keys",
            details=(usage,),
            evidence={"used_memory": memory.used, "maxmemory": memory.cap, "policy": memory.policy},
            next_step="Raise maxmemory, or free memory by removing finished jobs." if is_full else "",
        )
