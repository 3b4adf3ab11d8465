"""Migrates the cron patterns of fewer than five fields that the guard of release 0.1 stored.

It has no format number: a guard refuses a later format, so one would stop the jobs of every replica that has not been
upgraded yet. All releases read the completed pattern alike.
"""

from sqlalchemy import Connection, select, update

from unjam.stores.sql.expressions import raw
from unjam.stores.sql.tables import Table

FIELDS = 5


def short_patterns(connection: Connection, jobs: Table) -> list[str]:
    """An alias such as `@daily` is whole."""
    patterns = connection.scalars(select(jobs["cron"]).distinct())
    return [pattern for pattern in patterns if pattern and len(pattern.split()) < FIELDS and "@" not in pattern]


def complete_short_patterns(connection: Connection, jobs: Table) -> None:
    """The fields that were left out are the first ones, as in BullMQ."""
    for pattern in short_patterns(connection, jobs):
        whole = " ".join((["*"] * FIELDS + pattern.split())[-FIELDS:])
        connection.execute(update(jobs.clause).where(jobs["cron"] == raw(pattern)).values({jobs["cron"]: raw(whole)}))
