"""Brings a set of unjam's own tables up to date, in numbered steps. A released step is never edited."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Column, Connection, Integer, MetaData, Table, func, insert, select

from unjam.base.errors import UnjamError
from unjam.stores.sql.backends import backend_of
from unjam.stores.sql.tables import Catalog


@dataclass(frozen=True, kw_only=True)
class Migrations:
    table: str  # Holds a row for each step that has been made.
    steps: Sequence[Callable[[Connection, str | None], None]]  # Each takes the schema.
    lock: int
    too_new: str  # The error for tables of a later release; `{}` is their version.

    def version(self, connection: Connection, catalog: Catalog) -> int:
        """Returns the number of steps that have been made: 0 if there are no tables yet."""
        versions = catalog.named(self.table)
        version: int = (versions and connection.scalar(select(func.max(versions["version"])))) or 0
        if version > len(self.steps):
            raise UnjamError(self.too_new.format(version))
        return version

    def run(self, connection: Connection, schema: str | None = None) -> Catalog:
        """Makes the missing steps in the caller's transaction, one process at a time."""
        backend_of(connection).take_lock(connection, self.lock)
        catalog = Catalog(connection, schema)
        key = Column("version", Integer, primary_key=True, autoincrement=False)
        versions = Table(self.table, MetaData(schema=catalog.schema), key)
        for done in range(self.version(connection, catalog), len(self.steps)):
            versions.create(connection, checkfirst=True)
            self.steps[done](connection, catalog.schema)
            connection.execute(insert(versions).values(version=done + 1))
        return Catalog(connection, schema)
