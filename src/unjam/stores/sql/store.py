"""The database of one scan. Its schedulers share one connection, and one list of its tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from sqlalchemy import Connection

from unjam.base.text import Progress, listed, no_progress
from unjam.stores.sql.database import Database
from unjam.stores.sql.tables import Catalog

LONGEST_IDLE_SECONDS = 1
HIDDEN_TABLES = (
    "This user can read only some tables, and the server hides the others. "
    "If a scheduler is missing here, grant SELECT on the whole database."
)


class SqlStore:
    """A database to scan. `signs` are the lower-case endings of the table names that any scheduler looks for."""

    catalog: Catalog
    notes: list[str]  # What no scheduler can check here.
    generation = ""  # A database does not lose its data in a restart.
    was_flushed = False

    def __init__(self, url: str, schema: str | None, signs: Sequence[str]) -> None:
        self.database, self._signs = Database(url, schema), tuple(signs)

    @contextmanager
    def opened(self, progress: Progress = no_progress, *, watching: bool = False) -> Iterator[None]:
        with self.database.reading() as self._connection:
            self.catalog = Catalog(self._connection, self.database.schema)
            self.notes = list(self._blind_spots())
            self._end_transaction()
            yield

    def _blind_spots(self) -> Iterator[str]:
        backend, schema = self.database.backend, self.catalog.schema
        if schema is None and (others := self.catalog.schemas_with(self._signs)):
            yield f"Another schema has a scheduler's tables: scan {others} with --schema."
        if backend.is_replica(self._connection):
            yield "This is a replica: if it lags, jobs look later than they are. Repairs need the primary."
        if backend.hides_tables(self._connection, schema):
            yield HIDDEN_TABLES

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Yields the shared connection in a new transaction, so that one scheduler's failed query affects no other."""
        with self.database.explaining_errors():
            if monotonic() - self._used_at > LONGEST_IDLE_SECONDS:
                # While Redis was read, the server or a proxy may have dropped it. Its next query connects anew.
                self._connection.invalidate()
            self._connection.rollback()
            self.database.backend.begin_reading(self._connection)
            yield self._connection
            self._end_transaction()

    def _end_transaction(self) -> None:
        """Ends the transaction, so that it holds no table locks while another store is read."""
        self._connection.rollback()
        self._used_at = monotonic()

    def shows(self, signs: Sequence[str]) -> bool:
        return self.catalog.has_table_ending_in(tuple(signs))

    def absence(self, what: str) -> str:
        """Says that no scheduler is here, and what to do next. `what` is what the plug-ins have looked for."""
        if self.catalog.schemas_with(self._signs):
            return self.catalog.absence("scheduler", self._signs)
        place = f"the schema {self.catalog.schema}" if self.catalog.schema else "this database"
        absence = f"unjam knows no scheduler in {place}" + (f", and found no {what}" if what else "")
        if HIDDEN_TABLES in self.notes:
            return f"{absence}. {HIDDEN_TABLES.removesuffix('.')}"
        if names := self.catalog.like_schedules():
            tables = f"These tables may hold schedules: {listed(names, 8)}"
            return f"{absence}. {tables}. Describe them in a mapping (docs/mappings.md)"
        return f"{absence}. Check that the URL is the application's, or let its jobs check in (docs/check-ins.md)"
