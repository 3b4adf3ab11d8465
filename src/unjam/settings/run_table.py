"""`[[sources.NAME.run_tables]]`: an application's own run log."""

from unjam.settings.table import Table


class RunTable(Table, frozen=True, kw_only=True):
    table: str
