"""The stand-in for the published Medusa script."""

import re
from collections import Counter

import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from tests.support.monitor import Monitor
from tests.support.scenes import Scene

JOBS = "bull:medusa-workflows-jobs:"
NOT_FOUND = 'Workflow with id "job-x" not found.'


@pytest.fixture
def classify(redis_server, unjam):
    return lambda **env: unjam("classify", env={"REDIS_URL": redis_server.url, **env})


def outcomes(result):
    assert result.returncode == 0, result.stderr
    return Counter(re.findall(r"^id=\S+ outcome=(\S+)", result.stdout, re.MULTILINE))


def test_every_unhealthy_job_gets_a_line_and_nothing_is_written(redis_server, classify, unjam):
    add_failures(redis_server.client, 45, base=JOBS, reason=NOT_FOUND)
    with Monitor(redis_server) as monitor:
        results = [classify(), *(classify(DRY_RUN=word) for word in ("true", "0", "no", ""))]
    assert (monitor.writes, unjam.state.exists()) == ([], False)
    line = 'id=45 outcome=orphaned-not-found reason="Workflow with id \\"job-x\\" not found." attempts=1/1'
    for result in results:
        assert (outcomes(result), line in result.stdout) == ({"orphaned-not-found": 45}, True)


@pytest.mark.parametrize("word", ["false", "FALSE", '"False"\r'])
def test_dry_run_false_removes_the_two_kinds_through_the_journal(store, classify, word):
    add_failures(store.client, 2, base=JOBS, reason=NOT_FOUND)
    add_failures(store.client, 3, base=JOBS, first=3)
    add_failures(store.client, 1, base=JOBS, first=6, reason="job stalled more than allowable limit")
    before = store.contents()
    assert outcomes(classify(DRY_RUN=word)) == {
        "orphaned-not-found": 2,
        "exhausted-retries": 3,
        "stalled-past-limit": 1,
    }
    assert store.client.zrange(f"{JOBS}failed", 0, -1) == ["6"]
    for entry in store.journal.latest():
        store.undo(entry)
    assert store.contents() == before


def test_fix_does_not_read_dry_run(redis_server, unjam):
    add_failures(redis_server.client, 2)
    unjam("fix", redis_server.url, "--also", "exhausted-retries", env={"DRY_RUN": "false"})
    assert redis_server.client.zcard("bull:q:failed") == 2


def test_queue_name_falls_back_only_when_unset_or_the_advertised_one_and_absent(redis_server, classify):
    assert classify().returncode == 2
    add_failures(redis_server.client, 1, base="bull:medusa-workflows:")
    assert "job queue, medusa-workflows." in classify().stdout
    add_failures(redis_server.client, 2, base=JOBS)
    assert "job queue, medusa-workflows-jobs." in classify(JOB_QUEUE_NAME="medusa-job-queue").stdout
    assert classify(JOB_QUEUE_NAME="medusa-jobs").returncode == 2
    add_failures(redis_server.client, 3, base="bull:medusa-job-queue:")
    assert outcomes(classify(JOB_QUEUE_NAME="medusa-job-queue")).total() == 3


@pytest.mark.parametrize("env", [{"STEP_TIMEOUT_MS": "1m"}, {"STEP_TIMEOUT_MS": "-1"}, {"REDIS_URL": "sqlite:///x"}])
def test_wrong_variable_is_named(classify, env):
    result = classify(**env)
    assert (result.returncode, result.stdout) == (2, "")
    assert next(iter(env)) in result.stderr


@pytest.mark.parametrize("scene", ["backoff", "backlog", "daily-cron", "long-job-with-progress"])
def test_healthy_look_alike_is_not_listed_or_touched(redis_server, classify, scene):
    with Scene(f"bullmq/healthy-{scene}", redis_server.url), Monitor(redis_server) as monitor:
        (meta,) = redis_server.client.keys("bull:*:meta")
        result = classify(JOB_QUEUE_NAME=meta.split(":")[1], STEP_TIMEOUT_MS="2000", DRY_RUN="false")
    assert (outcomes(result), monitor.writes) == ({}, [])


def test_hung_jobs_and_those_behind_them_are_listed_beyond_twenty(store, classify):
    staging = """
        await q.addBulk(Array.from({length: 100}, () => ({name: 'item', data: {}})));
        await q.add('tomorrow', {}, {delay: 86400000});
        worker(q, never, {concurrency: 30});
        await until(async () => await q.getActiveCount() === 30); await sleep(1200); say(1);
    """
    with store.app(staging) as app:
        app.read()
        result = classify(JOB_QUEUE_NAME="q", STEP_TIMEOUT_MS="1000")
    assert outcomes(result) == {"stuck-active": 30, "pending-too-long": 70}
