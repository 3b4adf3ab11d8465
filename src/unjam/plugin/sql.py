"""For a scheduler in a database. It imports SQLAlchemy, so keep it out of the module with the `Declaration`."""

from unjam.stores.sql.database import now_of
from unjam.stores.sql.edits import Edit, Edits, encode_values
from unjam.stores.sql.store import SqlStore
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment

__all__ = ["Edit", "Edits", "SqlStore", "Table", "encode_values", "now_of", "read_moment"]
