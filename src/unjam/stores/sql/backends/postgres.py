"""PostgreSQL."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, NullPool, Row, case, create_engine, event, func, literal_column, select
from sqlalchemy.types import Boolean, DateTime, Text

from unjam.base.address import POSTGRES_PORT
from unjam.base.errors import UnjamError
from unjam.base.urls import parts_of
from unjam.stores.sql.backends.backend import LOCKED, READ_ONLY, Backend, EngineOptions, place_of
from unjam.stores.sql.backends.postgres_options import libpq_options
from unjam.stores.sql.expressions import Expression, Query, constant

LOCK_SECONDS, OWN_LOCK_SECONDS = 3, 30
DEEPEST_JSON = 8
JSON_STRING = r'(?:[^"\\]|\\.)*'
ERRORS = {"55P03": LOCKED, "25006": READ_ONLY}
WAYS_TO_TRUST = (
    "give its CA as sslrootcert=FILE, or skip the check with sslmode=no-verify, "
    "which lets anyone on the network pretend to be the server"
)
# How libpq begins, once for each address that it has tried.
ATTEMPT = re.compile(r"connection (?:is bad|failed): |connection to server .*? failed: |(?:FATAL|ERROR): +")


class Postgres(Backend):
    schemes, driver, extra = ("postgresql", "postgres"), "postgresql+psycopg", "postgres"
    clock = "clock_timestamp()"
    # A row's xmax names the transaction that has locked it, and a live transaction holds a lock on its own id.
    is_row_locked = literal_column(
        "(xmax IN (SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid' AND granted))"
    )
    catalog_query = """
        SELECT nspname, relname, relkind = 'v', pg_table_is_visible(pg_class.oid)
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v') AND NOT relispartition AND relpersistence <> 't'
          AND nspname NOT IN ('pg_catalog', 'information_schema')"""
    columns_query = """
        SELECT attname FROM pg_attribute
        JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = :schema AND relname = :name AND attnum > 0 AND NOT attisdropped"""

    def read_url(self, text: str) -> tuple[URL, str | None]:
        if (parts := parts_of(text)) and "," in (hosts := parts.place.partition("/")[0]) and ":" in hosts:
            # SQLAlchemy takes several servers with their ports only as options.
            each = [f"host={host if ':' in host else f'{host}:{POSTGRES_PORT}'}" for host in hosts.split(",")]
            text = str(parts._replace(place=parts.place.removeprefix(hosts), options=[*each, *parts.options]))
        url, schema = super().read_url(re.sub(r"(?<=[?&])ssl=?(?=&|$)", "ssl=true", text))  # JDBC needs no value.
        options = libpq_options(url.normalized_query)
        password = options.pop("password", (url.password,))[-1]  # Where `explain` looks for what to hide.
        pairs = [(name, value) for name, values in options.items() for value in values]
        return url.set(password=password, query={}).update_query_pairs(pairs), schema

    def engine(self, url: URL, options: EngineOptions) -> Engine:
        from unjam.stores.sql.backends.postgres_connection import connect, settings

        pooling: dict[str, Any] = {"poolclass": NullPool}
        if options.is_own and not options.read_only:
            pooling = {"pool_pre_ping": True}
        engine = create_engine(url, use_native_hstore=False, hide_parameters=True, **pooling)
        begin = settings(lock_seconds=OWN_LOCK_SECONDS if options.is_own else LOCK_SECONDS, read_only=options.read_only)
        event.listen(engine, "do_connect", lambda _dialect, _record, _arguments, given: connect(given))
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
        return engine

    def begin_reading(self, connection: Connection) -> None:
        """Does nothing, since its engine begins every transaction as read-only."""

    def take_lock(self, connection: Connection, number: int) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(number)))

    def explain(self, error: BaseException, url: URL) -> UnjamError:
        if "certificate verify failed" in str(error):
            return UnjamError(f"the certificate of {place_of(url)} is not trusted: {WAYS_TO_TRUST}")
        known = ERRORS.get(getattr(error, "sqlstate", None) or "")
        return UnjamError(known) if known else super().explain(error, url)

    def message_of(self, error: BaseException) -> str:
        return ATTEMPT.sub("", super().message_of(error))

    def is_replica(self, connection: Connection) -> bool:
        return bool(connection.scalar(select(func.pg_is_in_recovery())))

    def groups(self, connection: Connection, query: Query) -> Sequence[Row[Any]]:
        """Runs it without sorting. The planner cannot know that a million texts fall into a few groups."""
        connection.exec_driver_sql("SET LOCAL enable_sort = off")
        groups = connection.execute(query).all()
        connection.exec_driver_sql("SET LOCAL enable_sort = on")
        return groups

    def beginning(self, text: Expression) -> Expression:
        return super().beginning(text.cast(Text))

    def ending(self, text: Expression) -> Expression:
        return super().ending(text.cast(Text))

    def json_member(self, document: Expression, key: str, *, comes_first: bool = False) -> Expression:
        return searched_for(key, document.cast(Text), comes_first)

    def member_text(self, found: object) -> str | None:
        try:
            return None if found is None else msgspec.json.decode(f'"{found}"', type=str) or None
        except msgspec.DecodeError:
            return str(found)

    def unix_seconds(self, time: Expression, sample: object) -> Expression:
        if isinstance(sample, str):
            looks_like_one = constant(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d")  # An empty text would fail the whole query.
            time = case((time.cast(Text).regexp_match(looks_like_one), time.cast(DateTime(timezone=True))))
        return func.date_part(literal_column("'epoch'"), time)


def searched_for(key: str, document: Expression, comes_first: bool) -> Expression:
    """Selects a JSON member by searching the text. Before PostgreSQL 16, parsing one broken document fails the query.

    Splitting works for what JavaScript, Python and PostgreSQL write. The much slower pattern handles the rest.
    """
    inner = f'(?:[^"{{}}]|"{JSON_STRING}")*'
    for _ in range(DEEPEST_JSON):
        inner = rf'(?:[^"{{}}]|"{JSON_STRING}"|\{{{inner}\}})*'
    member = func.substring(document, constant(rf'^\s*\{{{inner}"{key}"\s*:\s*"({JSON_STRING})"'))
    matched = case((document.regexp_match(constant(r"^\s*\{.*\}\s*$")), member))
    rests = [func.split_part(document, constant(f'"{key}":{gap}"'), constant(2)) for gap in ("", " ")]
    splits = [func.split_part(rest, constant('"'), constant(1)) for rest in rests]
    # As bytes, since finding the last character of a text means decoding all of it.
    last_byte = func.get_byte(func.textsend(document), func.octet_length(document) - constant(1))
    has_it_twice = func.split_part(document, constant(f'"{key}":'), constant(3)) != constant("")
    is_nested = ~func.starts_with(document, constant(f'{{"{key}"'), type_=Boolean) & has_it_twice
    return case(
        (~func.starts_with(document, constant("{"), type_=Boolean), matched),
        (last_byte != constant(ord("}")), matched),
        *([] if comes_first else [(is_nested, matched)]),
        *((func.right(split, constant(1)).not_in([constant(""), constant("\\")]), split) for split in splits),
        else_=matched,
    )
