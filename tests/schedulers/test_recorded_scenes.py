"""Every scene on every release, judged from the snapshots that were read in it."""

from datetime import timedelta

import pytest

from tests.support.expectations import assert_as_expected, matches, repair_class
from tests.support.recordings import recorded, replay
from tests.support.report_schema import EXACT
from tests.support.scenes import SYSTEMS, scene_names
from unjam.health.verdict import verdict_on
from unjam.model.kinds import Catalogue

GENERAL_KINDS = Catalogue({})
LATER = timedelta(hours=2)
# After that long a fault is critical, but for these, which stop no schedule.
WARNINGS = {
    "abandoned-active": ("bullmq/abandoned-active", "celery/unacked-after-kill"),
    "backlog-growing": ("",),
    "dangling-reference": ("bullmq/",),
    "dead-letter": ("cap/dead-letter-message", "cap/cds8-dead-letter-message"),
    "duplicate-scheduler": ("",),
    "eviction-policy": ("",),
    "exhausted-retries": ("bullmq/",),
    "no-worker": ("celery/broker-alone-without-worker",),  # Its messages have no times.
    "orphaned-not-found": ("bullmq/", "medusa/2.6.0-split-not-found"),
    "orphaned-run": ("cap/orphaned-run", "tables/"),
    "scheduler-not-armed": ("bullmq/scheduler-definition-evicted-before-run",),  # One tick is still to come.
    "stalled-past-limit": ("",),
    "trigger-parked": ("",),  # It may be meant.
}
# Where nothing has moved for that long, these show as another kind. So does any that a scene leaves open, as `*`.
BECOMES = {
    "bullmq/prioritized-job-starves": "stuck-active",
    "bullmq/tick-kills-worker-for-ever": "stuck-active",
    "cap/tick-dropped-by-boot": "overdue-task",
    "celery/run-lost-with-its-worker": "scheduler-down",
    "quartz/dead-node-never-recovered": "scheduler-down",
    "quartz/hung-serial-job": "abandoned-active",
    "quartz/misfire-handler-stalled": "scheduler-down",
    "quartz/misfire-stalled-on-job-data": "scheduler-down",
}
NEEDS_LONGER = "blocked-job-id"  # Its adds must have been dropped for longer than the grace, which no scene waits for.


def test_every_scene_has_a_recording_and_every_recording_a_scene():
    assert {name for name, _ in recorded()} == {name for system in SYSTEMS for name in scene_names(system)}


@pytest.mark.parametrize(("name", "staged_with"), recorded())
def test_recorded_scene(name, staged_with, tmp_path):
    ready, report = replay(name, staged_with, tmp_path)
    alarms = assert_as_expected(ready, report.to_json())
    EXACT.validate(report.to_json())
    assert report.exit_status == ready.get("exit", bool(alarms))
    assert not (alarms and verdict_on(report).tone == "ok")

    expected = [finding for finding in alarms if any(matches(wanted, finding) for wanted in ready["expect"])]
    offered = {finding["repair"]["safety"] for finding in expected if finding["repair"]}
    if (safety := repair_class(ready)) in ("safe", "confirm") and expected:
        assert ("confirm" if "confirm" in offered else "safe") == safety
        assert offered


@pytest.mark.parametrize(("name", "staged_with"), recorded())
def test_recorded_scene_at_the_default_thresholds(name, staged_with, tmp_path):
    rules = {}
    ready, report = replay(name, staged_with, tmp_path, rules, later=LATER)
    found = {(finding.kind, finding.severity) for finding in report.findings}
    for kind in {BECOMES.get(name, wanted["kind"]) for wanted in ready["expect"]} - {NEEDS_LONGER}:
        severity = "warning" if name.startswith(WARNINGS.get(kind, ())) else "critical"
        assert any(kind in ("*", each[0]) and each[1] == severity for each in found), (kind, severity, found)
    if not ready["expect"]:
        assert not any(f.needs_attention for f in replay(name, staged_with, tmp_path, later=timedelta(0))[1].findings)

    # Whatever the scene, a schedule that has stood still is not green, and its scheduler has judged nothing itself.
    stood_still = [job for job in report.jobs if job.next_run and job.next_run < report.scanned_at - LATER / 2]
    assert not [job.name for job in stood_still if job.shown_status in ("ok", "waiting")]
    assert not (stood_still and verdict_on(report).tone == "ok" and any(j.status != "running" for j in stood_still))
    own = [finding for each in rules.values() for finding in each.own_findings()]
    assert not [finding.kind for finding in own if finding.caused_by or finding.kind in GENERAL_KINDS]
