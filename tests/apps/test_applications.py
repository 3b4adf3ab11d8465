"""Each real application is watched while it is healthy, while a job throws, and after its scheduler has died."""

import time
from importlib import import_module

import pytest

from tests.apps.application import ERROR
from tests.apps.watch import ROUND, Watch
from tests.watch.receiver import Receiver

APPLICATIONS = ("weblate", "superset", "nautobot", "airflow", "vendure")
LONGEST_WAIT = 15 * 60


@pytest.fixture(params=APPLICATIONS)
def application(request, tmp_path, record_property):
    driver = getattr(import_module(f"tests.apps.{request.param}"), request.param.title())
    record_property("Application", driver.title)
    with driver(tmp_path / "application") as application:
        yield application


@pytest.fixture
def watch(application, unjam):
    application.wait_for(lambda: application.runs("succeeded"), LONGEST_WAIT)
    with Receiver() as receiver:
        watch = Watch(application, unjam, receiver)
        yield watch
        unjam.kill_started()


def test_each_fault_is_alerted_and_nothing_else(application, watch, record_property):
    record_property("Step that unjam suggested", take_suggested_step(application, watch))
    record_property("Healthy", stay_healthy(application, watch))
    record_property("Job throws", make_job_throw(application, watch))
    record_property("Mended", mend_job(application, watch))
    record_property("Scheduler dies", kill_scheduler(application, watch))

    assert watch.receiver.types == ["failure", "success", "failure"]
    assert [incident["outcome"] for incident in watch.incidents()] == ["recovered", None]


def take_suggested_step(application, watch):
    if application.suggested_step:
        watch.configure()
        assert application.suggested_step in watch.scan()
        application.take_suggested_step()
    watch.start()
    return f"`{application.suggested_step}`" if application.suggested_step else "none needed"


def stay_healthy(application, watch):
    """For longer than an incident takes to open, and for two runs."""
    began = time.time()

    def has_seen_enough():
        is_long_enough = time.time() - began > 4 * ROUND and len(application.runs("succeeded", began)) >= 2
        return is_long_enough and watch.job().get("status") == application.healthy_status

    try:
        watch.stays_quiet_until(has_seen_enough, 3 * application.period + 6 * ROUND)
    finally:
        watch.scan()
    return f"{application.healthy_status}, no alert in {time.time() - began:.0f} s"


def make_job_throw(application, watch):
    began = time.time()
    application.make_job_throw()
    alert, alerted = watch.next_alert(LONGEST_WAIT)

    thrown = [at for at in application.runs("threw", began) if at < alerted]
    assert thrown, "the alert came before the job threw"
    assert alert["type"] == "failure"
    assert application.job in alert["title"] + alert["message"]
    assert ERROR in alert["title"] + alert["message"] or not application.shows_error
    [incident] = watch.incidents()
    assert incident["kind"] in application.failure_kinds
    assert incident["jobs"] == [application.job]
    assert [finding["job"] for finding in watch.faults() if not finding["caused_by"]] == [application.job]
    assert watch.job()["status"] == "failing"
    return f"{alerted - thrown[0]:.0f} s from the first of {len(thrown)} failures: `{incident['kind']}`"


def mend_job(application, watch):
    began = time.time()
    application.mend_job()
    alert, alerted = watch.next_alert(LONGEST_WAIT)

    succeeded = [at for at in application.runs("succeeded", began) if at < alerted]
    assert succeeded, "the all-clear came before the job succeeded"
    assert alert["type"] == "success"
    watch.stays_quiet_until(lambda: watch.job()["status"] == application.healthy_status, 2 * application.period)
    return f"{alerted - succeeded[0]:.0f} s from the first success"


def kill_scheduler(application, watch):
    began = time.time()
    application.kill_scheduler()
    alert, alerted = watch.next_alert(LONGEST_WAIT)

    assert application.runs(since=began + ROUND) == [], "the job still runs"
    assert alert["type"] == "failure"
    incident = watch.incidents()[-1]
    assert incident["kind"] in application.outage_kinds
    application.wait_for(lambda: time.time() > alerted + ROUND, 2 * ROUND)  # A second alert would come in this round.
    assert watch.job()["status"] not in ("ok", "running", "waiting")
    return f"{alerted - began:.0f} s: `{incident['kind']}`"
