"""Finding and reading the tables, on each kind of server."""

import json
import sys

import pytest
from sqlalchemy import make_url

from tests.schedulers.quartz.conftest import always_on_mysql
from tests.schedulers.quartz.store import DUMPS, TABLES, JobStore, ago, clock_at, columns_of
from tests.stores.sql.store import SECRET, Store, notes, verdicts
from tests.support.expectations import assert_as_expected
from tests.support.recordings import source_of
from tests.support.scenes import scene_names
from unjam.schedulers.quartz import reader
from unjam.service.session import Session

SCENES = [name.partition("/")[2] for name in scene_names("quartz")]
BLOCKED = [("trigger-blocked", "sync", "critical")]


def wedge(store):
    store.heartbeat()
    store.trigger("sync", "5m", "6m", state="BLOCKED", serial=True)
    return store


def test_every_dump_has_its_scene():
    assert sorted(dump.stem for dump in DUMPS.iterdir()) == sorted(SCENES)


@pytest.mark.parametrize("scene", [scene for scene in SCENES if "clock" not in scene])  # A dump does not check in.
def test_tables_dumped_from_a_scene(scene, url, tmp_path):
    store, ready, now = JobStore.from_dump(url, scene)
    before = store.rows()
    with clock_at(now):
        assert_as_expected(ready, Session(source_of(ready, url, tmp_path)).scan().to_json())
    assert store.rows() == before


@always_on_mysql
def test_a_user_who_may_only_read_and_not_the_jobs_data_gets_the_same_report(store):
    url = make_url(wedge(store).url)
    user = f"u{url.database[-20:]}"
    store.sql(f"CREATE USER {user}" + "@localhost" * store.is_mysql)
    for table in TABLES:
        columns = ", ".join(name for name in columns_of(table) if name != "job_data")
        store.sql(f"GRANT SELECT ({columns}) ON {store.table(table)} TO {user}" + "@localhost" * store.is_mysql)
    limited = JobStore(str(url.set(username=user)))
    assert limited.scan().findings == store.scan().findings
    assert verdicts(limited.scan()) == BLOCKED
    assert SECRET not in json.dumps(store.scan().to_json())
    refusal = limited.repair("trigger-blocked")
    assert (refusal.outcome, store.states()["sync"]) == ("refused", "BLOCKED")
    assert "UPDATE to repair" in refusal.detail


def test_every_schema_and_prefix_is_read_and_their_namesakes_stay_apart(postgres_url, stopped_clock):
    Store(postgres_url).sql("CREATE SCHEMA jobs")
    healthy, wedged = JobStore(postgres_url, "").deploy(), wedge(JobStore(postgres_url, "jobs.app_").deploy())
    healthy.trigger("sync", "-50s", "10s")
    report = healthy.scan()
    assert report.sources[0].checked == ("jobs.app_triggers", "triggers")
    assert [(f.kind, f.queue) for f in report.findings] == [("trigger-blocked", "jobs.app/shop")]
    assert "--schema" not in notes(report)
    assert verdicts(healthy.scan(schema="public")) == []
    assert wedged.repair("trigger-blocked").outcome == "repaired"
    assert wedged.states()["sync"] == "WAITING"


def test_a_schema_that_cannot_be_read_is_said_and_never_clear(postgres_url, stopped_clock):
    user = f"u{postgres_url[-20:]}"
    Store(postgres_url).sql(f"CREATE SCHEMA jobs; CREATE USER {user}")
    wedge(JobStore(postgres_url, "jobs.qrtz_").deploy())
    limited = JobStore(str(make_url(postgres_url).set(username=user)))
    assert "jobs.qrtz_fired_triggers cannot be read: permission denied" in limited.error()


def test_another_database_of_a_mysql_server_is_only_named(mysql_server, mysql_url, stopped_clock):
    wedge(JobStore(mysql_url).deploy())
    with mysql_server.database() as other:
        assert "use --schema" in JobStore(other).error()
        assert verdicts(JobStore(other).scan(schema=make_url(mysql_url).database)) == BLOCKED


