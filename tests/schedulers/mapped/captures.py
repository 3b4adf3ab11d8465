"""Keeps the rows that a real scheduler wrote on PostgreSQL, and loads them with the clock set back to that moment.

`RECORD=1 pytest --all-releases tests/schedulers/mapped` writes the captures anew.
"""

import os
from datetime import datetime, timedelta
from pathlib import Path

import psycopg
from psycopg import sql

CAPTURES = Path(__file__).with_name("captures")
COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod),
  (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = atttypid)
FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


def record(url, name, tables, without=()):
    """Under RECORD=1, writes the tables or views to captures/NAME.sql. The columns in `without` are left NULL."""
    if os.environ.get("RECORD"):
        with psycopg.connect(url, options="-c TimeZone=UTC") as database:
            database.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            now = database.execute("SELECT now()").fetchone()[0]
            statements = dict.fromkeys(line for table in tables for line in statements_of(database, table, without))
        CAPTURES.mkdir(exist_ok=True)
        (CAPTURES / f"{name}.sql").write_text("\n".join((f"-- captured {now.isoformat()}", *statements, "")))


def statements_of(database, table, without):
    columns = database.execute(COLUMNS, [table]).fetchall()
    if "." in table:
        yield f"CREATE SCHEMA IF NOT EXISTS {table.partition('.')[0]};"
    for _, kind, labels in columns:
        if labels:
            yield f"CREATE TYPE {kind} AS ENUM ({', '.join(map(sql.quote, labels))});"
    yield f"CREATE TABLE {table} (" + ", ".join(f'"{name}" {kind}' for name, kind, _ in columns) + ");"
    values = ", ".join("NULL" if name in without else f'"{name}"::text' for name, *_ in columns)
    for row in database.execute(f"SELECT {values} FROM {table}"):
        yield f"INSERT INTO {table} VALUES ({', '.join(sql.quote(value).strip() for value in row)});"


def load(url, name, later=timedelta()):
    """Loads a capture into an empty database, whose clock then stands at its moment or so much `later`."""
    text = (CAPTURES / f"{name}.sql").read_text()
    with psycopg.connect(url) as database:
        database.execute(text)
    captured = datetime.fromisoformat(text.partition("\n")[0].removeprefix("-- captured "))
    set_clock(url, captured + later)
    return captured


def set_clock(url, moment):
    """Stops `now()` and `clock_timestamp()` at that moment, for new connections to this database."""
    with psycopg.connect(url) as database:
        database.execute(f'ALTER DATABASE "{database.info.dbname}" SET search_path = public, pg_catalog')
        for function in ("now", "clock_timestamp"):
            body = sql.quote(f"SELECT timestamptz '{moment.isoformat()}'")
            database.execute(
                f"CREATE OR REPLACE FUNCTION public.{function}() RETURNS timestamptz LANGUAGE sql AS {body}"
            )
