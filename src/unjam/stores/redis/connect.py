"""Opens one connection through redis-py, and words what goes wrong."""

import re
from socket import socket
from typing import Any

from redis import Connection, RedisError, Sentinel, SSLConnection, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from unjam.base.errors import UnjamError
from unjam.base.urls import MASK
from unjam.stores.redis.url import RedisUrl

CONNECT_SECONDS = 4
REPLY_SECONDS = 8


def client_options(seconds: float) -> dict[str, Any]:
    return {
        "socket_timeout": seconds,
        "socket_connect_timeout": seconds,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "driver_info": None,
    }


def place_of(options: dict[str, Any]) -> str:
    return options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"


def connect(options: dict[str, Any]) -> tuple[Connection, socket]:
    """The connection, logged in and on its database, and its socket, which it closes when it is dropped."""
    own = {name: value for name, value in options.items() if not name.startswith("sentinel_")}
    try:
        connection = own.pop("connection_class", Connection)(**own, **client_options(CONNECT_SECONDS))
        connection.connect()
        try:
            connection.send_command("PING")
            connection.read_response()
        except exceptions.ResponseError as refusal:  # A server that cannot save refuses PING, and still answers reads.
            if not isinstance(refusal, exceptions.NoPermissionError) and "MISCONF" not in str(refusal):
                raise
    except (RedisError, OSError, UnicodeError) as error:
        raise UnjamError(explained(error, options)) from None
    connection._sock.settimeout(REPLY_SECONDS)
    return connection, connection._sock


def explained(error: Exception, options: dict[str, Any]) -> str:
    uses_tls = options.get("connection_class") is SSLConnection
    place, message = place_of(options), str(error).rstrip(".")
    if "without any password configured" in message or "no password is set" in message:
        return f"{place} has no password, and the URL gives one"
    if isinstance(error, exceptions.AuthenticationError):
        has_login = options.get("password") or options.get("username")
        return "wrong user or password" if has_login else "a password is needed: redis://:PASSWORD@HOST"
    if "DB index" in message or "SELECT is not allowed" in message:
        return f"{place} has no database {options.get('db')}"
    if isinstance(error, exceptions.TimeoutError):
        hint = "; if it does not speak TLS, use redis://" if uses_tls else ""
        return f"{place} did not answer within {CONNECT_SECONDS} s{hint}"
    if isinstance(error, exceptions.InvalidResponse) or "Protocol" in message:
        return f"{place} does not speak the Redis protocol"
    if "CERTIFICATE_VERIFY_FAILED" in message:
        reason = re.sub(r".*verify failed: | \(_ssl.*", "", message)
        return f"the certificate of {place} is not trusted ({reason}); name its CA with ?ssl_ca_certs=FILE"
    if "WRONG_VERSION_NUMBER" in message or "RECORD_LAYER_FAILURE" in message:
        return f"{place} does not speak TLS; use redis://"
    if "reset by peer" in message or "closed by server" in message:
        return f"{place} closed the connection; if it needs TLS, use rediss://"
    if password := options.get("password"):  # A server may quote the command that it did not understand.
        message = message.replace(password, MASK)
    return f"cannot connect to {place}: {re.sub(r'^Error .*? connecting to [^ ]+ ', '', message)}"


def find_master(url: RedisUrl) -> dict[str, Any]:
    """The options for the master that the sentinels name now."""
    tls = {name: value for name, value in url.options.items() if name.startswith("ssl_")}
    login = {name: url.options.get(f"sentinel_{name}") for name in ("username", "password")}
    seconds = min(CONNECT_SECONDS, REPLY_SECONDS / (len(url.sentinels) + 1))
    options = {"ssl": "connection_class" in url.options, **tls, **login, **client_options(seconds)}
    try:
        host, port = Sentinel(url.sentinels, sentinel_kwargs=options).discover_master(url.master_name)
    except RedisError as error:
        if "Authentication" in str(error):
            raise UnjamError("the sentinels want their own password: add ?sentinel_password=PASSWORD") from None
        raise UnjamError(f"no sentinel that answered knows a working master named {url.master_name}") from None
    return url.options | {"host": host, "port": port}
