"""Airflow's mapping, against the real Airflow and against the rows that it left."""

import time
from datetime import timedelta

import psycopg
import pytest

import unjam
from tests.schedulers.mapped import captures
from tests.schedulers.mapped.airflow_stage import OWN_FILES, Stage
from unjam.plugin.conformance import check_store

PAYLOAD = "hunter2-payload"
HEALTHY = ("ok", "running")
# No other DAG is listed: none that is run by hand, follows an asset, or has lost its file.
STATUSES = {
    **dict.fromkeys(("healthy", "interval"), HEALTHY),
    **dict.fromkeys(("daily", "yearly", "in_tokyo", "fixed_offset", "long_interval", "relative"), ("ok",)),
    **dict.fromkeys(("catches_up", "asset_or_time", "own_timetable", "resumed"), ("ok",)),
    **dict.fromkeys(("once", "past_its_end"), ("ended",)),
    **dict.fromkeys(("retries", "long_run"), ("running",)),
    **dict.fromkeys(("broken", "pauses_itself"), ("stopped",)),
    "not_begun": ("waiting", "unproved"),
    "paused": ("paused",),
    "throws": ("failing",),
    "hangs": ("stuck",),
}
FAULTS = {
    ("throws", "exhausted-retries"),
    ("hangs", "stuck-active"),
    ("broken", "scheduler-not-armed"),
    ("pauses_itself", "scheduler-not-armed"),
    ("pauses_itself", "exhausted-retries"),
}
DOWN = (None, "scheduler-down")


@pytest.fixture(params=[3, 2])
def major(request):
    return request.param


def faults_in(report):
    assert [source.error for source in report.sources] == [None]
    return {(finding.job, finding.kind) for finding in report.findings if finding.severity != "info"}


def is_down_and_late(report):
    return DOWN in faults_in(report) and any((job.name, job.status) == ("healthy", "overdue") for job in report.jobs)


def check_every_state(url, without=()):
    faults = {(job, kind) for job, kind in FAULTS if job not in without}
    report = unjam.scan(url)
    jobs = {job.name: job for job in report.jobs}
    assert faults_in(report) == faults
    assert jobs.keys() == STATUSES.keys() - set(without)
    assert {name: job.status for name, job in jobs.items() if job.status not in STATUSES[name]} == {}
    assert jobs["in_tokyo"].timezone == "Asia/Tokyo"
    assert (jobs["interval"].schedule, jobs["long_interval"].schedule) == ("every 2m", "every 1d 2h")
    assert jobs["throws"].last_error == "Its task `work` failed."
    [broken] = [finding for finding in report.findings if finding.job == "broken"]
    assert "No module named 'ledger_client'" in " ".join(broken.details)
    check_store("airflow", url, finds={kind for _, kind in faults}, private=[PAYLOAD])


@pytest.mark.soak
@pytest.mark.parametrize("brand", ["postgres", "sqlite", "mysql"])
def test_real_airflow_shows_each_fault_and_no_other(major, brand, database_of, tmp_path):
    url = database_of(brand)
    with Stage(tmp_path / "airflow", major, url) as airflow:

        def wait_for(query, count=1):
            airflow.wait_for(lambda: len(airflow.values(query)) >= count, 600)

        wait_for(f"SELECT 1 FROM dag WHERE dag_id IN {(*OWN_FILES, 'resumed')}", 4)
        airflow.break_file("broken")
        airflow.break_file("broken_then_deleted")
        airflow.file_of("deleted").unlink()
        airflow.run("airflow", "dags", "unpause", "resumed")
        wait_for("SELECT 1 FROM dag WHERE has_import_errors", 2)
        airflow.file_of("broken_then_deleted").unlink()
        if brand == "postgres":
            airflow.start_scheduler("second")
            airflow.kill("second")
        wait_for("SELECT 1 FROM dag_run WHERE dag_id = 'throws' AND state = 'failed'", 4)
        wait_for("SELECT 1 FROM dag_run WHERE dag_id = 'healthy' AND state = 'success'", 4)
        assert len(airflow.runs("succeeded")) >= 4

        airflow.record(f"airflow-{major}")
        check_every_state(url, without=("hangs", "long_run") if airflow.runs_one_task else ())

        airflow.kill_scheduler()
        airflow.wait_for(lambda: time.sleep(4) or is_down_and_late(unjam.scan(url)), 300)
        airflow.record(f"airflow-{major}-scheduler-dead")


class Captured:
    """The rows of the test above, which a test may change."""

    def __init__(self, url, name):
        self.url, self.now = url, captures.load(url, name)

    def change(self, statement, *values):
        with psycopg.connect(self.url) as database:
            database.execute(statement, values)

    def keep_only(self, *dags):
        self.change("DELETE FROM dag WHERE dag_id <> ALL(%s)", list(dags))

    def wait(self, **time):
        """Moves the clock on, with the scheduler alive."""
        self.now += timedelta(**time)
        captures.set_clock(self.url, self.now)
        self.change("UPDATE job SET latest_heartbeat = now()")

    def faults(self):
        return faults_in(unjam.scan(self.url))

    def status(self):
        [job] = unjam.scan(self.url).jobs
        return job.status


