"""Short-lived connections to one database. None is kept between uses, so none can become stale."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection, Engine, exists, select
from sqlalchemy.exc import DBAPIError, NoSuchModuleError

from unjam.base.errors import Refused, UnjamError
from unjam.base.urls import store_url
from unjam.stores.sql.backends import EngineOptions, backend_for, backend_of
from unjam.stores.sql.expressions import Expression


class Database:
    def __init__(self, url: str, schema: str | None = None, *, may_create: bool = False, is_own: bool = False) -> None:
        url = store_url(url)
        self.backend = backend_for(url)
        self.url, schema_in_url = self.backend.read_url(url)
        self.schema = (schema or schema_in_url) if self.backend.has_schemas else None
        self._may_create, self._is_own = may_create, is_own

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yields a connection on which the server refuses writes."""
        with self.explaining_errors(), self.reader.connect() as connection:
            self.backend.begin_reading(connection)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yields one transaction. Keep it to milliseconds: an application that finds SQLite locked may not wait."""
        is_committing = False
        try:
            with self.writer.begin() as connection:
                self.backend.begin_writing(connection)
                yield connection
                is_committing = True
        except DBAPIError as error:
            failure = self.backend.explain(error.orig or error, self.url)
            # A commit whose answer is lost may have been made.
            raise (failure if is_committing else Refused(str(failure))) from None

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self.backend.explain(error.orig or error, self.url) from None

    @cached_property
    def reader(self) -> Engine:
        return self._engine(EngineOptions(read_only=True, is_own=self._is_own))

    @cached_property
    def writer(self) -> Engine:
        return self._engine(EngineOptions(may_create=self._may_create, is_own=self._is_own))

    def _engine(self, options: EngineOptions) -> Engine:
        try:
            return self.backend.engine(self.url, options)
        except (ImportError, NoSuchModuleError):
            name, extra = self.backend.schemes[0], self.backend.extra
            raise UnjamError(f"the {name} driver is not installed: pip install 'unjam[{extra}]'") from None


def now_of(connection: Connection) -> datetime:
    return backend_of(connection).now(connection)


def has_row(connection: Connection, condition: Expression) -> bool:
    return bool(connection.scalar(select(exists().where(condition))))
