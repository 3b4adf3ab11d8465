"""One class for each kind of SQL database."""

from sqlalchemy import Connection

from unjam.base.errors import UnjamError
from unjam.base.urls import scheme_of
from unjam.stores.sql.backends.backend import Backend, EngineOptions
from unjam.stores.sql.backends.hana import Hana
from unjam.stores.sql.backends.mysql import MySQL
from unjam.stores.sql.backends.postgres import Postgres
from unjam.stores.sql.backends.sqlite import SQLite

__all__ = ["Backend", "EngineOptions", "backend_for", "backend_of"]

BACKENDS = {scheme: backend for backend in (SQLite(), Postgres(), MySQL(), Hana()) for scheme in backend.schemes}


def backend_for(url: str) -> Backend:
    if scheme_of(url) not in BACKENDS:
        raise UnjamError("not a SQL URL: start it with sqlite:///, postgresql://, mysql:// or hana://")
    return BACKENDS[scheme_of(url)]


def backend_of(connection: Connection) -> Backend:
    return BACKENDS[connection.dialect.name]
