"""The state's schema, as numbered steps: `m0001_journal.py` and so on, each with `upgrade(connection)`.

A step spells out its own tables, and is never edited once it has been released.
"""

import pkgutil
from importlib import import_module

from sqlalchemy import Column, Connection, Engine, Integer, MetaData, Table, func, inspect, select

from unjam.errors import UnjamError

POSTGRES_LOCK = int.from_bytes(b"unjam")

versions = Table("unjam_schema", MetaData(), Column("version", Integer, primary_key=True, autoincrement=False))


def steps() -> dict[int, str]:
    return {int(module.name[1:5]): f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)}


def version_of(connection: Connection) -> int:
    """0 for a database that unjam has not used."""
    if not inspect(connection).has_table(versions.name):
        return 0
    version = connection.scalar(select(func.max(versions.c.version))) or 0
    if version > max(steps()):
        raise UnjamError(f"UNJAM_STATE has schema {version}, which a newer unjam wrote: upgrade unjam to use it")
    return version


def migrate(engine: Engine, up_to: int | None = None) -> None:
    """All steps or none, and one process at a time."""
    wanted = up_to or max(steps())
    with engine.connect() as connection:
        if version_of(connection) >= wanted:
            return
    with engine.begin() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(select(func.pg_advisory_xact_lock(POSTGRES_LOCK)))
        versions.create(connection, checkfirst=True)
        for number in range(version_of(connection) + 1, wanted + 1):
            import_module(steps()[number]).upgrade(connection)
            connection.execute(versions.insert().values(version=number))
