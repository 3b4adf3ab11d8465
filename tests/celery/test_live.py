"""Commands and repairs on a running Celery application."""

import json
import threading

import pytest

from tests.celery.application import Application
from tests.support.monitor import Monitor
from tests.support.waiting import wait_until

pytestmark = pytest.mark.soak
READER = "~* &* +@read +@connection -@dangerous +time +info +client|list +psubscribe"


@pytest.fixture(params=["sqlite", "postgres", "mysql", "mariadb"])
def database_url(request, database_of):
    return database_of(request.param)


def findings(result):
    assert result.returncode in (0, 1), result.stderr
    return {(f["kind"], f["job"]) for f in result.json()["findings"] if f["severity"] != "info"}


def test_show_run_now_and_undo_with_django(database_url, redis_server, unjam):
    script = """
        lib.setup("django", beat_sync_every=1)
        lib.row("nightly", cron={"minute": "0", "hour": (lib.now().hour + 12) % 24}, queue="reports")
        lib.row("import-feed", every=1)
        lib.spoil("import-feed", "throws")
        lib.worker("-Q", "celery,reports")
    """
    with Application(script, redis_server.url, database_url) as app:
        assert unjam("run-now", database_url, "nightly", "--yes").returncode == 0
        assert unjam("undo", 1, database_url).returncode == 0
        app.send("lib.beat()")
        app.send("lib.until(lambda: lib.results(status='FAILURE').count() > 3)")
        assert app.send("lib.runs('nightly')") == []

        assert unjam("run-now", database_url, "nightly", "--yes").returncode == 0
        app.send("lib.until(lambda: lib.results(status='SUCCESS').exists())")
        assert "already sent" in unjam("undo", 3, database_url).stderr
        nightly = unjam("show", "nightly", database_url, redis_server.url, "--json").json()["job"]
        assert [(run["outcome"], run["is_extra"]) for run in nightly["runs"]] == [("succeeded", True)]
        assert len(app.send("lib.runs('nightly')")) == 1

        (error,) = unjam("show", "import-feed", database_url, "--json").json()["job"]["errors"]
        assert error["message"] == "ConnectionError: upstream answered 503"
        assert any("in work" in line for line in error["stack"])
        report = unjam("scan", database_url, redis_server.url, "--json").json()
        assert {job["name"] for job in report["jobs"]} == {"nightly", "import-feed", "celery.backend_cleanup"}


def test_run_now_and_undo_with_redbeat(redis_server, unjam):
    script = """
        app = lib.setup("redbeat")
        lib.entry(app, "nightly", 86400, last_run_at=lib.now())
        lib.entry(app, "sync-stock", 1)
    """
    with Application(script, redis_server.url) as app:
        keys = set(redis_server.client.keys())
        unjam("run-now", redis_server.url, "nightly", "--yes")
        assert unjam("undo", 1).returncode == 0
        assert set(redis_server.client.keys()) == keys
        assert unjam("run-now", redis_server.url, "nightly", "--yes").returncode == 0
        app.send("lib.beat(), lib.worker(), lib.ticks_pass('sync-stock', 4)")
        assert len(app.send("lib.runs('nightly')")) == 1
        assert "beat has sent it" in unjam("undo", 3).stderr
        assert findings(unjam("scan", redis_server.url, "--json")) == set()


def test_read_only_users_see_a_stale_lock_and_write_nothing(postgres_url, postgres_server, redis_server, unjam):
    import psycopg

    script = """
        lib.setup("django", beat_sync_every=1)
        lib.row("export", task="shop.once", every=1)
        lib.beat()
        doomed = lib.worker()
        lib.catch("export")
        lib.kill(doomed)
        lib.booted(lib.worker())
    """
    with Application(script, redis_server.url, postgres_url):
        redis_server.client.execute_command("ACL", "SETUSER", "reader", "on", ">secret", *READER.split())
        with psycopg.connect(postgres_url, autocommit=True) as owner:
            owner.execute(
                "create role celery_reader login; grant select on all tables in schema public to celery_reader"
            )
        urls = postgres_url.replace("postgres@", "celery_reader@"), redis_server.url.replace("//", "//reader:secret@")
        with Monitor(redis_server) as monitor:
            assert findings(unjam("scan", *urls, "--json")) == {("stale-lock", "export")}
        assert monitor.writes == []
        assert not [command for command in monitor.commands if command[0] in ("PUBLISH", "EVAL")]
        (repair,) = unjam("fix", *urls, "--apply", "--also", "stale-lock", "--json").json()["repairs"]
        assert repair["outcome"] == "refused"

        redis_server.client.execute_command("ACL", "SETUSER", "reader", "-psubscribe")
        report = unjam("scan", *urls, "--json").json()
        assert "heartbeats are denied" in " ".join(report["sources"][0]["not_checked"])


