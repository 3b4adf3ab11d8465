import pytest

from tests.schedulers.bullmq.snapshots import DAY, HOUR, MINUTE, NOW, a_queue, findings_on
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import Drops, Sighting, StaleKey


def blocked(*, age, retention, drops, state="completed", earlier_runs=0, queue=None, job_id="cohort-1", **fields):
    """`drops` are how long ago each add was dropped."""
    queue = queue or a_queue()
    kept = {"kept_if_completed" if state == "completed" else "kept_if_failed": retention}
    record = Record(job_id, "compute", NOW - age, NOW - age, NOW - age, **kept, **fields)
    queue.blocking[job_id] = Sighting(record, (state,))
    queue.events.duplicates[job_id] = Drops(len(drops), NOW - max(drops), NOW - min(drops), earlier_runs)
    queue.events.oldest = NOW - age
    return queue


def outcome(queue):
    return [(finding.severity, finding.repair and finding.repair.safety) for finding in findings_on(queue)]


THRICE = (90 * MINUTE, HOUR, 30 * MINUTE)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"age": 2 * HOUR, "retention": HOUR, "drops": THRICE}, [("critical", "safe")]),
        ({"age": DAY + HOUR, "retention": HOUR, "drops": (HOUR,)}, [("warning", "confirm")]),
        ({"age": 2 * DAY + HOUR, "retention": HOUR, "drops": (DAY + HOUR, HOUR)}, [("warning", "confirm")]),
        ({"age": DAY, "retention": HOUR, "drops": (HOUR + 2, HOUR + 1, HOUR)}, [("warning", "confirm")]),
        ({"age": 2 * HOUR, "retention": DAY, "drops": THRICE}, [("warning", "confirm")]),
        ({"age": 2 * HOUR, "retention": None, "drops": THRICE}, [("warning", "confirm")]),
        ({"age": 2 * HOUR, "retention": None, "drops": THRICE, "state": "failed"}, [("critical", "confirm")]),
        ({"age": 2 * HOUR, "retention": DAY, "drops": THRICE, "earlier_runs": 1}, [("info", "confirm")]),
        ({"age": 30 * DAY, "retention": HOUR, "drops": (29 * DAY, 28 * DAY, 27 * DAY)}, [("info", "confirm")]),
        ({"age": 2 * HOUR, "retention": HOUR, "drops": THRICE, "parent_key": "bull:p:1"}, [("critical", None)]),
        ({"age": DAY, "retention": HOUR, "drops": (DAY - MINUTE,)}, []),
        ({"age": DAY, "retention": None, "drops": (HOUR, MINUTE)}, []),
    ],
    ids=[
        "three-drops-past-its-age",
        "a-daily-job-after-one-drop",
        "a-daily-job-after-two-drops",
        "one-burst-of-late-redeliveries",
        "within-its-age",
        "kept-for-ever",
        "a-failure-that-is-kept",
        "trimmed-on-time-before",
        "the-adds-stopped-weeks-ago",
        "a-child-in-a-flow",
        "a-prompt-redelivery",
        "two-redeliveries-of-an-idempotency-id",
    ],
)
def test_how_loud_a_blocked_id_is_and_whether_freeing_it_is_safe(case, expected):
    assert outcome(blocked(**case)) == expected


def test_a_flood_of_drops_that_fills_the_event_log_is_still_critical():
    queue = blocked(age=DAY, retention=HOUR, drops=(3000, 2000, 1000))
    queue.events.oldest = NOW - 3000
    assert outcome(queue) == [("critical", "safe")]


def test_a_safe_repair_leaves_out_the_ids_that_lack_proof():
    queue = blocked(age=2 * HOUR, retention=HOUR, drops=THRICE)
    blocked(queue=queue, job_id="cohort-2", age=2 * HOUR, retention=HOUR, drops=(MINUTE,))
    (finding,) = findings_on(queue)
    assert finding.ids == ("cohort-1", "cohort-2")
    assert list(finding.repair.target.finished_on) == ["cohort-1"]


def test_the_finding_shows_the_drops_the_age_beside_the_retention_and_the_lasting_fix():
    (finding,) = findings_on(blocked(age=45 * HOUR, retention=HOUR, drops=THRICE))
    assert finding.summary == "compute has not run for 1d 21h: its adds are dropped"
    assert finding.evidence["dropped_adds"] == 3
    assert (finding.evidence["record_age_seconds"], finding.evidence["retention_seconds"]) == (45 * 3600, 3600)
    assert "helps only once" in " ".join(finding.details)
    assert "deduplication: { id } in every producer" in finding.advice
    assert "removeOnComplete: true" in finding.advice


def test_the_key_of_a_stranded_job_is_not_released():
    queue = a_queue(stale_keys={"account-7": StaleKey("1", Record("1", "pull", NOW - HOUR), is_stranded=True)})
    assert outcome(queue) == [("warning", None)]
