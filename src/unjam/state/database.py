"""Opens the database that holds unjam's state."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Executable, Row
from sqlalchemy.exc import SQLAlchemyError

from unjam.base.errors import UnjamError
from unjam.base.text import excerpt
from unjam.base.urls import mask_word
from unjam.state.location import may_have_state, state_location
from unjam.state.migrations import MIGRATIONS
from unjam.stores.sql.database import Database
from unjam.stores.sql.tables import Catalog

OWNER_ONLY = 0o600


class StateError(UnjamError):
    """unjam's own state cannot be read or written."""


@contextmanager
def state_errors() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        reason = getattr(error, "orig", None) or getattr(error, "strerror", None) or error
        where = mask_word(str(state_location()))
        raise StateError(f"cannot use the journal at {where} (UNJAM_STATE): {excerpt(str(reason))}") from None


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    with state_errors(), engine.begin() as connection:
        yield connection


def fetch(engine: Engine, query: Executable) -> Sequence[Row[*tuple[Any, ...]]]:
    """Returns the rows of one statement, which is a transaction of its own."""
    with transaction(engine) as connection:
        return connection.execute(query).all()


def open_state() -> Engine:
    """Creates the state if there is none, and brings its schema up to date."""
    location = state_location()
    with state_errors():
        if isinstance(location, Path):
            create_privately(location)
        database = database_at(location)
        if version_of(database.writer) < len(MIGRATIONS.steps):
            with database.writer.begin() as connection:
                database.backend.begin_writing(connection)
                MIGRATIONS.run(connection)
        if isinstance(location, Path) and location.stat().st_mode & 0o077:
            location.chmod(OWNER_ONLY)
    return database.writer


def existing_state() -> Engine | None:
    """Opens the state for reading, or returns None if there is none. Its schema may be older than this release's."""
    if not may_have_state():
        return None
    with state_errors():
        engine = database_at(state_location()).reader
        return engine if version_of(engine) else None


def version_of(engine: Engine) -> int:
    with engine.connect() as connection:
        return MIGRATIONS.version(connection, Catalog(connection, None))


def create_privately(path: Path) -> None:
    """Creates the file for its owner alone. SQLite gives the files beside it the same permissions."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, OWNER_ONLY))


def database_at(location: Path | str) -> Database:
    """Returns the state's database. SQLite is not in WAL mode, where readers create files and NFS is unsafe."""
    try:
        database = Database("sqlite:///state" if isinstance(location, Path) else location, is_own=True)
    except UnjamError:
        raise StateError("UNJAM_STATE is malformed: percent-encode any @ / ? # in its password") from None
    if database.schema:
        raise StateError("UNJAM_STATE takes no schema: name it with ?options=-csearch_path%3DNAME")
    if isinstance(location, Path):  # A path may hold what a URL may not.
        database.url = database.url.set(database=str(location))
    return database
