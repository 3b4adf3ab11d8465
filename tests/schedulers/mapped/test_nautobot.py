"""Nautobot's mapping: on the real releases 3.3 and 2.4, and on the rows that they left."""

import json
from datetime import datetime, timedelta

import psycopg
import pytest

from tests.apps.application import ERROR
from tests.schedulers.mapped.captures import load, record, set_clock
from tests.schedulers.mapped.nautobot_stage import PAYLOAD, Stage
from tests.schedulers.mapped.python_programs import alarms
from tests.support.waiting import wait_until
from unjam.plugin.conformance import check_store

TABLES = ("extras_scheduledjob", "extras_jobresult")
UNREAD = ("args", "kwargs", "task_args", "task_kwargs", "celery_kwargs", "result", "meta", "worker", "description")
IN_ZONES = ("hourly", "daily", "weekly-east", "weekly-west")
FAILING = ("throws", "reports-failure", "times-out")
STATUSES = {
    **dict.fromkeys(("works", *IN_ZONES), "ok"),
    **dict.fromkeys(FAILING, "failing"),
    **dict.fromkeys(("starts-later", "once-later"), "waiting"),
    "hangs": "running",
    "once": "ended",
    "user-deleted": "stopped",
    "paused": "paused",
}
FAULTS = {("scheduler-not-armed", "user-deleted"), *(("exhausted-retries", name) for name in FAILING)}
DOWN = ("scheduler-down", None)
SECOND, MINUTE, HOUR, DAY = (timedelta(**{unit: 1}) for unit in ("seconds", "minutes", "hours", "days"))
# By release: the capture, and what gives its tables the columns of that release.
RELEASES = {
    "3.3": ("nautobot",),
    "3.1": ("nautobot", "ALTER TABLE extras_jobresult DROP cancel_type"),
    "3.0": ("nautobot2", "ALTER TABLE extras_scheduledjob RENAME approved_at TO decision_date"),
    "2.4": ("nautobot2",),
    "2.0": (
        "nautobot2",
        "ALTER TABLE extras_scheduledjob DROP time_zone",
        "ALTER TABLE extras_jobresult DROP date_started",
    ),
}


def scan(unjam, *urls):
    (unjam.folder / "unjam.toml").write_text(f"[sources.network]\nurls = {json.dumps(urls)}\n")
    return unjam.in_process("scan", "--json").json()


def statuses(report):
    return {job["name"]: job["status"] for job in report["jobs"]}


def next_runs(report):
    return {job["name"]: job["next_run"] and datetime.fromisoformat(job["next_run"]) for job in report["jobs"]}


def check_faults(stage, unjam, expected):
    wait_until(lambda: statuses(scan(unjam, stage.database_url)) == expected, 400, interval=5)
    for urls in ([stage.database_url], stage.urls):
        assert alarms(scan(unjam, *urls)) == FAULTS
    check_store("nautobot", stage.database_url, finds={kind for kind, _ in FAULTS}, private=[PAYLOAD])


def check_death_of_beat(stage, unjam):
    stage.kill_scheduler()
    wait_until(lambda: DOWN in alarms(scan(unjam, stage.database_url)), 200, interval=5)
    for urls in ([stage.database_url], stage.urls):
        report = scan(unjam, *urls)
        assert DOWN in alarms(report)
        assert statuses(report)["works"] == "overdue"


@pytest.mark.soak
@pytest.mark.parametrize("release", ["nautobot", "nautobot2"])
def test_faults_are_told_from_what_only_looks_like_them(release, tmp_path, unjam):
    with Stage(tmp_path / "network", release) as stage:
        check_faults(stage, unjam, STATUSES)
        record(stage.database_url, release, TABLES, without=(*UNREAD, "traceback"))
        stage.let_go()
        wait_until(lambda: statuses(scan(unjam, stage.database_url))["hangs"] == "ok", 100, interval=2)

        stage.kill("worker")
        wait_until(lambda: statuses(scan(unjam, stage.database_url))["works"] in ("overdue", "unproved"), 300, 5)
        wait_until(lambda: ("no-worker", None) in alarms(scan(unjam, *stage.urls)), 100, interval=5)
        found = alarms(scan(unjam, stage.database_url))
        assert DOWN not in found
        assert (("pending-too-long", "works") in found) == (release == "nautobot")

        stage.start_worker()
        wait_until(lambda: statuses(scan(unjam, *stage.urls))["works"] == "ok", 200, interval=5)
        check_death_of_beat(stage, unjam)


