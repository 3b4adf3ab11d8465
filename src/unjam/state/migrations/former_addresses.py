"""How schemas 2 to 4 wrote a store's address, and the handle under which a watcher filed its history."""

import re
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

from unjam.base.urls import location, parts_of, scheme_of
from unjam.settings.source import Source

PORTS = {"redis": 6379, "rediss": 6379, "valkey": 6379, "valkeys": 6379, "postgres": 5432, "postgresql": 5432}
SELECTOR = r"(?:db|host|port|dbname|currentSchema)="


def former_address(url: str) -> str:
    """Gives the address as it was stored, without the schema that came after a slash."""
    scheme, where = scheme_of(url), location(url)
    if scheme == "sqlite":
        return str(Path(where[1:]).expanduser().resolve())
    host, _, database = where.partition("/")
    host = re.sub(r"^localhost(?=:|$)", "127.0.0.1", host.lower())
    if host and scheme in PORTS and not re.search(r":\d+$", host):
        host += f":{PORTS[scheme]}"
    options = parts.options if (parts := parts_of(url)) else []
    selectors = sorted(option for option in options if re.match(SELECTOR, option))
    return "/".join(part for part in (host, database, *selectors) if part not in ("", "0", "db=0"))


def schema_in(url: str) -> str | None:
    return next((unquote(name) for name in reversed(re.findall(r"[?&]schema=([^&]+)", url))), None)


def former_handles(sources: Sequence[Source]) -> list[list[str]]:
    """For each source, the handles that its history may have, the likeliest first."""
    in_schema_4 = handles(sources, [with_schema(s.url, s.schema or schema_in(s.url)) for s in sources])
    # Schema 2 left out a schema that only the URL names, and a history from then kept its handle.
    in_schema_2 = handles(sources, [with_schema(s.url, s.schema) for s in sources])
    # MySQL's port was not filled in, and the URL may have been written the other way then.
    with_port = handles(sources, [s.address for s in sources])
    without_port = handles(sources, [s.address.replace(":3306/", "/", 1) for s in sources])
    return [
        [later, *respelled] if first in in_schema_4 else [first, later, *respelled]
        for first, later, *respelled in zip(in_schema_2, in_schema_4, with_port, without_port, strict=True)
    ]


def with_schema(url: str, schema: str | None) -> str:
    return former_address(url) + (f"/{schema}" if schema else "")


def handles(sources: Sequence[Source], addresses: Sequence[str]) -> list[str]:
    plain = [digest(at, sorted(s.queues), sorted(s.prefixes)) for s, at in zip(sources, addresses, strict=True)]
    counts = Counter(plain)
    return [each if counts[each] == 1 else digest(each, s.name) for each, s in zip(plain, sources, strict=True)]


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:16]
