"""Opens a PyMySQL connection that works in UTC and has time limits."""

import socket
from datetime import UTC, datetime
from typing import Any

import pymysql
from pymysql import converters
from pymysql.constants import CLIENT, CR, FIELD_TYPE
from pymysql.cursors import Cursor
from sqlalchemy import URL

from unjam.stores.sql.backends import time_limits
from unjam.stores.sql.backends.mysql_options import driver_options
from unjam.stores.sql.backends.time_limits import CONNECT_SECONDS, STATEMENT_SECONDS, limited, within

# In strict mode, a value that does not fit its column is an error. Otherwise it would be cut short.
SETTINGS = (
    "time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
    "lock_wait_timeout = 3, innodb_lock_wait_timeout = 3, wait_timeout = 30"
)
TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": time_limits.KEEPALIVE_IDLE,
    "TCP_KEEPINTVL": time_limits.KEEPALIVE_INTERVAL,
    "TCP_KEEPCNT": time_limits.KEEPALIVE_COUNT,
    "TCP_USER_TIMEOUT": time_limits.UNACKNOWLEDGED_MS,
}


def read_timestamp(text: str) -> object:
    """Reads a TIMESTAMP, which the server gives in the session's zone. A DATETIME has no zone."""
    value = converters.convert_datetime(text)
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


def write_datetime(value: datetime, mapping: Any = None) -> str:
    return converters.escape_datetime(value.astimezone(UTC) if value.tzinfo else value)


CONVERSIONS: Any = converters.conversions | {FIELD_TYPE.TIMESTAMP: read_timestamp, datetime: write_datetime}


class LimitedCursor(Cursor):
    execute = limited(Cursor.execute)


class LimitedConnection(pymysql.Connection):
    link: socket.socket | None = None  # A Unix socket has none: PyMySQL's own timeout is enough there.
    commit = limited(pymysql.Connection.commit)
    rollback = limited(pymysql.Connection.rollback)

    def connect_over_tcp(self) -> None:
        self.link = link = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in TCP_OPTIONS.items():
            if hasattr(socket, name):  # Not every system has them all.
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        try:
            within(2 * CONNECT_SECONDS, link, lambda: self.connect(link.dup()))
        except BaseException:
            link.close()
            raise

    def close(self) -> None:
        if self.link:
            self.link.close()
        super().close()


def connect(url: URL, *, read_only: bool) -> LimitedConnection:
    options = driver_options({name: values[-1] for name, values in url.normalized_query.items()})
    try:
        tls = {"ssl": options["ssl"].context()} if "ssl" in options else {}
    except OSError as error:
        raise pymysql.OperationalError(0, f"a TLS file of the URL cannot be used: {error.strerror}") from None
    connection = LimitedConnection(
        host=url.host,
        port=url.port or 0,
        user=url.username,
        password=(url.password or "").encode(),
        database=url.database or None,
        charset="utf8mb4",
        conv=CONVERSIONS,
        cursorclass=LimitedCursor,
        client_flag=CLIENT.FOUND_ROWS,
        program_name="unjam",
        read_timeout=time_limits.REPLY_SECONDS,
        defer_connect=True,
        **options | tls,
    )
    try:
        connection.connect() if options["unix_socket"] else connection.connect_over_tcp()
    except OSError as error:
        raise pymysql.OperationalError(CR.CR_CONN_HOST_ERROR, error.strerror or str(error)) from None
    is_mariadb = "mariadb" in connection.get_server_info().lower()
    limit = (
        f"max_statement_time = {STATEMENT_SECONDS}" if is_mariadb else f"max_execution_time = {STATEMENT_SECONDS}000"
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SET SESSION {SETTINGS}, {limit}")
        # A second read, or one after waiting for a lock, must see new rows.
        cursor.execute(f"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED{', READ ONLY' if read_only else ''}")
    return connection
