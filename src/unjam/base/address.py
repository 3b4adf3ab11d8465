"""Where a store is, the same however its URL is spelled and whoever logs in."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from unjam.base.urls import Parts, parts_of, scheme_of

REDIS_PORT, SENTINEL_PORT, POSTGRES_PORT, MYSQL_PORT = 6379, 26379, 5432, 3306
HANA_PORT, HANA_TENANTS_PORT = 30015, 30013  # The driver asks the second for a database that is given by name.
LOOPBACK = "127.0.0.1"
SCHEMA_OPTIONS = ("schema", "currentSchema")
MYSQL_SOCKET_OPTIONS = ("socket", "unixsocket", "localsocket", "socketpath")


class Address(NamedTuple):
    """A store's place. Its text is a stored format: the journal and the watcher's history use it as a key."""

    server: str = ""  # `db:3306`, several of those, or the path of a socket or a file.
    database: str = ""
    schema: str | None = None

    def __str__(self) -> str:
        return "/".join(filter(None, self))

    @property
    def without_schema(self) -> "Address":
        return Address(self.server, self.database)


def address_of(url: str, schema: str | None = None) -> Address:
    """Gives a URL's address, with its driver's defaults. `schema` overrules the URL's. Empty for a malformed URL."""
    if (parts := parts_of(url)) is None:
        return Address()
    options = dict(parse_qsl("&".join(parts.options)))
    match scheme_of(url):
        case "sqlite":
            place = str(Path(parts.place[1:]).expanduser().resolve()), ""
        case "postgres" | "postgresql":
            place = postgres_place(parts, options)
        case "mysql" | "mariadb":
            place = mysql_place(parts, options)
        case "hana":
            place = hana_place(parts, options)
        case _:
            place = redis_place(parts, options)
    return Address(*place, schema or next((options[name] for name in SCHEMA_OPTIONS if name in options), None))


def redis_place(parts: Parts, options: dict[str, str]) -> tuple[str, str]:
    hosts, path = hosts_and_path(parts)
    master = ""
    if parts.scheme.lower().endswith(("unix", "socket")):
        server, path = f"/{path}", ""
    elif parts.scheme.lower().endswith("sentinel"):
        server, (master, _, path) = servers(hosts, SENTINEL_PORT), path.partition("/")
    else:
        server = servers(hosts or options.get("host", ""), options.get("port", REDIS_PORT))
    number = options.get("db", path).lstrip("0")  # Database 0 is left out.
    return server, "/".join(filter(None, (master, number)))


def postgres_place(parts: Parts, options: dict[str, str]) -> tuple[str, str]:
    """Gives the server and database. As in libpq, options overrule the rest, and the default is the user's name."""
    hosts, path = hosts_and_path(parts)
    if given := [value for name, value in parse_qsl("&".join(parts.options)) if name == "host"]:
        hosts, port = ",".join(given), options.get("port") or host_and_port(hosts)[1]
    elif port := options.get("port"):
        hosts = host_and_port(hosts)[0]
    user = options.get("user") or unquote((parts.credentials or "").partition(":")[0])
    return servers(hosts, port or POSTGRES_PORT), options.get("dbname") or path or user


def mysql_place(parts: Parts, options: dict[str, str]) -> tuple[str, str]:
    hosts, path = hosts_and_path(parts)
    named = {name.lower().replace("_", "").replace("-", ""): value for name, value in options.items()}
    socket = next((named[name] for name in MYSQL_SOCKET_OPTIONS if name in named), None)
    return socket or servers(hosts, MYSQL_PORT), path


def hana_place(parts: Parts, options: dict[str, str]) -> tuple[str, str]:
    hosts, path = hosts_and_path(parts)
    database = options.get("databaseName", path)
    return servers(hosts, HANA_TENANTS_PORT if database else HANA_PORT), database


def hosts_and_path(parts: Parts) -> tuple[str, str]:
    hosts, _, path = parts.place.partition("/")
    return unquote(hosts), unquote(path).rstrip("/")


def servers(hosts: str, default_port: int | str) -> str:
    """Normalises hosts, as `a:5432,b:5432` for `b,a`. Their order does not matter."""
    places = (host_and_port(host.strip()) for host in hosts.split(","))
    return ",".join(sorted({f"{host}:{port or default_port}" for host, port in places}))


def host_and_port(text: str) -> tuple[str, int | None]:
    if text.startswith("/"):  # The folder of PostgreSQL's socket.
        return text.rstrip("/"), None
    try:
        split = urlsplit(f"//{text}")
        host, port = split.hostname or "localhost", split.port
    except ValueError:  # Connecting will say what is wrong with it.
        return text, None
    return LOOPBACK if host == "localhost" else f"[{host}]" if ":" in host else host, port
