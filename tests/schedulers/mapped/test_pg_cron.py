"""pg_cron: live on 1.4, and its capture. What later releases add is written into the capture as they store it."""

import os
import signal
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.schedulers.mapped.captures import load, record, set_clock
from tests.schedulers.mapped.side_by_side import MINUTES, PAYLOAD, alarms, execute, reader_of, scan, statuses, watch
from tests.support.programs import pg_cron_folder
from tests.support.servers import PostgresServer
from tests.support.waiting import wait_until
from unjam.plugin.conformance import check_store

LOADED = "shared_preload_libraries=pg_cron", "cron.host=127.0.0.1"
GRANTS = (
    "ALTER ROLE {} BYPASSRLS",
    "GRANT USAGE ON SCHEMA cron TO {}",
    "GRANT SELECT ON cron.job, cron.job_run_details TO {}",
)
RECIPE = Path(__file__).parents[1] / "runlog" / "recipes" / "pg_cron.toml"
STATUSES = {
    "works": "ok",
    "throws": "failing",
    "hangs": "stuck",
    "cannot-connect": "failing",
    "paused": "paused",
    "7": "ok",
    "at-boot": "ended",
    "daily": "unproved",
}
ALARMS = {"throws exhausted-retries", "cannot-connect exhausted-retries", "hangs stuck-active"}


class Server(PostgresServer):
    def __init__(self, **commands):
        super().__init__(*LOADED, programs=pg_cron_folder())
        self.cron = f"{self.url}/postgres"
        self.execute("CREATE EXTENSION pg_cron")
        for name, command in commands.items():
            self.execute(f"SELECT cron.schedule('{name}', '* * * * *', $$SELECT {command}$$)")

    def wait_for_runs(self, count):
        started = "SELECT COUNT(*) FROM cron.job_run_details WHERE status IN ('running', 'succeeded', 'failed')"
        wait_until(lambda: execute(self.cron, started)[0][0] >= count, MINUTES, 0.5)

    def restart(self, *settings):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()
        self._settings = settings
        self._start()


@pytest.mark.soak
def test_real_pg_cron(unjam):
    with ExitStack() as stack:
        commands = {"works": f"'{PAYLOAD}'", "throws": "1/0", "hangs": "pg_sleep(900)", "cannot-connect": "1"}
        running = stack.enter_context(Server(**commands, paused="1/0", retired="1/0"))
        running.execute("UPDATE cron.job SET database = 'gone' WHERE jobname = 'cannot-connect'")
        running.execute("SELECT cron.schedule('* * * * * *', 'SELECT 1')")
        running.execute("SELECT cron.schedule('at-boot', '@reboot', 'SELECT 1')")
        running.execute("SELECT cron.schedule('daily', to_char(now() + '12h', '0 FMHH24 * * *'), 'SELECT 1')")
        unloaded, unlogged, resumed = (stack.enter_context(Server(works="1")) for _ in range(3))
        killed = stack.enter_context(Server(cut_short="pg_sleep(900) WHERE to_regclass('later') IS NULL"))

        for server in (unloaded, unlogged, resumed, killed):
            server.wait_for_runs(1)
        wait_until(lambda: all(statuses(scan(unjam, s.cron)) == {"works": "ok"} for s in (unloaded, unlogged, resumed)))
        running.wait_for_runs(7)
        running.execute("SELECT cron.unschedule('retired'), cron.alter_job(5, active := false)")
        resumed.execute("SELECT cron.alter_job(1, active := false)")
        unloaded.restart()
        unlogged.restart(*LOADED, "cron.log_run=off")
        killed.execute("CREATE TABLE later ()")
        [(launcher,)] = execute(killed.cron, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_cron launcher'")
        os.kill(launcher, signal.SIGKILL)

        reader = reader_of(running.cron, *GRANTS)
        watch(lambda: scan(unjam, reader), (STATUSES, ALARMS), ["works", "7"])
        record(running.cron, "pg-cron", ["cron.job", "cron.job_run_details"], without=["nodename", "nodeport"])
        wait_until(lambda: alarms(scan(unjam, unloaded.cron)) == {"scheduler-down"}, MINUTES, 5)
        resumed.execute("SELECT cron.alter_job(1, active := true)")
        for server, expected in (
            (unlogged, {"unproved"}),
            (resumed, {"unproved", "running", "ok"}),
            (killed, {"running", "ok"}),
        ):
            report = scan(unjam, server.cron)
            assert (alarms(report), set(statuses(report).values()) <= expected) == (set(), True)
        assert "cron.log_run = on" in scan(unjam, unlogged.cron)["jobs"][0]["to_prove"]
        assert ("server restarted",) in execute(killed.cron, "SELECT return_message FROM cron.job_run_details")


def set_for_database(url, setting, value):
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting} = '{value}'")


def only(url, schedule, *runs):
    """Leaves the one job `works`, with these runs. Each is a job, a number, a status and a start."""
    execute(
        url,
        "DELETE FROM cron.job WHERE jobname IS DISTINCT FROM 'works'",
        f"UPDATE cron.job SET schedule = '{schedule}'",
        "DELETE FROM cron.job_run_details",
        *(
            "INSERT INTO cron.job_run_details (jobid, runid, status, start_time, end_time)"
            f" VALUES ({job}, {number}, '{status}', '{start}Z', '{start}Z')"
            for job, number, status, start in runs
        ),
    )


def judged_at(unjam, url, moment, reader=None):
    set_clock(url, datetime.fromisoformat(f"{moment}Z"))
    report = scan(unjam, reader or url)
    return statuses(report)["works"], alarms(report)


