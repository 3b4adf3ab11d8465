"""Store URLs as they may be shown. These also work on URLs too broken to parse, which is when passwords leak."""

import re
from pathlib import Path
from urllib.parse import unquote

MASK = "***"
SECRET_OPTION = re.compile(r"(?i)((?:^|[?&;\s])\w*(?:pass|pwd|secret|token|truststore)\w*=)[^&]*")
CREDENTIALS = re.compile(r"(?s)^(?P<scheme>[\w+.-]+:/{1,2}|)(?!/)(?P<user>[^:]*?)(?P<password>:.*)?@(?=[^@]*$)")
URL_IN_TEXT = re.compile(r"""\b[a-zA-Z][\w+.-]{1,30}:/[^\s]*[^\s'".,)]""")
DEFAULT_PORTS = {"redis": 6379, "rediss": 6379, "valkey": 6379, "valkeys": 6379, "postgres": 5432, "postgresql": 5432}


def scheme_of(url: str) -> str:
    """`postgresql` for `PostgreSQL+psycopg://...`."""
    scheme, separator, _ = url.partition("://")
    return scheme.lower().partition("+")[0] if separator else ""


def mask(url: str) -> str:
    url = SECRET_OPTION.sub(rf"\1{MASK}", url)
    found = None if ":///" in url.partition("@")[0] else CREDENTIALS.match(url)
    if not found:
        return url
    if found["password"]:
        return f"{found['scheme']}{found['user']}:{MASK}@{url[found.end() :]}"
    # redis-cli reads a lone word before the @ as the password.
    return url if scheme_of(url).startswith(("postgres", "hana")) else f"{found['scheme']}{MASK}@{url[found.end() :]}"


def mask_urls(text: str) -> str:
    return URL_IN_TEXT.sub(lambda found: mask(found[0]), text)


def location(url: str) -> str:
    """The URL without scheme, credentials or options: `cache:6379/2`."""
    rest = mask(url).rpartition("://")[2].partition("?")[0]
    return (rest if rest.startswith("/") else rest.rpartition("@")[2]).rstrip("/")


def address(url: str) -> str:
    """Where a store is, the same however its URL is spelled and whoever logs in."""
    scheme, where = scheme_of(url), location(url)
    if scheme == "sqlite":
        return str(Path(where[1:]).expanduser().resolve())
    host, _, database = where.partition("/")
    host = re.sub(r"^localhost(?=:|$)", "127.0.0.1", host.lower())
    if host and scheme in DEFAULT_PORTS and not re.search(r":\d+$", host):
        host += f":{DEFAULT_PORTS[scheme]}"
    selectors = sorted(re.findall(r"(?<=[?&])(?:db|host|port|dbname|currentSchema)=[^&]*", mask(url)))
    return "/".join(part for part in (host, database, *selectors) if part not in ("", "0", "db=0"))


def schema_in(url: str) -> str | None:
    """The SQL schema that a URL names in Prisma's way."""
    return next((unquote(name) for name in reversed(re.findall(r"[?&]schema=([^&]+)", url))), None)


def unquoted(value: str) -> str:
    """Drops the quotes that Docker's --env-file and cmd.exe leave round a value."""
    return value.strip().strip("\"'")
