"""Hears what is published, on a connection of its own."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from threading import Event
from typing import Any, NamedTuple, Self

from unjam.base.errors import ConnectionLost
from unjam.stores.redis.connect import REPLY_SECONDS
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import INCOMPLETE, Denied, ErrorReply, pack_command

LONGEST_WAIT, SECONDS_BETWEEN_LOOKS = 1, 0.05


class Message(NamedTuple):
    pattern: bytes
    channel: bytes
    data: bytes


def literally(name: bytes) -> bytes:
    """Returns a pattern that matches only this name."""
    return re.sub(rb"([][*?\\])", rb"\\\1", name)


class Subscription:
    """A subscription by pattern, which no library counts as a worker. After any `UnjamError`, open another."""

    def __init__(self, url: str, patterns: Sequence[bytes]) -> None:
        self.connection = Connection(url)
        self._node = self.connection.nodes[0]
        try:
            self.connection.run(())
            self._node.unsent += pack_command(("PSUBSCRIBE", *patterns))
            self._early: list[Message] = []
            self._early = list(self.messages())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def awaited(self, hurry: Event) -> Iterator[Message]:
        """Yields messages as they come, for a second or until `hurry` is set."""
        yield from self._take_early()
        until = time.monotonic() + LONGEST_WAIT
        while not hurry.is_set() and time.monotonic() < until:
            if (reply := self._next(SECONDS_BETWEEN_LOOKS)) and reply[0] == b"pmessage":
                yield Message(*reply[1:])

    def messages(self) -> Iterator[Message]:
        """Yields all messages that were published before this call. The answer to a PING comes after them."""
        yield from self._take_early()
        self._node.unsent += pack_command(("PING",))
        self.connection.pipeline.send(self._node)
        while reply := self._next(REPLY_SECONDS):
            if reply[0] == b"pong":
                return
            if reply[0] == b"pmessage":
                yield Message(*reply[1:])
        raise ConnectionLost(f"{self._node.name} stopped answering")

    def _take_early(self) -> list[Message]:
        early, self._early = self._early, []
        return early

    def _next(self, seconds: float) -> Any:
        """Returns the next reply, or None if none comes in that time."""
        with self._node.or_lost(), suppress(TimeoutError):
            while (reply := self._node.parser.gets()) is INCOMPLETE:
                self._node.channel.settimeout(seconds)
                self._node.read_more()
        if isinstance(reply, ErrorReply):
            if str(reply).startswith("NOPERM"):
                raise Denied("the user may not subscribe (grant +psubscribe +ping and &*)")
            raise Denied(f"Redis refused a command: {reply}")
        return None if reply is INCOMPLETE else reply
