"""A PyMySQL connection in UTC, which tells a server that is working on a long query from one that has gone silent."""

import socket
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from select import select
from time import monotonic
from typing import Any

import pymysql
from pymysql import converters
from pymysql.constants import CLIENT, CR, FIELD_TYPE

QUIET_SECONDS = 3
CONNECT_SECONDS = 4
STATEMENT_SECONDS = 60
TOO_MANY_CONNECTIONS = (1040, 1203, 1226)
# In strict mode a value that does not fit its column is an error, where it would be cut short.
SETTINGS = (
    "time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
    "lock_wait_timeout = 3, innodb_lock_wait_timeout = 3, wait_timeout = 30"
)
IS_AT_WORK = """
SELECT 1 FROM information_schema.processlist
WHERE id = %s AND (command <> 'Sleep' OR time < 1)
  AND COALESCE(state, '') NOT IN ('Sending to client', 'Writing to net')
"""


def read_timestamp(text: str) -> object:
    """A TIMESTAMP is a moment, given in the session's zone. A DATETIME has no zone."""
    value = converters.convert_datetime(text)
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


def write_datetime(value: datetime, mapping: Any = None) -> str:
    return converters.escape_datetime(value.astimezone(UTC) if value.tzinfo else value)


CONVERSIONS: Any = converters.conversions | {FIELD_TYPE.TIMESTAMP: read_timestamp, datetime: write_datetime}


class Silence(pymysql.OperationalError):
    pass


class WatchfulConnection(pymysql.Connection):
    """PyMySQL's own timeout ends the connection. After a few quiet seconds, this asks on a second what goes on."""

    is_at_work: Callable[[], bool] = staticmethod(lambda: False)
    _sock: socket.socket

    def __init__(self, **options: Any) -> None:
        self.received = bytearray()
        super().__init__(**options)

    def _read_bytes(self, count: int) -> bytes:
        began = monotonic()
        try:
            while len(self.received) < count:
                self.receive(began)
        except BaseException:
            self._force_close()  # type: ignore[attr-defined]
            raise
        data = bytes(self.received[:count])
        del self.received[:count]
        return data

    def receive(self, began: float) -> None:
        try:
            if not (more := self._sock.recv(1 << 16)):
                raise ConnectionResetError
            self.received += more
        except TimeoutError:
            is_given_up = monotonic() - began > 2 * STATEMENT_SECONDS or not self.is_at_work()
            if is_given_up and not select([self._sock], [], [], 0)[0]:  # It may have answered while it was asked about.
                raise Silence(CR.CR_SERVER_LOST, "no answer") from None
        except OSError as error:
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, str(error)) from None


def connect(options: dict[str, Any], *, read_only: bool) -> WatchfulConnection:
    connection = opened(options)
    connection.is_at_work = lambda: is_at_work(options, connection.thread_id())  # type: ignore[no-untyped-call]
    is_mariadb = "mariadb" in connection.get_server_info().lower()
    limit = (
        f"max_statement_time = {STATEMENT_SECONDS}" if is_mariadb else f"max_execution_time = {STATEMENT_SECONDS}000"
    )
    connection.query(f"SET SESSION {SETTINGS}, {limit}")
    # A second look, or one after waiting for a lock, must see what is new.
    connection.query(f"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED{', READ ONLY' if read_only else ''}")
    return connection


def opened(options: dict[str, Any]) -> WatchfulConnection:
    timeouts = {"connect_timeout": CONNECT_SECONDS, "read_timeout": QUIET_SECONDS, "write_timeout": QUIET_SECONDS}
    fixed = {"charset": "utf8mb4", "conv": CONVERSIONS, "client_flag": CLIENT.FOUND_ROWS, "program_name": "unjam"}
    try:
        tls = {"ssl": options["ssl"].context()} if "ssl" in options else {}
    except OSError as error:
        raise pymysql.OperationalError(0, f"a TLS file of the URL cannot be used: {error.strerror}") from None
    return WatchfulConnection(**timeouts | fixed | options | tls)


def is_at_work(options: dict[str, Any], thread: int) -> bool:
    try:
        with closing(opened(options | {"connect_timeout": 2, "read_timeout": 2})) as second:
            return bool(second.cursor().execute(IS_AT_WORK, (thread,)))
    except pymysql.Error as error:
        return error.args[0] in TOO_MANY_CONNECTIONS  # A full server is still a live one.
