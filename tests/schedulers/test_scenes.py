"""Scenes staged live by the real library: unjam reports their fault and nothing else, and fixes what it says it can."""

import re
from itertools import product

from tests.support.expectations import assert_as_expected, repair_class
from tests.support.monitor import Monitor
from tests.support.recordings import recorded, usual_release
from tests.support.scenes import (
    DEFAULT_RELEASE,
    OLDER_CAP,
    OLDER_CELERY,
    ON_TWO_STORES,
    SCENES,
    Scene,
    urls_to_scan,
    variables_of,
)
from tests.support.waiting import wait_until

# One of every scheduler and of every repair. --all-releases stages all the others too.
SAMPLE = """
bullmq/abandoned-active bullmq/blocked-id-completed bullmq/concurrency-zero bullmq/dangling-delayed-id
bullmq/dedup-key-job-finished bullmq/exhausted-retries bullmq/healthy-fast-scheduler bull/blocked-id-completed
bull/delay-timer-lost bullmq/marker-missing bullmq/parent-child-failed bullmq/queue-paused bullmq/scheduler-tick-evicted
bullmq/stranded-wait-evicted medusa/2.23.1-hang cap/healthy-ticking cap/orphaned-run cap/wedge-after-kill
tables/outbox-wedge-due-tomorrow
""".split()  # noqa: SIM905
SAMPLE_ON_POSTGRES = ("cap/dead-letter-schedule", "bullmq-postgres/blocked-id-completed")


def pytest_generate_tests(metafunc):
    scenes, on_postgres = [(name, usual_release(name)) for name in SAMPLE], SAMPLE_ON_POSTGRES
    if metafunc.config.getoption("--all-releases"):
        scenes = [scene for scene in recorded() if not scene[0].startswith("quartz/")]  # Tested in quartz/.
        on_postgres = sorted({name for name, _ in scenes if name.startswith(("cap/", "bullmq-postgres/"))})
        scenes = [scene for scene in scenes if not scene[0].startswith("bullmq-postgres/")]
    on_sqlite = [(name, release) for name, release in scenes if name.startswith(("cap/", "tables/"))]
    cases = {
        "test_scene_on_redis": [
            scene for scene in scenes if scene not in on_sqlite and not scene[0].startswith(ON_TWO_STORES)
        ],
        "test_scene_on_sqlite": [scene for scene in on_sqlite if not scene[0].startswith(OLDER_CAP)],
        "test_scene_on_postgres": [(name, usual_release(name)) for name in on_postgres],
    }
    if metafunc.function is test_scene_on_two_stores:
        cases = on_two_stores(metafunc.config.getoption("--all-releases"))
        return metafunc.parametrize(("name", "database", "packages"), cases)
    return metafunc.parametrize("scene", cases[metafunc.function.__name__], ids="@".join)


def on_two_stores(everything):
    if not everything:
        return [("celery/singleton-lock-after-oom", "sqlite", DEFAULT_RELEASE)]
    names = [name for name, _ in recorded() if name.startswith(ON_TWO_STORES)]
    with_tables = [
        name for name in names if 'setup("redbeat"' not in re.sub(r"\s", "", (SCENES / f"{name}.py").read_text())
    ]
    return [
        *product(names, ["sqlite"], (DEFAULT_RELEASE, OLDER_CELERY)),
        *product(with_tables, ("postgres", "mysql"), [DEFAULT_RELEASE]),
    ]


def test_scene_on_two_stores(name, database, packages, redis_server, database_of, unjam):
    stores = {"REDIS_URL": redis_server.url, "DATABASE_URL": database_of(database)}
    with Scene(name, stores, packages) as staged:
        Play(staged, stores, unjam).scan_and_repair()


def test_scene_on_redis(scene, redis_server, unjam):
    with Scene(scene[0], redis_server.url, scene[1]) as staged:
        play = Play(staged, redis_server.url, unjam)
        if not staged.ready["expect"]:
            with Monitor(redis_server) as monitor:
                play.run("fix", "--apply")
            assert monitor.writes == []
        play.scan_and_repair()


def test_scene_on_sqlite(scene, tmp_path, unjam):
    with Scene(scene[0], url := f"sqlite:///{tmp_path}/app.db") as staged:
        Play(staged, url, unjam).scan_and_repair()


def test_scene_on_postgres(scene, postgres_url, unjam):
    with Scene(scene[0], postgres_url) as staged:
        Play(staged, postgres_url, unjam).scan_and_repair()


class Play:
    def __init__(self, scene, url, unjam):
        self.scene, self.ready, self.url, self.unjam = scene, scene.ready, url, unjam
        (unjam.folder / "unjam.toml").write_text(self.ready.get("config", ""))

    def run(self, command, *flags):
        urls, stores = urls_to_scan(self.ready, self.url), variables_of(self.url)
        result = self.unjam.in_process(command, *urls, "--json", *flags, *self.scene.thresholds, env=stores)
        assert result.returncode in (0, 1, self.ready.get("exit")), result.stderr
        return result

    def scan_and_repair(self):
        for _ in range(self.ready.get("scans", 1)):
            result = self.run("scan")
            alarms = assert_as_expected(self.ready, result.json())
            assert result.returncode == self.ready.get("exit", bool(alarms))

        kinds = sorted({wanted["kind"] for wanted in self.ready["expect"]} - {"*"})
        also = [word for kind in kinds for word in ("--also", kind)]
        if (safety := repair_class(self.ready)) == "harmless":
            assert self.has_recovered_after("--apply", *also), "a repair did harm"
        elif safety and self.ready["expect"]:
            assert not self.has_recovered_after(), "a dry run changed something"
            if safety == "confirm":
                assert not self.has_recovered_after("--apply"), "repaired without being named"
            assert self.has_recovered_after("--apply", *(also if safety == "confirm" else ()))
            if self.ready.get("once"):
                assert self.run("fix", *also).json()["repairs"] == [], "the repair is offered again"
                wait_until(lambda: self.run("scan").returncode == 0, timeout=15)
        else:
            self.make_all_that_is_offered(result.json()["findings"])

    def make_all_that_is_offered(self, findings):
        """It need not cure the scene, but no write may find its precondition missing."""
        if kinds := {finding["kind"] for finding in findings if finding["repair"]}:
            also = [word for kind in sorted(kinds) for word in ("--also", kind)]
            repairs = self.run("fix", "--apply", *also).json()["repairs"]
            assert not [each for each in repairs if each["outcome"] == "skipped" and not each["cured"]]

    def has_recovered_after(self, *flags):
        """No repair that was offered may be skipped, unless another has already made it needless."""
        skipped = [repair for repair in self.run("fix", *flags).json()["repairs"] if repair["outcome"] == "skipped"]
        has_recovered = self.scene.check()
        assert not skipped or (has_recovered and repair_class(self.ready) != "harmless"), skipped
        return has_recovered
