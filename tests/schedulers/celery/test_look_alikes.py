"""States of the real Celery that look healthy and are not, or the other way round."""

import pytest

from tests.schedulers.celery.application import Application
from tests.schedulers.celery.test_listening import alarms
from tests.support.waiting import wait_until
from tests.watch.serving import Served

pytestmark = pytest.mark.soak


@pytest.fixture
def database(tmp_path):
    return f"sqlite:///{tmp_path}/app.db"


def job_and_alarms(result, name):
    report = result.json()
    [job] = [job for job in report["jobs"] if job["name"] == name]
    return job, [finding["kind"] for finding in report["findings"] if finding["severity"] != "info"]


def test_interval_that_each_restart_of_beat_begins_again(database, redis_server, unjam):
    script = """
        lib.setup("django", beat_schedule=lib.static("report", 30))
        from datetime import timedelta
        from django.db.models import F
        from django_celery_beat.models import PeriodicTask, PeriodicTasks

        def saved():
            return list(PeriodicTask.objects.filter(name="report").values_list("date_changed"))

        def restart():
            before, beat = saved(), lib.beat()
            lib.until(lambda: saved() != before)
            lib.kill(beat)

        def save_first_row():  # As in the middle of a boot. The later stamp makes that last for a slow scan.
            PeriodicTask.objects.get(name="celery.backend_cleanup").save()
            PeriodicTasks.objects.update(last_update=F("last_update") + timedelta(seconds=25))

        restart()
    """
    with Application(script, redis_server.url, database) as app:
        job, found = job_and_alarms(unjam.in_process("scan", database, "--json"), "report")
        assert (job["status"], found) == ("unproved", [])
        assert "restart" in job["to_prove"]
        assert "Keep its results" in job["to_prove"]  # Its first run alone would prove nothing.
        (unjam.folder / "unjam.toml").write_text(f'[sources.app]\nurl = "{database}"\nproof = "start"\n')
        job, _ = job_and_alarms(unjam.in_process("scan", "--json"), "report")
        assert job["to_prove"].startswith("Wait for its first run.")
        (unjam.folder / "unjam.toml").unlink()

        app.send("save_first_row()")
        assert job_and_alarms(unjam.in_process("scan", database, "--json"), "report")[0]["status"] == "unproved"

        served = Served(unjam, database, "--grace", "1s", "--deadline", "1s", "--lag", "1s")
        wait_until(lambda: app.send("restart()") or alarms(served), 90)
        assert alarms(served) == {("missed-run", "report")}
        assert "crontab" in str(served.findings())
        assert app.send("lib.store.llen('celery')") == 0


@pytest.mark.parametrize("witness", ["results", "events"])
def test_two_beats_whose_runs_do_not_name_their_schedule(witness, database, redis_server, unjam):
    script = f"""
        lib.setup("django", result_backend={"lib.REDIS_URL" if witness == "results" else None})
        lib.row("remind", every=3)
        lib.booted(lib.worker(*{["-E"] * (witness == "events")}, slots=2))
        first, second = lib.beat(), lib.beat()
        lib.ticks_pass("remind", 2)
    """
    with Application(script, redis_server.url, database) as app:
        served = Served(unjam, database, redis_server.url)
        wait_until(lambda: alarms(served) == {("runs-twice", "remind")}, 75)
        app.send("lib.kill(second)")
        wait_until(lambda: not alarms(served), 60)


def test_task_that_is_given_ignore_result_later(database, redis_server, unjam):
    script = """
        lib.setup("django", beat_sync_every=1)
        lib.row("sync", every=2)
        worker, beat = lib.worker(), lib.beat()
        lib.ticks_pass("sync", 2)
        lib.stop(beat), lib.until(lib.drained), lib.stop(worker)
        lib.configure(task_ignore_result=True)
        lib.booted(lib.worker("-E")), lib.beat()
        lib.ticks_pass("sync", 5)
    """
    quick = ("--grace", "3s", "--deadline", "3s", "--max-runtime", "1s")
    with Application(script, redis_server.url, database):
        # A scan cannot tell that from lost runs, so it names both, and the setting that ends the alarm.
        scanned = unjam.in_process("scan", database, "--json", *quick)
        assert (job_and_alarms(scanned, "sync")[1], "ignore_result" in scanned.stdout) == (["missed-run"], True)
        served = Served(unjam, database, redis_server.url, *quick)
        wait_until(lambda: served.job("sync")["status"] == "ok" and not alarms(served), 60)
        served.stop()

        (unjam.folder / "unjam.toml").write_text(f'[sources.shop]\nurl = "{database}"\njobs.sync.proof = "start"')
        job, found = job_and_alarms(unjam.in_process("scan", "--json", *quick), "sync")
        assert (job["status"], found) == ("ok", [])
