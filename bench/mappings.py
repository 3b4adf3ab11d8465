"""Scan each built-in mapping at two sizes, and print a Markdown table. Times are of whole processes."""

import argparse
import re
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import psycopg
import pymysql

from bench.mapping_rows import ROWS
from bench.measure import WrongAnswer, measure, require
from tests.schedulers.mapped.captures import CAPTURES
from tests.support.command import UNJAM
from tests.support.servers import MySQLServer, PostgresServer

RUNS_EACH = 100
HIGHEST_RATIO = 12
# Heartbeats age while the tables are filled.
FLAGS = ("--grace", "1h")
JOBS = """
CREATE TABLE bench_jobs AS
SELECT job, 'job-' || job AS name, job % 100 = 0 AS fails, last, to_char(last, 'FMMI FMHH24 * * *') AS cron
FROM generate_series(1, {}) job,
  LATERAL (SELECT date_trunc('minute', now()) - interval '3 h' - job % 600 * interval '1 min' AS last) ticks"""
RUNS = f"""
CREATE TABLE bench_runs AS
SELECT row_number() OVER (ORDER BY due) AS n, job, name, last, due, fails AND age < 3 AS failed
FROM bench_jobs, generate_series(0, {RUNS_EACH - 1}) age, LATERAL (SELECT last - age * interval '1 day' AS due) ticks"""
COLUMNS = """
SELECT column_name, udt_name FROM information_schema.columns
WHERE table_name = %s AND table_schema = 'public' ORDER BY ordinal_position"""
OTHER_TYPES = {"timestamptz": "datetime(6)", "timestamp": "datetime(6)", "uuid": "char(36)", "jsonb": "json"}
OTHER_TYPES |= {"bytea": "blob", "period": "text", "numeric": "decimal(15, 2)", "varchar": "varchar(255)"}


def connected(url):
    return psycopg.connect(url, autocommit=True, options="-c TimeZone=UTC")


@contextmanager
def template(server, size):
    """Yields the name of a database that has the jobs and their runs, for each mapping to copy."""
    with server.database() as url:
        with connected(url) as database:
            database.execute(JOBS.format(size))
            database.execute(RUNS)
        yield url.rpartition("/")[2]


@contextmanager
def filled(server, template, rows):
    """Yields the URL of a database with the scheduler's tables, and its jobs' patterns."""
    server.execute(f"CREATE DATABASE filled TEMPLATE {template}")
    try:
        with connected(url := f"{server.url}/filled") as database:
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {rows.schema}; SET search_path = {rows.schema}, public")
            capture = (CAPTURES / f"{rows.capture}.sql").read_text()
            for statement in re.findall(rf"(?m)^CREATE (?:TABLE|TYPE) (?:{rows.schema}\.)?\w+ .*", capture):
                database.execute(statement)
            for target, select in rows.inserts.items():
                database.execute(f"INSERT INTO {target} {select}")
            for index in rows.indexes:
                database.execute(f"CREATE INDEX ON {index}")
            patterns = database.execute("SELECT name, cron FROM bench_jobs").fetchall()
            database.execute("DROP TABLE bench_jobs, bench_runs")
            database.execute("VACUUM ANALYZE")
        yield url, patterns
    finally:
        server.execute("DROP DATABASE filled (FORCE)")


def copy_tables(url, target, mark, indexes):
    """Copies PostgreSQL's tables to the cursor of another database, whose parameters are written as `mark`."""
    with connected(url) as source:
        for (table,) in source.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall():
            columns = source.execute(COLUMNS, [table]).fetchall()
            definitions = ", ".join(f"`{name}` {OTHER_TYPES.get(kind, kind)}" for name, kind in columns)
            target.execute(f"CREATE TABLE {table} ({definitions})")
            casts = {"bool": "::int", "timestamptz": "::timestamp::text"}
            values = ", ".join(f'"{name}"{casts.get(kind, "::text")}' for name, kind in columns)
            rows = source.execute(f"SELECT {values} FROM {table}")
            while page := rows.fetchmany(10_000):
                target.executemany(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(columns))})", page)
    for number, index in enumerate(indexes):
        target.execute(f"CREATE INDEX index_{number} ON {index}")


