"""What each repair writes, when it refuses, and its undo."""

from contextlib import closing

import pytest

from tests.schedulers.quartz.conftest import always_on_mysql
from tests.schedulers.quartz.store import JobStore, ago, clock_at
from tests.stores.sql.store import SECRET, journal, verdicts
from tests.support.recordings import source_of
from unjam.schedulers.quartz.snapshot import ALL_GROUPS
from unjam.service.repairing import Repairer
from unjam.service.session import Session


@pytest.mark.parametrize(
    "scene",
    [
        "blocked-and-acquired-for-good",
        "dead-node-never-recovered",
        "error-after-rolling-deploy",
        "paused-group-swallows-trigger",
        "schedule-row-deleted",
    ],
)
def test_a_repair_can_be_told_from_the_rows_and_undone(scene, url, tmp_path):
    store, ready, now = JobStore.from_dump(url, scene)
    before, session = store.rows(), Session(source_of(ready, url, tmp_path))
    with clock_at(now):
        finding = next(finding for finding in session.scan().findings if finding.repair)
        [change] = session.scheduler("quartz").changes(finding.repair)
        assert session.scheduler("quartz").was_applied(change).applied == ()
        repairer = Repairer(session, journal())
        entry = repairer.apply(finding)
    assert (entry.outcome, finding.repair.safety) == ("repaired", ready["repair"])
    assert store.rows() != before
    assert session.scheduler("quartz").was_applied(change).applied == change.ids
    assert repairer.undo(entry.id).outcome == "undone"
    assert store.rows() == before


@pytest.fixture
def wedged(store):
    store.heartbeat()
    store.trigger("sync", "5m", "6m", state="BLOCKED", serial=True)
    store.put("locks", lock_name="TRIGGER_ACCESS")
    return store


def test_a_released_trigger_gets_its_grace_anew_and_its_namesake_is_left(wedged):
    wedged.trigger("sync", "5m", "6m", state="BLOCKED", sched_name="billing")
    wedged.sql("UPDATE QRTZ_JOB_DETAILS SET is_nonconcurrent = ?", False)
    session = wedged.session()
    finding = next(finding for finding in session.scan().findings if finding.queue == "shop")
    assert Repairer(session, journal()).apply(finding).outcome == "repaired"
    assert [(f.kind, f.queue) for f in wedged.scan().findings] == [("trigger-blocked", "billing")]


def test_a_trigger_whose_job_has_started_since_the_scan_is_not_released(wedged):
    assert wedged.repair("trigger-blocked", lambda: wedged.run("sync", "1s")).outcome == "skipped"
    assert wedged.states()["sync"] == "BLOCKED"


def test_a_release_is_not_undone_once_the_trigger_has_fired(wedged):
    entry = wedged.repair("trigger-blocked")
    wedged.sql(f"UPDATE QRTZ_TRIGGERS SET next_fire_time = {ago('-1m')}")
    assert (wedged.undo(entry).outcome, wedged.states()["sync"]) == ("refused", "WAITING")


@always_on_mysql
def test_a_repair_waits_for_quartzs_lock_and_gives_up(wedged):
    with closing(wedged.connect()) as node:
        node.cursor().execute("BEGIN")
        node.cursor().execute("SELECT * FROM QRTZ_LOCKS FOR UPDATE")
        entry = wedged.repair("trigger-blocked")
    assert (entry.outcome, wedged.states()["sync"]) == ("refused", "BLOCKED")
    assert "locked" in entry.detail


@always_on_mysql
def test_a_trigger_whose_schedule_is_back_is_not_set_aside(store):
    store.trigger("sync", "-1m", "1m", cron="0 0/2 * * * ?")
    [row] = store.rows()["cron_triggers"]
    store.sql("DELETE FROM QRTZ_CRON_TRIGGERS")
    assert store.repair("dangling-reference", lambda: store.put("cron_triggers", **row)).outcome == "skipped"
    store.sql("DELETE FROM QRTZ_CRON_TRIGGERS")
    assert store.repair("dangling-reference").outcome == "repaired"
    assert [(f.kind, f.repair) for f in store.scan().findings] == [("trigger-error", None)]


