"""SQLite."""

import os
import sqlite3
from datetime import datetime
from pathlib import Path
from time import monotonic

from sqlalchemy import URL, Connection, Engine, NullPool, case, create_engine, event, func

from unjam.base.errors import UnjamError
from unjam.base.text import excerpt
from unjam.stores.sql.backends.backend import TOO_SLOW, Backend, EngineOptions
from unjam.stores.sql.backends.time_limits import STATEMENT_SECONDS
from unjam.stores.sql.expressions import Expression, constant
from unjam.stores.sql.times import iso_text

LOCK_SECONDS, OWN_LOCK_SECONDS = 5, 30
STEPS_BETWEEN_CHECKS = 100_000
JULIAN_DAY_OF_EPOCH = 2440587.5
LOCKED = "the database is locked by another process; try again when its transaction is over"
ERRORS = {
    "SQLITE_BUSY": LOCKED,
    "SQLITE_LOCKED": LOCKED,
    "SQLITE_INTERRUPT": TOO_SLOW,
    "SQLITE_NOTADB": "{path} is not a SQLite database",
    "SQLITE_CORRUPT": "{path} is damaged",
    "SQLITE_READONLY": "no permission to write {path}, or its folder, where SQLite keeps its journal",
    "SQLITE_CANTOPEN": "no permission to open {path}, or its -wal and -shm files",
}


def limit_time(connection: sqlite3.Connection) -> None:
    """Makes SQLite interrupt the next statement if it takes too long, as the servers do."""
    deadline = monotonic() + STATEMENT_SECONDS
    connection.set_progress_handler(lambda: monotonic() > deadline, STEPS_BETWEEN_CHECKS)


class SQLite(Backend):
    schemes, driver = ("sqlite",), "sqlite+pysqlite"
    has_schemas = False
    name_quote = "`"  # It would take an unknown name in double quotes for a string.
    catalog_query = "SELECT NULL, name, type = 'view', 1 FROM sqlite_master WHERE type IN ('table', 'view')"

    def read_url(self, text: str) -> tuple[URL, str | None]:
        path = text.partition("://")[2].partition("?")[0]
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise UnjamError("a SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute.db")
        return URL.create(self.driver, database=str(Path(path[1:]).expanduser().absolute())), None

    def engine(self, url: URL, options: EngineOptions) -> Engine:
        def connect() -> sqlite3.Connection:
            # A read-only connection cannot remove the -wal and -shm files that it makes where there are none.
            has_log = os.path.lexists(f"{url.database}-wal")
            mode = ("ro" if has_log else "rw") if options.read_only else "rwc" if options.may_create else "rw"
            uri = f"{Path(url.database or '').as_uri()}?mode={mode}"
            timeout = OWN_LOCK_SECONDS if options.is_own else LOCK_SECONDS
            connection = sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level="IMMEDIATE")
            connection.text_factory = lambda stored: stored.decode(errors="replace")
            connection.execute(f"PRAGMA query_only = {options.read_only}")
            if options.is_own:
                connection.execute("PRAGMA synchronous = EXTRA")
            return connection

        engine = create_engine(url, creator=connect, poolclass=NullPool, hide_parameters=True)
        if options.read_only and not options.is_own:
            event.listen(engine, "before_cursor_execute", lambda _, cursor, *__: limit_time(cursor.connection))
        return engine

    def exists(self, url: URL) -> bool:
        return os.access(url.database or "", os.F_OK)

    def begin_reading(self, connection: Connection) -> None:
        """Does nothing: each statement is its own transaction, so that no lock is kept."""

    def hold_snapshot(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_writing(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def explain(self, error: BaseException, url: URL) -> UnjamError:
        code, path = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2]), Path(url.database or "")
        try:
            if path.is_dir():
                return UnjamError(f"{path} is a folder, not a SQLite file")
            if not path.is_file():
                return UnjamError(f"there is no SQLite file {path}")
        except OSError as problem:
            return UnjamError(f"{path}: {problem.strerror}")
        return UnjamError(ERRORS[code].format(path=path) if code in ERRORS else f"{path}: {excerpt(str(error))}")

    def stored(self, moment: datetime) -> str:
        return iso_text(moment)

    def json_member(self, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
        path = constant(f"$.{key}")
        is_text = func.json_type(document, path) == "text"
        return case((func.json_valid(document), case((is_text, func.json_extract(document, path)))))

    def unix_seconds(self, time: Expression, sample: object) -> Expression:
        return func.round((func.julianday(time) - JULIAN_DAY_OF_EPOCH) * 86_400, 3)
