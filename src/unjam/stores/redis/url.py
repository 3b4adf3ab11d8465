"""From a URL to redis-py's connection options."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from redis.connection import parse_url

from unjam.base.address import SENTINEL_PORT
from unjam.base.errors import UnjamError
from unjam.base.urls import with_master
from unjam.stores import MALFORMED

OPTIONS = frozenset(
    ("connection_class", "host", "port", "path", "db", "username", "password", "sentinel_username", "sentinel_password",
     "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs",
     "ssl_check_hostname")
)  # fmt: skip
FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
# Found in URLs that are copied from an application's settings, and of no use here.
OTHER_CLIENTS_OPTIONS = frozenset(
    ("family", "protocol", "decode_responses", "health_check_interval", "socket_timeout", "socket_connect_timeout",
     "socket_keepalive", "retry_on_timeout", "maxRetriesPerRequest", "enableReadyCheck", "connectTimeout")
)  # fmt: skip


@dataclass(frozen=True)
class RedisUrl:
    options: dict[str, Any]
    sentinels: tuple[tuple[str, int], ...] = ()
    master_name: str = ""  # Empty in Celery's `sentinel://`.


def parse_redis_url(url: str) -> RedisUrl:
    """The parser's own messages quote parts of the URL, a password perhaps, so they are never passed on."""
    scheme, _, rest = url.partition("://")
    base, _, variant = scheme.lower().replace("valkey", "redis").partition("+")
    try:
        if scheme.lower() == "sentinel":
            return replace(parse_redis_url(with_master(url, "unknown")), master_name="")
        if variant == "sentinel":
            return parse_sentinel_url(f"{base}://{rest}")
        if variant not in ("", "unix", "socket", "cluster"):
            raise ValueError(variant)
        return RedisUrl(options_in(f"{'unix' if variant in ('unix', 'socket') else base}://{rest}"))
    except ValueError:
        raise UnjamError(MALFORMED) from None


def parse_sentinel_url(url: str) -> RedisUrl:
    """`redis+sentinel://:password@host:26379,host:26379/master/db`."""
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    if not name or "@" in parts.path:
        raise UnjamError("a Sentinel URL reads redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/MASTER/DB")
    places = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    sentinels = tuple((place.hostname or "localhost", place.port or SENTINEL_PORT) for place in places)
    plain = parts._replace(netloc=f"{credentials}{at}master", path=f"/{database}")
    return RedisUrl(options_in(plain.geturl()), sentinels, name)


def options_in(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    if parts.fragment or re.search(r"(^|&)[^=]*@|&[^=&]+(&|$)", parts.query) or (parts.netloc and "@" in parts.path):
        raise ValueError("an unescaped password")
    if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
        raise UnjamError("the database in the URL must be a number, as in redis://host/0")
    options = {name: value for name, value in parse_url(url).items() if name not in OTHER_CLIENTS_OPTIONS}  # type: ignore[no-untyped-call]
    for name in options:
        if name not in OPTIONS:
            hint = (
                "for TLS, start it with rediss://" if re.match("tls|ssl", name) else "a password goes before the host"
            )
            raise UnjamError(f"the URL has the unknown option {name}; {hint}")
        if name.startswith("ssl_") and parts.scheme != "rediss":
            raise UnjamError(f"the option {name} needs a URL that starts with rediss://")
        if name in FILE_OPTIONS and not Path(options[name]).exists():
            raise UnjamError(f"{name}: there is no file {options[name]}")
    if "ssl_cert_reqs" in options:  # Celery also takes the names of Python's constants.
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
        if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
            raise UnjamError("ssl_cert_reqs must be required, optional or none")
    return options
