"""Opens one connection through redis-py, and words what goes wrong."""

import re
from collections.abc import Iterator
from socket import socket
from ssl import SSLCertVerificationError
from typing import Any

from redis import Connection, RedisError, SSLConnection, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.base.urls import MASK
from unjam.stores.redis.url import RedisUrl

CONNECT_SECONDS = 4
REPLY_SECONDS = 8
NAME_MISMATCH = (62, 64)  # OpenSSL's codes, for a host name and for an IP address.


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


class NodeConnection(SSLConnection):
    """To a node of a TLS cluster. Its certificate may be for the URL's host, as on Azure, or for its own address."""

    def __init__(self, url_host: str, **options: Any) -> None:
        super().__init__(**options)
        self._certified_as = url_host

    def _connect(self) -> Any:
        try:
            return super()._connect()  # type: ignore[no-untyped-call]
        except SSLCertVerificationError as error:
            if error.verify_code not in NAME_MISMATCH or self._certified_as == self.host:
                raise
            self._certified_as = self.host
            return super()._connect()  # type: ignore[no-untyped-call]

    def _wrap_socket_with_ssl(self, sock: socket) -> Any:
        address, self.host = self.host, self._certified_as
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = address


def node_options(options: dict[str, Any], host: str, port: int) -> dict[str, Any]:
    """For another node of the cluster that `options` lead to."""
    tls = {"connection_class": NodeConnection, "url_host": options.get("host", "localhost")}
    return options | {"host": host, "port": port} | (tls if uses_tls(options) else {})


def uses_tls(options: dict[str, Any]) -> bool:
    return issubclass(options.get("connection_class", Connection), SSLConnection)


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
    place, message = place_of(options), str(error).rstrip(".")
    if "without any password configured" in message or "no password is set" in message:
        return f"{place} has no password, and the URL gives one"
    if isinstance(error, exceptions.AuthenticationError):
        has_login = options.get("password") or options.get("username")
        return "wrong user or password" if has_login else "a password is needed: redis://:PASSWORD@HOST"
    if "DB index" in message or "SELECT is not allowed" in message:
        return f"{place} has no database {options.get('db')}"
    if isinstance(error, exceptions.TimeoutError):
        hint = "; if it does not speak TLS, use redis://" if uses_tls(options) else ""
        return f"{place} did not answer within {CONNECT_SECONDS} s{hint}"
    if isinstance(error, exceptions.InvalidResponse) or "Protocol" in message:
        return f"{place} does not speak the Redis protocol"
    if "CERTIFICATE_VERIFY_FAILED" in message:
        reason = re.sub(r".*verify failed: | \(_ssl.*", "", message)
        return f"the certificate of {place} is not trusted ({reason.rstrip('.')}); {ways_to_trust(reason, options)}"
    if "WRONG_VERSION_NUMBER" in message or "RECORD_LAYER_FAILURE" in message:
        return f"{place} does not speak TLS; use redis://"
    if "reset by peer" in message or "closed by server" in message:
        return f"{place} closed the connection; if it needs TLS, use rediss://"
    if password := options.get("password"):  # A server may quote the command that it did not understand.
        message = message.replace(password, MASK)
    return f"cannot connect to {place}: {re.sub(r'^Error .*? connecting to [^ ]+ ', '', message)}"


def ways_to_trust(reason: str, options: dict[str, Any]) -> str:
    if "mismatch" in reason:
        return "put a host name that it is for in the URL, or check only who signed it with ssl_check_hostname=false"
    if "expired" in reason or "not yet valid" in reason:
        return "renew it, or correct this machine's clock"
    given = next((name for name in ("ssl_ca_certs", "ssl_ca_path") if name in options), None)
    trust = f"{given} must hold it or the CA that signed it" if given else "trust it or its CA with ?ssl_ca_certs=FILE"
    return f"{trust}, or skip the check with ssl_cert_reqs=none, which lets anyone on the way pose as the server"


def find_master(url: RedisUrl) -> dict[str, Any]:
    """The options for the master that the sentinels name now."""
    if not url.master_name:  # The store's address has the name in it, so it cannot be filled in this late.
        name = only_master(url)
        raise UnjamError(f"the sentinels named no master when unjam started: add ?master_name={name} to the URL")
    problems = [f"no sentinel that answered knows a working master named {url.master_name}"]
    for masters in answers_of_sentinels(url, problems):
        for master in masters:
            flags = master.get("flags", "").split(",")
            if master.get("name") == url.master_name and "master" in flags and not {"s_down", "o_down"} & {*flags}:
                return url.options | {"host": master["ip"], "port": int(master["port"])}
    raise UnjamError(problems[-1])


def only_master(url: RedisUrl) -> str:
    """The name of the one master that the sentinels watch."""
    problems = ["no sentinel answered with the name of a master"]
    for masters in filter(None, answers_of_sentinels(url, problems)):
        if len(names := sorted(master["name"] for master in masters)) > 1:
            raise UnjamError(
                f"the sentinels watch {listed(names, 10)}: add ?master_name=NAME to the URL, "
                "with the name in Celery's broker_transport_options"
            )
        return names[0]
    raise UnjamError(problems[-1])


def answers_of_sentinels(url: RedisUrl, problems: list[str]) -> Iterator[list[dict[str, str]]]:
    """The masters that each sentinel knows. What the user can put right is added to `problems`.

    redis-py's own client is not used: its pool can take TLS 1.3's session tickets for a broken connection.
    """
    tls = {name: value for name, value in url.options.items() if name.startswith("ssl_") or name == "connection_class"}
    login = {name: url.options.get(f"sentinel_{name}") for name in ("username", "password")}
    seconds = min(CONNECT_SECONDS, REPLY_SECONDS / (len(url.sentinels) + 1))
    for host, port in url.sentinels:
        options = {"host": host, "port": port, **tls, **login}
        try:
            yield masters_known_to(options, seconds)
        except exceptions.AuthenticationError:
            problems.append("the sentinels want their own password: add ?sentinel_password=PASSWORD")
        except (RedisError, OSError, UnicodeError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                problems.append(explained(error, options))


def masters_known_to(sentinel: dict[str, Any], seconds: float) -> list[dict[str, str]]:
    own = {**sentinel, **client_options(seconds), "decode_responses": True}
    connection = own.pop("connection_class", Connection)(**own)
    try:
        connection.send_command("SENTINEL", "MASTERS")
        return [dict(zip(fields[::2], fields[1::2], strict=False)) for fields in connection.read_response()]
    finally:
        connection.disconnect()
