"""The names for a scheduler in a database. This imports SQLAlchemy, so do not import it beside the `Declaration`."""

from collections.abc import Sequence

from unjam.model.facts import Extra
from unjam.model.repair import Change, Result
from unjam.schedulers.interface import Scheduler
from unjam.stores.sql.database import now_of
from unjam.stores.sql.edits import Edit, Edits, encode_values
from unjam.stores.sql.store import SqlStore
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment

__all__ = ["Edit", "Edits", "SqlScheduler", "SqlStore", "Table", "encode_values", "now_of", "read_moment"]


class SqlScheduler(Scheduler[SqlStore, Extra]):
    """Makes, checks and undoes the repairs that a subclass's `changes` yields as `Edits`."""

    def apply(self, change: Change) -> Result:
        return Edits.of(change).apply(self.store.database)

    def was_applied(self, change: Change) -> Result:
        return Edits.of(change).was_applied(self.store.database)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return Edits.of(change).undo(self.store.database, ids)
