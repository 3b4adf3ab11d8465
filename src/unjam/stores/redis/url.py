"""Reads a Redis URL."""

import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec.structs import replace

from unjam.base.address import REDIS_PORT, SENTINEL_PORT
from unjam.base.errors import UnjamError
from unjam.base.urls import with_master
from unjam.stores import MALFORMED

OPTIONS = ("host", "port", "path", "db", "username", "password", "sentinel_username", "sentinel_password")
FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
TLS_OPTIONS = (*FILE_OPTIONS, "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
# Found in URLs that are copied from an application's settings, and of no use here.
OTHER_CLIENTS_OPTIONS = frozenset(
    ("family", "protocol", "decode_responses", "health_check_interval", "socket_timeout", "socket_connect_timeout",
     "socket_keepalive", "retry_on_timeout", "maxRetriesPerRequest", "enableReadyCheck", "connectTimeout")
)  # fmt: skip


class RedisUrl(msgspec.Struct, frozen=True, kw_only=True):
    """Where a server is, and how to log in. The options have redis-py's names."""

    host: str = "localhost"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = REDIS_PORT
    path: str = ""  # Of a Unix socket.
    db: int = 0
    username: str = ""
    password: str = ""
    tls: dict[str, str] | None = None  # Its `ssl_` options, or None without TLS.
    sentinels: tuple[tuple[str, int], ...] = ()
    master_name: str = ""  # Empty in Celery's `sentinel://`.
    sentinel_username: str = ""
    sentinel_password: str = ""

    @property
    def place(self) -> str:
        return self.path or f"{self.host}:{self.port}"


def parse_redis_url(url: str) -> RedisUrl:
    """Parses any scheme of Redis. A parser's own error may quote the password, so it is never passed on."""
    scheme, _, rest = url.partition("://")
    base, _, variant = scheme.lower().replace("valkey", "redis").partition("+")
    try:
        if scheme.lower() == "sentinel":
            return replace(parse_redis_url(with_master(url, "unknown")), master_name="")
        if variant == "sentinel":
            return parse_sentinel_url(f"{base}://{rest}")
        if variant not in ("", "unix", "socket", "cluster"):
            raise ValueError(variant)
        return parse_server_url(f"{'unix' if variant in ('unix', 'socket') else base}://{rest}")
    except ValueError:
        raise UnjamError(MALFORMED) from None


def parse_sentinel_url(url: str) -> RedisUrl:
    """Parses `redis+sentinel://:password@host:26379,host:26379/master/db`."""
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    if not name or "@" in parts.path:
        raise UnjamError("a Sentinel URL reads redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/MASTER/DB")
    places = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    sentinels = tuple((place.hostname or "localhost", place.port or SENTINEL_PORT) for place in places)
    plain = parts._replace(netloc=f"{credentials}{at}master", path=f"/{database}")
    return replace(parse_server_url(plain.geturl()), sentinels=sentinels, master_name=name)


def parse_server_url(url: str) -> RedisUrl:
    parts = urlsplit(url)
    if parts.fragment or re.search(r"(^|&)[^=]*@|&[^=&]+(&|$)", parts.query) or (parts.netloc and "@" in parts.path):
        raise ValueError("an unescaped password")
    options: dict[str, Any] = dict(reversed(parse_qsl(parts.query)))  # The first of two counts.
    check_options(options, has_tls=parts.scheme == "rediss")
    if parts.scheme == "unix":
        place = {"path": parts.path or options.get("path")}
        if not place["path"]:
            raise ValueError("no socket")
    elif re.fullmatch(r"/?\d*/?", parts.path):
        place = {"host": parts.hostname, "port": str(parts.port or "")}
        options["db"] = int(options.get("db") or parts.path.strip("/") or 0)
    else:
        raise UnjamError("the database in the URL must be a number, as in redis://host/0")
    given = {"username": parts.username, "password": parts.password, **place}
    options |= {name: unquote(value) for name, value in given.items() if value}
    if parts.scheme == "rediss":
        options["tls"] = {name: options[name] for name in TLS_OPTIONS if name in options}
    return msgspec.convert(options, RedisUrl, strict=False)


def check_options(options: dict[str, str], *, has_tls: bool) -> None:
    for name, value in options.items():
        if name not in (*OPTIONS, *TLS_OPTIONS, *OTHER_CLIENTS_OPTIONS):
            is_about_tls = name.startswith(("tls", "ssl"))
            hint = "for TLS, start it with rediss://" if is_about_tls else "a password goes before the host"
            raise UnjamError(f"the URL has the unknown option {name}; {hint}")
        if name in TLS_OPTIONS and not has_tls:
            raise UnjamError(f"the option {name} needs a URL that starts with rediss://")
        if name in FILE_OPTIONS and not Path(value).exists():
            raise UnjamError(f"{name}: there is no file {value}")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise UnjamError("ssl_keyfile needs ssl_certfile too")
    if certificate_need(options) not in ("required", "optional", "none"):
        raise UnjamError("ssl_cert_reqs must be required, optional or none")


def certificate_need(options: dict[str, str]) -> str:
    """Gives `ssl_cert_reqs`. Celery also takes the names of Python's constants."""
    return options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
