"""The format of a mapping's file."""

from functools import cache
from pathlib import Path
from typing import Literal

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.cron.dialects import DIALECTS
from unjam.model import kinds
from unjam.schedulers import mapped
from unjam.schedulers.mapped.snapshot import ROWS
from unjam.settings.file import read_toml
from unjam.settings.source import check_zone
from unjam.settings.table import Duration, Table

KINDS = tuple(name for name, _ in kinds.read(mapped.KINDS))

Signs = dict[str, tuple[str, ...]]  # Columns by table. A table with several names is written `new|old`.


class Advice(Table, frozen=True, kw_only=True):
    now: str = ""
    lasting_fix: str = ""


class Variant(Table, frozen=True, kw_only=True):
    """SQL that replaces the mapping's own on these databases, if these tables and columns exist."""

    databases: tuple[Literal["postgresql", "mysql", "sqlite", "hana"], ...] = ()
    signs: Signs = {}  # noqa: RUF012
    sql: dict[str, str]


class Mapping(Table, frozen=True, kw_only=True):
    title: str
    signs: Signs
    sql: dict[str, str]  # The queries, and the pieces that they name in braces.
    variants: tuple[Variant, ...] = ()
    lag: Duration | None = None
    dialect: str = "crontab"
    timezone: str | None = None  # Of the patterns that have none. Without it, their next due time shows it.
    to_prove: str = ""
    if_empty: str = "Check that the application uses this database."
    grant: str = ""  # What else the user needs, beyond SELECT.
    advice: dict[str, Advice] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        check_zone(self.timezone)
        if not self.signs:
            raise UnjamError("signs must name at least one table")
        if "schedules" not in self.sql:
            raise UnjamError("sql needs the query schedules")
        tables = (self.sql, *(variant.sql for variant in self.variants))
        written = " ".join(sql for table in tables for sql in table.values())
        if unused := [key for table in tables for key in table if key not in ROWS and f"{{{key}}}" not in written]:
            raise UnjamError(f"sql.{unused[0]} is not {listed(list(ROWS), len(ROWS), 'or')}, and no query uses it")
        if self.dialect not in DIALECTS:
            raise UnjamError(f"dialect must be {listed(list(DIALECTS), len(DIALECTS), 'or')}")
        if unknown := [kind for kind in self.advice if kind not in KINDS]:
            raise UnjamError(f"advice for {unknown[0]!r}: a mapping can find only {listed(KINDS, len(KINDS))}")


def read_mapping(path: Path) -> Mapping:
    """Reads a user's file anew each time, so that `unjam serve` follows changes. A built-in one is read once."""
    return read_built_in(path) if path.parent == mapped.FOLDER else read_toml(path, Mapping)


@cache
def read_built_in(path: Path) -> Mapping:
    return read_toml(path, Mapping)
