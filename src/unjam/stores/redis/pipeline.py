"""Runs many readers over one connection per server, so that they share round trips.

A reader is a coroutine that awaits `Request`s. While one works on its replies the server works on the next one's
commands. There is no event loop, so this also runs inside a caller's.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from socket import socket
from time import monotonic
from typing import Any, TypeVar

import hiredis

from unjam.base.errors import ConnectionLost, UnjamError

T = TypeVar("T")
Command = tuple[bytes | str | int | float, ...]

MAX_READERS = 250
LARGEST_PAGE = 1000
SMALLEST_PAGE = 64
ITEMS_IN_FLIGHT = 12_000
EARLY_SEND_BYTES = 32 * 1024
READ_BYTES = 256 * 1024
SLOWEST_BYTES_PER_SECOND = 1000
MAX_SECONDS_BEHIND = 8
pack_command: Callable[[Any], bytes] = hiredis.pack_command  # Its stub takes one word only.
INCOMPLETE = object()
UNAVAILABLE = ("LOADING", "BUSY ", "MASTERDOWN", "CLUSTERDOWN", "NOAUTH")
RESHARDING = ("MOVED", "ASK ", "TRYAGAIN")


class ErrorReply(Exception):
    """The reply to a command that the server refused."""


class Denied(UnjamError):
    """A command that a reader cannot do without was refused."""


class Request:
    """Commands for one server. Awaiting it gives their replies, with an `ErrorReply` for a key of the wrong type."""

    def __init__(self, node: "Node", count: int, optional: bool) -> None:
        self.node, self.count, self.optional = node, count, optional
        self.replies: list[Any] = []
        self.errors: list[str] = []
        self.reply_bytes = 0
        self.is_answered = count == 0

    def __await__(self) -> Generator["Request", None, list[Any]]:
        if not self.is_answered:
            yield self
        return self.result()

    def result(self) -> list[Any]:
        for error in self.errors:
            if error.startswith(UNAVAILABLE):
                raise UnjamError(f"Redis cannot answer now: {error}")
            if error.startswith(RESHARDING) and not self.optional:
                raise UnjamError("the cluster is moving slots between its nodes; try again when it has settled")
            if not error.startswith("WRONGTYPE") and not self.optional:
                raise Denied(f"Redis refused a command: {error}")
        return self.replies


class Node:
    """One server's socket. It packs and parses whole pages, which is four times as fast as redis-py's pipeline."""

    def __init__(self, name: str, channel: socket) -> None:
        self.name, self.channel = name, channel
        self.unsent = bytearray()
        self.errors: list[str] = []
        self.parser = hiredis.Reader(replyError=self.note_error, notEnoughData=INCOMPLETE)

    def note_error(self, message: str) -> ErrorReply:
        self.errors.append(message)
        return ErrorReply(message)

    @contextmanager
    def or_lost(self) -> Iterator[None]:
        """Turns the errors of the socket and the parser into `ConnectionLost`."""
        try:
            yield
        except TimeoutError:
            raise ConnectionLost(f"{self.name} stopped answering") from None
        except (OSError, hiredis.ProtocolError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ConnectionLost(f"the connection to {self.name} was lost: {reason}") from None

    def read_more(self) -> int:
        """Waits for more bytes, gives them to the parser, and returns how many came."""
        if not (chunk := self.channel.recv(READ_BYTES)):
            raise ConnectionResetError("closed by the server")
        self.parser.feed(chunk)
        return len(chunk)

    def send(self) -> None:
        if self.unsent:
            self.channel.sendall(self.unsent)
            self.unsent.clear()

    def receive(self, request: Request) -> None:
        """Reads a request's replies. They may take any time, as long as they arrive at the slowest rate or faster."""
        self.errors, behind = request.errors, 0.0
        while True:
            request.replies += islice(iter(self.parser.gets, INCOMPLETE), request.count - len(request.replies))
            if len(request.replies) == request.count:
                break
            if behind > MAX_SECONDS_BEHIND:
                raise ConnectionLost(
                    f"{self.name} answers too slowly: under {SLOWEST_BYTES_PER_SECOND:,} bytes a second"
                )
            self.send()
            asked, received = monotonic(), self.read_more()
            behind = max(behind + monotonic() - asked - received / SLOWEST_BYTES_PER_SECOND, 0)
            request.reply_bytes += received
        request.is_answered = True


class Pipeline:
    def __init__(self) -> None:
        self.in_flight: deque[Request] = deque()
        self.readers = 1

    @property
    def page(self) -> int:
        """How many items a reader may ask for at once: they share one memory budget."""
        return max(SMALLEST_PAGE, min(LARGEST_PAGE, ITEMS_IN_FLIGHT // self.readers))

    def ask(self, node: Node, commands: Sequence[Command], *, optional: bool = False) -> Request:
        """Queues the commands. With `optional`, a refusal is a reply and not an error."""
        return self.ask_packed(node, b"".join(map(pack_command, commands)), len(commands), optional)

    def ask_of_each(self, node: Node, verb: str, keys: Sequence[bytes], *arguments: str) -> Request:
        """Queues one command for each key. Only the key varies, so the rest is packed once."""
        head, _, tail = pack_command((verb, b"", *arguments)).partition(b"$0\r\n\r\n")
        parts, after = list[bytes](), b"\r\n" + tail
        for length, alike in groupby(keys, len):  # Ids that follow each other mostly have one length.
            before = b"%b$%d\r\n" % (head, length)
            parts += before, (after + before).join(alike), after
        return self.ask_packed(node, b"".join(parts), len(keys), False)

    def ask_packed(self, node: Node, packed: bytes, count: int, optional: bool) -> Request:
        request = Request(node, count, optional)
        if count:
            node.unsent += packed
            self.in_flight.append(request)
            if len(node.unsent) >= EARLY_SEND_BYTES:
                self.send(node)
        return request

    def run(self, readers: Iterable[Coroutine[Request, None, T]]) -> list[T]:
        """Runs the readers until all requests are answered, and returns their results in order."""
        results: dict[int, T] = {}
        waiting: dict[Request, tuple[int, Coroutine[Request, None, T]]] = {}
        upcoming = enumerate(readers)

        def resume(place: int, reader: Coroutine[Request, None, T]) -> None:
            try:
                waiting[reader.send(None)] = place, reader
            except StopIteration as finished:
                results[place] = finished.value

        while True:
            while len(waiting) < MAX_READERS and (started := next(upcoming, None)):
                resume(*started)
            if not self.in_flight:
                self.readers = 1
                return [results[place] for place in sorted(results)]
            self.readers = max(1, len(waiting))
            request = self.in_flight.popleft()
            with request.node.or_lost():
                request.node.receive(request)
            if request in waiting:
                resume(*waiting.pop(request))

    def send(self, node: Node) -> None:
        with node.or_lost():
            node.send()
