"""What differs between SQL databases. The defaults are those of a server."""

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
from unjam.stores.sql.expressions import LONGEST_TEXT, NEVER, Expression, Query, constant
from unjam.stores.sql.times import FIRST_UNIX_MS, read_moment, written_like

# Prisma's and JDBC's options, which the drivers would refuse.
POOL_OPTIONS = ("pgbouncer", "connection_limit", "pool_timeout")
UNREADABLE = "the URL cannot be read: write it as SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @"
LOCKED = "a table or row is locked by another transaction; try again when that is over"
READ_ONLY = "the database is read-only, as a replica is; connect to the primary"
NEEDED_RIGHTS = "the user needs SELECT to scan, and UPDATE to repair"
TOO_SLOW = "a query took longer than its limit of 60 s"
LOST = re.compile(r"server closed the connection|consuming input failed|terminating connection|connection is lost")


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
    # Gives the columns of :schema and :name, if it can without the right to read them all.
    columns_query: ClassVar[str] = ""
    clock: ClassVar[str] = ""
    is_row_locked: ClassVar[Expression] = NEVER  # By a live transaction, where that can be seen.
    compares_large_texts: ClassVar[bool] = True
    length_function: ClassVar[str] = "length"  # In characters.
    has_schemas: ClassVar[bool] = True
    schemas_are_databases: ClassVar[bool] = False  # So another schema is another application's.

    def read_url(self, text: str) -> tuple[URL, str | None]:
        """The URL with unjam's driver, whichever one the application names, and the schema if it names one."""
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
        """False only where it is known without connecting that there is no database yet."""
        return True

    def begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")

    def hold_snapshot(self, connection: Connection) -> None:
        """Makes the queries of a transaction that has yet to ask anything see one moment."""
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def begin_writing(self, connection: Connection) -> None:  # noqa: B027 - most need nothing
        pass

    def take_lock(self, connection: Connection, number: int) -> None:  # noqa: B027
        """Makes the transactions that take this lock run one after the other."""

    def explain(self, error: BaseException, url: URL) -> UnjamError:
        """Words a driver's error as one line that names the cause."""
        place, said = place_of(url), self.message_of(error)
        if url.password:
            said = re.sub(rf"(?<![\w\"]){re.escape(url.password)}(?![\w\"])", MASK, said)
        if LOST.search(said):
            return ConnectionLost(f"the connection to {place} was lost")
        if re.search("permission denied|insufficient privilege|row-level security", said):
            return denied(excerpt(said))
        return UnjamError(f"{place}: {excerpt(said)}")

    def message_of(self, error: BaseException) -> str:
        return str(getattr(error, "errortext", error)).strip().partition("\n")[0]

    def now(self, connection: Connection) -> datetime:
        """The server's clock or, where there is no server, this machine's."""
        return (self.clock and read_moment(connection.scalar(select(literal_column(self.clock))))) or utcnow()

    def is_replica(self, connection: Connection) -> bool:
        return False

    def stored(self, moment: datetime) -> Any:
        """A moment as this database's own timestamp columns hold it."""
        return written_like(None, moment)

    def groups(self, connection: Connection, query: Query) -> Sequence[Row[Any]]:
        """Runs a GROUP BY over many rows that gives few."""
        return connection.execute(query).all()

    def exactly(self, text: Expression) -> Expression:
        """A name or a status, such that comparing and grouping heed its letter case and accents."""
        return text

    def beginning(self, text: Expression) -> Expression:
        return func.substring(text, constant(1), constant(LONGEST_TEXT))

    def ending(self, text: Expression) -> Expression:
        """As much again of what follows its beginning, from its end. `both_ends` joins the two."""
        start = getattr(func, self.length_function)(text) - constant(LONGEST_TEXT - 1)
        first = constant(LONGEST_TEXT + 1)
        return func.substring(text, case((start > first, start), else_=first), constant(LONGEST_TEXT))

    @abstractmethod
    def json_member(self, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
        """The string under `key`, or NULL where there is none or the JSON is broken. Read it with `member_text`.

        `comes_first` promises that no nested object has the same key before it, which may be faster.
        """

    def member_text(self, found: object) -> str | None:
        return str(found) if found else None

    def unix_ms(self, time: Expression, sample: object) -> Expression:
        """`sample` is one of the column's times, as it is stored. One without a zone counts as UTC."""
        if isinstance(sample, int | float | Decimal):
            return time if sample >= FIRST_UNIX_MS else time * literal_column("1000.0")  # An integer would overflow.
        return self.unix_seconds(time, sample) * literal_column("1000.0")

    @abstractmethod
    def unix_seconds(self, time: Expression, sample: object) -> Expression:
        """Of a timestamp or a text, of which `sample` is one."""


def denied(said: str) -> UnjamError:
    return UnjamError(f"{said}; {NEEDED_RIGHTS}")


def place_of(url: URL) -> str:
    return f"{url.host or 'the server'}{f':{url.port}' if url.port else ''}"
