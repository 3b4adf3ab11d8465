"""Procrastinate 3.10, and 2.15 which has no table of workers: live, and their captures."""

import signal
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

import pytest

from tests.schedulers.mapped.captures import load, record
from tests.schedulers.mapped.side_by_side import (
    PAYLOAD,
    SCENES,
    Programs,
    alarms,
    execute,
    reader_without,
    scan,
    statuses,
    watch,
)
from tests.support.programs import python_of
from unjam.plugin.conformance import check_store

ENVIRONMENTS = {"3.10": "procrastinate", "2.15": "procrastinate-old"}
SCHEMAS = {"3.10": ("public", "deleted", "jammed", "killed", "stopped", "restarted"), "2.15": ("public", "killed")}
MINUTELY = ("works", "hangs", "retried", "shared/good", "also_by_hand")
HEALTHY = ("default works", "default also_by_hand", "default shared/good", "deleted works")


def expected(release):
    """The jobs in `public` go by their queues: `default` and `idle`."""
    jobs = {f"default {name}": "ok" for name in ("works", "retried", "shared/good", "also_by_hand")}
    jobs |= {f"default {name}": "failing" for name in ("throws", "throws_unless_by_hand", "backs_off", "shared/bad")}
    jobs |= {"idle no_worker": "overdue", "killed works": "overdue", "killed hangs": "running"}
    found = {f"default {name} exhausted-retries" for name in ("throws", "throws_unless_by_hand", "shared/bad")}
    found |= {"idle no_worker pending-too-long", "killed scheduler-down"}
    if release == "3.10":
        jobs |= {"deleted works": "unproved", "deleted recovered": "unproved", "stopped works": "overdue"}
        jobs |= {"jammed works": "overdue", "jammed hangs": "stuck", "killed hangs": "stuck"}
        jobs |= {"restarted works": "ok", "restarted hangs": "stuck"}
        found |= {"jammed hangs stuck-active", "jammed hangs pending-too-long", "jammed works pending-too-long"}
        found |= {"stopped scheduler-down", "killed hangs abandoned-active", "restarted hangs abandoned-active"}
    return jobs, found


def tables(release):
    names = ("periodic_defers", "jobs", "events", *(["workers"] if release == "3.10" else []))
    return [f"{schema}.procrastinate_{name}" for schema in SCHEMAS[release] for name in names]


def least_reader(url, release):
    return reader_without(url, "args", tables(release))


@pytest.mark.soak
def test_real_procrastinate(postgres_server, unjam, tmp_path_factory):
    with ExitStack() as stack:
        staged = {}
        for release, environment in ENVIRONMENTS.items():
            url, folder = stack.enter_context(postgres_server.database()), tmp_path_factory.mktemp("logs")
            programs = Programs(folder, python_of(environment), SCENES / "procrastinate" / "app.py", url)
            staged[release] = url, stack.enter_context(programs)
            for schema in SCHEMAS[release]:
                programs.start(schema)
        for _, programs in staged.values():
            programs.wait_for("killed", "finished works", "started hangs")
            programs.end("killed")
        programs = staged["3.10"][1]
        programs.wait_for("stopped", "finished works")
        programs.end("stopped", signal.SIGTERM)
        programs.wait_for("restarted", "started hangs")
        programs.end("restarted")
        programs.start("restarted", IS_RESTARTED="1")

        for release, (url, programs) in staged.items():
            programs.wait_for("public", "threw also_by_hand", "finished throws_unless_by_hand")
            watch(partial(scan, unjam, least_reader(url, release), minutely=MINUTELY), expected(release), HEALTHY)
            record(url, f"procrastinate-{release}", tables(release))


@pytest.mark.parametrize("release_name", ENVIRONMENTS)
def test_capture_shows_each_state_to_a_role_that_may_not_read_payloads(release_name, postgres_url, unjam):
    load(postgres_url, f"procrastinate-{release_name}")
    report = scan(unjam, least_reader(postgres_url, release_name), minutely=MINUTELY)
    assert (statuses(report), alarms(report)) == expected(release_name)


