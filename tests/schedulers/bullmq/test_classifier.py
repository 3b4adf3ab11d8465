import pytest

from unjam import classify_job

NOW, TIMEOUT = 1_000_000, 60_000
OLD, RECENT = NOW - TIMEOUT - 1, NOW - TIMEOUT
NOT_FOUND = 'Workflow with id "job-sync" not found.'


@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        ({"failedReason": NOT_FOUND, "processedOn": OLD}, "orphaned-not-found"),
        ({"failedReason": NOT_FOUND, "finishedOn": NOW}, "orphaned-not-found"),
        ({"timestamp": OLD, "processedOn": OLD}, "stuck-active"),
        ({"timestamp": OLD, "processedOn": OLD, "failedReason": "boom", "attemptsMade": 1}, "stuck-active"),
        ({"timestamp": OLD, "processedOn": RECENT}, "healthy"),
        ({"processedOn": RECENT, "failedReason": "boom", "attemptsMade": 1}, "exhausted-retries"),
        ({"processedOn": RECENT, "failedReason": "boom", "attemptsMade": 2, "opts": {"attempts": 3}}, "healthy"),
        ({"processedOn": RECENT, "failedReason": "x", "attemptsMade": 3, "opts": {"attempts": 3}}, "exhausted-retries"),
        ({"processedOn": OLD, "finishedOn": NOW, "failedReason": "boom", "attemptsMade": 1}, "healthy"),
        ({"timestamp": OLD}, "pending-too-long"),
        ({"timestamp": OLD, "processedOn": None, "finishedOn": None, "opts": None}, "pending-too-long"),
        ({"timestamp": RECENT}, "healthy"),
        ({}, "healthy"),
    ],
)
def test_without_a_state_the_first_match_of_the_fields_decides(job, outcome):
    assert classify_job(job, NOW, TIMEOUT) == outcome


@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        ({"state": "failed", "failedReason": NOT_FOUND, "finishedOn": NOW}, "orphaned-not-found"),
        ({"state": "failed", "failedReason": "boom", "finishedOn": NOW}, "exhausted-retries"),
        ({"state": "completed", "failedReason": NOT_FOUND, "finishedOn": NOW}, "healthy"),
        ({"state": "active", "processedOn": OLD, "failedReason": NOT_FOUND}, "stuck-active"),
        ({"state": "active", "timestamp": 0, "processedOn": RECENT}, "healthy"),
        ({"state": "delayed", "processedOn": OLD, "delay": 3_600_000, "failedReason": NOT_FOUND}, "healthy"),
        ({"state": "delayed", "timestamp": OLD, "opts": {"delay": 3_600_000}}, "healthy"),
        ({"state": "delayed", "timestamp": OLD - 500, "delay": 500}, "pending-too-long"),
        ({"state": "delayed", "timestamp": 0, "dueOn": RECENT}, "healthy"),
        ({"state": "waiting", "timestamp": OLD}, "pending-too-long"),
        ({"state": "waiting-children", "timestamp": OLD}, "healthy"),
    ],
)
def test_with_a_state_the_state_decides(job, outcome):
    assert classify_job(job, NOW, TIMEOUT) == outcome


def test_a_hash_read_straight_from_redis_gives_the_same_answer():
    job = {"processedOn": str(RECENT), "failedReason": "boom", "attemptsMade": "2", "opts": '{"attempts": 3}'}
    assert classify_job(job, NOW, TIMEOUT) == "healthy"
    assert classify_job(job | {"attemptsMade": "3"}, NOW, TIMEOUT) == "exhausted-retries"
