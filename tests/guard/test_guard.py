import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from subprocess import PIPE
from threading import Timer

import pytest

from tests.stores.sql.store import ago, ahead, verdicts
from tests.support.waiting import wait_until
from unjam import UnjamError
from unjam.base.clock import utcnow
from unjam.guard import tables as guard_tables
from unjam.runlog import guard

pytestmark = pytest.mark.live
RUNS = "SELECT status, error FROM unjam_guard_runs ORDER BY started_at"
HOLDER = """
import sys
from unjam.runlog import guard
with guard("nightly", sys.argv[1], lease="1s") as run:
    print("running", flush=True)
    sys.stdin.readline()
    print(run.lost, flush=True)
"""
FORKER = """
import os, signal, sys
from unjam.runlog import guard
with guard("nightly", sys.argv[1]):
    if not os.fork():
        signal.alarm(30)
        sys.exit()
    assert os.wait()[1] == 0
    print("the child has left", flush=True)
    sys.stdin.readline()
"""
CONTENDER = """
import os, sys, time
from unjam.runlog import guard

@guard("nightly", sys.argv[1])
def work():
    os.mkdir(sys.argv[2])  # Fails if another run is inside.
    time.sleep(0.03)
    os.rmdir(sys.argv[2])
    return True

print("ready", flush=True)
sys.stdin.readline()
for _ in range(4):
    while not work():
        time.sleep(0.02)
"""


@contextmanager
def process(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as started:
        try:
            assert started.stdout.readline()
            yield started
        finally:
            started.kill()


def runs_now(store):
    return guard("nightly", store.url)(lambda: True)()


def test_running_row_is_committed_before_the_work_and_success_after_it(empty):
    @guard("nightly", empty.url, cron="0 3 * * *", timezone="Europe/Berlin")
    def work(number):
        assert empty.sql(RUNS) == [("RUNNING", None)]
        assert empty.scan().jobs[0].status == "running"
        return number + 1

    assert work(1) == 2
    assert empty.sql(RUNS) == [("SUCCESS", None)]
    report = empty.scan()
    [job] = report.jobs
    assert (job.name, job.status, str(job.cadence), report.findings) == (
        "nightly",
        "ok",
        "0 3 * * * (Europe/Berlin)",
        (),
    )
    assert job.last_success > ago("1m")


def test_run_ends_when_its_work_does_however_long_the_database_is_busy(sqlite):
    with closing(sqlite3.connect(sqlite.url.removeprefix("sqlite:///"), check_same_thread=False)) as other:
        with guard("nightly", sqlite.url):
            other.execute("BEGIN IMMEDIATE")
            Timer(1.5, other.rollback).start()
            ended = utcnow()
        assert sqlite.scan().jobs[0].last_success - ended < (utcnow() - ended) / 2


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [ValueError("bad\0 \udc80"), KeyboardInterrupt(), SystemExit(3), Unprintable()],
    ids=lambda error: type(error).__name__,
)
def test_any_exception_is_recorded_and_raised_and_frees_the_job(empty, error):
    with pytest.raises(type(error)), guard("nightly", empty.url):
        raise error
    [job] = empty.scan().jobs
    assert job.status == "failing"
    assert type(error).__name__ in job.last_error
    assert runs_now(empty)


def test_second_run_is_skipped_by_the_decorator_and_refused_by_with(empty):
    with guard("nightly", empty.url):
        assert runs_now(empty) is None
        with pytest.raises(guard.Busy, match=f":{os.getpid()}"), guard("nightly", empty.url):
            pytest.fail("ran twice")
        assert guard("another", empty.url)(lambda: True)()
    assert empty.sql(RUNS) == [("SUCCESS", None)] * 2


def test_busy_from_inside_the_work_is_a_failure_and_not_a_skip(sqlite):
    @guard("outer", sqlite.url)
    def work():
        raise guard.Busy("inner")

    with pytest.raises(guard.Busy):
        work()


def test_async_runs_exclude_each_other_and_a_cancelled_one_frees_the_job(empty):
    async def main():
        entered = asyncio.Event()

        @guard("nightly", empty.url)
        async def work():
            entered.set()
            await asyncio.Event().wait()

        first = asyncio.create_task(work())
        await entered.wait()
        assert await work() is None
        first.cancel()
        with suppress(asyncio.CancelledError):
            await first
        async with guard("nightly", empty.url) as run:
            assert not run.lost

    asyncio.run(main())
    assert [status for status, _ in empty.sql(RUNS)] == ["FAILED", "SUCCESS"]


def test_task_cancelled_while_it_takes_the_lease_leaves_nothing_held(empty):
    async def main():
        entering = asyncio.create_task(guard("nightly", empty.url, lease="1h").__aenter__())
        await asyncio.sleep(0)
        entering.cancel()
        with suppress(asyncio.CancelledError):
            await entering

    runs_now(empty)
    asyncio.run(main())
    wait_until(lambda: [status for status, _ in empty.sql(RUNS)] == ["SUCCESS", "FAILED"])
    assert runs_now(empty)