@pytest.fixture(params=["airflow-3", pytest.param("airflow-2", marks=pytest.mark.soak)])
def captured(request, postgres_url):
    return Captured(postgres_url, request.param)


def test_each_fault_shows_and_no_other(major, postgres_url):
    captures.load(postgres_url, f"airflow-{major}")
    check_every_state(postgres_url)


def test_dead_scheduler_shows_though_the_due_times_may_move_on(major, postgres_url):
    captured = Captured(postgres_url, f"airflow-{major}-scheduler-dead")
    captured.keep_only("healthy", "interval", "daily")
    assert is_down_and_late(unjam.scan(captured.url))
    assert captured.faults() == {DOWN}
    captured.keep_only("daily")
    assert captured.faults() == {DOWN}


def test_slow_heartbeat_is_no_fault(captured):
    captured.keep_only("daily")
    captured.change("UPDATE job SET latest_heartbeat = now() - interval '110 seconds'")
    assert captured.faults() == set()


def test_dag_that_a_live_scheduler_passes_over_is_overdue(captured):
    captured.keep_only("daily")
    captured.wait(hours=13)
    assert captured.faults() == {("daily", "overdue-task")}


def test_dag_whose_due_time_moves_on_without_a_run_is_not_ok(captured):
    captured.keep_only("interval")
    captured.wait(hours=1)
    captured.change("UPDATE dag SET next_dagrun_create_after = now() - interval '20 seconds'")
    assert captured.status() != "ok"


def test_old_due_time_is_no_fault_just_after_an_unpause(captured):
    captured.keep_only("daily")
    captured.wait(days=7)
    captured.change("INSERT INTO log (dag_id, dttm, event, owner) VALUES ('daily', now(), 'patch_dag', 'ada')")
    assert captured.faults() == set()


def test_pause_by_hand_after_an_automatic_one_is_no_fault(captured):
    captured.keep_only("pauses_itself")
    captured.change("INSERT INTO log (dag_id, dttm, event, owner) VALUES ('pauses_itself', now(), 'patch_dag', 'ada')")
    assert (captured.faults(), captured.status()) == (set(), "paused")


def test_old_run_that_was_cleared_and_fails_does_not_outweigh_later_ones(captured):
    captured.keep_only("catches_up")
    captured.change(
        """UPDATE dag_run SET clear_number = 1, state = 'failed',
        queued_at = now(), start_date = now(), end_date = now()
        WHERE dag_id = 'catches_up' AND run_id = (SELECT MIN(run_id) FROM dag_run WHERE dag_id = 'catches_up')"""
    )
    assert (captured.faults(), captured.status()) == (set(), "ok")


def test_catching_up_with_long_runs_is_no_fault(captured):
    captured.keep_only("long_run")
    captured.change("UPDATE dag SET next_dagrun_create_after = next_dagrun_create_after - interval '300 days'")
    captured.wait(minutes=40)
    assert (captured.faults(), captured.status()) == (set(), "running")
    captured.wait(minutes=30)
    assert captured.faults() == {("long_run", "stuck-active")}


def test_manual_success_does_not_prove_the_schedule(captured):
    captured.keep_only("throws")
    captured.change(
        """INSERT INTO dag_run (dag_id, run_id, run_type, state, clear_number, queued_at, start_date, end_date)
        VALUES ('throws', 'by hand', 'manual', 'success', 0, now(), now(), now())"""
    )
    assert captured.status() == "failing"


def test_compressed_dag_has_its_zone_from_its_due_time(captured):
    captured.keep_only("in_tokyo")
    captured.change("UPDATE serialized_dag SET data = NULL")
    captured.wait(hours=10)
    assert (captured.faults(), captured.status()) == (set(), "ok")


def test_old_run_that_was_cleared_and_succeeds_does_not_hide_later_failures(captured):
    captured.keep_only("throws")
    captured.change(
        """UPDATE dag_run SET clear_number = 1, state = 'success',
        queued_at = now(), start_date = now(), end_date = now()
        WHERE dag_id = 'throws' AND run_id = (SELECT MIN(run_id) FROM dag_run WHERE dag_id = 'throws')"""
    )
    assert (captured.faults(), captured.status()) == ({("throws", "exhausted-retries")}, "failing")


def test_release_that_does_not_count_clears_is_read(postgres_url):
    captured = Captured(postgres_url, "airflow-2")
    captured.change("ALTER TABLE dag_run DROP COLUMN clear_number")
    assert captured.faults() == FAULTS
