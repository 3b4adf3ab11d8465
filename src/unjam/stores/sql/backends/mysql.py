"""MySQL and MariaDB. Their databases count as schemas."""

import re
from functools import partial
from typing import Any

from sqlalchemy import CHAR, URL, Connection, Engine, NullPool, case, cast, create_engine, func, literal_column, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql import table

from unjam.base.errors import ConnectionLost, Refused, UnjamError
from unjam.base.text import excerpt
from unjam.stores.sql.backends.backend import LOCKED, READ_ONLY, TOO_SLOW, Backend, Denied, EngineOptions, place_of
from unjam.stores.sql.backends.mysql_options import driver_options
from unjam.stores.sql.expressions import Expression, constant

LOCK_SECONDS = 30
LONGEST_NAME = 500  # Longer texts would be grouped on disk.
ERRORS = {1205: LOCKED, 1290: READ_ONLY, 1792: READ_ONLY, 1836: READ_ONLY, 1969: TOO_SLOW, 3024: TOO_SLOW}
DENIED, LOST = (1142, 1143), (1053, 1927, 2006, 2013, 4031)
ATTEMPT = re.compile(r"^Can't connect to MySQL server on .*? \((?:\[Errno -?\d+\] )?(.*)\)$")


class MySQL(Backend):
    schemes, driver, extra = ("mysql", "mariadb"), "mysql+pymysql", "mysql"
    schemas_are_databases = True
    clock = "UTC_TIMESTAMP(6)"
    length_function = "char_length"
    name_quote = "`"
    catalog_query = """
        SELECT table_schema, table_name, table_type = 'VIEW', BINARY table_schema <=> BINARY DATABASE()
        FROM information_schema.tables
        WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"""

    def read_url(self, text: str) -> tuple[URL, str | None]:
        url, schema = super().read_url(text)
        given = {name: values[-1] for name, values in url.normalized_query.items()}
        url = url.set(username=given.pop("user", url.username), password=given.pop("password", url.password))
        driver_options(given)  # Refuses a wrong option before anything is connected.
        return url.set(query=given), schema

    def engine(self, url: URL, options: EngineOptions) -> Engine:
        from unjam.stores.sql.backends.mysql_connection import connect

        creator = partial(connect, url, read_only=options.read_only)
        return create_engine(url.set(query={}), creator=creator, poolclass=NullPool, hide_parameters=True)

    def begin_reading(self, connection: Connection) -> None:
        """Does nothing, since the whole session is read-only."""

    def take_lock(self, connection: Connection, number: int) -> None:
        """Takes a lock that lasts as long as the connection, since CREATE TABLE ends a transaction."""
        if not connection.scalar(select(func.get_lock(f"unjam {number}", LOCK_SECONDS))):
            raise Refused(LOCKED)

    def explain(self, error: BaseException, url: URL) -> UnjamError:
        code = error.args[0] if error.args else None
        if code in LOST and "timed out" not in self.message_of(error):
            return ConnectionLost(f"the connection to {place_of(url)} was lost")
        if code in DENIED:
            return Denied(excerpt(self.message_of(error)))
        return UnjamError(ERRORS[code]) if code in ERRORS else super().explain(error, url)

    def message_of(self, error: BaseException) -> str:
        return ATTEMPT.sub(r"\1", str(error.args[-1] if error.args else error).strip().partition("\n")[0])

    def is_replica(self, connection: Connection) -> bool:
        flags = connection.exec_driver_sql("SELECT @@global.read_only, @@global.innodb_read_only").one()
        return any(str(flag) not in ("0", "OFF") for flag in flags)

    def hides_tables(self, connection: Connection, schema: str | None) -> bool:
        """Asks for a table that does not exist. Only a user who may read the whole database is told that."""
        try:
            connection.execute(select(1).select_from(table("unjam_no_such_table", schema=schema)))
        except DBAPIError as error:
            if error.connection_invalidated:
                raise
            return isinstance(self.explain(error.orig or error, connection.engine.url), Denied)
        return False

    def exactly(self, text: Expression) -> Expression:
        return cast(text, CHAR(LONGEST_NAME)).collate("utf8mb4_bin")

    def json_member(self, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
        member = func.json_extract(document, constant(f"$.{key}"))
        text: Any = case((func.json_type(member) == constant("STRING"), func.json_unquote(member)))
        return case((func.json_valid(document) == constant(1), text))

    def unix_seconds(self, time: Expression, sample: object) -> Expression:
        microseconds = func.timestampdiff(literal_column("MICROSECOND"), constant("1970-01-01"), time)
        return microseconds * literal_column("0.000001")
