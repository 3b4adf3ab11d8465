"""Fits a mapping's SQL to the tables of one schema."""

import re
from collections.abc import Iterator

from sqlalchemy import Connection, Subquery, column, false, select, text
from sqlalchemy.sql import quoted_name

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.schedulers.mapped.mapping import Mapping, Signs
from unjam.schedulers.mapped.snapshot import ROWS
from unjam.schedulers.mapped.values import columns_of
from unjam.stores.sql.backends import backend_of
from unjam.stores.sql.tables import Catalog, Table

# A string, in which nothing is special; a comment; a quoted name, or a piece or table, in braces.
TOKEN = re.compile(r"""'[^']*'|(?P<comment>--.*|/\*(?s:.*?)\*/)|\{"(?P<quoted>[^"]+)"\}|\{(?P<name>\w+)\}""")


class Queries:
    """A mapping's queries in one schema. Every failure is an `UnjamError`, to which the caller adds the file."""

    def __init__(self, mapping: Mapping, catalog: Catalog, schema: str | None) -> None:
        self.mapping, self.catalog, self.schema = mapping, catalog, schema
        self._other_names = {names.partition("|")[0]: names for names in mapping.signs}
        self._opened: dict[Table, Table] = {}
        self.sql = dict(mapping.sql)

    def table(self, names: str) -> Table | None:
        found = (self.catalog.in_schema(self.schema, name) for name in self._other_names.get(names, names).split("|"))
        return next((table for table in found if table), None)

    def has_tables(self, signs: Signs) -> bool:
        return all(self.table(names) for names in signs)

    def missing_columns(self, signs: Signs) -> Iterator[str]:
        """Yields the columns of the signs that do not exist. It asks the database once for each table."""
        for names, columns in signs.items():
            if columns and (table := self.table(names)):
                if table not in self._opened:
                    self._opened[table] = self.catalog.described(table)
                yield from (f"{table.name}.{name}" for name in self._opened[table].lacks(*columns))

    def choose_variants(self, connection: Connection) -> None:
        database = backend_of(connection).schemes[0]
        for variant in self.mapping.variants:
            is_for_database = not variant.databases or database in variant.databases
            if is_for_database and self.has_tables(variant.signs) and not any(self.missing_columns(variant.signs)):
                self.sql |= variant.sql

    def has(self, query: str) -> bool:
        return bool(self.sql.get(query, "").strip())

    def subquery(self, query: str, connection: Connection) -> Subquery:
        """Returns the query as a subquery, after checking its columns without reading a row."""
        sql = self._filled(self.sql[query], connection, (query,)).strip().removesuffix(";")
        if ";" in TOKEN.sub("", re.sub(r'"[^"]*"|`[^`]*`', "", sql)):
            raise UnjamError("it must be one SELECT, with no semicolon inside")
        clause = text(sql.replace(":", r"\:") + "\n")
        # The limit is a parameter. PostgreSQL then takes only one statement, so none can end the transaction.
        no_rows = select(text("*")).select_from(clause.columns().subquery("m")).where(false()).limit(0)
        with connection.execute(no_rows) as none:
            names = [described[0] for described in none.cursor.description or ()]
        known = columns_of(ROWS[query])
        if unknown := [name for name in names if name.lower() not in known]:
            raise UnjamError(f"its column {unknown[0]} is unknown; it can have {listed(list(known), len(known))}")
        lower = [name.lower() for name in names]
        if missing := [name for name, (is_required, *_) in known.items() if is_required and name not in lower]:
            raise UnjamError(f"it needs the column {missing[0]}")
        if twice := [name for name in lower if lower.count(name) > 1]:
            raise UnjamError(f"it has the column {twice[0]} twice")
        written = clause.columns(*(column(quoted_name(name, True)) for name in names)).subquery("m")
        return select(*(each.label(each.name.lower()) for each in written.c)).subquery("mapped")

    def _filled(self, sql: str, connection: Connection, within: tuple[str, ...]) -> str:
        """Replaces each name in braces by its piece of SQL, its table or its quoted name, and drops comments."""
        mark = backend_of(connection).name_quote

        def quoted(*names: str | None) -> str:
            return ".".join(mark + name.replace(mark, 2 * mark) + mark for name in names if name)

        def replacement(token: re.Match[str]) -> str:
            if not (name := token["name"]):
                return quoted(token["quoted"]) if token["quoted"] else " " if token["comment"] else token[0]
            if name in self.sql and name not in within:
                return self._filled(self.sql[name], connection, (*within, name))
            if table := self.table(name):
                return quoted(table.schema, table.name)
            place = f" in the schema {self.schema}" if self.schema else ""
            raise UnjamError(f"{token[0]} is neither a key of [sql] nor a table{place}")

        return TOKEN.sub(replacement, sql)