def test_processes_that_start_together_on_an_empty_database_never_overlap(empty, tmp_path):
    if empty.url.startswith("postgres"):
        empty.sql(f"ALTER DATABASE {empty.url.rpartition('/')[2]} SET default_transaction_isolation = serializable")
    arguments = CONTENDER, empty.url, tmp_path / "inside"
    with process(*arguments) as a, process(*arguments) as b, process(*arguments) as c:
        for contender in (a, b, c):
            print(file=contender.stdin, flush=True)
        assert [contender.wait(120) for contender in (a, b, c)] == [0, 0, 0]
    assert empty.sql(RUNS) == [("SUCCESS", None)] * 12


def test_after_a_kill_the_lapsed_lease_shows_the_orphan_and_the_next_run_closes_it(empty):
    with process(HOLDER, empty.url) as holder:
        holder.kill()
    wait_until(lambda: verdicts(empty.scan()) == [("orphaned-run", "nightly", "warning")], interval=0.3)
    assert runs_now(empty)
    assert empty.sql(RUNS) == [("FAILED", "interrupted by restart"), ("SUCCESS", None)]
    assert not empty.scan().findings


def test_orphan_that_fix_closed_leaves_the_tables_as_the_guard_itself_does(empty):
    for job in ("repaired", "twin"):
        with process(HOLDER.replace("nightly", job), empty.url) as holder:
            holder.kill()
    empty.sql("UPDATE unjam_guard_jobs SET lease_until = ?", ago("1s"))
    assert empty.repair("orphaned-run", job="repaired").outcome == "force-closed"

    def after_three_runs(job):
        assert [guard(job, empty.url)(lambda: True)() for _ in range(3)] == [True] * 3
        runs = "SELECT status, error, finished_at > started_at, duration_ms > 0 FROM unjam_guard_runs WHERE job = ?"
        state = "SELECT run_id, lease_until, last_error_at, last_error FROM unjam_guard_jobs WHERE job = ?"
        first, *later = empty.sql(f"{runs} ORDER BY started_at", job)
        return first, [run[:2] for run in later], empty.sql(state, job)

    assert after_three_runs("repaired") == after_three_runs("twin")


def test_heartbeat_renews_the_lease_and_such_a_run_is_hung_but_never_closed(empty, monkeypatch):
    monkeypatch.setattr("unjam.guard.heartbeat.BEATS_PER_LEASE", 300)
    lease = "SELECT lease_until FROM unjam_guard_jobs"
    with guard("nightly", empty.url, lease="1m"):
        first = empty.sql(lease)
        wait_until(lambda: empty.sql(lease) > first)
        report = empty.scan(max_runtime=timedelta(0))
    assert [(f.kind, f.repair) for f in report.findings] == [("stuck-active", None)]
    assert not report.optional_repairs


def test_lease_that_is_renewed_between_scan_and_repair_keeps_its_row_open(empty):
    def lease_until(moment):
        empty.sql("UPDATE unjam_guard_jobs SET lease_until = ?", moment)

    with guard("nightly", empty.url, lease="1h"):
        lease_until(ago("1d"))
        assert empty.repair("orphaned-run", meanwhile=lambda: lease_until(ahead("1d"))).outcome == "skipped"
        lease_until(ago("1d"))
        assert empty.repair("orphaned-run").outcome == "force-closed"
    assert empty.sql(RUNS) == [("SUCCESS", None)]


def test_run_that_was_overtaken_knows_it_and_does_not_free_the_new_runs_lease(empty):
    with process(HOLDER, empty.url) as holder, ExitStack() as later:
        # Without its id the holder cannot renew the lease before the later run takes it.
        empty.sql("UPDATE unjam_guard_jobs SET run_id = NULL, lease_until = ?", ago("1d"))
        later.enter_context(guard("nightly", empty.url))
        wait_until(lambda: "lost its lease" in holder.stderr.readline())
        assert holder.communicate("\n")[0] == "True\n"
        assert runs_now(empty) is None
        assert empty.sql(RUNS) == [("FAILED", "the run lost its lease, and was told to stop"), ("RUNNING", None)]
        assert empty.sql("SELECT last_success_at FROM unjam_guard_jobs") == [(None,)]


@pytest.mark.parametrize(("looks", "status"), [(True, "FAILED"), (False, "SUCCESS")])
def test_lapsed_lease_fails_a_run_only_if_the_job_was_told(sqlite, looks, status):
    with guard("nightly", sqlite.url, lease="1h") as run:
        assert not run.lost
        run._held_until = 0
        assert not looks or run.lost
    assert sqlite.sql("SELECT status FROM unjam_guard_runs") == [(status,)]


