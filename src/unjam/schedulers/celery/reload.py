"""django-celery-beat notices a write only if `last_update` rises with it. It then saves what it has sent, too."""

from datetime import timedelta

from sqlalchemy import Connection, select, true, update

from unjam.schedulers.celery.rows import CHANGES
from unjam.stores.sql.expressions import Expression, raw
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import read_moment, written_like


def prompt_reload(connection: Connection, catalog: Catalog) -> Expression:
    """By the least step, since a time ahead of the application's clock would hide its own next saves from beat."""
    table = catalog.required(CHANGES)
    stamp = connection.scalar(select(table["last_update"]).with_for_update())
    if moment := read_moment(stamp):
        later = moment + timedelta(milliseconds=1)
        value = later.strftime("%F %T.%f") if isinstance(stamp, str) else written_like(stamp, later)
        connection.execute(update(table.clause).values({table["last_update"]: raw(value)}))
    return true()
