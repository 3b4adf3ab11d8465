"""`[serve]`: the watcher and its board."""

from unjam.settings.table import Table


class ServeSettings(Table, frozen=True, kw_only=True):
    pass