@always_on_mysql
def test_resuming_takes_the_whole_group_and_keeps_a_running_serial_job_blocked(store):
    store.node()
    store.heartbeat()
    for group in ("reports", "mail", ALL_GROUPS):
        store.put("paused_trigger_grps", trigger_group=group)
    store.trigger("late", "5m", "6m", state="PAUSED", trigger_group="reports")
    store.trigger("later", "-1h", every=None, state="PAUSED", trigger_group="reports")
    store.trigger("running", "5m", "6m", state="PAUSED_BLOCKED", serial=True, trigger_group="reports")
    store.trigger("digest", "-1h", state="PAUSED", trigger_group="mail")
    store.run("running", "6m")
    assert store.repair("queue-paused").outcome == "repaired"
    states = {"heartbeat": "WAITING", "late": "WAITING", "later": "WAITING", "running": "BLOCKED", "digest": "PAUSED"}
    assert store.states() == states
    assert [row["trigger_group"] for row in store.rows()["paused_trigger_grps"]] == ["mail"]
    assert verdicts(store.scan()) == []


@pytest.mark.parametrize(("serial", "state"), [(True, "BLOCKED"), (False, "WAITING")])
@always_on_mysql
def test_an_extra_run_has_the_triggers_data_and_never_overlaps_a_serial_run(store, serial, state):
    name = "o'brien: 100% \\ :sync"
    store.node()
    store.trigger(name, "-50s", "10s", serial=serial)
    store.run(name, "10s")
    before, session = store.rows(), store.session()
    entry = Repairer(session, journal()).run_now(session.scan().jobs[0])
    [(job, *added)] = store.sql("SELECT job_name, trigger_state, job_data FROM QRTZ_TRIGGERS WHERE misfire_instr = -1")
    assert (entry.outcome, job, added) == ("queued", name, [state, SECRET.encode()])
    assert [job.extra_runs for job in store.scan().jobs] == [1]
    assert store.undo(entry).outcome == "undone"
    assert store.rows() == before


@pytest.mark.parametrize("columns", [0, 1, 3])
def test_an_extra_run_keeps_where_quartz_net_may_run_it(store, columns):
    placement = [
        ("EXECUTION_GROUP", "varchar(200)", "batch"),
        ("PREFERRED_NODE", "varchar(200)", "node-b"),
        ("PREFERRED_NODE_AUTO", "boolean NOT NULL DEFAULT false", True),
    ][:columns]
    store.trigger("sync", "-50s", "10s", start_time=ago("1d") * 10_000 + 621_355_968_000_000_000)
    for name, type, value in placement:
        store.sql(f"ALTER TABLE QRTZ_TRIGGERS ADD {name} {type}")
        store.sql(f"UPDATE QRTZ_TRIGGERS SET {name} = ?", value)
    session = store.session()
    assert Repairer(session, journal()).run_now(session.scan().jobs[0]).outcome == "queued"
    for name, _, value in placement:
        assert store.sql(f"SELECT {name} FROM QRTZ_TRIGGERS") == [(value,)] * 2


def test_a_trigger_whose_type_keeps_its_own_table_is_never_set_aside(store):
    store.trigger("paced", "-10s", "50s")
    store.sql("DELETE FROM QRTZ_SIMPLE_TRIGGERS")
    entry = store.repair("dangling-reference", lambda: store.sql("UPDATE QRTZ_TRIGGERS SET trigger_type = 'PACED'"))
    assert (entry.outcome, store.states(), store.scan().findings) == ("skipped", {"paced": "WAITING"}, ())


def test_a_node_that_has_fired_since_the_scan_is_not_recovered(store):
    store.heartbeat()
    store.node()
    store.trigger("sync", "-10s", "10m", every="610s")
    store.run("sync", "10m", node="stray")
    assert store.repair("abandoned-active", lambda: store.run("heartbeat", "1s", node="stray")).outcome == "skipped"
    store.sql("DELETE FROM QRTZ_FIRED_TRIGGERS WHERE job_name = 'heartbeat'")
    assert store.repair("abandoned-active").outcome == "repaired"
