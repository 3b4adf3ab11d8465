"""The real APScheduler writes each store."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest
from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from unjam.plugin.conformance import check_declarations, check_store

PAYLOAD = "account-4711"
RUN_TABLE = """
[[sources.app.run_tables]]
table = "runs"
id = "id"
job = "job"
status = "status"
running = "running"
succeeded = "ok"
failed = "failed"
started = "started"
finished = "finished"
"""


@pytest.fixture
def url(tmp_path):
    """JOB_STORE_URL may name an empty, throwaway database instead."""
    return os.environ.get("JOB_STORE_URL", f"sqlite:///{tmp_path}/jobs.db")


@pytest.fixture
def start(url):
    """Starts a scheduler on the store, as one more process of the application would."""
    started = []

    def start(paused=False, **options):
        store = SQLAlchemyJobStore(url.replace("mysql:", "mysql+pymysql:"), **options)
        scheduler = BackgroundScheduler(jobstores={"default": store}, timezone=UTC)
        scheduler.start(paused=paused)
        started.append((scheduler, store))
        return scheduler

    yield start
    for scheduler, _ in started:
        if scheduler.running:
            scheduler.shutdown()
    for _, store in started:
        store.jobs_t.drop(store.engine, checkfirst=True)
        store.engine.dispose()


def add(scheduler, id, late_by=None, function="builtins:len", args=(PAYLOAD,)):
    first = {} if late_by is None else {"next_run_time": datetime.now(UTC) - late_by}
    scheduler.add_job(function, "interval", args, id=id, minutes=10, misfire_grace_time=None, coalesce=True, **first)


def run(scheduler, action):
    """Does something, and waits for the run that it leads to."""
    ended = Event()
    scheduler.add_listener(lambda _: ended.set(), EVENT_JOB_EXECUTED | EVENT_JOB_ERROR)
    action()
    assert ended.wait(30)
    scheduler.shutdown()


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "jobs.db")) as database, database:
        database.execute(statement, values)


def statuses(report):
    return {job.name: job.status for job in report.jobs}


def test_declaration():
    check_declarations("apscheduler")


def test_running_scheduler_has_no_fault(url, start):
    add(start(), "sync")
    report = check_store("apscheduler", url, private=[PAYLOAD])
    assert (report.exit_status, statuses(report)) == (0, {"sync": "unproved"})


def test_stopped_scheduler_is_one_fault_until_it_runs_again(url, start):
    scheduler = start(paused=True)
    add(scheduler, "sync", late_by=timedelta(hours=2))
    add(scheduler, "mail", late_by=timedelta(hours=1))
    report = check_store("apscheduler", url, finds=["scheduler-down"], private=[PAYLOAD])
    assert [set(finding.schedules) for finding in report.findings] == [{"sync", "mail"}]
    run(scheduler, scheduler.resume)
    assert statuses(check_store("apscheduler", url)) == {"sync": "unproved", "mail": "unproved"}


def test_paused_job_is_paused_until_it_is_resumed(url, start):
    add(scheduler := start(paused=True), "sync")
    scheduler.pause_job("sync")
    assert statuses(check_store("apscheduler", url, private=[PAYLOAD])) == {"sync": "paused"}
    scheduler.resume_job("sync")
    assert statuses(check_store("apscheduler", url)) == {"sync": "unproved"}


def test_repair_makes_a_paused_job_run_again(tmp_path, url, start):
    add(scheduler := start(paused=True), "sync")
    scheduler.pause_job("sync")
    command = [sys.executable, "-m", "unjam", "fix", url, "--apply", "--also", "schedule-paused"]
    subprocess.run(command, env=os.environ | {"UNJAM_STATE": str(tmp_path / "state.db")}, check=True)
    results = []
    scheduler.add_listener(lambda event: results.append(event.retval), EVENT_JOB_EXECUTED)
    run(scheduler, scheduler.resume)
    assert results == [len(PAYLOAD)]
    assert start(paused=True).get_job("sync").next_run_time > datetime.now(UTC) + timedelta(minutes=5)


def test_table_of_another_name(url, start):
    add(start(paused=True, tablename="timers"), "sync", late_by=timedelta(hours=1))
    check_store("apscheduler", url, finds=["scheduler-down"], apscheduler_table="timers")


def test_failed_run_shows_only_through_a_run_log(tmp_path, start, url):
    if not url.startswith("sqlite"):
        pytest.skip("it writes to the file")

    def log(event):
        time = event.scheduled_run_time.isoformat()
        sql(tmp_path, "CREATE TABLE runs (id, job, status, started, finished)")
        sql(tmp_path, "INSERT INTO runs VALUES (1, ?, 'failed', ?, ?)", event.job_id, time, time)

    scheduler = start()
    scheduler.add_listener(log, EVENT_JOB_ERROR)
    run(scheduler, lambda: add(scheduler, "sync", timedelta(0), "builtins:int", ["not a number"]))
    assert statuses(check_store("apscheduler", url)) == {"sync": "unproved"}
    (config := tmp_path / "unjam.toml").write_text(f'[sources.app]\nurl = "{url}"\n{RUN_TABLE}')
    assert statuses(check_store("apscheduler", config=config)) == {"sync": "failing"}


def test_job_state_is_never_unpickled(tmp_path, url, start):
    if not url.startswith("sqlite"):
        pytest.skip("it writes to the file")
    add(scheduler := start(paused=True), "sync")
    scheduler.pause_job("sync")  # So that it is repaired too.
    sql(tmp_path, "UPDATE apscheduler_jobs SET job_state = ?", f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode())
    assert statuses(check_store("apscheduler", url)) == {"sync": "paused"}
    assert not (tmp_path / "ran").exists()
