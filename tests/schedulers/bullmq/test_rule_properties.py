"""What must hold of the rules for any queue."""

import json
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.schedulers.bullmq.snapshots import (
    DAY,
    NOW,
    WORKER,
    a_queue,
    add_running,
    add_schedule,
    add_waiting,
    findings_on,
)
from unjam.base.clock import from_ms
from unjam.classify.unhealthy import HALTS
from unjam.model.report import Report, worst_first
from unjam.schedulers.bullmq.record import FIELDS, record_from

seeded = settings(derandomize=True, max_examples=80, deadline=None, database=None)
ages = st.integers(0, 2 * DAY) | st.integers(0, 200_000)
names = st.sampled_from(["report", "receipt", "sync"])
graces = st.integers(1, 3600).map(lambda seconds: timedelta(seconds=seconds))


@st.composite
def queues(draw):
    queue = a_queue(
        workers=draw(st.sampled_from([None, [], [WORKER]])),
        is_paused=draw(st.booleans()),
        concurrency=draw(st.sampled_from([None, None, 0, 1])),
        limited_for=draw(st.sampled_from([0, 0, 5000, 7 * DAY])),
        stalled_check_in=draw(st.sampled_from([None, 10_000])),
    )
    for number in range(draw(st.integers(0, 3))):
        add_waiting(queue, f"w{number}", draw(names), age=draw(ages))
    for number in range(draw(st.integers(0, 2))):
        add_running(queue, f"r{number}", draw(names), age=draw(ages), locked=draw(st.booleans()))
    for number in range(draw(st.integers(0, 2))):
        add_schedule(queue, f"s{number}", due=NOW + DAY - draw(ages), armed=draw(st.booleans()))
    return queue


@seeded
@given(queues(), graces)
def test_a_queue_that_has_just_moved_is_never_said_to_stand_still(queue, grace):
    queue.events.last_start = NOW - 500
    assert not [finding for finding in findings_on(queue, grace=grace) if finding.kind in HALTS]


@seeded
@given(queues())
def test_work_that_is_a_day_overdue_with_nothing_running_is_never_passed_over(queue):
    queue.running, queue.limited_for = [], 0
    add_waiting(queue, "old", age=DAY)
    assert any(finding.kind in HALTS and finding.severity == "critical" for finding in findings_on(queue))


@seeded
@given(queues())
def test_a_standstill_has_one_cause_and_every_victims_cause_is_in_the_report(queue):
    findings = findings_on(queue)
    assert len([f for f in findings if f.kind in HALTS and not f.caused_by]) <= 1
    assert len({finding.id for finding in findings}) == len(findings) == len(worst_first(findings))
    assert {finding.caused_by for finding in findings} <= {None, *(finding.id for finding in findings)}


@seeded
@given(queues())
def test_no_worker_is_never_inferred_where_workers_cannot_be_seen(queue):
    queue.workers = None
    assert "no-worker" not in {finding.kind for finding in findings_on(queue)}


@seeded
@given(queues())
def test_no_safe_repair_runs_a_job_again_or_overrules_a_pause(queue):
    safe = {f.repair.action for f in findings_on(queue) if f.repair and f.repair.safety == "safe"}
    assert safe <= {"wake-workers", "arm-schedule"}


@seeded
@given(queues(), graces, graces)
def test_a_longer_grace_never_finds_a_standstill_that_a_shorter_one_missed(queue, grace, more):
    def stands_still(grace):
        return any(finding.kind in HALTS for finding in findings_on(queue, grace=grace))

    assert stands_still(grace) or not stands_still(grace + more)


@seeded
@given(queues())
def test_a_finding_keeps_its_id_as_time_passes(queue):
    def ids():
        return {(finding.kind, finding.job): finding.id for finding in findings_on(queue)}

    before = ids()
    queue.now += 30_000
    assert all(before.get(key, later) == later for key, later in ids().items())


@seeded
@given(queues())
def test_every_finding_can_be_written_as_json(queue):
    findings = findings_on(queue)
    document = Report(scanned_at=from_ms(NOW), sources=(), findings=tuple(findings)).to_json()
    assert len(json.loads(json.dumps(document))["findings"]) == len(findings)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
option_names = st.sampled_from(["repeat", "every", "pattern", "endDate", "age", "removeOnFail", "attempts", "tz"])
values = scalars | st.dictionaries(option_names, scalars | st.dictionaries(option_names, scalars))
fields = st.none() | st.binary(max_size=8) | st.sampled_from([b"nan", b"1e999", b"-5", b"1767607200000"])


@seeded
@given(st.lists(fields, min_size=len(FIELDS) - 1, max_size=len(FIELDS) - 1), values)
def test_any_hash_can_be_read_as_a_job(row, options):
    record = record_from("1", [*row, json.dumps(options).encode()])
    assert record.attempts_allowed >= 1