@pytest.mark.soak
def test_on_mysql_a_zone_that_the_server_lacks_is_unproved(mysql_servers, tmp_path, unjam):
    server = mysql_servers("mysql")
    zones = {"Asia/Kathmandu": 5.75, "Pacific/Kiritimati": 14, "Pacific/Pago_Pago": -11}
    for id, (name, hours) in enumerate(zones.items(), 1):
        server.execute(f"INSERT INTO mysql.time_zone VALUES ({id}, 'N')")
        server.execute(f"INSERT INTO mysql.time_zone_name VALUES ('{name}', {id})")
        server.execute(f"INSERT INTO mysql.time_zone_transition_type VALUES ({id}, 0, {hours * 3600}, 0, '')")
    with server.database() as url, Stage(tmp_path / "network", "nautobot", url) as stage:
        check_faults(stage, unjam, STATUSES | {"daily": "unproved"})
        due = next_runs(scan(unjam, url))
        start = due["once-later"] - 9 * DAY
        assert [due[name] - start for name in ("hourly", "weekly-east", "weekly-west")] == [HOUR, 7 * DAY, 7 * DAY]
        check_death_of_beat(stage, unjam)


class Capture:
    """Times are counted from `start`, the minute in which its schedules first ran."""

    def __init__(self, url, unjam, release):
        name, *changes = RELEASES[release]
        self.url, self.unjam, self.captured = url, unjam, load(url, name)
        self.execute(*changes)
        [self.start] = self.execute("SELECT start_time FROM extras_scheduledjob WHERE name = 'works'")

    def execute(self, *statements):
        with psycopg.connect(self.url) as database:
            done = [database.execute(statement) for statement in statements]
            return done[-1].fetchone() if done and done[-1].description else None

    def keep(self, *names):
        self.execute(f"DELETE FROM extras_scheduledjob WHERE name <> ALL (ARRAY{list(names)})")

    def change(self, assignment):
        self.execute(f"UPDATE extras_scheduledjob SET {assignment}")

    def send(self, later, status=None):
        """Beat sends every schedule, and its result has that status. Without one there is no result."""
        at = f"timestamptz '{self.start + later}'"
        self.change(f"last_run_at = {at}, date_changed = {at} + interval '3 s'")
        if status:
            ended = f"{at} + interval '1 s'" if status in ("SUCCESS", "FAILURE", "REVOKED") else "NULL"
            self.execute(f"""
                INSERT INTO extras_jobresult (id, scheduled_job_id, status, date_created, date_done)
                SELECT gen_random_uuid(), id, '{status}', {at}, {ended} FROM extras_scheduledjob""")

    def clean_up(self, later):
        """Does what Nautobot's cleanup job does, which leaves a result of its own."""
        at = f"timestamptz '{self.start + later}'"
        own = f"(id, status, date_created, date_done) VALUES (gen_random_uuid(), 'SUCCESS', {at}, {at})"
        self.execute(f"DELETE FROM extras_jobresult WHERE date_done < {at}", f"INSERT INTO extras_jobresult {own}")

    def scan(self, later=None):
        set_clock(self.url, self.start + later if later else self.captured)
        return scan(self.unjam, self.url)

    def verdict(self, later):
        report = self.scan(later)
        return list(statuses(report).values()), {kind for kind, _ in alarms(report)}


@pytest.fixture
def capture(request, postgres_url, unjam):
    return Capture(postgres_url, unjam, getattr(request, "param", "3.3"))


def releases(*names):
    """The first is tested by default, and the others under --all-releases."""
    others = (pytest.param(name, marks=pytest.mark.soak) for name in names[1:])
    return pytest.mark.parametrize("capture", [names[0], *others], indirect=True)


@releases("3.3", "3.1", "3.0", "2.4")
def test_each_release_shows_its_faults_and_its_next_runs(capture):
    report = capture.scan()
    assert (statuses(report), alarms(report)) == (STATUSES, FAULTS)
    due = next_runs(report)
    assert [due[name] - capture.start for name in (*IN_ZONES, "starts-later")] == [HOUR, DAY, 7 * DAY, 7 * DAY, 9 * DAY]
    assert alarms(capture.scan(capture.captured - capture.start + 3 * MINUTE)) == {*FAULTS, DOWN}


@releases("2.0")
def test_release_without_zones_takes_the_offset_from_the_last_run(capture):
    report = capture.scan()
    assert (statuses(report), alarms(report)) == (STATUSES | {"starts-later": "unproved"}, FAULTS)
    capture.keep("daily")
    capture.send(DAY + 6 * HOUR, "SUCCESS")
    assert capture.verdict(2 * DAY + 5 * HOUR)[1] == set()
    assert capture.verdict(2 * DAY + 8 * HOUR)[1] == {"scheduler-down"}