@pytest.mark.parametrize("schedule", [{"every": "1d"}, {"cron": "0 3 1 1 *", "timezone": "UTC"}], ids=["every", "cron"])
def test_second_instance_skips_a_tick_that_is_over_only_if_asked(empty, schedule):
    once, plain = (guard("nightly", empty.url, once_per_tick=flag, **schedule)(lambda: True) for flag in (True, False))
    assert [once(), once(), plain()] == [True, None, True]
    empty.sql("UPDATE unjam_guard_jobs SET last_started_at = ?", ago("400d"))
    assert [once(), once()] == [True, None]
    assert empty.sql(RUNS) == [("SUCCESS", None)] * 3


def test_guarded_job_with_a_schedule_that_is_not_started_is_overdue(empty):
    guard("nightly", empty.url, every="0.1s")(lambda: None)()
    assert not empty.scan().findings
    wait_until(lambda: verdicts(empty.scan(grace=timedelta(0))) == [("overdue-task", "nightly", "critical")])


def test_run_by_hand_keeps_the_schedule_and_another_schedule_replaces_it(sqlite):
    guard("nightly", sqlite.url, cron="0 3 * * *", timezone="UTC")(lambda: None)()
    runs_now(sqlite)
    assert sqlite.scan().jobs[0].schedule == "0 3 * * *"
    guard("nightly", sqlite.url, every="1h")(lambda: None)()
    assert sqlite.scan().jobs[0].schedule == "every 1h"


def test_async_work_never_runs_outside_its_lease(sqlite):
    class Work:
        async def __call__(self):
            return sqlite.sql(RUNS)

    assert asyncio.run(guard("nightly", sqlite.url)(Work())()) == [("RUNNING", None)]
    with pytest.raises(UnjamError, match="returned a coroutine"):
        guard("nightly", sqlite.url)(lambda: Work()())()
    assert [status for status, _ in sqlite.sql(RUNS)] == ["SUCCESS", "FAILED"]


def test_forked_child_leaves_the_block_and_the_run_stays_its_parents(sqlite):
    with process(FORKER, sqlite.url):
        assert sqlite.sql(RUNS) == [("RUNNING", None)]


def test_job_starts_without_the_lock_that_all_jobs_share(postgres):
    runs_now(postgres)
    with closing(postgres.connect()) as other:
        other.execute(f"SELECT pg_advisory_lock({guard_tables.MIGRATIONS.lock})")
        assert guard("another", postgres.url)(lambda: True)()


def test_job_runs_after_waiting_too_long_behind_others_that_make_the_tables(postgres, monkeypatch):
    def behind_others(database, migrated=guard_tables.migrated):
        migrated(database)
        other.execute(f"SELECT pg_advisory_lock({guard_tables.MIGRATIONS.lock})")
        return migrated(database)

    monkeypatch.setattr(guard_tables, "migrated", behind_others)
    with closing(postgres.connect()) as other:
        assert runs_now(postgres)


def test_old_finished_runs_are_pruned(sqlite):
    runs_now(sqlite)
    sqlite.sql("UPDATE unjam_guard_runs SET started_at = ?, error = 'old'", ago("31d"))
    runs_now(sqlite)
    assert sqlite.sql(RUNS) == [("SUCCESS", None)]


def test_job_does_not_run_without_its_database(tmp_path):
    with pytest.raises(UnjamError, match="no SQLite file"):
        guard("nightly", f"sqlite:///{tmp_path}/absent/app.db")(pytest.fail)("ran unguarded")


def test_tables_go_into_the_given_schema(postgres):
    postgres.sql("CREATE SCHEMA ops")
    guard("nightly", postgres.url, schema="ops")(lambda: None)()
    assert [job.name for job in postgres.scan(schema="ops").jobs] == ["nightly"]


def test_later_format_is_migrated_to_and_an_earlier_release_refuses_it(empty, monkeypatch):
    def add_column(connection, schema):
        connection.exec_driver_sql("ALTER TABLE unjam_guard_runs ADD COLUMN note text")

    runs_now(empty)
    known = guard_tables.MIGRATIONS
    with monkeypatch.context() as later:
        later.setattr(guard_tables, "MIGRATIONS", replace(known, steps=(*known.steps, add_column)))
        assert runs_now(empty)
    assert empty.sql("SELECT note FROM unjam_guard_runs") == [(None,)] * 2
    assert "upgrade unjam" in empty.error()
    with pytest.raises(UnjamError, match="upgrade unjam"):
        runs_now(empty)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"cron": "0 3 * * *"}, "timezone"),
        ({"cron": "61 * * * *", "timezone": "UTC"}, "cannot be used"),
        ({"cron": "* * * * *", "every": "1m"}, "either"),
        ({"once_per_tick": True}, "needs the schedule"),
        ({"lease": "0s"}, "at least 1s"),
        ({"every": 60}, "not a duration"),
    ],
)
def test_wrong_argument_is_refused_at_once(options, problem):
    with pytest.raises(UnjamError, match=problem):
        guard("nightly", "sqlite:///never-opened.db", **options)
