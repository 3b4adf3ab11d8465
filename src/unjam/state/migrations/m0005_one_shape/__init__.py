"""A store has one address, each kind of archive has one shape, and the watcher's records hold no secrets."""

from sqlalchemy import Connection

from unjam.state.migrations.m0005_one_shape import addresses, archives, secrets


def upgrade(connection: Connection, _schema: str | None) -> None:
    addresses.upgrade(connection)
    archives.upgrade(connection)
    secrets.upgrade(connection)