def test_requeue_leaves_what_kombu_leaves_and_is_undone(redis_server, unjam):
    script = """
        app = lib.setup("redbeat")
        app.tasks["shop.late_ack"].delay("charge")
        lib.hold("charge")
        doomed = lib.worker()
        lib.until(lambda: lib.runs("charge", "start"))
        lib.kill(doomed)
    """
    client = redis_server.client

    def state():
        return (
            [json.loads(m) for m in client.lrange("celery", 0, -1)],
            client.hgetall("unacked"),
            client.zrange("unacked_index", 0, -1, withscores=True),
        )

    with Application(script, redis_server.url) as app:
        before = state()
        unjam("fix", redis_server.url, "--apply", "--also", "abandoned-active", "--grace", "0s")
        ours = state()
        assert unjam("undo", 1).returncode == 0
        assert state() == before != ours
        app.send(f"app.connection().channel().qos.restore_by_tag({next(iter(before[1]))!r})")
        assert state() == ours


def test_rearming_beside_a_live_beat_sends_no_tick_early_or_twice(redis_server, unjam):
    """The index is lost again and again while `fix` runs. RedBeat's own `save` is the reference for the result."""
    script = """
        app = lib.setup("redbeat")
        lib.entry(app, "hourly", 3600, last_run_at=lib.now() - lib.timedelta(hours=2))
        lib.entry(app, "often", 1)
        lib.beat(), lib.worker()
        lib.until(lambda: lib.runs("hourly"))
    """
    client, done = redis_server.client, threading.Event()

    def lose():
        client.zrem("redbeat::schedule", "redbeat:hourly", "redbeat:often")

    def keep_losing():
        while not done.wait(0.7):
            lose()

    with Application(script, redis_server.url) as app:
        hourly = client.hgetall("redbeat:hourly")
        lose()
        (loser := threading.Thread(target=keep_losing)).start()
        try:
            outcomes = [
                r["outcome"]
                for _ in range(4)
                for r in unjam.in_process("fix", redis_server.url, "--apply", "--json").json()["repairs"]
            ]
        finally:
            done.set()
            loser.join()
        assert "repaired" in outcomes
        unjam("fix", redis_server.url, "--apply")
        app.send("lib.ticks_pass('often', 3)")
        members = set(client.zrange("redbeat::schedule", 0, -1))
        app.send("__import__('redbeat').RedBeatSchedulerEntry.from_key('redbeat:hourly', app=app).save()")
        assert (set(client.zrange("redbeat::schedule", 0, -1)), client.hgetall("redbeat:hourly")) == (members, hourly)
        assert len(app.send("lib.runs('hourly')")) == 1


def test_releasing_singleton_locks_never_lets_two_runs_overlap(redis_server, unjam):
    """Each run is killed, `fix` races the next, and a run that is alive must keep its lock."""
    script = """
        import os
        app = lib.setup("redbeat", result_backend=lib.REDIS_URL)
        __import__("redbeat").RedBeatSchedulerEntry("index", "shop.singleton", 0.2, args=["index"], app=app).save()
        lib.hold("index")
        lib.beat(), lib.worker(slots=3)
    """
    with Application(script, redis_server.url) as app:
        for count in range(1, 4):
            wait_until(lambda count=count: len(app.send("lib.runs('index', 'held')")) >= count, timeout=60)
            assert unjam.in_process("fix", redis_server.url, "--apply", "--json").json()["repairs"] == []
            assert len(app.send("lib.runs('index', 'held')")) == count
            app.send("os.kill(lib.runs('index', 'held')[-1]['pid'], 9)")
            wait_until(lambda count=count: len(redis_server.client.keys("celery-task-meta-*")) == count, timeout=60)
            racers = [unjam.start("fix", redis_server.url, "--apply") for _ in range(2)]
            assert all(racer.wait() in (0, 1) for racer in racers)
        app.send("lib.until(lambda: len(lib.runs('index', 'held')) >= 4)")
        assert len(app.send("lib.runs('index', 'held')")) == 4
        (key,) = redis_server.client.keys("SINGLETONLOCK_*")
        assert key == app.send("app.tasks['shop.singleton'].generate_lock('shop.singleton', ['index'], {})")
