"""Short-lived connections to one database. Nothing is held between uses, so there is nothing to go stale."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, Row, create_engine, event, func, literal_column, select
from sqlalchemy.exc import DBAPIError, NoSuchModuleError

from unjam.clock import utcnow
from unjam.errors import Refused, UnjamError
from unjam.sql.expressions import Query
from unjam.sql.failures import explained
from unjam.sql.times import iso_text, read_moment, written_like
from unjam.sql.url import read_url

LOCK_SECONDS = 5
EXTRAS = {"postgresql": "postgres", "hana": "hana"}
CLOCKS = {"postgresql": "clock_timestamp()", "hana": "CURRENT_UTCTIMESTAMP"}
HANA_OPTIONS = {"connectTimeout": "4000", "communicationTimeout": "60000", "reconnect": "false"}


class Database:
    def __init__(self, url: str, schema: str | None = None, *, may_create: bool = False) -> None:
        self.url, schema_in_url = read_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.schema = None if self.is_sqlite else schema or schema_in_url
        self._may_create = may_create

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """The server refuses writes on it. On SQLite each statement is its own transaction, so no lock lingers."""
        try:
            with self._reader.connect() as connection:
                if not self.is_sqlite:
                    connection.exec_driver_sql("SET TRANSACTION READ ONLY")
                yield connection
        except DBAPIError as error:
            raise UnjamError(explained(error.orig or error, self.url)) from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction. Keep it to milliseconds: a CAP app that finds SQLite locked wedges its own row."""
        failure: type[UnjamError] = Refused
        try:
            with self._writer.begin() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                failure = UnjamError  # A commit whose answer is lost may have been made.
        except DBAPIError as error:
            raise failure(explained(error.orig or error, self.url)) from None

    @cached_property
    def _reader(self) -> Engine:
        return sqlite_engine(self.url, "ro") if self.is_sqlite else self._writer

    @cached_property
    def _writer(self) -> Engine:
        if self.is_sqlite:
            return sqlite_engine(self.url, "rwc" if self._may_create else "rw")
        backend = self.url.get_backend_name()
        try:
            return postgres_engine(self.url) if backend == "postgresql" else hana_engine(self.url)
        except (ImportError, NoSuchModuleError):
            raise UnjamError(f"the {backend} driver is not installed: pip install 'unjam[{EXTRAS[backend]}]'") from None


def sqlite_engine(url: URL, mode: str) -> Engine:
    def connect() -> sqlite3.Connection:
        # A read-only connection cannot remove the -wal and -shm files that it makes where there are none.
        opened_as = "rw" if mode == "ro" and not os.path.lexists(f"{url.database}-wal") else mode
        uri = f"{Path(url.database or '').as_uri()}?mode={opened_as}"
        connection = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None)
        connection.text_factory = lambda stored: stored.decode(errors="replace")
        connection.execute(f"PRAGMA query_only = {mode == 'ro'}")
        return connection

    return create_engine(url, creator=connect, poolclass=NullPool)


def postgres_engine(url: URL) -> Engine:
    from unjam.sql import postgres

    engine = create_engine(url, poolclass=NullPool, use_native_hstore=False)
    event.listen(engine, "do_connect", lambda _dialect, _record, _arguments, options: postgres.connect(options))
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(postgres.BEGIN))
    return engine


def hana_engine(url: URL) -> Engine:
    return create_engine(url.set(query={**HANA_OPTIONS, **url.query}), poolclass=NullPool)


def now_of(connection: Connection) -> datetime:
    """The server's clock. SQLite has only this machine's."""
    clock = CLOCKS.get(connection.dialect.name)
    return (clock and read_moment(connection.scalar(select(literal_column(clock))))) or utcnow()


def stored(connection: Connection, moment: datetime) -> Any:
    """A moment as CAP's tables and the guard's hold it in this kind of database."""
    return iso_text(moment) if connection.dialect.name == "sqlite" else written_like(None, moment)


def staleness(connection: Connection) -> list[str]:
    """A note for the report, if what this connection shows may be out of date."""
    if connection.dialect.name == "postgresql" and connection.scalar(select(func.pg_is_in_recovery())):
        return ["This is a replica: if it lags, jobs look later than they are. Repairs need the primary."]
    return []


def groups_of(connection: Connection, query: Query) -> Sequence[Row[Any]]:
    """For a GROUP BY. PostgreSQL cannot know that a million texts fall into a few groups, and would sort them."""
    if connection.dialect.name != "postgresql":
        return connection.execute(query).all()
    connection.exec_driver_sql("SET LOCAL enable_sort = off")
    groups = connection.execute(query).all()
    connection.exec_driver_sql("SET LOCAL enable_sort = on")
    return groups
