"""Connects to one server and logs in, and explains what goes wrong."""

import socket
from typing import Any

import hiredis

from unjam.base.errors import UnjamError
from unjam.base.urls import MASK
from unjam.stores.redis.pipeline import ErrorReply, Node, Request, pack_command
from unjam.stores.redis.url import RedisUrl

CONNECT_SECONDS = 4
REPLY_SECONDS = 8
# A user may lack the right to PING, and a server that cannot save refuses it. Both can still read.
HARMLESS_REFUSALS = ("NOPERM", "MISCONF")


class LoginRefused(UnjamError):
    """The user or the password is wrong or missing."""


def connect(server: RedisUrl, url_host: str = "", seconds: float = CONNECT_SECONDS) -> Node:
    """Gives the server, logged in and on its database. `url_host` is the host that led to a node of a cluster."""
    try:
        if server.tls is None:
            channel = open_socket(server, seconds)
        else:
            from unjam.stores.redis.tls import open_tls

            channel = open_tls(lambda: open_socket(server, seconds), server, url_host or server.host)
        try:
            log_in(node := Node(server.place, channel), server)
        except BaseException:
            channel.close()
            raise
    except (ErrorReply, OSError, UnicodeError, hiredis.ProtocolError) as error:
        raise explained(error, server) from None
    channel.settimeout(REPLY_SECONDS)
    return node


def open_socket(server: RedisUrl, seconds: float) -> socket.socket:
    if server.path:
        with socket.socket(socket.AF_UNIX) as local:
            local.settimeout(seconds)
            local.connect(server.path)
            return local.dup()
    channel = socket.create_connection((server.host, server.port), seconds)
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return channel


def log_in(node: Node, server: RedisUrl) -> None:
    if server.username:
        try:
            ask(node, "AUTH", server.username, server.password)
        except ErrorReply as refusal:
            if "wrong number of arguments" not in str(refusal):
                raise
            ask(node, "AUTH", server.password)  # Redis 5 has no users.
    elif server.password:
        ask(node, "AUTH", server.password)
    if server.db:
        ask(node, "SELECT", server.db)
    try:
        ask(node, "PING")
    except ErrorReply as refusal:
        if not str(refusal).startswith(HARMLESS_REFUSALS):
            raise


def ask(node: Node, *command: str | int) -> Any:
    """Sends one command and gives its reply. A refusal is raised as an `ErrorReply`."""
    node.unsent += pack_command(command)
    node.receive(request := Request(node, 1, optional=True))
    if isinstance(request.replies[0], ErrorReply):
        raise request.replies[0]
    return request.replies[0]


def explained(error: Exception, server: RedisUrl) -> UnjamError:
    place, message = server.place, (getattr(error, "strerror", None) or str(error)).rstrip(".")
    if "without any password configured" in message or "no password is set" in message:
        return LoginRefused(f"{place} has no password, and the URL gives one")
    if message.startswith(("NOAUTH", "WRONGPASS", "ERR invalid password")):
        has_login = server.password or server.username
        return LoginRefused("wrong user or password" if has_login else "a password is needed: redis://:PASSWORD@HOST")
    if "DB index" in message or "SELECT is not allowed" in message:
        return UnjamError(f"{place} has no database {server.db}")
    if isinstance(error, TimeoutError):
        hint = "" if server.tls is None else "; if it does not speak TLS, use redis://"
        return UnjamError(f"{place} did not answer within {CONNECT_SECONDS} s{hint}")
    if isinstance(error, hiredis.ProtocolError) or "Protocol" in message:
        return UnjamError(f"{place} does not speak the Redis protocol")
    if "WRONG_VERSION_NUMBER" in message or "RECORD_LAYER_FAILURE" in message:
        return UnjamError(f"{place} does not speak TLS; use redis://")
    if isinstance(error, ConnectionResetError):
        return UnjamError(f"{place} closed the connection; if it needs TLS, use rediss://")
    if server.password:  # A server may quote the command that it did not understand.
        message = message.replace(server.password, MASK)
    return UnjamError(f"cannot connect to {place}: {message}")