def test_dead_workers_show_without_any_times_and_no_payload_does(postgres_url):
    load(postgres_url, "procrastinate-3.10")
    kinds = ["scheduler-down", "abandoned-active", "exhausted-retries", "pending-too-long"]
    report = check_store("procrastinate", postgres_url, finds=kinds, private=[PAYLOAD])
    assert {f.queue for f in report.findings if f.kind == "scheduler-down"} == {"killed", "stopped"}


def test_earlier_ticks_of_a_task_with_no_other_jobs_count_among_its_failures(postgres_url, unjam):
    load(postgres_url, "procrastinate-3.10")
    execute(postgres_url, "UPDATE procrastinate_events SET at = date_trunc('minute', at) WHERE type = 'deferred'")
    [(failed,)] = execute(
        postgres_url, "SELECT COUNT(*) FROM procrastinate_jobs WHERE task_name = 'throws' AND status = 'failed'"
    )
    [finding] = (each for each in scan(unjam, postgres_url)["findings"] if each["job"] == "throws")
    assert finding["count"] == failed > 1


@pytest.mark.soak
def test_retries_past_the_deadline_are_a_missed_run(postgres_url, unjam):
    load(postgres_url, "procrastinate-2.15", later=timedelta(minutes=15))
    report = scan(unjam, postgres_url)
    assert "default backs_off missed-run" in alarms(report)
    assert "ok" not in statuses(report).values()


@pytest.mark.soak
def test_attempt_that_began_after_the_deadline_is_no_excuse(postgres_url, unjam):
    load(postgres_url, "procrastinate-2.15", later=timedelta(minutes=15))
    execute(
        postgres_url, "UPDATE procrastinate_jobs SET status = 'doing' WHERE task_name = 'backs_off' AND attempts > 0"
    )
    execute(
        postgres_url,
        "INSERT INTO procrastinate_events (job_id, type, at) SELECT id, 'started', now() - interval '5 seconds'"
        " FROM procrastinate_jobs WHERE task_name = 'backs_off' AND status = 'doing'",
    )
    assert "default backs_off missed-run" in alarms(scan(unjam, postgres_url))


@pytest.mark.soak
def test_ticks_that_a_queueing_lock_held_back_are_not_owed(postgres_url, unjam):
    load(postgres_url, "procrastinate-3.10")
    execute(
        postgres_url,
        "UPDATE procrastinate_jobs SET status = 'succeeded', attempts = 1 WHERE task_name = 'no_worker'",
        "INSERT INTO procrastinate_events (job_id, type, at) SELECT id, type::procrastinate_job_event_type, now()"
        " FROM procrastinate_jobs, unnest(ARRAY['started', 'succeeded']) type WHERE task_name = 'no_worker'",
    )
    report = scan(unjam, postgres_url, minutely=["no_worker"])
    assert statuses(report)["idle no_worker"] == "ok"


@pytest.mark.soak
def test_earlier_failures_count_while_a_tick_runs_unless_the_task_has_other_jobs(postgres_url, unjam):
    load(postgres_url, "procrastinate-3.10")
    execute(
        postgres_url,
        "UPDATE procrastinate_jobs SET status = 'doing', worker_id = (SELECT id FROM procrastinate_workers)"
        " WHERE id IN (SELECT job_id FROM procrastinate_periodic_defers) AND status <> 'todo'",
        "UPDATE procrastinate_events SET at = date_trunc('minute', at) + '1 s' WHERE type = 'deferred'"
        " AND job_id IN (SELECT id FROM procrastinate_jobs WHERE task_name = 'also_by_hand')",
    )
    report = scan(unjam, postgres_url, minutely=MINUTELY)
    assert {statuses(report)[f"default {name}"] for name in ("also_by_hand", "shared/good")} == {"running"}
    assert {alarm for alarm in alarms(report) if alarm.startswith("default")} == {"default throws exhausted-retries"}


@pytest.mark.soak
def test_schedules_of_one_task_without_a_worker_are_found(postgres_url, unjam):
    load(postgres_url, "procrastinate-3.10")
    execute(postgres_url, "UPDATE procrastinate_jobs SET status = 'todo', attempts = 0 WHERE task_name = 'shared'")
    jobs = statuses(scan(unjam, postgres_url, minutely=MINUTELY))
    assert jobs["default shared/good"] == jobs["default shared/bad"] == "overdue"
