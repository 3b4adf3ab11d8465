"""Commands and repairs on a running Celery application."""

import json
import threading
from datetime import timedelta

import psycopg
import pytest

from tests.schedulers.celery.application import Application
from tests.stores.sql.store import Store
from tests.support.judging import a_source
from tests.support.monitor import Monitor
from tests.support.waiting import wait_until
from unjam.schedulers.celery.locks import spells
from unjam.service.session import Session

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


def test_undo_of_an_extra_run_asks_a_beat_that_records_its_runs_late(database_url, redis_server, unjam):
    """By default beat saves every three minutes, and no result names its schedule."""
    script = """
        lib.setup("django", beat_max_loop_interval=0, result_backend=None)
        lib.row("nightly", cron={"minute": "0", "hour": (lib.now().hour + 12) % 24})
        beat = lib.booted(lib.beat())
        lib.booted(lib.worker())
        from django_celery_beat.models import ClockedSchedule, PeriodicTask
    """
    with Application(script, redis_server.url, database_url) as app:
        for count in (1, 2, 3):
            assert unjam("run-now", database_url, "nightly", "--yes").returncode == 0
            app.send(f"lib.until(lambda: len(lib.runs('nightly')) == {count})")
            undone = unjam("undo", 2 * count - 1, database_url)
            assert (undone.returncode != 0, "already sent" in undone.stderr) == (True, True)
            assert app.send("PeriodicTask.objects.filter(one_off=True).count(), ClockedSchedule.objects.count()") == [
                1,
                1,
            ]
        assert app.send("beat.poll(), len(lib.runs('nightly'))") == [None, 3]


@pytest.mark.parametrize("scheduler", ["django", "redbeat"])
def test_extra_run_makes_up_for_a_tick_that_beat_passed_over(scheduler, redis_server, unjam, tmp_path):
    script = f"""
        from celery.schedules import crontab
        app = lib.setup("{scheduler}", beat_cron_starting_deadline=60, beat_sync_every=1)
        missed = lib.now() - lib.timedelta(hours=6)
        last = missed - lib.timedelta(hours=23, minutes=59)
        if "{scheduler}" == "django":
            lib.row("invoices", cron={{"minute": missed.minute, "hour": missed.hour}}, last_run_at=last)
            lib.row("sync", every=1).__class__.objects.update(date_changed=last)
        else:
            lib.entry(app, "invoices", crontab(missed.minute, missed.hour), last_run_at=last)
            lib.store.zadd("redbeat::schedule", {{"redbeat:invoices": int(missed.timestamp())}})
            lib.entry(app, "sync", 86400, last_run_at=lib.now() - lib.timedelta(days=2))
        lib.beat(), lib.worker()
        lib.until(lambda: lib.runs("sync"))
    """
    database = f"sqlite:///{tmp_path}/app.db"
    urls = (database, redis_server.url)[scheduler == "redbeat" :]

    def sent_copies():
        if scheduler == "redbeat":
            return len(redis_server.client.keys("*run-now*"))
        is_sent = "one_off AND (total_run_count OR NOT enabled)"
        return len(Store(database).sql(f"SELECT 1 FROM django_celery_beat_periodictask WHERE {is_sent}"))

    with Application(script, redis_server.url, database) as app:
        assert findings(unjam("scan", *urls, "--json")) == {("overdue-task", "invoices")}
        for job, count, kept in (("invoices", 1, 1), ("sync", None, 2), ("invoices", 2, 1)):
            before = len(app.send(f"lib.runs('{job}')"))
            assert unjam("run-now", urls[0], job, "--yes").returncode == 0
            app.send(f"lib.until(lambda: len(lib.runs('{job}')) > {before})")
            wait_until(
                lambda kept=kept: sent_copies() == kept and not findings(unjam("scan", *urls, "--json")), timeout=40
            )
            assert count in (None, len(app.send("lib.runs('invoices')")))


@pytest.mark.parametrize("separator", [":", "|--|"])
def test_message_that_waits_for_a_rate_limit_is_never_requeued(separator, redis_server, unjam):
    """Beside a worker that was killed, whose name stays in the broker."""
    script = f"""
        app = lib.setup(
            "redbeat", broker_transport_options={{"sep": "{separator}"}},
            task_annotations={{"shop.plain": {{"rate_limit": "1/m"}}}},
        )
        lib.kill(lib.booted(lib.worker()))
        lib.booted(lib.worker())
        for _ in range(3):
            app.tasks["shop.plain"].delay("limited")
        lib.until(lambda: lib.runs("limited") and lib.store.hlen("unacked") == 2)
        lib.time.sleep(2)
    """
    with Application(script, redis_server.url):
        with Session(a_source(redis_server.url, grace=timedelta(seconds=1))) as session:
            assert session.scan().findings == ()
            assert session.rules["celery"].facts.extra.broker.worker_names == ("w0@shop", "w1@shop")
        assert redis_server.client.hlen("unacked") == 2


def test_once_lock_is_matched_as_celery_once_spells_it(redis_server):
    calls = [
        ([], {}),
        (["a_b-c", 7], {}),
        ([1.5, None], {"c": True}),
        ([[1, {"z": 1, "a": {"b": []}}]], {"b": {"y": "}"}}),
    ]
    script = """
        from celery_once import QueueOnce
        @lib.setup("redbeat").task(name="sync", base=QueueOnce)
        def task(a=0, b=0, c=0): pass
    """
    with Application(script, redis_server.url) as app:
        endings = [app.send(f"task.get_key(*{call!r})").removeprefix("qo_sync") for call in calls]
    for call, own in zip(calls, endings, strict=True):
        assert {ending for ending in endings if spells(ending, *call)} == {"", own}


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


def test_empty_tables_and_results_that_cannot_be_read_do_not_pass(postgres_url, redis_server, unjam):
    with Application('lib.setup("django")', redis_server.url, postgres_url) as app:
        empty = unjam("scan", postgres_url)
        assert (empty.returncode, "tables are empty" in " ".join(empty.stderr.split())) == (2, True)
        app.send("lib.row('nightly', every=86400) and None")
        assert unjam("scan", postgres_url).returncode == 0
        with psycopg.connect(postgres_url) as holder:
            holder.execute("LOCK TABLE django_celery_results_taskresult")
            locked = unjam("scan", postgres_url, "--json")
        assert (locked.returncode, [job["name"] for job in locked.json()["jobs"]]) == (2, ["nightly"])


def test_row_with_an_infinite_time_costs_only_itself(postgres_url, redis_server, unjam):
    columns = ("last_run_at", "start_time", "date_changed")
    with Application('lib.setup("django")', redis_server.url, postgres_url) as app:
        app.send(f"[lib.row(name, every=86400) for name in {('nightly', *columns)}] and None")
    with psycopg.connect(postgres_url) as connection:
        for column in columns:
            connection.execute(
                f"UPDATE django_celery_beat_periodictask SET {column} = 'infinity' WHERE name = '{column}'"
            )
    report = unjam.in_process("scan", postgres_url, "amqp://guest:guest@127.0.0.1:1//", "--json").json()
    assert {job["name"]: job["status"] for job in report["jobs"]} == {"nightly": "waiting"} | dict.fromkeys(
        columns, "unknown"
    )
    assert all(column in str(report["sources"][0]["not_checked"]) for column in columns)
