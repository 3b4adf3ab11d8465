"""Finds tables and their columns by name, in whatever letter case the database has given them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnClause, Connection, TableClause, column, false, select, table, text
from sqlalchemy.sql import quoted_name

from unjam.base.errors import UnjamError
from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.stores.sql.backends import backend_of

ANY_SCHEMA = "*."  # Before a sign: its scheduler reads every schema of the database.
LIKE_A_SCHEDULE = re.compile(r"schedul|cron|periodic|recurring|(job|task)_?(run|execution|history)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A table or a view. Every name is spelled as in the database, and is always quoted."""

    schema: str | None
    name: str
    columns: tuple[str, ...] = ()

    @cached_property
    def clause(self) -> TableClause:
        columns: list[ColumnClause[Any]] = [column(quoted_name(name, True)) for name in self.columns]
        return table(quoted_name(self.name, True), *columns, schema=self.schema and quoted_name(self.schema, True))

    def __contains__(self, name: str) -> bool:
        return bool(spelled(name, self.columns))

    def __getitem__(self, name: str) -> ColumnClause[Any]:
        if name not in self:
            raise UnjamError(f"the table {self.name} has no column {name}; it has {listed(self.columns, 20)}")
        return self.clause.c[spelled(name, self.columns)[0]]

    def lacks(self, *names: str) -> list[str]:
        return [name for name in names if name not in self]


class Entry(NamedTuple):
    """A table or a view, as the database lists it."""

    schema: str | None
    name: str
    is_view: bool
    is_at_hand: bool  # It is found without naming its schema.


class Catalog:
    """The tables of one schema or, with none given, those that the user reaches without naming it."""

    def __init__(self, connection: Connection, schema: str | None) -> None:
        self._connection = connection
        self._all = sorted(Entry(*row) for row in connection.execute(text(backend_of(connection).catalog_query)))
        known = spelled(schema or "", {entry.schema for entry in self._all if entry.schema})
        self.schema = known[0] if known else schema
        self._here = [entry for entry in self._all if (entry.schema == self.schema if schema else entry.is_at_hand)]
        self._reached = self._here if schema or backend_of(connection).schemas_are_databases else self._all

    def has_table_ending_in(self, suffixes: tuple[str, ...]) -> bool:
        anywhere = [suffix.removeprefix(ANY_SCHEMA) for suffix in suffixes if suffix.startswith(ANY_SCHEMA)]
        return any(entry.name.lower().endswith(suffixes) for entry in self._here) or any(
            schemas_showing(sign, self._reached) for sign in anywhere
        )

    @property
    def schemas(self) -> list[str | None]:
        """All schemas of the database or, if one was given, only that one."""
        return list(dict.fromkeys(entry.schema for entry in self._reached))

    def is_at_hand(self, schema: str | None) -> bool:
        return any(entry.schema == schema for entry in self._here)

    def in_schema(self, schema: str | None, name: str) -> Table | None:
        """Returns the table or view without its columns, so that the database is not asked."""
        found = spelled(name, self._spellings.get((schema, name.lower()), ()))
        return Table(schema, found[0]) if found else None

    @cached_property
    def _spellings(self) -> dict[tuple[str | None, str], list[str]]:
        alike = grouped(self._reached, lambda entry: (entry.schema, entry.name.lower()))
        return {key: [entry.name for entry in entries] for key, entries in alike.items()}

    def like_schedules(self) -> list[str]:
        """Names the tables that may belong to a scheduler."""
        found = (e for e in self._reached if not e.is_view and LIKE_A_SCHEDULE.search(e.name))
        return [entry.name if entry in self._here else f"{entry.schema}.{entry.name}" for entry in found]

    def in_any_schema(self, suffix: str) -> list[Entry]:
        """Returns the tables with that ending in the whole database or, if one was given, in that schema."""
        return [entry for entry in self._reached if not entry.is_view and entry.name.lower().endswith(suffix)]

    def named(self, name: str) -> Table | None:
        found = spelled(name, (entry.name for entry in self._here))
        return next((self._opened(entry) for entry in self._here if entry.name in found[:1]), None)

    def required(self, name: str) -> Table:
        if found := self.named(name):
            return found
        raise UnjamError(self.absence(f"table {name}", (name.lower(),)))

    def ending_in(self, suffix: str) -> list[Table]:
        """Returns the tables with that ending. Views are left out, since a framework may make many of one table."""
        return [self._opened(e) for e in self._here if not e.is_view and e.name.lower().endswith(suffix.lower())]

    def schemas_with(self, suffixes: tuple[str, ...]) -> str:
        """Lists the other schemas that have such a table."""
        others = {e.schema for e in set(self._all) - set(self._here) if e.name.lower().endswith(suffixes)}
        unreached = set(self._all) - set(self._reached)
        others.update(*(schemas_showing(suffix.removeprefix(ANY_SCHEMA), unreached) for suffix in suffixes))
        return listed(sorted(filter(None, others)))

    def absence(self, what: str, suffixes: tuple[str, ...]) -> str:
        if elsewhere := self.schemas_with(suffixes):
            return f"no {what} here, but one in the schema {elsewhere}: use --schema"
        return f"no {what}" + (f" in the schema {self.schema}" if self.schema else "")

    def described(self, table: Table) -> Table:
        """Returns the table with its columns. On PostgreSQL, that needs no right to read them."""
        if not (query := backend_of(self._connection).columns_query):
            return self._opened(table)
        names = self._connection.scalars(text(query), {"schema": table.schema, "name": table.name})
        return Table(table.schema, table.name, tuple(names))

    def _opened(self, entry: Entry | Table) -> Table:
        """Returns the table with its columns, by selecting no rows. That fails if the user may not read them."""
        nothing = select(text("*")).select_from(Table(entry.schema, entry.name).clause).where(false())
        with self._connection.execute(nothing) as result:
            return Table(entry.schema, entry.name, tuple(described[0] for described in result.cursor.description or ()))


def schemas_showing(sign: str, entries: Collection[Entry]) -> set[str | None]:
    """Finds the schemas that have a table with that ending or, for `a+b`, tables of all those names."""
    if "+" not in sign:
        return {entry.schema for entry in entries if not entry.is_view and entry.name.lower().endswith(sign)}
    return set.intersection(*({e.schema for e in entries if e.name.lower() == name} for name in sign.split("+")))


def spelled(wanted: str, names: Iterable[str]) -> list[str]:
    """Returns the names that equal `wanted` in any letter case, with the exact one first."""
    return sorted((name for name in names if name.lower() == wanted.lower()), key=lambda name: name != wanted)