def test_daily_job_follows_its_zone_into_summer_time(capture):
    capture.keep("daily")
    capture.change("start_time = '2026-03-07 18:00Z', last_run_at = NULL, date_changed = '2026-03-07 19:00Z'")
    capture.execute("DELETE FROM extras_jobresult")
    capture.captured = datetime.fromisoformat("2026-03-08T12:00Z")
    assert next_runs(capture.scan()) == {"daily": datetime.fromisoformat("2026-03-08T17:00Z")}


@releases("3.3", "2.4")
def test_schedule_that_beat_never_sent_is_late(capture):
    capture.keep("starts-later", "once-later")
    capture.execute("DELETE FROM extras_jobresult")
    assert capture.verdict(9 * DAY - MINUTE) == (["waiting", "waiting"], set())
    assert capture.verdict(9 * DAY + 2 * MINUTE) == (["overdue", "overdue"], {"scheduler-down"})


def test_run_that_hangs_is_reported_at_the_limit(capture):
    capture.keep("hangs")
    assert capture.verdict(50 * MINUTE) == (["running"], set())
    assert capture.verdict(70 * MINUTE)[1] == {"stuck-active"}


def test_lost_run_is_an_alarm_until_a_later_one_succeeds(capture):
    capture.keep("hourly")
    capture.send(HOUR, "PENDING")
    assert capture.verdict(HOUR + 30 * SECOND) == (["ok"], set())
    assert capture.verdict(HOUR + 2 * MINUTE) == (["overdue"], {"pending-too-long"})
    capture.send(2 * HOUR, "SUCCESS")
    assert capture.verdict(2 * HOUR + 30 * MINUTE) == (["ok"], set())


@releases("2.4", "3.1")
def test_dead_worker_is_found_by_the_deadline_where_it_leaves_no_results(capture):
    capture.keep("hourly")
    capture.send(HOUR)
    capture.send(2 * HOUR)
    capture.send(3 * HOUR)
    assert capture.verdict(3 * HOUR + SECOND * 10) == (["overdue"], {"missed-run"})


@releases("2.4", "3.3")
def test_cleanup_leaves_a_schedule_unproved_and_revives_no_lost_run(capture):
    capture.keep("weekly-east")
    for weeks, status in enumerate(("STARTED", "PENDING", "SUCCESS"), 1):
        capture.send(7 * DAY * weeks, status)
    capture.clean_up(24 * DAY)
    assert capture.verdict(25 * DAY) == (["unproved"], set())


def test_result_that_someone_deleted_is_no_missed_run(capture):
    capture.keep("weekly-east")
    capture.send(7 * DAY)
    assert capture.verdict(9 * DAY) == (["unproved"], set())


@pytest.mark.parametrize("status", ["REVOKED", pytest.param("IGNORED", marks=pytest.mark.soak)])
def test_canceled_run_is_no_success_and_no_alarm_before_the_deadline(capture, status):
    capture.keep("hourly")
    capture.send(HOUR, status)
    assert capture.verdict(HOUR + 5 * MINUTE) == (["failing"], set())
    assert capture.verdict(HOUR + 20 * MINUTE) == (["failing"], {"missed-run"})


def test_error_is_the_last_line_of_the_traceback(capture):
    traceback = f'Traceback (most recent call last):\n  File "ledger.py", line 9, in run\nRuntimeError: {ERROR}\n'
    capture.keep("throws")
    capture.execute(f"UPDATE extras_jobresult SET traceback = '{traceback}'")
    [finding] = capture.scan()["findings"]
    assert finding["evidence"]["failed_reason"] == f"RuntimeError: {ERROR}"


def test_schedule_that_was_switched_on_again_owes_nothing(capture):
    capture.keep("hourly")
    capture.change(f"last_run_at = NULL, date_changed = '{capture.start + 3 * DAY + 10 * MINUTE}'")
    assert capture.verdict(3 * DAY + 30 * MINUTE) == (["unproved"], set())


def test_single_run_that_failed_is_listed_for_a_day(capture):
    capture.keep("once", "starts-later")
    capture.execute("UPDATE extras_jobresult SET status = 'FAILURE'")
    capture.change("enabled = NOT one_off")
    assert alarms(capture.scan(HOUR)) == {("exhausted-retries", "once")}
    assert capture.verdict(2 * DAY) == (["waiting"], set())


@releases("3.0")
def test_schedule_counts_once_it_is_approved_and_never_if_denied(capture):
    capture.keep("unapproved", "starts-later")
    capture.change(f"decision_date = '{capture.start}'")
    assert capture.verdict(HOUR)[1] == {"scheduler-down"}
    capture.change("enabled = NOT approval_required")
    assert capture.verdict(HOUR) == (["waiting"], set())
