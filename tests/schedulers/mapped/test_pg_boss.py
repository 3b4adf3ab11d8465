"""pg-boss 12, 11 and 10: live, and their captures."""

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

RELEASES = ("12", "11", "10")
SCHEMAS = ("pgboss", "killed", "stopped")
HEALTHY = ("pgboss works", "pgboss daily", "pgboss shared/good", "pgboss rrule", "pgboss seconds")
UNUSED = ("priority", "keep_until", "policy", "expire_in", "table_name", "partition_name", "ready_history")


def expected(release):
    jobs = {
        "pgboss works": "ok",
        "pgboss throws": "failing",
        "pgboss hangs": "running",
        "pgboss retried": "ok",
        "pgboss daily": "waiting",
        "pgboss no-worker": "overdue",
        "killed works": "overdue",
        "killed hangs": "running",
        "stopped works": "overdue",
    }
    found = {"killed scheduler-down", "stopped scheduler-down"}
    found |= {"pgboss throws exhausted-retries", "pgboss no-worker pending-too-long"}
    if release == "11":
        jobs |= {"pgboss shared/good": "unproved", "pgboss shared/bad": "unproved"}
    if release == "12":
        jobs |= {"pgboss shared/good": "ok", "pgboss shared/bad": "failing"}
        found |= {"pgboss shared/bad exhausted-retries"}
        jobs |= {"pgboss rrule": "ok", "pgboss seconds": "ok", "pgboss paused": "paused"}
    return jobs, found


def tables(release):
    names = ("version", "schedule", "queue", "job", *(["archive"] if release == "10" else []))
    return [f"{schema}.{name}" for schema in SCHEMAS for name in names]


def least_reader(url, release):
    return reader_without(url, "data", tables(release))


@pytest.mark.soak
def test_real_pg_boss(postgres_server, unjam, tmp_path_factory):
    with ExitStack() as stack:
        staged = {}
        for release in RELEASES:
            url = stack.enter_context(postgres_server.database())
            programs = stack.enter_context(node_programs(tmp_path_factory.mktemp(release), "pg-boss.mjs", release, url))
            staged[release] = url, programs
            for schema in SCHEMAS:
                programs.start(schema)
        for _, programs in staged.values():
            programs.wait_for("killed", "finished works", "started hangs")
            programs.wait_for("stopped", "finished works")
            programs.end("stopped", signal.SIGTERM)
            programs.end("killed")
        for release, (url, programs) in staged.items():
            programs.wait_for("pgboss", "threw works", "finished throws", "finished daily", "threw retired")
            watch(partial(scan, unjam, least_reader(url, release)), expected(release), HEALTHY)
            record(url, f"pg-boss-{release}", tables(release), without=UNUSED)


@pytest.mark.parametrize("release_name", RELEASES)
def test_capture_shows_each_state_to_a_role_that_may_not_read_payloads(release_name, postgres_url, unjam):
    load(postgres_url, f"pg-boss-{release_name}")
    report = scan(unjam, least_reader(postgres_url, release_name))
    assert (statuses(report), alarms(report)) == expected(release_name)
    assert {job["last_error"] for job in report["jobs"] if job["name"] in ("throws", "works")} == {
        None,
        "throws is out of paper",
    }


@pytest.mark.soak
def test_run_past_its_limit_is_stuck_and_no_payload_shows(postgres_url):
    load(postgres_url, "pg-boss-12")
    kinds = ["stuck-active", "exhausted-retries", "pending-too-long", "scheduler-down"]
    check_store("pg-boss", postgres_url, finds=kinds, private=[PAYLOAD], max_runtime="1m")


def test_job_that_the_application_sent_between_ticks_is_no_run(postgres_url, unjam):
    load(postgres_url, "pg-boss-11")
    execute(
        postgres_url,
        "INSERT INTO pgboss.job (name, data, state, created_on, completed_on)"
        " SELECT name, data, 'completed', now(), now() FROM pgboss.schedule",
    )
    assert statuses(scan(unjam, postgres_url)) == expected("11")[0]


@pytest.mark.soak
def test_retry_of_a_job_that_timed_out_does_not_excuse_the_ticks_behind_it(postgres_url, unjam):
    load(postgres_url, "pg-boss-11")
    execute(
        postgres_url,
        "UPDATE pgboss.job SET retry_count = 1, started_on = now() - interval '61 seconds',"
        """ output = '{"message": "handler execution exceeded 900s"}' WHERE state = 'active' AND name = 'hangs'""",
    )
    assert "pgboss hangs pending-too-long" in alarms(scan(unjam, postgres_url))


@pytest.mark.soak
def test_attempt_that_began_after_the_deadline_is_no_excuse(postgres_url, unjam):
    load(postgres_url, "pg-boss-11")
    of_the_run = "WHERE state = 'active' AND name = 'hangs'"
    execute(postgres_url, "DELETE FROM pgboss.job WHERE state = 'created' AND name = 'hangs'")
    execute(postgres_url, f"UPDATE pgboss.job SET started_on = now() {of_the_run}")
    assert statuses(scan(unjam, postgres_url, "--deadline", "30s"))["pgboss hangs"] == "running"
    execute(postgres_url, f"""UPDATE pgboss.job SET retry_count = 1, output = '{{"message": "bad"}}' {of_the_run}""")
    assert "pgboss hangs missed-run" in alarms(scan(unjam, postgres_url, "--deadline", "30s"))


