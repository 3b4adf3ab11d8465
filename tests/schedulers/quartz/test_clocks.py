"""Nodes whose clocks differ, and what looks like them. Sleeping moves the database's clock, and the nodes check in."""

from datetime import timedelta
from unittest.mock import patch

import pytest

from tests.schedulers.quartz.store import NOW
from tests.stores.sql.store import notes, verdicts
from unjam.base.clock import to_ms


class Nodes:
    def __init__(self, store):
        self.store, self.now, self.leads = store, NOW, {}

    def sleep(self, seconds):
        self.now += timedelta(seconds=seconds)
        for name, lead in self.leads.items():
            self.store.sql("DELETE FROM QRTZ_SCHEDULER_STATE WHERE instance_name = ?", name)
            at = to_ms(self.now) + lead * 1000
            self.store.put("scheduler_state", instance_name=name, last_checkin_time=at, checkin_interval=7500)


@pytest.fixture
def nodes(sqlite, monkeypatch, _no_pause_between_looks_at_rows_that_stand_still):
    nodes = Nodes(sqlite)
    monkeypatch.setattr("unjam.schedulers.quartz.clocks.LOOKS", 3)
    monkeypatch.setattr("time.sleep", nodes.sleep)
    sqlite.trigger("nightly", "-14h", "10h", cron="0 0 2 * * ?")
    # `monkeypatch` is undone last, so it would put the stopped clock back for all later tests.
    with patch("unjam.schedulers.quartz.scheduler.now_of", lambda _: nodes.now):
        yield nodes


@pytest.mark.parametrize(("lead", "severity"), [(-90, "critical"), (90, "critical"), (12, "warning"), (-7, None)])
def test_a_difference_counts_once_a_peer_can_take_the_node_for_dead(sqlite, nodes, lead, severity):
    nodes.leads = {"node-a": 0, "node-b": lead}
    sqlite.node()
    sqlite.node("node-b", f"{-lead}s" if severity else "20s")
    assert verdicts(sqlite.scan()) == [("clock-skew", None, severity)] * bool(severity)


def test_a_slow_node_whose_row_was_just_deleted_has_not_abandoned_its_run(sqlite, nodes):
    nodes.leads = {"node-a": 0, "node-b": -120}
    sqlite.node()
    sqlite.run("nightly", "121s", node="node-b")
    [finding] = sqlite.scan().findings
    assert (finding.kind, finding.repair) == ("clock-skew", None)
    assert "The clock of node-b is" in finding.details[-1]


def test_a_watcher_keeps_watching_in_a_round_that_shows_no_sign(sqlite, nodes):
    nodes.leads = {"node-a": 0, "node-b": -90}
    nodes.sleep(0)
    session = sqlite.session()
    for _ in range(2):
        assert verdicts(session.scan()) == [("clock-skew", None, "critical")]
        sqlite.sql("DELETE FROM QRTZ_SCHEDULER_STATE WHERE instance_name = 'node-b'")


def test_a_dead_node_has_no_wrong_clock(sqlite, nodes):
    nodes.leads = {"node-a": 0}
    sqlite.node()
    sqlite.node("node-b", "90s")
    assert verdicts(sqlite.scan()) == []


def test_nodes_that_are_behind_together_are_alive(sqlite, nodes):
    nodes.leads = {"node-a": -90, "node-b": -90}
    nodes.sleep(0)
    sqlite.run("nightly", "2m")
    report = sqlite.scan()
    assert verdicts(report) == []
    assert "behind the database's" in notes(report)


def test_a_slow_link_does_not_stretch_the_watch(sqlite, nodes, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: nodes.sleep(10))
    sqlite.node(checked_in="90s")
    sqlite.scan()
    assert nodes.now - NOW == timedelta(seconds=10)


def test_a_cluster_that_shows_no_sign_is_not_watched(sqlite, nodes):
    sqlite.node()
    sqlite.node("node-b")
    sqlite.run("nightly", "2m")
    assert (verdicts(sqlite.scan()), nodes.now) == ([], NOW)
