"""A database with CAP's tables, spelled and typed as `cds deploy` makes them, for rows that no scene can stage."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import psycopg
import pymysql
from sqlalchemy import make_url

from tests.support.judging import a_source
from unjam.base.clock import parse_duration
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.state.database import open_state
from unjam.state.journal import Journal

OUTBOX, LOG, LAST_RUN = "cds_outbox_Messages", "ims_PipelineLog", "ims_JobLastRun"
TABLES = {
    OUTBOX: """ID varchar(36) PRIMARY KEY, timestamp {time}, target varchar(255), msg text, attempts integer DEFAULT 0,
        "partition" integer DEFAULT 0, lastError text, lastAttemptTimestamp {time}, status varchar(23),
        task varchar(255), appid varchar(255)""",
    LOG: """ID varchar(36) PRIMARY KEY, pipelineType varchar(20), status varchar(10), startedAt {time},
        finishedAt {time}, durationMs integer, initiator varchar(255), errorDetails text, metadata text""",
    LAST_RUN: "jobName varchar(100) PRIMARY KEY, lastSuccessAt {time}, lastErrorAt {time}, lastErrorMessage text",
}
SECRET = "IBAN-DE02120300000000202051"


def ago(duration):
    return datetime.now(UTC) - parse_duration(duration)


def ahead(duration):
    return datetime.now(UTC) + parse_duration(duration)


def message(event, data=None, **more):
    envelope = {"cds.internal.user": "anonymous", "service": "CronService", "context": {}, "event": event}
    return json.dumps(envelope | {"data": data or {"account": SECRET}} | more, separators=(",", ":"))


class Store:
    def __init__(self, url):
        self.url, self.is_sqlite, self.is_mysql = url, url.startswith("sqlite"), url.startswith(("mysql", "mariadb"))
        self.path = url.removeprefix("sqlite:///")

    def connect(self):
        if self.is_sqlite:
            connection = sqlite3.connect(self.path, isolation_level=None, timeout=30)
            connection.execute("PRAGMA synchronous = OFF")
            return connection
        if self.is_mysql:
            url, session = make_url(self.url), "SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES'"
            place = {"host": url.host, "port": url.port, "user": url.username, "database": url.database}
            return pymysql.connect(**place, autocommit=True, ssl_disabled=True, init_command=session)
        return psycopg.connect(self.url, autocommit=True, cursor_factory=psycopg.ClientCursor)

    def stored(self, value):
        if not isinstance(value, datetime):
            return value
        naive = value.astimezone(UTC).replace(tzinfo=None)
        return naive.isoformat(timespec="milliseconds") + "Z" if self.is_sqlite else naive

    def sql(self, statement, *values):
        with closing(self.connect()) as connection:
            statement = statement if self.is_sqlite else statement.replace("%", "%%").replace("?", "%s")
            cursor = connection.cursor()
            cursor.execute(statement, [self.stored(value) for value in values])
            return list(cursor.fetchall()) if cursor.description else []

    def deploy(self, *tables):
        time = "TIMESTAMP_TEXT" if self.is_sqlite else "datetime(6)" if self.is_mysql else "timestamp"
        for name in tables or TABLES:
            self.sql(f"CREATE TABLE {name} ({TABLES[name]})".format(time=time))
        return self

    def add(self, table, *rows):
        """The rows have the same keys."""
        for first in range(0, len(rows), 1000):
            page = rows[first : first + 1000]
            places = ", ".join([f"({', '.join('?' * len(page[0]))})"] * len(page))
            values = [value for row in page for value in row.values()]
            self.sql(f"INSERT INTO {table} ({', '.join(page[0])}) VALUES {places}", *values)

    def schedule(self, task, due, every=600_000, **columns):
        msg = message(f"cron.{task}", queue={"task": task, "every": every})
        return self.queue(None, due, **{"msg": msg, "task": task} | columns)[0]

    def queue(self, event, due, count=1, **columns):
        row = {"timestamp": due, "target": "queue", "msg": message(event)} | columns
        rows = [{"ID": str(uuid4())} | row for _ in range(count)]
        self.add(OUTBOX, *rows)
        return [row["ID"] for row in rows]

    def log(self, job, status, started, took=None, count=1, **columns):
        took = took and parse_duration(took)
        row = {"pipelineType": "SCHEDULED_JOB", "status": status, "startedAt": started}
        row |= {"finishedAt": took and started + took, "durationMs": took and took // timedelta(milliseconds=1)}
        row |= {"metadata": json.dumps({"jobName": job}, separators=(",", ":"))} | columns
        rows = [{"ID": str(uuid4())} | row for _ in range(count)]
        self.add(LOG, *rows)
        return [row["ID"] for row in rows]

    def dump(self, table):
        return self.sql(f"SELECT * FROM {table} ORDER BY 1")

    def session(self, **settings):
        return Session(a_source(self.url, **settings))

    def scan(self, *, watching=False, **settings):
        report = self.session(**settings).scan(watching=watching)
        assert report.sources[0].error is None, report.sources[0].error
        return report

    def error(self, **settings):
        return self.session(**settings).scan().sources[0].error

    def repair(self, kind, meanwhile=lambda: None, job=None, **settings):
        """Scans, lets something happen, and makes the repair of the one finding of that kind."""
        session = self.session(**settings)
        [finding] = [f for f in session.scan().findings if f.kind == kind and job in (None, f.job)]
        meanwhile()
        return Repairer(session, journal(), "tester").apply(finding)

    def undo(self, entry, **settings):
        return Repairer(self.session(**settings), journal(), "tester").undo(entry.id)


def journal():
    return Journal(open_state())


def verdicts(report):
    return sorted((finding.kind, finding.job, finding.severity) for finding in report.findings)


def notes(report):
    return " ".join(report.sources[0].not_checked)
