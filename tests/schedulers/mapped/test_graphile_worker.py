"""Graphile Worker 0.18, 0.15 and 0.13: live, and their captures."""

import signal
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

import pytest

from tests.schedulers.mapped.captures import load, record
from tests.schedulers.mapped.side_by_side import (
    PAYLOAD,
    alarms,
    execute,
    node_programs,
    reader_without,
    scan,
    statuses,
    watch,
)
from unjam.plugin.conformance import check_store

TABLES = {
    "0.18": ("_private_known_crontabs", "_private_jobs", "_private_tasks"),
    "0.15": ("known_crontabs", "jobs", "tasks"),
    "0.13": ("known_crontabs", "jobs"),
}
MAIN = "graphile_worker"
SCHEMAS = {
    "0.18": (MAIN, "jammed", "killed", "stopped", "restarted"),
    "0.15": (MAIN, "killed"),
    "0.13": (MAIN, "killed"),
}
MINUTELY = ("works", "hangs", "recovered", "retried", "renamed", "also_by_hand")
HEALTHY = (f"{MAIN} works", f"{MAIN} daily", f"{MAIN} also_by_hand")


def expected(release):
    well = "unproved" if release == "0.13" else "ok"
    own = dict.fromkeys(("works", "recovered", "retried"), well) | dict.fromkeys(("throws", "gives_up"), "failing")
    own |= {"renamed": "unproved", "daily": "unproved", "also_by_hand": "unproved", "no_task": "overdue"}
    jobs = {f"{MAIN} {name}": status for name, status in own.items()} | {
        "killed works": "overdue",
        "killed hangs": "running",
    }
    found = {f"{MAIN} gives_up exhausted-retries", f"{MAIN} no_task pending-too-long", "killed scheduler-down"}
    if release == "0.18":
        jobs |= {f"{MAIN} keyed": "failing", "jammed works": "overdue", "jammed hangs": "running"}
        jobs |= {"stopped works": "overdue", "restarted works": "ok", "restarted hangs": "running"}
        found |= {"stopped scheduler-down"}
    return jobs, found


def tables(release):
    return [f"{schema}.{name}" for schema in SCHEMAS[release] for name in TABLES[release]]


def least_reader(url, release, *more):
    return reader_without(url, "payload", tables(release), *more)


@pytest.mark.soak
def test_real_graphile_worker(postgres_server, unjam, tmp_path_factory):
    with ExitStack() as stack:
        staged = {}
        for release, schemas in SCHEMAS.items():
            url, folder = stack.enter_context(postgres_server.database()), tmp_path_factory.mktemp("logs")
            programs = stack.enter_context(node_programs(folder, "graphile-worker.mjs", release, url))
            staged[release] = url, programs
            for schema in schemas:
                programs.start(schema, ONLY_MIGRATE="1")
                assert programs.processes[schema].wait() == 0
            for schema in schemas:
                programs.start(schema)
        for _, programs in staged.values():
            programs.wait_for("killed", "finished works", "started hangs")
            programs.end("killed")
        url, programs = staged["0.18"]
        programs.wait_for("stopped", "finished works")
        programs.end("stopped", signal.SIGTERM)
        programs.wait_for("restarted", "started hangs")
        programs.end("restarted")
        programs.start("restarted", IS_RESTARTED="1")
        with pytest.raises(AssertionError, match="BYPASSRLS"):
            check_store("graphile-worker", least_reader(url, "0.18"))

        for release, (url, programs) in staged.items():
            programs.wait_for(MAIN, "threw also_by_hand", "finished throws", "finished daily", "finished recovered")
            reader = least_reader(url, release, "ALTER ROLE {} BYPASSRLS")
            watch(partial(scan, unjam, reader, minutely=MINUTELY), expected(release), HEALTHY)
            record(url, f"graphile-worker-{release}", tables(release), without=["locked_by"])


def scan_of_capture(unjam, url, release, *options):
    report = scan(unjam, least_reader(url, release), *options, minutely=MINUTELY)
    return statuses(report), alarms(report)


@pytest.mark.parametrize("release_name", TABLES)
def test_capture_shows_each_state_to_a_role_that_may_not_read_payloads(release_name, postgres_url, unjam):
    load(postgres_url, f"graphile-worker-{release_name}")
    assert scan_of_capture(unjam, postgres_url, release_name) == expected(release_name)


