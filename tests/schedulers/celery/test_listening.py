"""`unjam serve` beside the real Celery."""

import pytest

from tests.schedulers.celery.application import Application
from tests.support.waiting import wait_until
from tests.watch.serving import Served

pytestmark = pytest.mark.live
IN_A_FILE = """
    app = lib.setup("file", beat_schedule=lib.static("sync", 1, "jobs.n0") | lib.static("feed", 1, "jobs.n1"), {conf})
    worker, beat = lib.booted(lib.worker(*{flags}, slots=2)), lib.beat()
"""
DECLARED = 'jobs."jobs.n0".every = "1s"\njobs."jobs.n1".every = "1s"\n'


def shop(redis, *flags, conf="", database=""):
    return Application(IN_A_FILE.format(conf=conf, flags=flags), redis.url + database)


def serve(unjam, url, settings, patience="5s"):
    thresholds = f'grace = "{patience}"\ndeadline = "{patience}"'
    (unjam.folder / "unjam.toml").write_text(f'[sources.shop]\nurl = "{url}"\n{thresholds}\n{settings}')
    return Served(unjam)


def statuses(served):
    return [served.job(task).get("status") for task in ("jobs.n0", "jobs.n1")]


def alarms(served):
    return {(finding["kind"], finding["job"]) for finding in served.findings() if finding["severity"] != "info"}


def test_with_ask_workers_nothing_is_declared_no_worker_has_events_and_no_secret_is_kept(redis_server, unjam):
    with shop(
        redis_server, conf="sentry_dsn='https://s3cr3t@sentry', broker_transport_options={'global_keyprefix': 'shop:'}"
    ) as app:
        refused = unjam("init", redis_server.url)
        assert (refused.returncode, "ask_workers = true" in refused.stderr) == (2, True)
        served = serve(unjam, redis_server.url, "ask_workers = true", patience="2s")
        wait_until(lambda: statuses(served) == ["ok", "ok"], 60)
        assert (served.source()["error"], served.source()["not_checked"]) == (None, [])

        app.send("lib.stop(worker) or lib.booted(lib.worker(slots=2)) and None")  # A new one has its events off.
        app.send("lib.spoil('feed', 'throws')")
        wait_until(lambda: alarms(served) == {("exhausted-retries", "jobs.n1")}, 60)
        (error,) = unjam("show", "jobs.n1", "--json").json()["job"]["errors"]
        assert (error["message"], "in work" in str(error["stack"])) == ("ConnectionError: upstream answered 503", True)

        app.send("lib.kill(beat)")
        wait_until(lambda: ("scheduler-down", None) in alarms(served), 60)
        served.stop()
        assert not [word for word in (b"s3cr3t", b"'sync'", b'"sync"') if word in unjam.state.read_bytes()]
        assert not redis_server.client.keys("*reply*")


@pytest.mark.soak
def test_declared_task_that_the_application_also_calls_cannot_hide_a_dead_beat(redis_server, unjam):
    with shop(redis_server, "-E") as app:
        served = serve(unjam, redis_server.url, DECLARED)
        wait_until(lambda: statuses(served) == ["ok", "ok"], 60)
        app.send("lib.kill(beat)")

        def is_seen_through():
            app.send("[app.tasks['jobs.n0'].delay('by hand').id for _ in range(2)]")
            return "other times" in str(served.job("jobs.n0")["to_prove"]) and alarms(served) == {
                ("scheduler-down", None)
            }

        wait_until(is_seen_through, 60, interval=0.2)
        assert not redis_server.client.keys("*reply*")


@pytest.mark.soak
def test_workers_without_events_leave_it_unproved_and_still_show_that_nothing_starts(redis_server, unjam):
    with shop(redis_server) as app:
        served = serve(unjam, redis_server.url, DECLARED)
        wait_until(lambda: "w0@shop sends no task events" in str(served.job("jobs.n0")["to_prove"]), 60)
        app.send("lib.ticks_pass('sync', 12)")
        assert (statuses(served), alarms(served)) == (["unproved", "unproved"], set())
        app.send("lib.kill(beat)")
        wait_until(lambda: alarms(served) == {("scheduler-down", None)}, 60)


