"""A store URL as SQLAlchemy needs it, with the driver that unjam uses whichever one the application names."""

from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from unjam.errors import UnjamError
from unjam.urls import scheme_of

DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
    "hana": "hana+hdbcli",
}
# Prisma's and JDBC's options, which libpq would refuse.
SCHEMA_OPTIONS = ("schema", "currentSchema")
POOL_OPTIONS = ("pgbouncer", "connection_limit", "pool_timeout")
UNREADABLE = "the URL cannot be read: write it as SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @"


def read_url(text: str) -> tuple[URL, str | None]:
    """The URL, and the schema if it names one."""
    driver, rest = DRIVERS.get(scheme_of(text)), text.partition("://")[2]
    if driver is None:
        raise UnjamError("not a SQL URL: start it with sqlite:///, postgresql:// or hana://")
    if driver == DRIVERS["sqlite"]:
        path = rest.partition("?")[0]
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise UnjamError("a SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute.db")
        return URL.create(driver, database=str(Path(path[1:]).expanduser().absolute())), None
    try:
        url = make_url(f"{driver}://{rest}")
    except (ArgumentError, ValueError):
        raise UnjamError(UNREADABLE) from None
    if "@" in f"{url.host}{url.database}":  # The rest of a password, which the driver would quote in its error.
        raise UnjamError(UNREADABLE)
    schema = next((url.normalized_query[name][-1] for name in SCHEMA_OPTIONS if name in url.query), None)
    return url.difference_update_query((*SCHEMA_OPTIONS, *POOL_OPTIONS)), schema
