"""Limits how long unjam waits for a database server.

The drivers' own timeouts do not cover a server or a proxy that keeps the connection open and sends little or nothing.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from threading import Event, Timer
from typing import Any

CONNECT_SECONDS = 4
STATEMENT_SECONDS = 60  # The database itself ends a longer query.
REPLY_SECONDS = STATEMENT_SECONDS + 5
# Keep-alives find a broken network in about ten seconds.
KEEPALIVE_IDLE, KEEPALIVE_INTERVAL, KEEPALIVE_COUNT, UNACKNOWLEDGED_MS = 4, 2, 3, 10_000


def within(seconds: float, link: socket.socket, call: Callable[[], Any]) -> Any:
    """Returns what the call returns. After `seconds` it shuts the socket down, so that the driver raises an error."""
    expired = Event()

    def shut_down() -> None:
        expired.set()
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)

    timer = Timer(seconds, shut_down)
    timer.daemon = True
    with suppress(RuntimeError):  # Python starts no thread while it exits.
        timer.start()
    try:
        return call()
    except Exception as error:
        if expired.is_set():  # The driver would blame the server for closing the connection.
            error.args = (*error.args[:-1], "timed out")
        raise
    finally:
        timer.cancel()


def limited(method: Callable[..., Any]) -> Any:
    """Gives a time limit to a method of a cursor or a connection. `link` is a duplicate of the connection's socket."""

    @wraps(method)
    def limited_method(self: Any, *arguments: Any, **options: Any) -> Any:
        if link := getattr(self, "connection", self).link:
            return within(REPLY_SECONDS, link, lambda: method(self, *arguments, **options))
        return method(self, *arguments, **options)

    return limited_method