@contextmanager
def on_sqlite(url, indexes):
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/app.db")) as database, database:
            copy_tables(url, database.cursor(), "?", indexes)
        yield f"sqlite:///{folder}/app.db"


@contextmanager
def on_mysql(server, url, indexes):
    with server.database() as copy:
        login = {"unix_socket": str(server.socket), "user": "root", "database": urlsplit(copy).path[1:]}
        with pymysql.connect(**login, autocommit=True, ssl_disabled=True) as database, database.cursor() as cursor:
            copy_tables(url, cursor, "%s", indexes)
            cursor.execute("SHOW TABLES")
            cursor.execute(f"ANALYZE TABLE {', '.join(name for (name,) in cursor.fetchall())}")
        yield copy


def timed(url, rows, patterns, repeats):
    """Returns the median time of a scan, after checking every job's status and the number of failed runs."""
    size, failing = len(patterns), len(patterns) // 100
    wanted = {"ok": size - failing, "failing": failing} if rows.shows_outcomes else {"unproved": size}
    jobs = "".join(f'jobs.{name}.cron = "{cron}"\n' for name, cron in patterns if rows.needs_patterns)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "unjam.toml").write_text(f'[sources.app]\nurl = "{url}"\n{jobs}')
        state = {"UNJAM_STATE": f"{folder}/state.db"}
        runs = [measure([UNJAM, "scan", "--json", *FLAGS], env=state, cwd=folder) for _ in range(repeats)]
    for run in runs:
        require(dict(Counter(job["status"] for job in run.output["jobs"])), wanted, "jobs by status")
        failures = [each for each in run.output["findings"] if each["kind"] == "exhausted-retries"]
        require(len(failures), wanted.get("failing", 0), "findings of failed runs")
    return median(run.seconds for run in runs)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.mappings", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ROWS)}; default: all")
    parser.add_argument("--size", type=int, default=10_000, help="schedules in the large store; default: 10,000")
    parser.add_argument("--runs", type=int, default=1, help="scans of each store; default: 1")
    parser.add_argument("--database", choices=("postgres", "mysql", "mariadb", "sqlite"), default="postgres")
    args = parser.parse_args()
    if unknown := set(args.names) - set(ROWS):
        parser.error(f"no mapping is named {', '.join(sorted(unknown))}")
    if args.size < 1000:
        parser.error("--size must be at least 1000")
    names = [name for name in args.names or ROWS if args.database == "postgres" or ROWS[name].is_portable]
    sizes = (args.size // 10, args.size)
    titles = [f"{size:,} schedules, {size * RUNS_EACH:,} runs" for size in sizes]
    print(f"| Mapping | {titles[0]} | {titles[1]} | Ratio |\n| --- | --- | --- | --- |", flush=True)
    with ExitStack() as stack:
        postgres = stack.enter_context(PostgresServer("wal_level=minimal", "max_wal_senders=0", "autovacuum=off"))
        mysql = stack.enter_context(MySQLServer(args.database)) if args.database in ("mysql", "mariadb") else None
        templates = [stack.enter_context(template(postgres, size)) for size in sizes]

        def seconds(rows, template):
            with filled(postgres, template, rows) as (url, patterns), ExitStack() as copy:
                if args.database != "postgres":
                    url = copy.enter_context(
                        on_mysql(mysql, url, rows.indexes) if mysql else on_sqlite(url, rows.indexes)
                    )
                return timed(url, rows, patterns, args.runs)

        all_right = True
        for name in names:
            try:
                small, large = (seconds(ROWS[name], each) for each in templates)
                is_linear = large / small <= HIGHEST_RATIO
                cells = f"{small:.2f} s | {large:.2f} s | {large / small:.1f}{'' if is_linear else ': TOO HIGH'}"
            except WrongAnswer as error:
                cells, is_linear = f"WRONG: {error}", False
            print(f"| {name} | {cells} |", flush=True)
            all_right &= is_linear
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
