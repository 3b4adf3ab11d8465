"""The mappings of APScheduler's own SQL store and of django-apscheduler, on the real libraries."""

import sys
from datetime import timedelta

import pytest

from tests.schedulers.mapped.captures import load, record, set_clock
from tests.schedulers.mapped.python_programs import DATABASES, PAYLOAD, Program, alarms, job_in, scan_of, statuses
from tests.schedulers.runlog.test_documented_mappings import documented
from tests.stores.sql.store import Store
from tests.support.waiting import wait_until
from tests.watch.test_check_ins import KEY, curl, serve
from unjam.plugin.conformance import check_store

RUNS = "django_apscheduler_djangojobexecution"
OTHERS = "add('new', days=1); add('paused', days=1); scheduler.pause_job('paused'); add_now('once', trigger='date')"
OWN_STORE = dict.fromkeys(("works", "throws", "hangs", "new"), "unproved") | {"paused": "paused"}
IN_DJANGO = OWN_STORE | {"works": "ok", "throws": "failing", "hangs": "running", "slow": "ok", "recovered": "ok"}


@pytest.fixture(params=DATABASES)
def app(request, database_of, tmp_path):
    with Program(sys.executable, "apscheduler_app.py", database_of(request.param), tmp_path) as program:
        program.tell("throw", "throws", "guarded-throws")
        program.tell("hang", "hangs", "slow", "guarded-hangs")
        yield program


# For a test of what the library does, where the others cover each database's SQL.
on_one_database = pytest.mark.parametrize("app", ["sqlite"], indirect=True)


def often(*jobs):
    return "; ".join((*(f"add_now({job!r}, seconds=4)" for job in jobs), OTHERS))


def has_run(app, job, status):
    return app.sql(f"SELECT 1 FROM {RUNS} WHERE job_id = ? AND status = ?", job, status)


@pytest.mark.soak
def test_own_store_shows_only_a_dead_scheduler_and_guarded_jobs(app, unjam):
    guarded = {"guarded-works": "ok", "guarded-throws": "failing", "guarded-hangs": "running"}
    app.start("sqlalchemy", often("works", "throws", "hangs", *guarded))
    wait_until(lambda: app.times("guarded-throws", "throw") > 3 and app.times("hangs", "hang"), 120)
    wait_until(lambda: statuses(scan_of(app.url, unjam)) == OWN_STORE | guarded, interval=1)
    report = scan_of(app.url, unjam)
    assert alarms(report) == {("exhausted-retries", "guarded-throws")}
    assert "guard" in job_in(report, "throws")["to_prove"]
    assert ("stuck-active", "guarded-hangs") in alarms(scan_of(app.url, unjam, "--max-runtime", "5s"))
    check_store("apscheduler", app.url, finds={"exhausted-retries"}, private=[PAYLOAD])
    if app.url.startswith("postgres"):
        record(app.url, "apscheduler", ["apscheduler_jobs"], without=["job_state"])

    app.kill()
    wait_until(lambda: ("scheduler-down", None) in alarms(scan_of(app.url, unjam, "--grace", "3s")), interval=1)
    ran = app.times("works")
    app.start("sqlalchemy", "")
    wait_until(lambda: app.times("works") > ran, 60)
    assert ("scheduler-down", None) not in alarms(scan_of(app.url, unjam))


@pytest.mark.soak
@on_one_database
def test_check_ins_prove_a_job_of_its_own_store(app, unjam):
    app.start("sqlalchemy", often("works", "throws"))
    wait_until(lambda: app.times("works"), 60)
    checks = "".join(f'[checks.{job}]\nsource = "app"\njob = "{job}"\n' for job in ("works", "throws"))
    served = serve(unjam, f'[sources.app]\nurl = "{app.url}"\n{checks}')
    assert (served.job("works")["status"], served.job("throws")["status"]) == ("unproved", "unproved")
    assert curl(f"{served.url}ping/{KEY}/works") == curl(f"{served.url}ping/{KEY}/throws/fail") == (200, "OK")
    wait_until(lambda: (served.job("works")["status"], served.job("throws")["status"]) == ("ok", "failing"))


