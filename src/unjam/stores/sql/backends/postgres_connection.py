"""A psycopg connection that tells a server which is working on a long query from one which has gone silent."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader

QUIET_SECONDS = 3
FEWEST_PACKETS = 6  # In that time. Fewer are a trickle, which is no better than silence.
CONNECT_SECONDS = 4
STATEMENT_SECONDS = 60
# Local to the transaction, so that nothing stays behind on a pooler's connection. Without row security a policy
# makes the query fail, where it would otherwise hide rows. Few rows come of any query, whatever the planner expects.
SETTINGS = {
    "transaction_isolation": "read committed",  # A second look, or one after waiting for a lock, must see what is new.
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "statement_timeout": f"{STATEMENT_SECONDS}s",
    "idle_in_transaction_session_timeout": "30s",
    "row_security": "off",
    "parallel_tuple_cost": "0",
    "jit": "off",
}
IS_AT_WORK = """
SELECT EXISTS (
  SELECT FROM pg_stat_activity
  WHERE application_name = %s AND pid <> pg_backend_pid() AND wait_event IS DISTINCT FROM 'ClientWrite'
    AND (state = 'active' OR state_change > clock_timestamp() - interval '1 second'))
"""


def settings(*, lock_seconds: int, read_only: bool) -> str:
    """The statements that begin each transaction."""
    wanted = SETTINGS | {"lock_timeout": f"{lock_seconds}s"} | ({"transaction_read_only": "on"} if read_only else {})
    return "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in wanted.items())


class Silence(psycopg.OperationalError):
    pass


class TimeOrText(Loader):
    """Gives a time that Python cannot hold, such as `infinity`, as its text. psycopg would fail the whole query."""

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


class WatchfulConnection(psycopg.Connection[Any]):
    """libpq has no timeout for a reply. After a few quiet seconds, this asks on a second connection what goes on."""

    is_at_work: Callable[[], bool] = staticmethod(lambda: False)

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self.watched(gen), *args, **options)

    def watched(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        began = heard = monotonic()
        packets = 0
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted  # psycopg answers ten times a second, with nothing if the socket is quiet.
                packets += bool(ready)
                if packets >= FEWEST_PACKETS:
                    heard, packets = monotonic(), 0
                elif monotonic() - heard > QUIET_SECONDS:
                    if monotonic() - began > 2 * STATEMENT_SECONDS or not self.is_at_work():
                        self.close()
                        raise Silence
                    heard, packets = monotonic(), 0
                wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value


def connect(options: dict[str, Any]) -> WatchfulConnection:
    options = {"connect_timeout": CONNECT_SECONDS, "application_name": f"unjam {token_hex(4)}", **options}
    connection = opened(options)
    connection.is_at_work = lambda: is_at_work(options)
    for name in ("timestamptz", "timestamp", "date", "interval"):
        connection.adapters.register_loader(name, TimeOrText)
    return connection


def opened(options: dict[str, Any]) -> WatchfulConnection:
    options = {**options, "prepare_threshold": None, "client_encoding": "utf8"}
    with ExitStack() as cleanup:
        if certificate := options.pop("truststore", None):  # A service key holds the CA itself; libpq wants a file.
            file = Path(cleanup.enter_context(TemporaryDirectory())) / "ca.pem"
            file.write_text(certificate, encoding="utf-8")
            options["sslrootcert"] = str(file)
        try:
            return WatchfulConnection.connect(**options)
        except psycopg.errors.ConnectionTimeout:
            raise Silence from None


def is_at_work(options: dict[str, Any]) -> bool:
    try:
        with closing(opened(options | {"connect_timeout": 2, "autocommit": True})) as second:
            return bool(second.execute(IS_AT_WORK, (options["application_name"],)).fetchall()[0][0])
    except psycopg.Error as error:
        return "too many" in str(error) or "slots are reserved" in str(error)  # A full server is still a live one.