@pytest.mark.soak
def test_task_that_runs_on_a_worker_that_is_not_heard_is_never_missed(redis_server, unjam):
    with shop(redis_server, "-E", conf="task_routes={'jobs.n1': {'queue': 'feeds'}}") as app:
        app.send("lib.booted(lib.worker('-Q', 'feeds', '--without-heartbeat', '--without-gossip')) and None")
        served = serve(unjam, redis_server.url, DECLARED)
        wait_until(lambda: statuses(served) == ["ok", "unproved"], 60)
        app.send("lib.ticks_pass('feed', 15)")
        assert (statuses(served), alarms(served)) == (["ok", "unproved"], set())


@pytest.mark.soak
def test_solo_worker_that_is_busy_is_no_dead_beat(redis_server, unjam):
    with shop(redis_server, "-E", "--pool", "solo") as app:
        served = serve(unjam, redis_server.url, DECLARED)
        wait_until(lambda: statuses(served) == ["ok", "ok"], 60)
        app.send("lib.catch('sync')")
        wait_until(lambda: alarms(served), 60)
        served.wait_for_rounds(3)
        assert "scheduler-down" not in str(alarms(served))


@pytest.mark.soak
def test_results_in_another_database_prove_a_task_and_those_of_another_application_do_not(redis_server, unjam):
    results = f"result_backend='{redis_server.url}/5', result_extended=True"
    with shop(redis_server, conf=results) as app:
        served = serve(unjam, redis_server.url, DECLARED.replace('jobs."jobs.n1".every = "1s"\n', ""))
        wait_until(lambda: served.runs_of("jobs.n0") > 3, 60)
        app.send("lib.kill(beat)")
        wait_until(lambda: alarms(served), 60)
        before = served.runs_of("jobs.n0")
        with shop(redis_server, conf=results, database="/1") as staging:  # Its worker has the same name.
            staging.send("lib.ticks_pass('sync', 8)")
            assert (served.runs_of("jobs.n0"), bool(alarms(served))) == (before, True)


@pytest.mark.soak
def test_stored_results_are_all_counted_and_the_next_run_lies_ahead(redis_server, unjam, tmp_path):
    script = """
        lib.setup("django")
        lib.row("sync", every=1)
        worker, beat = lib.booted(lib.worker()), lib.beat()
        lib.ticks_pass("sync", 8)
    """
    database = f"sqlite:///{tmp_path}/app.db"
    with Application(script, redis_server.url, database) as app:
        served = Served(unjam, database, redis_server.url)
        shown = unjam("show", "sync", database, redis_server.url, "--json").json()
        assert shown["job"]["next_runs"][0] >= shown["scanned_at"]
        assert len(shown["job"]["next_runs"]) == 5
        app.send("lib.stop(beat) or lib.until(lib.drained)")
        count = len(app.send("lib.runs('sync')"))
        wait_until(lambda: f"Last 24 hours {count} succeeded" in served.page_of("sync"))


@pytest.mark.soak
def test_redbeat_job_shows_its_stored_stack_trace(redis_server, unjam):
    script = """
        app = lib.setup("redbeat", result_backend=lib.REDIS_URL, result_extended=True)
        lib.entry(app, "sync", 1)
        lib.spoil("sync", "throws")
        lib.worker(), lib.beat()
        lib.until(lambda: len(lib.runs("sync", "threw")) > 1)
    """
    with Application(script, redis_server.url):
        (error,) = unjam("show", "sync", redis_server.url, "--json").json()["job"]["errors"]
    assert (error["stack"][0], error["stack"][-1]) == ("Traceback (most recent call last):", error["message"])
