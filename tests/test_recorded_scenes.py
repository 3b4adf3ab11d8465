"""Every scene on every release, judged from the facts that were read in it."""

import pytest

from tests.support.expectations import assert_as_expected, matches, repair_class
from tests.support.recordings import recorded, replay
from tests.support.report_schema import EXACT
from tests.support.scenes import SYSTEMS, scene_names
from unjam.health.verdict import verdict_on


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
