"""A connected Redis: one server, or every master of a cluster."""

import re
from bisect import bisect_right
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, Self, TypeVar

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from unjam.base.errors import UnjamError
from unjam.stores.redis.connect import connect, find_master, node_options, place_of
from unjam.stores.redis.pipeline import Command, Node, Pipeline, Request
from unjam.stores.redis.url import parse_redis_url

T = TypeVar("T")


def text(raw: bytes) -> str:
    """Keys and ids are bytes. This form can be shown, and `raw` turns it back without loss."""
    return raw.decode(errors="surrogateescape")


def raw(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def pairs(flat: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=False))


class Connection:
    """After any `UnjamError` its replies may be out of step: close it and open another."""

    def __init__(self, url: str) -> None:
        self.pipeline = Pipeline()
        self._connections: list[redis.Connection] = []
        self._slot_starts: list[int] = []
        self._slot_owners: list[Node] = []
        try:
            self._open(url)
        except BaseException:
            self.close()
            raise

    def _open(self, url: str) -> None:
        parsed = parse_redis_url(url)
        options = find_master(parsed) if parsed.sentinels else parsed.options
        self.database: int = options.get("db", 0)
        self.nodes = [self._connect(options)]
        # Managed servers may deny either.
        hello, slots = self.call(("HELLO", 2), ("CLUSTER", "SLOTS"), optional=True)
        self.about: dict[bytes, Any] = pairs(hello) if isinstance(hello, list) else {}
        if self.about.get(b"mode") == b"sentinel":
            raise UnjamError(f"this is a sentinel: use redis+sentinel://{place_of(options)}/MASTER")
        if isinstance(slots, list):
            if not self._only_emulates_cluster(slots):
                self._join_cluster(options, slots)
        elif self.about.get(b"mode") == b"cluster":
            raise UnjamError("this is one node of a cluster, and the user needs +cluster|slots to find the others")
        if parsed.sentinels and self.is_replica:
            raise UnjamError("a failover is under way; try again")

    def _connect(self, options: dict[str, Any]) -> Node:
        connection, channel = connect(options)
        self._connections.append(connection)
        node = Node(place_of(options), channel)
        self.pipeline.ask(node, [("CLIENT", "SETNAME", "unjam")], optional=True)
        return node

    def _only_emulates_cluster(self, slots: list[Any]) -> bool:
        """One Dragonfly can answer as a cluster, and still takes keys of any slots together."""
        return b"dragonfly_version" in self.about and [s[:2] for s in slots] == [[0, REDIS_CLUSTER_HASH_SLOTS - 1]]

    def _join_cluster(self, options: dict[str, Any], slots: list[Any]) -> None:
        if sum(last - first + 1 for first, last, *_ in slots) != REDIS_CLUSTER_HASH_SLOTS:
            raise UnjamError("some slots of the cluster have no master, so their queues cannot be seen")
        masters: dict[tuple[str, int], Node] = {}
        for first, _, (host, port, *_), *_ in sorted(slots, key=lambda entry: entry[0]):
            place = (text(host) if host else options.get("host", "localhost"), port)
            if place not in masters:
                masters[place] = self._connect(node_options(options, *place))
            self._slot_starts.append(first)
            self._slot_owners.append(masters[place])
        self.nodes = list(masters.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().disconnect()  # type: ignore[no-untyped-call]

    @property
    def is_cluster(self) -> bool:
        return bool(self._slot_owners)

    @property
    def is_replica(self) -> bool:
        return not self.is_cluster and self.about.get(b"role") in (b"replica", b"slave")

    @property
    def version(self) -> tuple[int, ...]:
        """Empty if the server does not say."""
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
