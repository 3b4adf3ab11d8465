"""A jammed SAP CAP application on SQLite, and a stand-in for its process that keeps the other jobs ticking."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from unjam.base.clock import to_ms, utcnow
from unjam.cron import CRONTAB, Cadence
from unjam.settings.source import Source
from unjam.stores.sql.times import iso_text

TABLES = """
CREATE TABLE cds_outbox_Messages (
  ID NVARCHAR(36) NOT NULL PRIMARY KEY, timestamp TIMESTAMP_TEXT, target NVARCHAR(255), msg NCLOB,
  attempts INTEGER DEFAULT 0, "partition" INTEGER DEFAULT 0, lastError NCLOB, lastAttemptTimestamp TIMESTAMP_TEXT,
  status NVARCHAR(23), task NVARCHAR(255), appid NVARCHAR(255));
CREATE TABLE shop_PipelineLog (
  ID NVARCHAR(36) NOT NULL PRIMARY KEY, pipelineType NVARCHAR(20), status NVARCHAR(10), startedAt TIMESTAMP_TEXT,
  finishedAt TIMESTAMP_TEXT, durationMs INTEGER, errorDetails NCLOB, metadata NCLOB);
CREATE TABLE shop_JobLastRun (
  jobName NVARCHAR(100) NOT NULL PRIMARY KEY, lastSuccessAt TIMESTAMP_TEXT, lastErrorAt TIMESTAMP_TEXT,
  lastErrorMessage NVARCHAR(2000));
"""
WEDGED, ORPHANED = "import-orders", "sync-prices"
JOBS: dict[str, str | int] = {
    WEDGED: "*/10 * * * *",
    ORPHANED: "*/15 * * * *",
    "refresh-stock": 2000,
    "send-digest": "0 6 * * *",
}
BETWEEN_PAST_RUNS = timedelta(minutes=1)  # Enough of a fast job's day to fill its strip on the board.
FLUSH_SECONDS = 0.2
RUN_TIME = timedelta(milliseconds=40)


@contextmanager
def staged(folder: Path) -> Iterator[Source]:
    """Stages an instance that was killed three hours ago: one job's row is `processing`, and another's run is open."""
    path, stop = folder / "cap-app.db", Event()
    with closing(sqlite3.connect(path, check_same_thread=False)) as database:
        database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {TABLES}")
        with database:
            write_the_last_day(database, utcnow())
        app = Thread(target=keep_ticking, args=(database, stop), daemon=True)
        app.start()
        try:
            yield Source(name="cap-app", url=f"sqlite:///{path.resolve()}", timezone="UTC")
        finally:
            stop.set()
            app.join()


def write_the_last_day(database: sqlite3.Connection, now: datetime) -> None:
    killed = now - timedelta(hours=3)
    for job, every in JOBS.items():
        database.execute("INSERT INTO shop_JobLastRun (jobName) VALUES (?)", (job,))
        last_ran = killed if job == WEDGED else now
        due = next_tick(job, now - timedelta(days=1))
        while due < last_ran:
            log_success(database, job, due)
            due = next_tick(job, min(due + BETWEEN_PAST_RUNS, last_ran))
        message = {"service": "CronService", "event": f"cron.{job}", "data": {}, "queue": {"task": job, "every": every}}
        status = "processing" if job == WEDGED else None
        database.execute(
            "INSERT INTO cds_outbox_Messages (ID, timestamp, target, msg, status, task) VALUES (?, ?, ?, ?, ?, ?)",
            (str(uuid4()), iso_text(due), "queue", json.dumps(message, separators=(",", ":")), status, job),
        )
    log_start(database, ORPHANED, killed)


def keep_ticking(database: sqlite3.Connection, stop: Event) -> None:
    """Runs the rows that are due and unclaimed, as CAP's flush does."""
    while not stop.wait(FLUSH_SECONDS):
        with database:
            database.execute("BEGIN IMMEDIATE")
            now = utcnow()
            due = "SELECT ID, task, msg FROM cds_outbox_Messages WHERE status IS NULL AND timestamp < ?"
            for row, task, message in database.execute(due, (iso_text(now),)).fetchall():
                log_success(database, json.loads(message)["event"].removeprefix("cron."), now - RUN_TIME)
                if task:
                    again = "UPDATE cds_outbox_Messages SET timestamp = ? WHERE ID = ?"
                    database.execute(again, (iso_text(next_tick(task, now)), row))
                else:
                    database.execute("DELETE FROM cds_outbox_Messages WHERE ID = ?", (row,))


CADENCES = {
    job: Cadence(pattern=every, dialect=CRONTAB)
    if isinstance(every, str)
    else Cadence(every=timedelta(milliseconds=every))
    for job, every in JOBS.items()
}


def next_tick(job: str, after: datetime) -> datetime:
    tick = CADENCES[job].next_after(after)
    assert tick is not None
    return tick


def log_start(database: sqlite3.Connection, job: str, started: datetime) -> str:
    run = str(uuid4())
    database.execute(
        "INSERT INTO shop_PipelineLog (ID, pipelineType, status, startedAt, metadata) VALUES (?, ?, ?, ?, ?)",
        (run, "SCHEDULED_JOB", "RUNNING", iso_text(started), json.dumps({"jobName": job})),
    )
    return run


def log_success(database: sqlite3.Connection, job: str, started: datetime) -> None:
    finished = iso_text(started + RUN_TIME)
    database.execute(
        "UPDATE shop_PipelineLog SET status = 'SUCCESS', finishedAt = ?, durationMs = ? WHERE ID = ?",
        (finished, to_ms(RUN_TIME), log_start(database, job, started)),
    )
    database.execute("UPDATE shop_JobLastRun SET lastSuccessAt = ? WHERE jobName = ?", (finished, job))
