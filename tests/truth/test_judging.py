"""The truth test is worth only as much as its oracle and its judge, so here they get logs and reports made up."""

from collections import defaultdict
from dataclasses import replace

import pytest

from tests.truth.judging import Scan, judge
from tests.truth.oracle import Period, Run, Schedule, state_of

SCAN, NOW = Period(120, 121), 124
EACH_SECOND = Schedule(name="export", queue="reports", since=100, every=1)
RARE = Schedule(name="export", since=100, due=[102, 110, 170])
NEIGHBOUR = replace(EACH_SECOND, name="digest")


def runs_at(moments, outcome="success"):
    return [Run(moment, moment + 0.1, outcome) for moment in moments]


STEADY, STOPPED = runs_at(range(101, 124)), runs_at(range(101, 110))


@pytest.mark.parametrize(
    ("schedule", "runs", "state"),
    [
        pytest.param(EACH_SECOND, STEADY, "healthy", id="steady"),
        pytest.param(EACH_SECOND, STEADY + runs_at([119.5], "retry"), "healthy", id="succeeds on retry"),
        pytest.param(EACH_SECOND, runs_at([101, *range(112, 124)]), "healthy", id="recovered long ago"),
        pytest.param(replace(EACH_SECOND, limit=2), runs_at([101, 102]), "healthy", id="reached its limit"),
        pytest.param(replace(RARE, due=[]), [], "healthy", id="not due"),
        pytest.param(RARE, runs_at([102, 110]), "healthy", id="rare ticks ran"),
        pytest.param(EACH_SECOND, STOPPED, "stopped", id="silent"),
        pytest.param(EACH_SECOND, [], "stopped", id="never ran"),
        pytest.param(EACH_SECOND, runs_at(range(101, 124), "retry"), "stopped", id="only starts"),
        pytest.param(EACH_SECOND, [*STOPPED, Run(110)], "stopped", id="hangs past later ticks"),
        pytest.param(RARE, runs_at([102]), "stopped", id="rare tick lost"),
        pytest.param(RARE, [*runs_at([102]), Run(110)], "undecided", id="a run covers its own tick"),
        pytest.param(EACH_SECOND, runs_at(range(101, 117)), "undecided", id="stopped just now"),
        pytest.param(EACH_SECOND, runs_at(range(101, 121)), "undecided", id="stopped during the scan"),
        pytest.param(EACH_SECOND, STOPPED + runs_at([120.5, 121.5, 122.5]), "undecided", id="back during the scan"),
        pytest.param(EACH_SECOND, STOPPED + runs_at([122.5]), "undecided", id="back just after the scan"),
        pytest.param(EACH_SECOND, STEADY + runs_at([103.5], "failure"), "undecided", id="failed once for good"),
        pytest.param(EACH_SECOND, [*STEADY, Run(103.5)], "undecided", id="one run never ended"),
    ],
)
def test_oracle(schedule, runs, state):
    assert state_of(schedule, runs, SCAN, NOW) == state


def outcomes(runs_by_schedule, *findings, proof="success", status="running"):
    blank = {"severity": "warning", "queue": "reports", "job": None, "ids": [], "schedules": []}
    job = {"name": "export", "queue": "reports", "proof": proof, "status": status}
    report = {"findings": [blank | finding for finding in findings], "jobs": [job]}
    log = defaultdict(list, {schedule.name: runs for schedule, runs in runs_by_schedule})
    verdicts = judge(Scan(report=report, period=SCAN), [schedule for schedule, _ in runs_by_schedule], log, NOW)
    return [verdict.outcome for verdict in verdicts]


@pytest.mark.parametrize("finding", [{"job": "export"}, {"ids": ["export"]}, {"schedules": ["export"]}])
def test_finding_that_names_a_schedule_counts_for_it_alone(finding):
    assert outcomes([(EACH_SECOND, STOPPED), (NEIGHBOUR, STEADY)], finding) == ["reported", "quiet"]
    assert outcomes([(EACH_SECOND, STEADY), (NEIGHBOUR, STOPPED)], finding) == ["false alarm", "missed"]
    assert outcomes([(EACH_SECOND, STOPPED)], finding | {"severity": "info"}) == ["missed"]