def test_run_past_its_limit_is_stuck_and_no_payload_shows(postgres_url):
    load(postgres_url, "graphile-worker-0.18")
    kinds = ["stuck-active", "exhausted-retries", "pending-too-long"]
    report = check_store("graphile-worker", postgres_url, finds=kinds, private=[PAYLOAD], max_runtime="1m")
    assert {f.queue for f in report.findings if f.kind == "stuck-active"} == {"jammed", "killed", "restarted"}


@pytest.mark.soak
def test_nothing_stays_green_once_the_ticks_of_unknown_times_have_stopped(postgres_url, unjam):
    load(postgres_url, "graphile-worker-0.18", later=timedelta(minutes=15))
    report = scan(unjam, postgres_url)
    assert "ok" not in statuses(report).values()
    assert {f"{MAIN} throws missed-run", f"{MAIN} keyed missed-run", "jammed works missed-run"} <= alarms(report)


@pytest.mark.soak
def test_job_key_keeps_the_start_of_the_failures(postgres_url, unjam):
    load(postgres_url, "graphile-worker-0.18")
    execute(
        postgres_url, f"UPDATE {MAIN}._private_jobs SET created_at = created_at - interval '20 min' WHERE key = 'keyed'"
    )
    assert f"{MAIN} keyed missed-run" in alarms(scan(unjam, postgres_url))


@pytest.mark.soak
def test_attempt_that_began_after_the_deadline_is_no_excuse(postgres_url, unjam):
    load(postgres_url, "graphile-worker-0.18")
    change = "UPDATE killed._private_jobs SET {} WHERE locked_at IS NOT NULL".format
    execute(postgres_url, change("locked_at = now()"))
    assert statuses(scan(unjam, postgres_url, "--deadline", "30s"))["killed hangs"] == "running"
    execute(postgres_url, change("attempts = 2, last_error = 'bad'"))
    report = scan(unjam, postgres_url, "--deadline", "30s")
    assert statuses(report)["killed hangs"] == "overdue"
    assert "killed hangs missed-run" in alarms(report)


@pytest.mark.soak
def test_old_failure_does_not_come_back_while_a_tick_runs(postgres_url, unjam):
    load(postgres_url, "graphile-worker-0.18")
    execute(
        postgres_url,
        f"UPDATE {MAIN}._private_jobs SET locked_at = now(), last_error = NULL,"
        f" run_at = date_trunc('minute', created_at) WHERE id ="
        f" (SELECT MAX(id) FROM {MAIN}._private_jobs WHERE last_error LIKE 'gives_up%')",
    )
    report = scan(unjam, postgres_url)
    assert statuses(report)[f"{MAIN} gives_up"] == "running"
    assert not [alarm for alarm in alarms(report) if "gives_up" in alarm]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("queued", "run_at", "attempts", "error", "status"),
    [
        pytest.param("8 s", "1 min", 1, "'late'", "unproved", id="failed tick that was queued late"),
        pytest.param("-20 s", "1 min", 1, "'early'", "unproved", id="failed tick of a worker whose clock is ahead"),
        pytest.param("1 s", "1 s", 0, "NULL", "ok", id="job of the application that waits"),
        pytest.param("1 s", "1 hour", 0, "NULL", "ok", id="job of the application for later"),
    ],
)
def test_row_that_is_no_sure_tick_raises_no_alarm(queued, run_at, attempts, error, status, postgres_url, unjam):
    load(postgres_url, "graphile-worker-0.18")
    execute(
        postgres_url,
        f"INSERT INTO {MAIN}._private_jobs"
        " (task_id, created_at, updated_at, run_at, attempts, max_attempts, last_error)"
        f" SELECT id, last_execution + '{queued}', last_execution + '{queued}', last_execution + '{run_at}',"
        f" {attempts}, 1, {error} FROM {MAIN}._private_tasks JOIN {MAIN}._private_known_crontabs USING (identifier)"
        " WHERE identifier = 'works'",
    )
    jobs, found = expected("0.18")
    assert scan_of_capture(unjam, postgres_url, "0.18") == (jobs | {f"{MAIN} works": status}, found)


@pytest.mark.soak
def test_tick_that_someone_put_off_is_no_success(postgres_url, unjam):
    load(postgres_url, "graphile-worker-0.18")
    execute(
        postgres_url,
        f"UPDATE {MAIN}._private_jobs SET run_at = now() + '1 hour', updated_at = now() WHERE attempts = 0",
    )
    assert scan_of_capture(unjam, postgres_url, "0.18")[0][f"{MAIN} no_task"] == "overdue"
