"""Opens the database that holds unjam's state."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import SQLAlchemyError

from unjam.errors import UnjamError
from unjam.state.location import may_have_state, state_location
from unjam.state.migrations import migrate, version_of
from unjam.text import excerpt
from unjam.urls import mask

LOCK_SECONDS = 30
CONNECT_SECONDS = 5
OWNER_ONLY = 0o600


class StateError(UnjamError):
    """unjam's own state cannot be read or written."""


@contextmanager
def state_errors() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        reason = getattr(error, "orig", None) or getattr(error, "strerror", None) or error
        where = mask(str(state_location()))
        raise StateError(f"cannot use the journal at {where} (UNJAM_STATE): {excerpt(str(reason))}") from None


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    with state_errors(), engine.begin() as connection:
        yield connection


def open_state() -> Engine:
    """Creates the state if there is none, and brings its schema up to date."""
    location = state_location()
    with state_errors():
        if isinstance(location, Path):
            create_privately(location)
        engine = engine_for(location, read_only=False)
        migrate(engine)
        if isinstance(location, Path) and location.stat().st_mode & 0o077:
            location.chmod(OWNER_ONLY)
    return engine


def existing_state() -> Engine | None:
    """For reading only, and None if there is no state yet. Its schema may be older than this release's."""
    if not may_have_state():
        return None
    with state_errors():
        engine = engine_for(state_location(), read_only=True)
        with engine.connect() as connection:
            return engine if version_of(connection) else None


def create_privately(path: Path) -> None:
    """SQLite gives the files that it keeps beside a database the database's own permissions."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, OWNER_ONLY))


def engine_for(location: Path | str, *, read_only: bool) -> Engine:
    return sqlite_engine(location, read_only) if isinstance(location, Path) else postgres_engine(location, read_only)


def sqlite_engine(path: Path, read_only: bool) -> Engine:
    """Not in WAL mode, in which a reader creates files and a network disk is unsafe."""

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw", LOCK_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False, uri=True
        )
        connection.execute("PRAGMA query_only = ON" if read_only else "PRAGMA synchronous = EXTRA")
        return connection

    return create_engine(URL.create("sqlite"), creator=connect, poolclass=NullPool, hide_parameters=True)


def postgres_engine(location: str, read_only: bool) -> Engine:
    try:
        url = make_url(location).set(drivername="postgresql+psycopg")
        url = url.update_query_dict({"connect_timeout": url.query.get("connect_timeout", str(CONNECT_SECONDS))})
        if "@" in (url.host or ""):
            raise ValueError("an unescaped password")
        if read_only:
            options = {"postgresql_readonly": True}
            return create_engine(url, poolclass=NullPool, hide_parameters=True, execution_options=options)
        return create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except ImportError:
        raise StateError("a state on PostgreSQL needs its driver: pip install 'unjam[postgres]'") from None
    except ValueError:
        raise StateError("UNJAM_STATE is malformed: percent-encode any @ / ? # in its password") from None
