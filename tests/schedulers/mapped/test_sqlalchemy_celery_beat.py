"""sqlalchemy-celery-beat's mapping: on the real library with its default settings, and on the rows that it left."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.schedulers.mapped.captures import load, record, set_clock
from tests.schedulers.mapped.python_programs import DATABASES, PAYLOAD, Program, alarms, job_in, scan_of, statuses
from tests.stores.sql.store import Store
from tests.support.judging import a_source
from tests.support.programs import python_of
from tests.support.waiting import wait_until
from unjam.base.clock import is_later
from unjam.plugin.conformance import check_store
from unjam.runlog import guard
from unjam.service.session import Session

RELEASES = {"0.9": "python-schedulers", "0.4": "celery-sqlalchemy-old"}
TABLES = {
    "0.9": ("periodictask", "periodictaskchanged", "crontabschedule", "intervalschedule", "clockedschedule"),
    "0.4": ("periodic_task", "periodic_task_changed", "crontab_schedule", "interval_schedule"),
}
# By name: how each is scheduled, and its status once beat has written its runs down.
SCHEDULES = {
    "throws": ("every(name)", "unproved"),
    "hangs": ("every(name)", "unproved"),
    "in-tokyo": ("add(name, 'crontab', {'minute': '*', 'timezone': 'Asia/Tokyo'})", "unproved"),
    "new-year": ("add(name, 'crontab', dict(minute='0', hour='3', day_of_month='2', month_of_year='1'))", "waiting"),
    "new-daily": ("add(name, 'interval', {'every': 1, 'period': 'days'})", "waiting"),
    "at-sunrise": ("add(name, 'solar', {'event': 'sunrise', 'latitude': 52, 'longitude': 13})", "unproved"),
    "expired": ("every(name, expires=later(-600))", "ended"),
    "switched-off": ("every(name, enabled=False)", "paused"),
}
# 0.4 cannot use SQLAlchemy 2, which the guard needs. It has no clocked rows, and a start_time ahead stops its beat.
ONLY_NEW = {
    "guarded-works": ("every(name)", "ok"),
    "guarded-throws": ("every(name)", "failing"),
    "once": ("add(name, 'clocked', {'clocked_time': later(-600)}, one_off=True)", "ended"),
    "once-later": ("add(name, 'clocked', {'clocked_time': later(600)}, one_off=True)", "waiting"),
    "starts-later": ("every(name, start_time=later(600))", "waiting"),
    "started-earlier": ("every(name, 86400, start_time=later(-600))", "unproved"),
}


def schedules_of(version):
    return SCHEDULES | (ONLY_NEW if version == "0.9" else {})


def statuses_of(version):
    return {name: status for name, (_, status) in schedules_of(version).items()} | {"works": "unproved"}


def last_start_of_beat(url):
    with Session(a_source(url)) as session:
        session.scan()
        [beat] = session.rules["sqlalchemy-celery-beat"].facts.dispatchers
    return beat.restarted


@pytest.mark.soak
@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize("brand", DATABASES)
def test_only_a_dead_beat_and_guarded_tasks_show(version, brand, database_of, redis_server, unjam, tmp_path):
    url, tasks = database_of(brand), f"celery_{TABLES[version][0]}"

    def scan(*urls):
        return scan_of(url, unjam, *urls)

    def keep(name):
        if brand == "postgres":
            tables = [f"celery_{table}" for table in TABLES[version]]
            record(url, f"sqlalchemy-celery-beat-{version}-{name}", tables, without=("args", "kwargs", "headers"))

    def stays_quiet_until_written(job):
        def count():
            return app.sql(f"SELECT total_run_count FROM {tasks} WHERE name = ?", job)[0][0]

        before = count()
        while count() < before + 5:
            assert alarms(scan()) <= {("exhausted-retries", "guarded-throws")}
            ran = app.times(job)
            wait_until(lambda ran=ran: app.times(job) > ran, 60, interval=1)

    with Program(python_of(RELEASES[version]), "celery_app.py", url, tmp_path, REDIS_URL=redis_server.url) as app:
        app.tell("throw", "throws", "guarded-throws")
        app.tell("hang", "hangs")
        app.run(*(f"name = {name!r}; {how}" for name, (how, _) in schedules_of(version).items()))
        app.start("worker")
        beat = app.start("beat")
        wait_until(lambda: app.times("works"), 120)
        stays_quiet_until_written("works")
        wait_until(lambda: statuses(scan()) == statuses_of(version), 20, interval=2)
        assert app.times("throws", "throw") > 5 < app.times("hangs", "hang")
        keep("running")
        check_store("sqlalchemy-celery-beat", url, finds=["exhausted-retries"] * (version == "0.9"), private=[PAYLOAD])
        with_broker = scan(redis_server.url)
        assert [source["error"] for source in with_broker["sources"]] == [None, None]
        assert statuses(with_broker).keys() == statuses_of(version).keys()

        app.kill(beat)
        if brand != "postgres":  # Waiting out the lag twice more takes eight minutes, and is the same on any database.
            wait_until(lambda: ("scheduler-down", None) in alarms(scan("--lag", "1s", "--grace", "1s")), 60, interval=1)
            restarted = datetime.now(UTC) - timedelta(seconds=1)
            app.start("beat")
            # MySQL may round it up, and a start that lies ahead counts as none.
            start = wait_until(lambda: is_later(at := last_start_of_beat(url), restarted) and at, 120, interval=1)
            assert start <= datetime.now(UTC)
            return
        wait_until(lambda: ("scheduler-down", None) in alarms(scan()), 300, interval=10)
        app.run("change('switched-off', enabled=True)")
        ran = app.times("works")
        app.start("beat")
        wait_until(lambda: app.times("works") > ran, 120)
        keep("restarted")
        stays_quiet_until_written("works")
        assert job_in(scan(), "switched-off")["status"] == "unproved"


@pytest.mark.parametrize("version", RELEASES)
def test_captured_beat_is_down_only_after_its_lag(version, postgres_url, unjam):
    def scan(later):
        set_clock(postgres_url, captured + timedelta(seconds=later))
        return scan_of(postgres_url, unjam)

    captured = load(postgres_url, f"sqlalchemy-celery-beat-{version}-running")
    unguarded = {name: "unproved" for name in schedules_of(version) if name.startswith("guarded")}
    assert (statuses(scan(0)), alarms(scan(190))) == (statuses_of(version) | unguarded, set())
    assert alarms(scan(270)) == {("scheduler-down", None)}


@pytest.mark.parametrize("version", RELEASES)
def test_captured_beat_has_its_lag_again_after_a_restart(version, postgres_url, unjam):
    load(postgres_url, f"sqlalchemy-celery-beat-{version}-restarted", later=timedelta(seconds=195))
    assert alarms(scan_of(postgres_url, unjam)) == set()


@pytest.mark.parametrize("given", ["as two URLs", "as one source"])
def test_broker_beside_it_lacks_no_schedules(given, postgres_url, redis_server, unjam, tmp_path):
    load(postgres_url, "sqlalchemy-celery-beat-0.9-running")
    redis_server.client.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    urls = [postgres_url, redis_server.url]
    if given == "as two URLs":  # And with a beat_schema.
        moves = (f"ALTER TABLE celery_{table} SET SCHEMA beat" for table in TABLES["0.9"])
        Store(postgres_url).sql("; ".join(("CREATE SCHEMA beat", *moves)))
    else:
        (tmp_path / "unjam.toml").write_text(f'[sources.shop]\nurls = {urls}\nexpect = ["works"]')
    result = unjam.in_process("scan", "--json", *(urls if given == "as two URLs" else ()))
    source = result.json()["sources"][0]
    assert (result.returncode, source["not_checked"]) == (0, [])
    assert [found.removesuffix(" in beat") for found in source["checked"]] == [
        "1 Celery queue",
        "sqlalchemy-celery-beat",
    ]


def test_guarded_task_that_beat_sends_and_no_worker_runs_is_missed(postgres_url, unjam):
    with guard("guarded-works", postgres_url):
        pass
    ran = (load(postgres_url, "sqlalchemy-celery-beat-0.9-running") - timedelta(hours=3)).isoformat()
    Store(postgres_url).sql("UPDATE unjam_guard_runs SET started_at = ?, finished_at = ?", ran, ran)
    Store(postgres_url).sql("UPDATE unjam_guard_jobs SET last_started_at = ?, last_success_at = ?", ran, ran)
    assert alarms(scan_of(postgres_url, unjam)) == {("missed-run", "guarded-works")}
