"""A connected Redis: one server, or every master of a cluster."""

import re
from binascii import crc_hqx
from bisect import bisect_right
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from unjam.base.errors import UnjamError
from unjam.stores.redis.connect import connect
from unjam.stores.redis.pipeline import Command, Node, Pipeline, Request
from unjam.stores.redis.url import RedisUrl, parse_redis_url

T = TypeVar("T")
SLOTS = 16384


def text(raw: bytes) -> str:
    """Decodes a key or an id so that it can be shown. `raw` turns it back without loss."""
    return raw.decode(errors="surrogateescape")


def raw(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def pairs(flat: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=False))


def key_slot(key: bytes) -> int:
    """Gives a key's slot in a cluster. Where the first braces in it hold anything, only that counts."""
    tag, has_end, _ = key.partition(b"{")[2].partition(b"}")
    return crc_hqx(tag if tag and has_end else key, 0) % SLOTS


class Connection:
    """An open Redis. After any `UnjamError` its replies may be out of step: close it and open another."""

    def __init__(self, url: str) -> None:
        self.pipeline = Pipeline()
        self._opened: list[Node] = []
        self._slot_starts: list[int] = []
        self._slot_owners: list[Node] = []
        try:
            self._open(url)
        except BaseException:
            self.close()
            raise

    def _open(self, url: str) -> None:
        server = parse_redis_url(url)
        if server.sentinels:
            from unjam.stores.redis.sentinel import find_master

            server = find_master(server)
        self.database = server.db
        self.nodes = [self._connect(server)]
        # Managed servers may deny either.
        hello, slots = self.call(("HELLO", 2), ("CLUSTER", "SLOTS"), optional=True)
        self.about: dict[bytes, Any] = pairs(hello) if isinstance(hello, list) else {}
        if self.about.get(b"mode") == b"sentinel":
            raise UnjamError(f"this is a sentinel: use redis+sentinel://{server.place}/MASTER")
        if isinstance(slots, list):
            if not self._only_emulates_cluster(slots):
                self._join_cluster(server, slots)
        elif self.about.get(b"mode") == b"cluster":
            raise UnjamError("this is one node of a cluster, and the user needs +cluster|slots to find the others")
        if server.sentinels and self.is_replica:
            raise UnjamError("a failover is under way; try again")

    def _connect(self, server: RedisUrl, url_host: str = "") -> Node:
        self._opened.append(node := connect(server, url_host))
        self.pipeline.ask(node, [("CLIENT", "SETNAME", "unjam")], optional=True)
        return node

    def _only_emulates_cluster(self, slots: list[Any]) -> bool:
        """Whether it is one Dragonfly that answers as a cluster, and still takes keys of any slots together."""
        return b"dragonfly_version" in self.about and [s[:2] for s in slots] == [[0, SLOTS - 1]]

    def _join_cluster(self, server: RedisUrl, slots: list[Any]) -> None:
        if sum(last - first + 1 for first, last, *_ in slots) != SLOTS:
            raise UnjamError("some slots of the cluster have no master, so their queues cannot be seen")
        masters: dict[tuple[str, int], Node] = {}
        for first, _, (host, port, *_), *_ in sorted(slots, key=lambda entry: entry[0]):
            place = (text(host) if host else server.host, port)
            if place not in masters:
                masters[place] = self._connect(replace(server, host=place[0], port=port, path=""), server.host)
            self._slot_starts.append(first)
            self._slot_owners.append(masters[place])
        self.nodes = list(masters.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._opened:
            self._opened.pop().channel.close()

    @property
    def is_cluster(self) -> bool:
        return bool(self._slot_owners)

    @property
    def is_replica(self) -> bool:
        return not self.is_cluster and self.about.get(b"role") in (b"replica", b"slave")

    @property
    def version(self) -> tuple[int, ...]:
        """The server's version, or nothing if it does not say."""
        return tuple(map(int, re.findall(rb"\d+", self.about.get(b"version", b""))))

    def node_for(self, key: bytes) -> Node:
        if not self.is_cluster:
            return self.nodes[0]
        return self._slot_owners[bisect_right(self._slot_starts, key_slot(key)) - 1]

    def run(self, readers: Iterable[Coroutine[Request, None, T]]) -> list[T]:
        return self.pipeline.run(readers)

    def call(self, *commands: Command, near: bytes = b"", optional: bool = False) -> list[Any]:
        """Sends the commands to the server that holds the key `near` and waits for their replies."""
        request = self.pipeline.ask(self.node_for(near), commands, optional=optional)
        self.run(())
        return request.result()