def test_capture_shows_each_state_to_a_role_with_the_least_grants(postgres_url, unjam):
    load(postgres_url, "pg-cron")
    report = scan(unjam, reader_of(postgres_url, *GRANTS))
    assert (statuses(report), alarms(report)) == (STATUSES, ALARMS)
    assert "division by zero" in unjam.in_process("show", "throws").stdout
    assert "has been running" in unjam.in_process("show", "hangs").stdout
    check_store("pg-cron", postgres_url, finds=["exhausted-retries", "stuck-active"], private=[PAYLOAD])


def test_recipe_of_the_earlier_manual_lists_each_job_once(postgres_url, unjam):
    load(postgres_url, "pg-cron")
    (unjam.folder / "unjam.toml").write_text(RECIPE.read_text())
    report = unjam.in_process("scan", "--json", env={"DATABASE_URL": postgres_url}).json()
    assert sorted(job["name"] for job in report["jobs"]) == sorted(STATUSES)
    assert statuses(report)["works"] == "ok"
    assert [finding["job"] for finding in report["findings"]].count("throws") == 1


@pytest.mark.soak
def test_silence_is_a_dead_scheduler_unless_runs_are_not_logged(postgres_url, unjam):
    load(postgres_url, "pg-cron", later=timedelta(minutes=5))
    assert "scheduler-down" in alarms(scan(unjam, postgres_url))
    set_for_database(postgres_url, "cron.log_run", "off")
    report = scan(unjam, postgres_url)
    assert (statuses(report)["works"], alarms(report)) == ("unproved", set())


@pytest.mark.soak
def test_switching_off_the_launch_of_jobs_shows_before_one_is_due(postgres_url, unjam):
    load(postgres_url, "pg-cron")
    only(postgres_url, "0 3 * * *", (1, 1, "succeeded", "2027-03-01 03:00"))
    assert judged_at(unjam, postgres_url, "2027-03-01 09:00") == ("ok", set())
    set_for_database(postgres_url, "cron.launch_active_jobs", "off")
    assert alarms(scan(unjam, postgres_url)) == {"scheduler-down"}


@pytest.mark.parametrize(
    ("schedule", "ran", "in_time", "late"),
    [
        ("30 seconds", "2027-01-31 12:00:10", "2027-01-31 12:00:35", "2027-01-31 12:02"),
        ("0 12 $ * *", "2027-01-31 12:00", "2027-02-28 11:59", "2027-02-28 12:02"),
        pytest.param("@weekly", "2027-01-31 00:00", "2027-02-06 23:59", "2027-02-07 00:02", marks=pytest.mark.soak),
    ],
)
def test_each_form_of_schedule_is_late_only_after_its_next_tick(schedule, ran, in_time, late, postgres_url, unjam):
    load(postgres_url, "pg-cron")
    only(postgres_url, schedule, (1, 1, "succeeded", ran))
    assert judged_at(unjam, postgres_url, in_time) == ("ok", set())
    assert judged_at(unjam, postgres_url, late) == ("overdue", {"scheduler-down"})


@pytest.mark.soak
def test_time_zone_is_read_or_else_fitted_to_the_last_run(postgres_url, unjam):
    load(postgres_url, "pg-cron")
    set_for_database(postgres_url, "cron.timezone", "Europe/Berlin")
    only(postgres_url, "0 3 * * *", (1, 1, "succeeded", "2027-03-01 02:00"))
    for reader, late in ((postgres_url, "2027-03-02 02:02"), (reader_of(postgres_url, *GRANTS), "2027-03-02 03:02")):
        assert judged_at(unjam, postgres_url, "2027-03-02 01:59", reader) == ("ok", set())
        assert judged_at(unjam, postgres_url, late, reader) == ("overdue", {"scheduler-down"})


@pytest.mark.soak
def test_failure_that_pruning_left_behind_is_no_alarm(postgres_url, unjam):
    load(postgres_url, "pg-cron")
    only(postgres_url, "0 3 1 * *", (1, 5, "failed", "2027-01-01 03:00"), (2, 6, "succeeded", "2027-01-01 04:00"))
    assert judged_at(unjam, postgres_url, "2027-01-01 05:00") == ("failing", {"works exhausted-retries"})
    only(postgres_url, "0 3 1 * *", (1, 5, "failed", "2027-01-01 03:00"), (2, 900, "succeeded", "2027-03-13 04:00"))
    assert judged_at(unjam, postgres_url, "2027-03-20 05:00") == ("unproved", set())
    assert judged_at(unjam, postgres_url, "2027-04-01 03:02") == ("overdue", {"scheduler-down"})


def test_job_owes_no_run_from_before_it_was_resumed(postgres_url, unjam):
    load(postgres_url, "pg-cron")
    only(postgres_url, "0 3 * * *", (1, 1, "succeeded", "2027-03-01 03:00"))
    execute(postgres_url, "UPDATE cron.job SET active = true")
    assert judged_at(unjam, postgres_url, "2027-03-09 12:00") == ("unproved", set())
    later = "(2, 2, 'succeeded', '2027-03-09 13:00Z', '2027-03-09 13:00Z')"
    execute(
        postgres_url, f"INSERT INTO cron.job_run_details (jobid, runid, status, start_time, end_time) VALUES {later}"
    )
    assert judged_at(unjam, postgres_url, "2027-03-10 02:59") == ("unproved", set())
    assert judged_at(unjam, postgres_url, "2027-03-10 03:02") == ("overdue", {"scheduler-down"})
