"""django-q2's mapping: on the real library with its default settings, and on the rows that it left."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.schedulers.mapped.captures import load, record
from tests.schedulers.mapped.python_programs import DATABASES, PAYLOAD, Program, alarms, job_in, scan_of, statuses
from tests.stores.sql.store import Store
from tests.support.programs import python_of
from tests.support.waiting import wait_until
from unjam.plugin.conformance import check_store

TABLES = ("django_q_schedule", "django_q_task", "django_q_ormq")
UNSAVED = "q_options={'save': False, 'ack_failure': True}"
# By name: how each is scheduled, and its status once it has had two minutes.
SCHEDULES = {
    "works": ("", "ok"),
    "by-cron": ("'C', cron='* * * * *'", "ok"),
    "jobs.work": ("name=None", "ok"),
    "daily": ("'D'", "ok"),
    "monthly": ("'M'", "ok"),
    "retried": ("'D'", "ok"),
    "catches-up": ("in_minutes=-90", "ok"),
    "own-group": ("'H', q_options={'group': 'exports'}", "ok"),
    "new-year": ("'C', cron='0 3 2 1 *'", "waiting"),
    "once-later": ("'O', in_minutes=600", "waiting"),
    "once": ("'O', repeats=1", "ended"),
    "unsaved": (UNSAVED, "unproved"),
    "failed-once-unsaved": (UNSAVED, "unproved"),
    "guarded-unsaved": (UNSAVED, "ok"),
    "throws": ("", "failing"),
    "no-cluster": ("in_minutes=-10, cluster='reports'", "overdue"),
}
NO_PATIENCE = ("--grace", "1s", "--lag", "1s")  # The captures cover the default thresholds.
STATUSES = {name: status for name, (_, status) in SCHEDULES.items()}
FAULTS = {("exhausted-retries", "throws"), ("overdue-task", "no-cluster")}


@pytest.fixture(params=DATABASES)
def app(request, database_of, tmp_path):
    with Program(python_of("python-schedulers"), "django_q_app.py", database_of(request.param), tmp_path) as program:
        yield program


# For a test of what the library does, where the others cover each database's SQL.
on_one_database = pytest.mark.parametrize("app", ["sqlite"], indirect=True)


def keep(app, name):
    if app.url.startswith("postgres"):
        record(app.url, f"django-q2-{name}", TABLES, without=("args", "kwargs", "result", "payload"))


def wait_for_results(app):
    last_tasks = "SELECT 1 FROM django_q_schedule s LEFT JOIN django_q_task t ON t.id = s.task"
    wait_until(lambda: not app.sql(f"{last_tasks} WHERE t.id IS NULL AND s.name IN ('works', 'throws')"), 60)


@pytest.mark.soak
def test_faults_are_told_from_what_only_looks_like_them(app, unjam):
    app.tell("throw", "throws")
    app.tell("throw once", "retried", "failed-once-unsaved")
    app.run(*(f"add({name!r}, {how})" for name, (how, _) in SCHEDULES.items()), "add('once-and-deleted', 'O')")
    app.start("run")
    wait_until(lambda: app.times("failed-once-unsaved") >= 3 and app.times("retried"), 400, interval=1)
    wait_for_results(app)
    keep(app, "mixed")
    report = scan_of(app.url, unjam)
    assert (statuses(report), alarms(report)) == (STATUSES, FAULTS)
    assert (app.times("once"), app.times("once-and-deleted"), app.times("no-cluster")) == (1, 1, 0)
    check_store("django-q2", app.url, finds={kind for kind, _ in FAULTS}, private=[PAYLOAD])

    app.kill()
    down = {("scheduler-down", None)}
    wait_until(lambda: down <= alarms(scan_of(app.url, unjam, *NO_PATIENCE)), 200, interval=1)


@pytest.mark.soak
@on_one_database
def test_deleted_success_is_unproved_until_each_function_keeps_its_own(app, unjam):
    def run_and_flood(times):
        wait_until(lambda: app.times("daily") == times, 120, interval=1)
        app.run("flood()")
        wait_until(lambda: not app.sql("SELECT 1 FROM django_q_ormq"), 600, interval=1)
        report = scan_of(app.url, unjam)
        assert report["findings"] == []
        return job_in(report, "daily")

    app.run("add('daily', 'D')")
    app.start("run")
    job = run_and_flood(1)
    assert job["status"] == "unproved"
    assert '"save_limit_per": "func"' in job["to_prove"]

    app.kill()
    app.run("change('daily')")
    app.start("run", '{"save_limit_per": "func"}')
    assert run_and_flood(2)["status"] == "ok"


@pytest.mark.soak
@on_one_database
def test_row_with_unreadable_arguments_stops_all_like_a_dead_cluster(app, unjam):
    app.run("add('works')", "add('broken')", "change('broken', args='not Python')")
    app.start("run")
    wait_until(lambda: alarms(scan_of(app.url, unjam)) == {("scheduler-down", None)}, 200, interval=10)
    assert (app.times("works"), app.processes[0].poll()) == (0, None)


@pytest.mark.soak
def test_hang_is_a_missed_run_and_namesakes_are_kept_apart(app, unjam):
    app.tell("throw", "second")
    app.run("add('hangs')", "add('first', 'H')", "add('second', 'H')")
    app.run("Schedule.objects.filter(name__in=['first', 'second']).update(name='sync')")
    app.start("run", '{"max_attempts": 1, "workers": 4}')
    wait_until(lambda: len(app.sql("SELECT 1 FROM django_q_task")) == 3, 120, interval=1)
    app.tell("hang", "hangs")
    wait_until(lambda: app.times("hangs", "hang") >= 2, 240, interval=1)
    keep(app, "hang")

    def scan():
        return scan_of(app.url, unjam, "--deadline", "1s")

    wait_until(lambda: ("missed-run", "hangs") in alarms(scan()), 120, interval=1)
    assert [job["status"] for job in scan()["jobs"] if job["name"] == "sync"] == ["ok", "failing"]


def test_captured_faults_are_told_from_what_only_looks_like_them(postgres_url, unjam):
    load(postgres_url, "django-q2-mixed")
    report = scan_of(postgres_url, unjam)
    assert (statuses(report), alarms(report)) == (STATUSES | {"guarded-unsaved": "unproved"}, FAULTS)


def test_captured_schedules_that_stand_still_are_a_dead_cluster(postgres_url, unjam):
    load(postgres_url, "django-q2-mixed", later=timedelta(minutes=3))
    [finding] = [f for f in scan_of(postgres_url, unjam)["findings"] if f["kind"] == "scheduler-down"]
    assert finding["severity"] == "critical"
    assert "qcluster" in finding["advice"]


@pytest.fixture
def without_result(postgres_url):
    """The last success of the minutely job `hangs` is 20 minutes old. Gives a function that sets the queue's length."""
    load(postgres_url, "django-q2-hang")
    sql = Store(postgres_url).sql
    sql(
        """UPDATE django_q_task SET started = started - interval '20m', stopped = stopped - interval '20m'
        WHERE "group" = 'hangs'"""
    )

    def queue(length, lock="now() + interval '30s'"):
        sql("DELETE FROM django_q_ormq")
        sql(f"INSERT INTO django_q_ormq (lock) SELECT {lock} FROM generate_series(1, {length})")

    return queue


