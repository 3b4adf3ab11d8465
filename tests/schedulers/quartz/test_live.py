"""Against the real Quartz, which needs Java: every scene, and the repairs beside Quartz's own and in a race with it."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.scenes.quartz import lib
from tests.schedulers.quartz.store import JobStore
from tests.schedulers.test_scenes import Play
from tests.stores.sql.store import journal
from tests.support.scenes import Scene, scene_names
from unjam.schedulers.quartz.repairs import NewState, as_changes
from unjam.service.repairing import Repairer

pytestmark = pytest.mark.soak
GRACE = {"grace": timedelta(seconds=2), "lag": timedelta(0)}
# Without this, a healthy cluster now and then runs a tick twice by itself.
EXACTLY_ONCE = {"more": {"jobStore.acquireTriggersWithinLock": "true"}, "misfire_ms": 600_000}


@pytest.fixture
def store(url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url)
    yield JobStore(url)
    lib.kill_nodes()
    lib.runs.clear()
    lib.listeners.clear()


@pytest.mark.parametrize("scene", scene_names("quartz"))
def test_scene(scene, url, unjam):
    if "persistence-delegate" in scene and not url.startswith("postgresql"):
        pytest.skip("its delegate is written for PostgreSQL")
    with Scene(scene, url) as staged:
        Play(staged, url, unjam).scan_and_repair()


def twins(**options):
    """Two schedulers with the same trigger, which is three ticks late."""
    start = (lib.now() // 1000 - 25) * 1000
    nodes = (
        lib.Node("ours", scheduler="ours", **EXACTLY_ONCE),
        lib.Node("own", scheduler="own", **EXACTLY_ONCE, **options),
    )
    for node in nodes:
        node.schedule("sync", "Serial", every=10_000, start=start)
    return nodes


def repair_ours(store, kind):
    session = store.session(**GRACE)
    [finding] = [f for f in session.scan().findings if (f.kind, f.queue) == (kind, "ours")]
    assert Repairer(session, journal()).apply(finding).outcome == "repaired"


def rows_of(store, scheduler):
    tables = {table: rows for table, rows in store.rows().items() if table != "locks"}
    return {
        t: [row | {"sched_name": ""} for row in rows if row["sched_name"] == scheduler] for t, rows in tables.items()
    }


@pytest.mark.parametrize("state", ["BLOCKED", "ACQUIRED"])
def test_a_release_runs_the_same_ticks_as_quartzs_own_recovery_at_a_boot(store, state):
    nodes = twins(clustered=False)
    sound = rows_of(store, "ours")
    store.sql(f"UPDATE QRTZ_TRIGGERS SET trigger_state = '{state}'")
    repair_ours(store, "trigger-blocked")
    assert rows_of(store, "ours") == sound
    for node in nodes:
        node.do("start")

    def ticks(name):
        return [due for _, node, due in lib.runs if node == name][:4]

    lib.until(lambda: len(ticks("ours")) == len(ticks("own")) == 4)
    assert ticks("ours") == ticks("own") == sorted(set(ticks("own")))


def test_setting_aside_leaves_the_row_that_quartz_leaves_for_a_job_that_it_cannot_load(store):
    start = lib.now() - 5000
    for name in ("ours", "own"):
        lib.Node(name, scheduler=name).schedule("export", "Extra", every=3_600_000, start=start)
    lib.Node("old-release", scheduler="own", without="Extra", **EXACTLY_ONCE).do("start")
    lib.until(lambda: rows_of(store, "own")["triggers"][0]["trigger_state"] == "ERROR")
    store.sql("DELETE FROM QRTZ_SIMPLE_TRIGGERS WHERE sched_name = 'ours'")
    repair_ours(store, "dangling-reference")
    assert rows_of(store, "ours")["triggers"] == rows_of(store, "own")["triggers"]


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_reset_leaves_the_rows_that_quartzs_own_does(store, is_paused):
    nodes = twins()
    for node in nodes * is_paused:
        node.do("pause_group", group="DEFAULT")
    store.sql("UPDATE QRTZ_TRIGGERS SET trigger_state = 'ERROR'")
    repair_ours(store, "trigger-error")
    nodes[1].do("reset", name="sync-trigger", group="DEFAULT")
    assert rows_of(store, "ours") == rows_of(store, "own")


def test_resuming_leaves_the_rows_that_quartzs_own_does(store):
    nodes = twins()
    for node in nodes:
        node.do("pause_group", group="DEFAULT")
    repair_ours(store, "queue-paused")
    nodes[1].do("resume_group", group="DEFAULT")
    assert rows_of(store, "ours") == rows_of(store, "own")


def test_an_extra_run_runs_once_with_the_triggers_data_and_leaves_no_row(store, unjam):
    node, outcomes = lib.Node("node-a"), []
    node.schedule("export", every=3_600_000, start=lib.now() + 3_600_000, throws="always")
    lib.listeners.append(lambda word, *_: outcomes.append(word))
    before = store.rows()["triggers"]
    node.do("start")
    assert unjam("run-now", store.url, "export", "--yes").returncode == 0
    lib.until(lambda: len(outcomes) == 2 and store.rows()["triggers"] == before)
    assert outcomes == ["run", "failure"]


@pytest.mark.parametrize("clustered", [True, False])
def test_safe_repairs_never_touch_a_healthy_trigger_however_they_race(store, clustered, monkeypatch):
    """Each is aimed at the row as it has just been read, so only the guard inside the write stands in its way."""
    monkeypatch.setattr("unjam.schedulers.quartz.clocks.LOOKS", 0)  # The rows must be fresh.
    nodes = [lib.Node(f"node-{n}", clustered=clustered, **EXACTLY_ONCE) for n in range(1 + clustered)]
    events, tried, applied = [], Counter(), []
    lib.listeners.append(lambda word, job, run, at: events.append((job, at, word == "run")))
    for number in range(3):
        nodes[0].schedule(f"sync-{number}", "Serial", 60, every=200)
    for node in nodes:
        node.do("start")
    session, scans = store.session(), 0
    while min(tried["BLOCKED"], tried["ACQUIRED"]) < 60:
        assert (scans := scans + 1) < 5000, tried
        assert not [f for f in session.scan().findings if f.needs_attention]
        [cluster] = session.rules["quartz"].facts.extra
        for t in (trigger for trigger in cluster.triggers if trigger.state != "WAITING"):
            tried[t.state] += 1
            actions = ("release-trigger", "set-aside")
            writes = [NewState(a, cluster.place, a, t.name, t.state, t.stored_next, True) for a in actions]
            applied += session.scheduler("quartz").apply(next(as_changes(writes))).applied
    assert applied == []
    assert set(Counter((job, due) for job, _, due in lib.runs).values()) == {1}
    running = Counter()
    for job, _, is_start in sorted(events):
        running[job] += 1 if is_start else -1
        assert running[job] <= 1
