"""Opens a psycopg connection that has time limits, and that reads every timestamp."""

import socket
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader

from unjam.stores.sql.backends import time_limits
from unjam.stores.sql.backends.time_limits import limited

# The URL may override these.
DEFAULTS = {
    "application_name": "unjam",
    "connect_timeout": time_limits.CONNECT_SECONDS,
    "keepalives_idle": time_limits.KEEPALIVE_IDLE,
    "keepalives_interval": time_limits.KEEPALIVE_INTERVAL,
    "keepalives_count": time_limits.KEEPALIVE_COUNT,
    "tcp_user_timeout": time_limits.UNACKNOWLEDGED_MS,
}
# Each is set for one transaction, so that nothing stays behind on a pooler's connection.
SETTINGS = {
    "transaction_isolation": "read committed",  # A second read, or one after waiting for a lock, must see new rows.
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "statement_timeout": f"{time_limits.STATEMENT_SECONDS}s",
    "idle_in_transaction_session_timeout": "30s",
    "row_security": "off",  # A policy then makes the query fail, instead of hiding rows.
    "parallel_tuple_cost": "0",  # The queries return fewer rows than the planner expects.
    "jit": "off",
}


def settings(*, lock_seconds: int, read_only: bool) -> str:
    """Returns the statements that begin each transaction."""
    wanted = SETTINGS | {"lock_timeout": f"{lock_seconds}s"} | ({"transaction_read_only": "on"} if read_only else {})
    return "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in wanted.items())


class TimeOrText(Loader):
    """Loads a time that Python cannot hold, such as `infinity`, as text. psycopg would fail the whole query."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        strict = psycopg.adapters.get_loader(oid, self.format)
        assert strict
        self._load = strict(oid, context).load

    def load(self, data: Buffer) -> object:
        try:
            return self._load(data)
        except psycopg.DataError:
            return bytes(data).decode()


class LimitedCursor(psycopg.Cursor[Any]):
    execute = limited(psycopg.Cursor.execute)
    executemany = limited(psycopg.Cursor.executemany)


class LimitedServerCursor(psycopg.ServerCursor[Any]):
    execute = limited(psycopg.ServerCursor.execute)
    fetchone = limited(psycopg.ServerCursor.fetchone)
    fetchmany = limited(psycopg.ServerCursor.fetchmany)
    fetchall = limited(psycopg.ServerCursor.fetchall)
    close = limited(psycopg.ServerCursor.close)


class LimitedConnection(psycopg.Connection[Any]):
    link: socket.socket
    commit = limited(psycopg.Connection.commit)
    rollback = limited(psycopg.Connection.rollback)

    def close(self) -> None:
        super().close()
        self.link.close()


def connect(given: dict[str, Any]) -> LimitedConnection:
    options: dict[str, Any] = {**DEFAULTS, **given, "prepare_threshold": None, "client_encoding": "utf8"}
    with ExitStack() as cleanup:
        if certificate := options.pop("truststore", None):  # A service key holds the CA itself, and libpq needs a file.
            file = Path(cleanup.enter_context(TemporaryDirectory())) / "ca.pem"
            file.write_text(certificate, encoding="utf-8")
            options["sslrootcert"] = str(file)
        connection = LimitedConnection.connect(**options)
    connection.link = socket.socket(fileno=socket.dup(connection.fileno()))
    connection.cursor_factory, connection.server_cursor_factory = LimitedCursor, LimitedServerCursor
    for name in ("timestamptz", "timestamp", "date", "interval"):
        connection.adapters.register_loader(name, TimeOrText)
    return connection