def test_quartz_net_is_read_and_its_repairs_need_confirming(store):
    wedge(store).trigger("refund", "5m", every=None, state="ACQUIRED")
    ticks = ", ".join(
        f"{name} = CASE WHEN {name} > 0 THEN {name} * 10000 + 621355968000000000 END"
        for name in ("next_fire_time", "prev_fire_time", "start_time", "end_time")
    )
    store.sql(f"UPDATE QRTZ_TRIGGERS SET {ticks}")
    report = store.scan()
    assert verdicts(report) == [("trigger-blocked", "refund", "critical"), *BLOCKED]
    assert {(f.since.timestamp() * 1000, f.repair.safety) for f in report.findings} == {(ago("5m"), "confirm")}


def test_a_table_that_only_has_the_name_is_not_quartz(tmp_path):
    store = Store(f"sqlite:///{tmp_path}/app.db")
    store.sql("CREATE TABLE alert_fired_triggers (id integer)")
    assert "unjam knows no scheduler" in store.error()


def test_a_missing_table_is_one_line(sqlite):
    sqlite.sql("DROP TABLE QRTZ_CALENDARS")
    assert sqlite.error().endswith("no such table: QRTZ_CALENDARS")


def test_values_at_the_ends_of_their_range_are_read(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("never", "1m", "2m", next_fire_time=2**63 - 1, calendar_name="")
    sqlite.sql(f"UPDATE QRTZ_SIMPLE_TRIGGERS SET repeat_interval = {2**63 - 1} WHERE trigger_name = 'never'")
    sqlite.trigger("hashed", "-1h", "1h", cron="0 H * * * ?")
    report = sqlite.scan()
    assert verdicts(report) == []
    assert "hashed (the cron pattern '0 H * * * ?' uses H, which is filled in at random)" in notes(report)


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        ("triggers", "start_time", "NULL"),
        ("triggers", "trigger_state", "NULL"),
        ("triggers", "job_group", "NULL"),
        ("triggers", "next_fire_time", "NULL"),
        ("triggers", "next_fire_time", "9e999"),
        ("triggers", "prev_fire_time", "'infinity'"),
        ("simple_triggers", "repeat_interval", "NULL"),
        ("simple_triggers", "repeat_count", "9e999"),
    ],
)
def test_a_trigger_that_cannot_be_read_costs_only_itself(sqlite, table, column, value):
    wedge(sqlite).trigger("odd", "-50s", "10s")
    sqlite.sql(f"UPDATE {sqlite.table(table)} SET {column} = {value} WHERE trigger_name = 'odd'")
    report = sqlite.scan(proof="start")
    assert verdicts(report) == BLOCKED
    assert {job.name: job.status for job in report.jobs} == {"heartbeat": "ok", "odd": "unknown", "sync": "stuck"}
    assert f"the trigger DEFAULT.odd ({column.upper()} is" in notes(report)


def test_a_run_or_a_check_in_that_cannot_be_read_is_named_and_is_no_alarm(postgres_url, stopped_clock):
    store = wedge(JobStore(postgres_url).deploy())
    store.node()
    store.run("sync", "6m")
    store.run("heartbeat", "6m", node="node-b")
    store.put("scheduler_state", instance_name="node-b", last_checkin_time=ago("1s"))
    store.sql("ALTER TABLE QRTZ_FIRED_TRIGGERS ALTER fired_time TYPE numeric")
    store.sql("UPDATE QRTZ_FIRED_TRIGGERS SET fired_time = 'infinity' WHERE job_name = 'sync'")
    report = store.scan()
    assert verdicts(report) == []
    assert "DEFAULT.sync (FIRED_TIME is not a finite number in its row of FIRED_TRIGGERS)" in notes(report)
    assert "the check-in of node-b (CHECKIN_INTERVAL is NULL)" in notes(report)


def test_more_triggers_than_are_read_is_said(sqlite, monkeypatch):
    for module in (reader, sys.modules["unjam.schedulers.quartz.scheduler"]):
        monkeypatch.setattr(module, "MAX_TRIGGERS", 1)
    assert wedge(sqlite).scan().sources[0].coverage.partial


def test_show_and_the_terminal_report(sqlite, unjam):
    wedge(sqlite)
    assert "sync is permanently BLOCKED" in unjam.in_process("scan", sqlite.url).stdout
    shown = unjam.in_process("show", "sync", sqlite.url).stdout
    assert "trigger-blocked" in shown
    assert SECRET not in shown
