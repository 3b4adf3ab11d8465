"""Every scene, staged by the real library: unjam reports its fault and nothing else, and cures what it says it can."""

import re

import pytest

from tests.support.monitor import Monitor
from tests.support.scenes import DEFAULT_RELEASE, RELEASES, Scene, applies_to, scene_names

# Scenes that `fix --apply` alone must cure, and those that it must cure only once the kind is named.
SAFE = r"blocked-id-completed|dedup-key-.*|dangling-.*|marker-missing|orphaned-run"
SAFE_WITH_JOB_SCHEDULERS = r"scheduler-(tick|index)-.*"
CONFIRMED = (
    r"workflow-not-found|exhausted-retries|blocked-id-.*|abandoned-active|concurrency-.*"
    r"|queue-paused|paused-list-.*|stranded-.*|wedge-.*|dead-letter-.*"
)
# Between them, these take every SQL repair through the real CAP.
ALWAYS_ON_POSTGRES = r"wedge-with-orphaned-run|dead-letter-schedule"


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames:
        every = metafunc.config.getoption("--all-releases")
        on_both = [name for name in scene_names("cap") if every or re.search(ALWAYS_ON_POSTGRES, name)]
        pairs = [(name, "sqlite") for name in scene_names("cap")] + [(name, "postgres") for name in on_both]
        metafunc.parametrize(("name", "database"), pairs)
    if "scene_and_release" not in metafunc.fixturenames:
        return
    pairs = []
    for name in scene_names("bullmq"):
        releases = [release for release in RELEASES if applies_to(name, release)]
        if not metafunc.config.getoption("--all-releases"):
            releases = [DEFAULT_RELEASE if DEFAULT_RELEASE in releases else releases[-1]]
        pairs += [(name, release) for release in releases]
    metafunc.parametrize("scene_and_release", pairs, ids="-".join)


def test_bullmq_scene(scene_and_release, redis_server, unjam):
    name, release = scene_and_release
    with Scene(name, redis_server.url, release) as scene:
        judge_scan(scene, redis_server.url, unjam)
        judge_repair(scene, repair_class(name, release), redis_server.url, unjam)
        judge_healthy_store_is_left_alone(scene, redis_server, unjam)


@pytest.mark.parametrize("name", scene_names("medusa"))
def test_medusa_capture(name, redis_server, unjam):
    with Scene(name, redis_server.url) as scene:
        judge_scan(scene, redis_server.url, unjam)
        judge_healthy_store_is_left_alone(scene, redis_server, unjam)


def test_cap_scene(name, database, request, tmp_path, unjam):
    url = request.getfixturevalue("postgres_url") if database == "postgres" else f"sqlite:///{tmp_path}/app.db"
    with Scene(name, url) as scene:
        judge_scan(scene, url, unjam)
        judge_repair(scene, repair_class(name), url, unjam)


def repair_class(name, release=None):
    stem = name.partition("/")[2]
    if re.fullmatch(SAFE, stem):
        return "safe"
    if re.fullmatch(SAFE_WITH_JOB_SCHEDULERS, stem) and release in ("bullmq5", "bullmq6"):
        return "safe"
    return "confirm" if re.fullmatch(CONFIRMED, stem) else None


def matches(wanted, finding):
    return (
        finding["kind"] == wanted["kind"]
        and wanted.get("queue") in (None, finding["queue"])
        and wanted.get("id") in (None, finding["job"], *finding["ids"])
    )


def judge_scan(scene, url, unjam):
    result = unjam.in_process("scan", url, "--json", *scene.thresholds)
    assert result.returncode in (0, 1), result.stderr
    expected, allowed = scene.ready["expect"], scene.ready.get("allow", [])
    loud = [finding for finding in result.json()["findings"] if finding["severity"] != "info"]
    missed = [wanted for wanted in expected if not any(matches(wanted, finding) for finding in loud)]
    assert not missed, f"missed {missed}; reported {loud}"
    false_alarms = [f for f in loud if f["kind"] not in allowed and not any(matches(w, f) for w in expected)]
    assert not false_alarms, f"false alarms: {false_alarms}"
    assert result.returncode == bool(loud)


def fix(scene, url, unjam, *flags):
    result = unjam.in_process("fix", url, "--json", *flags, *scene.thresholds)
    assert result.returncode in (0, 1), result.stderr
    return result.stdout


def judge_repair(scene, safety, url, unjam):
    if not (safety and scene.ready["expect"]):
        return
    said = fix(scene, url, unjam)
    assert not scene.check(), f"a dry run changed something: {said}"
    also = []
    if safety == "confirm":
        said = fix(scene, url, unjam, "--apply")
        assert not scene.check(), f"repaired without being named: {said}"
        also = [word for kind in sorted({w["kind"] for w in scene.ready["expect"]}) for word in ("--also", kind)]
    said = fix(scene, url, unjam, "--apply", *also)
    assert scene.check(), f"not recovered after the repair: {said}"


def judge_healthy_store_is_left_alone(scene, server, unjam):
    if not scene.ready["expect"]:
        with Monitor(server) as monitor:
            fix(scene, server.url, unjam, "--apply")
        assert monitor.writes == []
