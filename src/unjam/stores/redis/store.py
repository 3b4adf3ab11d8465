"""A Redis as the schedulers of one scan share it: one connection, and one SCAN of its keys."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from unjam.base.errors import UnjamError
from unjam.base.text import Progress, no_progress
from unjam.stores.redis.connection import Connection, raw
from unjam.stores.redis.key_set import KeySet
from unjam.stores.redis.pipeline import Command, Node
from unjam.stores.redis.server import ServerInfo, info, read_generation, read_server
from unjam.stores.redis.subscription import literally

SCAN_COUNT = 2500
SMALL_STORE_KEYS = 10_000
KEYS_PER_SECOND_WATCHED = 1000
LONGEST_BETWEEN_SCANS = 600
DATABASES = 16
PAGES_ELSEWHERE = 40


@dataclass
class Keys:
    """What one SCAN found."""

    signs: KeySet = field(default_factory=lambda: KeySet(math.inf))  # Those that some scheduler looks for.
    all: KeySet | None = field(default_factory=KeySet)  # Dropped when its scan is over.
    proved: dict[str, Any] = field(default_factory=dict)  # What schedulers made of the signs, for each other.
    at: float = field(default_factory=time.monotonic)

    def show(self, signs: Sequence[str]) -> bool:
        starts, endings = split(signs)
        return any(key.startswith(starts) or key.endswith(endings) for key in self.signs)


class RedisStore:
    """A Redis for one scan after another. `signs` are the keys that schedulers look for, as `start*` or `*ending`."""

    server: ServerInfo
    keys: Keys
    generation = ""  # For a watcher: it changes when the store may have lost its data.
    was_flushed = False  # While a watcher's last scan read it.

    def __init__(self, url: str, prefixes: Sequence[str], signs: Sequence[str]) -> None:
        self.url, self._signs = url, signs
        self._options: Command = ("COUNT", SCAN_COUNT)
        if len(prefixes) == 1:
            self._options += ("MATCH", literally(raw(prefixes[0].removesuffix(":"))) + b":*")
        self._connection: Connection | None = None
        self._last: Keys | None = None

    @contextmanager
    def opened(self, progress: Progress = no_progress, *, watching: bool = False) -> Iterator[None]:
        """Connects anew, to follow a failover. A watcher goes through the keys of a large store only now and then."""
        self.was_flushed = False
        try:
            with self.reading() as connection:
                self.server = read_server(connection)
                self.generation = read_generation(connection) if watching else ""
                rest = min(self.server.keys / KEYS_PER_SECOND_WATCHED, LONGEST_BETWEEN_SCANS)
                last = self._last if watching and self.server.keys > SMALL_STORE_KEYS else None
                is_recent = last is not None and time.monotonic() - last.at < rest
                self.keys = self._last = last if last and is_recent else self.scan_keys(connection, progress)
            yield
            if self._connection and self.generation:
                with suppress(UnjamError):  # The scan has all its answers.
                    self.was_flushed = read_generation(self._connection) != self.generation
        finally:
            if self._last:
                self._last.all = None
            self._close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Gives the shared connection. After an error its replies may be out of step, so it is then replaced."""
        self._connection = self._connection or Connection(self.url)
        try:
            yield self._connection
        except BaseException:
            self._close()
            raise

    @property
    def notes(self) -> list[str]:
        return self.server.notes

    def shows(self, signs: Sequence[str]) -> bool:
        return self.keys.show(signs)

    def other_databases_with(self, signs: Sequence[str]) -> list[int]:
        """Returns the other databases that seem to hold such keys. Each ending is also tried as a whole key."""
        whole_keys = [("EXISTS", key) for key in split(signs)[1]]
        return self.other_databases(lambda other, keys: keys.show(signs) or 1 in other.call(*whole_keys, optional=True))

    def other_databases(self, has_it: Callable[[Connection, Keys], object]) -> list[int]:
        """Returns the other databases that pass the test. Only the first keys of each are read."""
        with Connection(self.url) as connection:  # Its own, since it leaves its database.
            numbers = () if connection.is_cluster else databases_in_use(connection) or range(DATABASES)
            return [
                number
                for number in numbers
                if number != connection.database
                and connection.call(("SELECT", number), optional=True) == [b"OK"]
                and has_it(connection, self.scan_keys(connection, max_pages=PAGES_ELSEWHERE))
            ]

    def absence(self, what: str) -> str:
        return f"no {what}" if what else ""

    def scan_keys(self, connection: Connection, progress: Progress = no_progress, max_pages: int = -1) -> Keys:
        keys, seen, pipeline = Keys(), 0, connection.pipeline
        options, (starts, endings) = self._options, split(self._signs)

        async def scan(node: Node) -> None:
            nonlocal seen
            request, pages = pipeline.ask(node, [("SCAN", 0, *options)]), 0
            while True:
                ((cursor, page),) = await request
                pages, seen = pages + 1, seen + len(page)
                if goes_on := cursor != b"0" and pages != max_pages:
                    request = pipeline.ask(node, [("SCAN", cursor, *options)])
                    pipeline.send(node)
                if keys.all:
                    keys.all.add(page)
                if any(map(b"".join(page).__contains__, (*starts, *endings))):  # Most pages have only jobs.
                    keys.signs.add([key for key in page if key.endswith(endings) or key.startswith(starts)])
                progress(f"looking for queues, {seen:,} keys")
                if not goes_on:
                    return

        connection.run(map(scan, connection.nodes))
        return keys

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def split(signs: Sequence[str]) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """Returns the starts and the endings among the signs."""
    starts = tuple(raw(sign[:-1]) for sign in signs if sign.endswith("*"))
    return starts, tuple(raw(sign[1:]) for sign in signs if sign.startswith("*"))


def databases_in_use(connection: Connection) -> list[int]:
    """Returns the databases that hold keys, or none if the server does not say."""
    (keyspace,) = connection.call(("INFO", "keyspace"), optional=True)
    return [int(name[2:]) for name in info(keyspace) if re.fullmatch(r"db\d+", name)]