@pytest.mark.soak
def test_runs_count_in_the_archive_too(postgres_url, unjam):
    load(postgres_url, "pg-boss-10")
    execute(
        postgres_url,
        "WITH old AS (DELETE FROM pgboss.job WHERE completed_on IS NOT NULL RETURNING *)"
        " INSERT INTO pgboss.archive SELECT * FROM old",
    )
    assert statuses(scan(unjam, postgres_url)) == expected("10")[0]


@pytest.mark.parametrize("release_name", RELEASES)
@pytest.mark.soak
def test_yearly_job_whose_run_was_deleted_is_unproved(release_name, postgres_url, unjam):
    captured = load(postgres_url, f"pg-boss-{release_name}", later=timedelta(days=20))
    execute(
        postgres_url,
        "DROP SCHEMA killed, stopped CASCADE",
        "DELETE FROM pgboss.job",
        "DELETE FROM pgboss.schedule WHERE name <> 'works'",
        f"UPDATE pgboss.schedule SET cron = '{captured.minute} {captured.hour} {captured.day} {captured.month} *',"
        " updated_on = now() - interval '100 days'",
        "UPDATE pgboss.version SET cron_on = now()",
        *(
            [f"UPDATE pgboss.schedule SET sent_on = date_trunc('minute', timestamptz '{captured}')"]
            * (release_name == "12")
        ),
    )
    report = scan(unjam, postgres_url)
    assert (statuses(report), alarms(report)) == ({"works works": "unproved"}, set())


@pytest.mark.soak
def test_ticks_that_stop_under_a_fresh_heartbeat_are_late(postgres_url, unjam):
    load(postgres_url, "pg-boss-11", later=timedelta(minutes=5))
    execute(postgres_url, "UPDATE pgboss.version SET cron_on = now()")
    assert "pgboss works overdue-task" in alarms(scan(unjam, postgres_url))


def states_of(unjam, url, name):
    """Gives the statuses and the alarms of the schedules whose names start so."""
    report = scan(unjam, url)
    own = {status for job, status in statuses(report).items() if job.startswith(f"pgboss {name}")}
    return own, {alarm.split()[-1] for alarm in alarms(report) if alarm.startswith(f"pgboss {name}")}


@pytest.mark.soak
@pytest.mark.parametrize(
    ("change", "status", "found"),
    [
        ("UPDATE pgboss.job SET state = 'completed' WHERE", "ok", set()),
        ("UPDATE pgboss.job SET state = 'failed' WHERE", "failing", {"exhausted-retries"}),
        ("UPDATE pgboss.job SET state = 'created' WHERE", "overdue", {"pending-too-long"}),
        ("DELETE FROM pgboss.job WHERE state = 'failed' AND", "unproved", set()),
    ],
)
def test_keys_of_one_queue_are_judged_if_all_their_jobs_came_out_alike(change, status, found, postgres_url, unjam):
    load(postgres_url, "pg-boss-11")
    execute(postgres_url, f"{change} name = 'shared'")
    assert states_of(unjam, postgres_url, "shared") == ({status}, found)


@pytest.mark.soak
@pytest.mark.parametrize(("name", "other"), [("works", "failed"), ("throws", "completed")])
def test_job_that_the_application_sent_during_each_tick_leaves_it_unproved(name, other, postgres_url, unjam):
    load(postgres_url, "pg-boss-10")
    execute(
        postgres_url,
        f"INSERT INTO pgboss.job (name, state, created_on, completed_on) SELECT singleton_key, '{other}', started_on,"
        f" completed_on FROM pgboss.job WHERE singleton_key = '{name}'",
    )
    assert states_of(unjam, postgres_url, name) == ({"unproved"}, set())


@pytest.mark.soak
def test_failure_before_an_unclear_tick_does_not_come_back_while_the_next_runs(postgres_url, unjam):
    load(postgres_url, "pg-boss-12")
    execute(
        postgres_url,
        "UPDATE pgboss.job SET state = 'failed' WHERE name = 'shared'"
        " AND created_on = (SELECT MIN(created_on) FROM pgboss.job WHERE name = 'shared')",
        "UPDATE pgboss.job SET state = 'active'"
        " WHERE id = (SELECT last_job_id FROM pgboss.schedule WHERE key = 'good')",
    )
    assert states_of(unjam, postgres_url, "shared/good") == ({"running"}, set())


@pytest.mark.soak
def test_schedule_by_the_second_without_a_worker_is_found(postgres_url, unjam):
    load(postgres_url, "pg-boss-12")
    execute(postgres_url, "UPDATE pgboss.job SET state = 'created' WHERE name = 'seconds'")
    assert states_of(unjam, postgres_url, "seconds") == ({"overdue"}, {"pending-too-long"})