@pytest.mark.parametrize("queue", ["reports", None])
def test_finding_that_names_no_schedule_is_false_only_where_all_is_well(queue):
    assert outcomes([(EACH_SECOND, STEADY), (NEIGHBOUR, STEADY)], {"queue": queue}) == ["false alarm"] * 2
    assert outcomes([(EACH_SECOND, STOPPED), (NEIGHBOUR, STEADY)], {"queue": queue}) == ["missed", "quiet"]


def test_queue_is_not_healthy_while_its_other_traffic_waits():
    traffic = replace(NEIGHBOUR, background=True)
    assert outcomes([(EACH_SECOND, STEADY), (traffic, STOPPED)], {"job": "mail"}) == ["quiet"]
    assert outcomes([(EACH_SECOND, STEADY), (traffic, STEADY)], {"job": "mail"}) == ["false alarm"]


def test_finding_about_the_queue_is_enough_only_for_an_overdue_message_without_an_age():
    sent = replace(EACH_SECOND, shows_only_sends=True)
    assert outcomes([(sent, STOPPED)], {}, status="overdue") == ["reported"]
    assert outcomes([(sent, STOPPED)], {"queue": "mail"}, status="overdue") == ["missed"]
    assert outcomes([(sent, STOPPED)], {}) == ["missed"]
    assert outcomes([(EACH_SECOND, STOPPED)], {}, status="overdue") == ["missed"]


def test_unproved_is_allowed_only_where_no_trace_is_kept():
    traceless, failing = replace(EACH_SECOND, leaves_no_trace=True), runs_at(range(101, 124), "failure")
    assert outcomes([(EACH_SECOND, STOPPED)], proof="none") == ["missed"]
    assert outcomes([(traceless, STOPPED)], proof="none") == ["unproved"]
    assert outcomes([(traceless, STOPPED)], proof="start") == ["missed"]
    assert outcomes([(replace(traceless, shows_only_sends=True), STOPPED)], proof="start") == ["unproved"]
    assert outcomes([(traceless, failing)], proof="start") == ["unproved"]
    assert outcomes([(traceless, failing)], proof="success") == ["missed"]


@pytest.mark.parametrize(
    ("schedule", "runs", "is_false"),
    [
        pytest.param(EACH_SECOND, STEADY, False, id="steady"),
        pytest.param(RARE, runs_at([102, 110]), False, id="not due again"),
        pytest.param(replace(EACH_SECOND, limit=2), runs_at([101, 102]), False, id="reached its limit"),
        pytest.param(replace(RARE, due=[102, 119]), runs_at([102]), False, id="next run within its grace"),
        pytest.param(RARE, [*runs_at([102]), Run(110)], False, id="next run is running"),
        pytest.param(replace(RARE, due=[]), [], True, id="never due"),
        pytest.param(EACH_SECOND, runs_at([122]), True, id="first success after the scan"),
        pytest.param(RARE, runs_at([102]), True, id="last run lost"),
        pytest.param(RARE, runs_at([102]) + runs_at([110], "failure"), True, id="last run failed"),
        pytest.param(EACH_SECOND, STOPPED + runs_at(range(110, 124), "retry"), True, id="only starts"),
        pytest.param(replace(EACH_SECOND, leaves_no_trace=True), STOPPED, True, id="no trace is no excuse"),
    ],
)
def test_ok_needs_a_success_of_the_last_due_run(schedule, runs, is_false):
    assert (outcomes([(schedule, runs)], status="ok", proof="none") == ["false ok"]) == is_false
    assert outcomes([(schedule, runs)], status="unproved", proof="none") != ["false ok"]


def test_unproved_is_neither_an_alarm_nor_a_report():
    assert outcomes([(EACH_SECOND, STEADY)], status="unproved", proof="start") == ["quiet"]
    assert outcomes([(EACH_SECOND, STOPPED)], status="unproved", proof="none") == ["missed"]


def test_paused_is_enough_only_for_a_schedule_that_was_paused_and_is_not_expected():
    paused = replace(EACH_SECOND, fault_is_a_pause=True)
    assert outcomes([(paused, STOPPED)], status="paused") == ["reported"]
    assert outcomes([(replace(paused, expect=True), STOPPED)], status="paused") == ["missed"]
    assert outcomes([(EACH_SECOND, STOPPED)], status="paused") == ["missed"]
