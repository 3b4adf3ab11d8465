"""The base class for what differs between SQL databases. Its defaults are those of a server."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar

from sqlalchemy import URL, Connection, Engine, Row, case, func, literal_column, make_url, select
from sqlalchemy.exc import ArgumentError

from unjam.base.address import SCHEMA_OPTIONS
from unjam.base.clock import utcnow
from unjam.base.errors import ConnectionLost, UnjamError
from unjam.base.text import excerpt
from unjam.base.urls import MASK, parts_of
from unjam.stores.sql.backends.time_limits import STATEMENT_SECONDS
from unjam.stores.sql.expressions import LONGEST_TEXT, NEVER, Expression, Query, constant
from unjam.stores.sql.times import FIRST_UNIX_MS, read_moment, written_like

# Prisma's and JDBC's options, which the drivers would refuse.
POOL_OPTIONS = ("pgbouncer", "connection_limit", "pool_timeout")
UNREADABLE = "the URL cannot be read: write it as SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @"
LOCKED = "a table or row is locked by another transaction; try again when that is over"
READ_ONLY = "the database is read-only, as a replica is; connect to the primary"
TOO_SLOW = f"a query took longer than its limit of {STATEMENT_SECONDS} s"
SILENT = re.compile(r"(timed out|timeout expired)\)?$")
LOST = re.compile(r"server closed the connection|consuming input failed|terminating connection|connection is lost")
DENIED = re.compile("permission denied|insufficient privilege|row-level security")


class Denied(UnjamError):
    """The database user lacks a right."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}; the user needs SELECT to scan, and UPDATE to repair")
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    read_only: bool = False
    may_create: bool = False
    # unjam's own database: it waits long for a lock, keeps its connections, and makes every commit durable.
    is_own: bool = False


class Backend(ABC):
    schemes: ClassVar[tuple[str, ...]]  # The first is SQLAlchemy's name for it.
    driver: ClassVar[str]
    extra: ClassVar[str] = ""  # Of unjam, which installs the driver.
    # Gives schema, name, whether it is a view, and whether it is found without naming the schema.
    catalog_query: ClassVar[str]
    # Gives the columns of the table :schema.:name, even those that the user may not read. Empty if there is no way.
    columns_query: ClassVar[str] = ""
    clock: ClassVar[str] = ""
    is_row_locked: ClassVar[Expression] = NEVER  # By a live transaction, where that can be seen.
    compares_large_texts: ClassVar[bool] = True
    length_function: ClassVar[str] = "length"  # In characters.
    name_quote: ClassVar[str] = '"'  # For a name in SQL that is written by hand.
    has_schemas: ClassVar[bool] = True
    schemas_are_databases: ClassVar[bool] = False  # Another schema then belongs to another application.

    def read_url(self, text: str) -> tuple[URL, str | None]:
        """Returns the URL with unjam's own driver, and the schema if the URL names one."""
        if parts := parts_of(text):  # SQLAlchemy would take an @ in an option for the end of the login.
            text = str(parts._replace(options=[option.replace("@", "%40") for option in parts.options]))
        try:
            url = make_url(f"{self.driver}://{text.partition('://')[2]}")
        except (ArgumentError, ValueError):
            raise UnjamError(UNREADABLE) from None
        if "@" in f"{url.host}{url.database}":  # The rest of a password, which the driver would quote in its error.
            raise UnjamError(UNREADABLE)
        schema = next((url.normalized_query[name][-1] for name in SCHEMA_OPTIONS if name in url.query), None)
        return url.difference_update_query((*SCHEMA_OPTIONS, *POOL_OPTIONS)), schema

    @abstractmethod
    def engine(self, url: URL, options: EngineOptions) -> Engine: ...

    def exists(self, url: URL) -> bool:
        """Returns False only if it is known, without connecting, that there is no database yet."""
        return True

    def begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")

    def hold_snapshot(self, connection: Connection) -> None:
        """Makes all queries of the transaction see the same snapshot. Call it before the first one."""
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def begin_writing(self, connection: Connection) -> None:  # noqa: B027 - most need nothing
        pass

    def take_lock(self, connection: Connection, number: int) -> None:  # noqa: B027
        """Makes the transactions that take this lock run one after the other."""

    def explain(self, error: BaseException, url: URL) -> UnjamError:
        """Turns a driver's error into one line that names the cause."""
        place, said = place_of(url), self.message_of(error)
        if url.password:
            said = re.sub(rf"(?<![\w\"]){re.escape(url.password)}(?![\w\"])", MASK, said)
        if SILENT.search(said):
            return ConnectionLost(f"{place} does not answer")
        if LOST.search(said):
            return ConnectionLost(f"the connection to {place} was lost")
        if DENIED.search(said):
            return Denied(excerpt(said))
        return UnjamError(f"{place}: {excerpt(said)}")

    def message_of(self, error: BaseException) -> str:
        return str(getattr(error, "errortext", error)).strip().partition("\n")[0]

    def now(self, connection: Connection) -> datetime:
        """Returns the time by the server's clock or, without a server, by this machine's."""
        return (self.clock and read_moment(connection.scalar(select(literal_column(self.clock))))) or utcnow()

    def is_replica(self, connection: Connection) -> bool:
        return False

    def hides_tables(self, connection: Connection, schema: str | None) -> bool:
        """Tells whether `catalog_query` may leave out tables of this schema, because the user has no right to them."""
        return False

    def stored(self, moment: datetime) -> Any:
        """Returns the moment as this database's own timestamp columns hold it."""
        return written_like(None, moment)

    def groups(self, connection: Connection, query: Query) -> Sequence[Row[Any]]:
        """Runs a GROUP BY over many rows that gives few."""
        return connection.execute(query).all()

    def exactly(self, text: Expression) -> Expression:
        """Makes comparing and grouping of a name or a status respect letter case and accents."""
        return text

    def beginning(self, text: Expression) -> Expression:
        return func.substring(text, constant(1), constant(LONGEST_TEXT))

    def ending(self, text: Expression) -> Expression:
        """Selects the end of a text, without any part of its `beginning`. `both_ends` joins the two."""
        start = getattr(func, self.length_function)(text) - constant(LONGEST_TEXT - 1)
        first = constant(LONGEST_TEXT + 1)
        return func.substring(text, case((start > first, start), else_=first), constant(LONGEST_TEXT))

    @abstractmethod
    def json_member(self, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
        """Selects the string under `key`, or NULL if there is none or the JSON is broken. `member_text` reads it.

        `comes_first` promises that no nested object has the same key before it, which may be faster.
        """

    def member_text(self, found: object) -> str | None:
        return str(found) if found else None

    def unix_ms(self, time: Expression, sample: object) -> Expression:
        """Selects a time as Unix milliseconds. `sample` is one of its stored values. No zone means UTC."""
        if isinstance(sample, int | float | Decimal):
            return time if sample >= FIRST_UNIX_MS else time * literal_column("1000.0")  # An integer would overflow.
        return self.unix_seconds(time, sample) * literal_column("1000.0")

    @abstractmethod
    def unix_seconds(self, time: Expression, sample: object) -> Expression:
        """Selects a timestamp, or a time in text, as Unix seconds."""


def place_of(url: URL) -> str:
    return f"{url.host or 'the server'}{f':{url.port}' if url.port else ''}"
