"""Finds the queues with one SCAN of each server."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from unjam.bullmq.keys import QueueName
from unjam.bullmq.reader.census import KeySet
from unjam.bullmq.snapshot import Server
from unjam.redis.link import Link, pairs, raw, text
from unjam.redis.pipeline import Command, Node
from unjam.system import say_nothing

SCAN_COUNT = 2500
# Any one of these may be evicted or not yet written, and other programs' keys end in the same words.
SIGNS = (b":meta", b":events", b":id", b":stalled-check")
STATE_KEYS = (b"wait", b"paused", b"active", b"delayed", b"completed", b"failed", b"repeat", b"prioritized")
QUEUE_EVENTS = (b"drained", b"paused", b"resumed", b"cleaned")
DATABASES = 16
PAGES_ELSEWHERE = 40


@dataclass
class Found:
    """Bases, such as `bull:mail:`, by the sign that gave them away."""

    bullmq: set[str] = field(default_factory=set)
    counter_only: set[str] = field(default_factory=set)
    worker_only: set[str] = field(default_factory=set)

    @property
    def bull(self) -> set[str]:
        """Bull 3 and 4 count ids too, and have neither `meta` nor `events`."""
        return self.counter_only - self.bullmq


def discover(
    link: Link, prefixes: Sequence[str], keys: KeySet | None, progress: Callable[[str], None], most_pages: int = -1
) -> Found:
    found, seen = Found(), 0
    match = (b"MATCH", re.sub(rb"([][*?\\])", rb"\\\1", raw(prefixes[0])) + b":*") if len(prefixes) == 1 else ()

    async def scan(node: Node) -> None:
        nonlocal seen
        request, pages = link.pipeline.ask(node, [("SCAN", 0, "COUNT", SCAN_COUNT, *match)]), 0
        while True:
            ((cursor, page),) = await request
            pages += 1
            if goes_on := cursor != b"0" and pages != most_pages:
                request = link.pipeline.ask(node, [("SCAN", cursor, "COUNT", SCAN_COUNT, *match)])
                link.pipeline.send(node)
            if keys:
                keys.add(page)
            signs = [key for key in page if key.endswith(SIGNS) and key.count(b":") >= 2]
            proofs = await link.pipeline.ask(node, [proof_for(key) for key in signs], optional=True)
            for key, proof in zip(signs, proofs, strict=True):
                file_sign(found, key, proof)
            seen += len(page)
            progress(f"looking for queues, {seen:,} keys")
            if not goes_on:
                return

    link.run(map(scan, link.nodes))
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
        (found.counter_only if sign == "id" else found.worker_only).add(base + ":")


def name_of(base: str, server: Server, prefixes: Sequence[str] = ()) -> QueueName:
    """Prefixes may hold colons, and so may names on BullMQ 4. A worker or the user settles it; else the prefix has."""
    whole = base.removesuffix(":")
    splits = [QueueName(whole[:at], whole[at + 1 :]) for at in range(len(whole) - 1, -1, -1) if whole[at] == ":"]
    return next((name for name in splits if server.clients_named_for(name) or name.prefix in prefixes), splits[0])


def bases_with_workers(server: Server) -> Iterator[str]:
    """After a flush, a worker's name is all that is left of its queue."""
    for name, workers in (server.clients or {}).items():
        prefix, _, encoded = name.rpartition(":")
        try:
            queue = b64decode(encoded, validate=True).decode()
        except ValueError:
            continue
        if queue.isprintable() and len(queue) > 2 and any(worker.database == server.database for worker in workers):
            yield f"{prefix}:{queue}:"


def databases_with_queues(link: Link) -> list[int]:
    """A bounded look into the other databases. It leaves the link on any of them."""
    others = [] if link.is_cluster else [number for number in range(DATABASES) if number != link.database]
    replies = link.call(*(command for number in others for command in (("SELECT", number), ("DBSIZE",))), optional=True)
    used = [n for n, chosen, size in zip(others, replies[::2], replies[1::2], strict=True) if chosen == b"OK" and size]

    def has_queues(number: int) -> bool:
        link.call(("SELECT", number))
        return bool(discover(link, (), None, say_nothing, PAGES_ELSEWHERE).bullmq)

    return [number for number in used if has_queues(number)]