def test_captured_hang_is_a_missed_run_past_the_deadline(without_result, postgres_url, unjam):
    without_result(22)
    assert ("missed-run", "hangs") in alarms(scan_of(postgres_url, unjam))


def test_captured_hang_is_found_with_another_broker_too(without_result, postgres_url, unjam):
    for left_from_the_orm_broker in (0, 1):
        without_result(left_from_the_orm_broker, lock="now() - interval '9 days'")
        assert ("missed-run", "hangs") in alarms(scan_of(postgres_url, unjam))


def test_captured_first_run_after_a_pause_is_not_missed_while_it_runs(without_result, postgres_url, unjam):
    without_result(1)
    report = scan_of(postgres_url, unjam)
    assert job_in(report, "hangs")["status"] == "unproved"
    assert ("missed-run", "hangs") not in alarms(report)


def test_captured_run_without_a_result_is_missed_only_once_it_is_too_long(postgres_url, unjam):
    """Their last successes are weeks old, as after a pause."""
    now, sql = load(postgres_url, "django-q2-mixed"), Store(postgres_url).sql
    in_los_angeles = (now - timedelta(hours=3)).astimezone(ZoneInfo("America/Los_Angeles"))
    sql("DELETE FROM django_q_schedule WHERE name NOT IN ('daily', 'retried', 'monthly', 'by-cron') OR name IS NULL")
    sql("UPDATE django_q_task SET started = started - interval '40 days', stopped = stopped - interval '40 days'")
    sql("UPDATE django_q_schedule SET cron = ? WHERE name = 'by-cron'", f"{in_los_angeles:%M %H} * * *")
    for name, hours_ago in {"daily": 0.5, "retried": 3, "by-cron": 3, "monthly": 3}.items():
        next_run = (now + timedelta(hours=24 - hours_ago)).replace(second=0, microsecond=0).isoformat()
        sql("UPDATE django_q_schedule SET task = 'no result', next_run = ? WHERE name = ?", next_run, name)
    report = scan_of(postgres_url, unjam)
    assert statuses(report) == {"daily": "unproved", "monthly": "unproved", "retried": "overdue", "by-cron": "overdue"}
    assert alarms(report) == {("missed-run", "retried"), ("missed-run", "by-cron")}


def test_captured_failure_is_an_alarm_once_no_retry_is_waiting(postgres_url, unjam):
    load(postgres_url, "django-q2-mixed")
    sql = Store(postgres_url).sql
    sql("""UPDATE django_q_task SET success = false, attempt_count = 1 WHERE "group" = 'retried'""")
    assert alarms(scan_of(postgres_url, unjam)) == FAULTS
    sql("DELETE FROM django_q_ormq")
    assert alarms(scan_of(postgres_url, unjam)) == FAULTS | {("exhausted-retries", "retried")}