@pytest.mark.soak
@on_one_database
def test_job_that_apscheduler_deletes_is_missed_if_it_is_expected(app, unjam, tmp_path):
    (tmp_path / "unjam.toml").write_text(f'[sources.app]\nurl = "{app.url}"\nexpect = ["works", "renamed"]')
    renamed = "scheduler.add_job('jobs:old', 'interval', ['renamed'], seconds=1, id='renamed')"
    app.start("sqlalchemy", f"add_now('works', seconds=1); jobs.old = lambda name: jobs.work(name); {renamed}")
    wait_until(lambda: app.times("renamed"), 60)
    assert alarms(scan_of("app", unjam)) == set()
    app.kill()
    app.start("sqlalchemy", "")
    wait_until(lambda: ("missing-schedule", "renamed") in alarms(scan_of("app", unjam)), 60, interval=1)


@pytest.mark.soak
def test_django_shows_each_outcome(app, unjam):
    app.tell("throw once", "recovered")
    app.start("django", often("works", "throws", "hangs", "slow", "recovered"))
    wait_until(lambda: app.times("recovered") and has_run(app, "slow", "Max instances!"), 120)
    app.tell("work", "slow")
    wait_until(lambda: statuses(scan_of(app.url, unjam)) == IN_DJANGO, 60, interval=1)
    assert alarms(scan_of(app.url, unjam)) == {("exhausted-retries", "throws")}
    assert "raise ConnectionError" in unjam.in_process("show", "throws", app.url).stdout
    wait_until(lambda: ("missed-run", "hangs") in alarms(scan_of(app.url, unjam, "--deadline", "10s")), interval=2)
    check_store("django-apscheduler", app.url, finds={"exhausted-retries"}, private=[PAYLOAD])

    app.kill()
    wait_until(lambda: ("scheduler-down", None) in alarms(scan_of(app.url, unjam, "--grace", "3s")), interval=1)


@pytest.mark.soak
def test_run_that_a_restart_skips_in_django_is_no_alarm_yet(app, unjam):
    app.tell("throw once", "recovered")
    skipped = "add('skipped', days=1, next_run_time=datetime.now(UTC) - timedelta(seconds=5))"
    app.start("django", f"{often('works', 'throws', 'hangs', 'recovered')}; {skipped}")
    wait_until(lambda: app.times("recovered") > 1 and has_run(app, "hangs", "Max instances!"), 120)
    assert (app.times("skipped"), len(has_run(app, "skipped", "Missed!"))) == (0, 1)
    assert alarms(scan_of(app.url, unjam)) == {("exhausted-retries", "throws")}
    if app.url.startswith("postgres"):
        record(app.url, "django-apscheduler", ["django_apscheduler_djangojob", RUNS], ["job_state", "traceback"])


def test_captured_own_store_is_unproved_until_its_scheduler_is_down(postgres_url, unjam):
    captured = load(postgres_url, "apscheduler")
    report = scan_of(postgres_url, unjam)
    assert (statuses(report).items() > OWN_STORE.items(), alarms(report)) == (True, set())
    set_clock(postgres_url, captured + timedelta(seconds=70))
    assert alarms(scan_of(postgres_url, unjam)) == {("scheduler-down", None)}


def test_captured_hang_and_skipped_run_in_django_are_missed_past_the_deadline(postgres_url, unjam):
    captured = load(postgres_url, "django-apscheduler")
    assert alarms(scan_of(postgres_url, unjam)) == {("exhausted-retries", "throws")}
    set_clock(postgres_url, captured + timedelta(minutes=16))
    Store(postgres_url).sql("UPDATE django_apscheduler_djangojob SET next_run_time = next_run_time + interval '16m'")
    assert alarms(scan_of(postgres_url, unjam)) == {
        ("exhausted-retries", "throws"),
        ("missed-run", "hangs"),
        ("missed-run", "skipped"),
    }


def test_pasted_recipe_adds_no_second_line_or_alarm(postgres_url, unjam, tmp_path):
    load(postgres_url, "django-apscheduler")
    alone = scan_of(postgres_url, unjam)
    (tmp_path / "unjam.toml").write_text(f'[sources.app]\nurl = "{postgres_url}"\n{documented("django-apscheduler")}')
    both = scan_of("app", unjam)
    assert (statuses(both), alarms(both)) == (statuses(alone), alarms(alone))
