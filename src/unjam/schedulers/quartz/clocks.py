"""Measures the nodes' clocks against the database's, by watching their check-ins arrive.

One look cannot tell a slow clock from a dead node, and a peer deletes the slow node's row as often as it is written.
"""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

from unjam.base.clock import EPOCH, latest
from unjam.schedulers.quartz.snapshot import FAILOVER, RECOVERING, Cluster, Node

LOOKS = 60
SHORT_WATCH = timedelta(seconds=1.5)  # What any scan may spend on it.
LONGEST_WATCH = timedelta(seconds=30)
LARGEST_OFFSET = timedelta(hours=15)  # A clock that is set to the wrong zone.

Look = Callable[[], tuple[datetime, dict[str, Node]]]  # The database's time, and then the check-ins.


def time_to_watch(cluster: Cluster, now: datetime, *, was_skewed: bool) -> timedelta | None:
    """Returns a little over one check-in interval, if that is short or if a clock may be wrong."""
    if not cluster.nodes:
        return None
    nodes = cluster.nodes.values()
    span, alive_until = 1.2 * max(node.interval for node in nodes), max(node.alive_until for node in nodes)
    # Rows that are older than the last run are from the days when it was clustered.
    if alive_until < (latest(now - LARGEST_OFFSET, *(trigger.last_due for trigger in cluster.triggers)) or now):
        return None
    has_odd_check_in = any(not node.checked_in - FAILOVER <= now <= node.alive_until for node in nodes)
    has_odd_run = any(fired.trigger[0] == RECOVERING or fired.node not in cluster.nodes for fired in cluster.fired)
    return min(span, LONGEST_WATCH) if span <= SHORT_WATCH or was_skewed or has_odd_check_in or has_odd_run else None


def watch(look: Look, span: timedelta) -> dict[str, Node]:
    """Returns the nodes that check in meanwhile, each with its lead and with its times by the database's clock."""
    (earlier, before), seen = look(), {}
    end = earlier + span
    for _ in range(LOOKS):
        time.sleep(span.total_seconds() / LOOKS)
        began = time.monotonic()
        now, nodes = look()
        later = now + timedelta(seconds=time.monotonic() - began)
        for name, node in nodes.items():
            if node != before.get(name) and node.checked_in > EPOCH:  # A repair writes a check-in at zero.
                written = min(max(node.checked_in, earlier), later)  # So a slow look invents no lead.
                seen[name] = Node(written, written + node.interval + FAILOVER, lead=node.checked_in - written)
        if now >= end:  # Over a slow link, fewer looks fit.
            break
        earlier, before = now, nodes
    return seen
