"""What Celery's results show where they name little, and where there are too many or too few."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.schedulers.celery.test_rules import (
    DAY,
    FULL,
    HOUR,
    NOW,
    WAITING,
    ago,
    alarms,
    broker,
    entry,
    result,
    taken,
    ticks,
)
from tests.support.judging import a_source, judged
from unjam.cron import Cadence
from unjam.health.memory import Past
from unjam.model.memory import Remembered
from unjam.model.record import Record, Recorded
from unjam.schedulers.celery.crontab import cadence_of
from unjam.schedulers.celery.facts import facts_of
from unjam.schedulers.celery.result_keys import results_in
from unjam.schedulers.celery.result_owners import ResultOwners, with_unrecorded_ticks
from unjam.schedulers.celery.rules import CeleryRules
from unjam.schedulers.celery.snapshot import CLEANUP, EXPIRED, Beat, Snapshot, TaskResult
from unjam.settings.source import JobSettings

CELERY = [("/env/celery/app/trace.py", "trace_task"), ("/env/celery/app/trace.py", "__protected_call__")]
FAILING = [("exhausted-retries", "sync")]


def findings(*entries, **fields):
    beats = [Beat(last_sent=max(each.last_sent for each in entries))]
    report = judged(CeleryRules(facts_of(Snapshot(now=NOW, entries=list(entries), beats=beats, **fields)), a_source()))
    return [finding for finding in report.findings if finding.needs_attention]


def unnamed(*frames, count=4):
    """As the Redis backend stores them by default."""
    lines = "".join(f'  File "{path}", line 1, in {function}\n    code\n' for path, function in frames)
    stored = {"status": "FAILURE", "result": json.dumps({"exc_type": "KeyError", "exc_message": ["sku"]})}
    stored |= {"traceback": f"Traceback (most recent call last):\n{lines}KeyError: 'sku'"}
    return list(results_in(stored | {"task_id": n, "date_done": ago(1 + 10 * n).isoformat()} for n in range(count)))


@pytest.mark.parametrize(
    ("frames", "job"),
    [
        pytest.param([*CELERY, ("/app/shop.py", "sync")], "sync", id="its own function"),
        pytest.param([*CELERY, ("C:\\app\\shop\\__init__.py", "sync")], "sync", id="a package on Windows"),
        pytest.param([*CELERY, ("/env/sentry/celery.py", "_inner"), ("/app/shop.py", "sync")], "sync", id="wrapped"),
        pytest.param([*CELERY, ("/app/shop.py", "other"), ("/app/shop.py", "sync")], None, id="called by another"),
        pytest.param([*CELERY, ("/app/workshop.py", "sync")], None, id="another module"),
        pytest.param([("/env/billiard/pool.py", "mark_as_worker_lost")], None, id="its process was killed"),
    ],
)
def test_unnamed_failure_is_a_finding_and_is_placed_only_for_certain(frames, job):
    [finding] = findings(entry(), results=unnamed(*frames), results_at=NOW)
    assert (finding.kind, finding.job, finding.count) == ("exhausted-retries", job, 4)
    assert finding.evidence["failed_reason"] == "KeyError: sku"


def test_unnamed_failure_of_a_task_with_two_schedules_is_the_tasks():
    twin = replace(entry(name="twin"), task="shop.sync")
    [finding] = findings(entry(), twin, results=unnamed(*CELERY, ("/app/shop.py", "sync")), results_at=NOW)
    assert (finding.job, finding.job_key) == ("shop.sync", None)


@pytest.mark.parametrize("cadence", [Cadence(every=timedelta(days=1)), cadence_of(("0", "7", "*", "*", "*"), "UTC")])
@pytest.mark.parametrize(
    ("ages", "found"),
    [
        pytest.param([5 * HOUR - 3, 29 * HOUR - 3], ("critical", "sync"), id="each after a tick"),
        pytest.param([5 * HOUR - 90, 5 * HOUR - 60, 5 * HOUR - 3], ("warning", "shop.sync"), id="more than its ticks"),
        pytest.param([HOUR], ("warning", "shop.sync"), id="at another time"),
    ],
)
def test_unnamed_failures_of_the_applications_own_calls_are_not_the_schedules(cadence, ages, found):
    stored = unnamed(*CELERY, ("/app/shop.py", "sync"))
    results = [replace(each, at=ago(age)) for each, age in zip(stored, ages, strict=False)]
    [finding] = findings(replace(entry(DAY, 5 * HOUR), cadence=cadence), results=results, results_at=NOW)
    assert (finding.severity, finding.job) == found


def test_applications_own_calls_do_not_hide_a_schedule_that_fails():
    own = [TaskResult(task="shop.sync", call="same", at=ago(seconds)) for seconds in (0, 5, 15)]
    results = sorted([*own, *(result(n, "KeyError") for n in (1, 11, 21))], key=lambda r: r.at, reverse=True)
    assert alarms(replace(entry(), call="same"), results=results, results_at=NOW) == FAILING


def test_result_that_names_only_its_call_counts_for_the_schedule():
    results = [TaskResult(task="shop.sync", call="same", at=ago(n), error="KeyError") for n in (1, 11, 21)]
    assert alarms(replace(entry(), call="same"), results=results, results_at=NOW) == FAILING


def test_ticks_that_expire_are_not_said_to_fail():
    [finding] = findings(entry(), results=[result(n, EXPIRED) for n in (1, 11, 21)], results_at=NOW)
    assert (finding.severity, finding.summary) == ("critical", "sync does not run: 3 runs expired in the queue")


@pytest.mark.parametrize(("newest", "found"), [(20, []), (HOUR, [("scheduler-down", None)])])
def test_newer_success_proves_a_tick_that_a_slow_beat_has_not_recorded(newest, found):
    results = [result(newest)]
    assert alarms(*with_unrecorded_ticks([entry(60, sent=HOUR + 1)], results), results=results, results_at=NOW) == found


def test_busy_solo_worker_whose_connection_was_closed_is_not_gone():
    assert alarms(entry(), broker=broker(ticks(20), hides_a_worker=True, heartbeats={})) == []


def test_silent_worker_gets_no_invented_cause():
    found = findings(entry(), broker=broker(ticks(120), [FULL], heartbeats={}))
    assert "heartbeat" in found[0].details[0]
    assert "has been running" not in str([(finding.summary, finding.details) for finding in found])


@pytest.mark.parametrize(
    ("ends", "found"),
    [
        pytest.param([n + shift for n in range(1, 60, 10) for shift in (0, 0.1)], ["runs-twice"], id="two beats"),
        pytest.param([n + shift for n in range(1, 60, 10) for shift in (0, 4)], ["runs-twice"], id="out of step"),
        pytest.param(range(1, 120, 10), [], id="one beat"),
        pytest.param([1 + n / 5 for n in range(30)], [], id="a backlog that drains"),
        pytest.param([1, 2, *range(11, 120, 10)], [], id="a run by hand"),
    ],
)
def test_ticks_that_are_sent_twice(ends, found):
    assert [f.kind for f in findings(entry(sent=2), results=list(map(result, ends)), results_at=NOW)] == found


@pytest.mark.parametrize(
    ("ends", "workers", "found"),
    [
        pytest.param([1, 21, 31, 61, 71, 91], ("own", "stranger"), ["ticks-lost"], id="a stranger takes some"),
        pytest.param([1, 21, 31, 61, 71, 91], ("own",), [], id="no stranger"),
        pytest.param([1, 11, 21, 521, 531, 541], ("own", "stranger"), [], id="beat was down once"),
    ],
)
def test_ticks_that_another_projects_worker_takes(ends, workers, found):
    results = [replace(result(end), worker="own") for end in ends]
    seen = broker([], [WAITING] * len(workers), worker_names=workers)
    assert [f.kind for f in findings(entry(sent=2), results=results, results_at=NOW, broker=seen)] == found


@pytest.mark.parametrize(("sent", "cleanups", "found"), [(40, 0, ["ticks-lost"]), (4, 0, []), (40, 1, [])])
def test_ticks_that_beat_has_counted_are_lost_unless_their_results_may_be_deleted(sent, cleanups, found):
    entries = replace(entry(sent=2), times_sent=sent), replace(entry(DAY, name=CLEANUP), times_sent=cleanups)
    results = [replace(result(end), worker="own") for end in (1, 11)]
    seen = broker([], [WAITING] * 2, worker_names=("own", "stranger"))
    assert [f.kind for f in findings(*entries, results=results, results_at=NOW, broker=seen)] == found


@pytest.mark.parametrize(
    ("messages", "found"),
    [
        pytest.param([(60, DAY, True)], ["runs-twice"], id="delivered again"),
        pytest.param([(60, DAY, False)], [], id="the timeout may be longer"),
        pytest.param([(60, 600, True)], [], id="due before the timeout"),
        pytest.param([(60, DAY, True), (3 * HOUR, DAY, False)], [], id="the timeout is longer"),
    ],
)
def test_countdown_beyond_the_visibility_timeout(messages, found):
    held = [taken(age, eta=ago(-ahead), is_redelivered=again) for age, ahead, again in messages]
    assert [finding.kind for finding in findings(entry(), broker=broker(held, [WAITING]))] == found


def test_schedules_of_one_renamed_task_share_only_its_newest_failures():
    entries = [replace(entry(name=f"tenant-{n}"), task="shop.old") for n in range(300)]
    lost = {"task": "shop.old", "error": "NotRegistered: 'shop.old'", "is_unregistered": True}
    results = [TaskResult(id=str(n), at=NOW - timedelta(milliseconds=n), **lost) for n in range(3000)]
    shares = ResultOwners(entries, results).by_entry
    assert len(shares) == 300
    assert max(map(len, shares.values())) < 150


@pytest.mark.parametrize(("heard_ago", "found"), [(1, []), (5, ["shop.sync"])])
def test_unnamed_failures_that_were_heard_as_a_schedules_are_not_told_again(heard_ago, found):
    entries = [entry(), replace(entry(name="twin"), task="shop.sync")]
    results, beats = unnamed(*CELERY, ("/app/shop.py", "sync")), [Beat(last_sent=entries[0].last_sent)]
    facts = facts_of(Snapshot(now=NOW, entries=entries, beats=beats, results=results, results_at=NOW))
    past = Past(record=Record({entries[0].key: Recorded(last_error_at=ago(heard_ago))}))
    assert [group.job for group in CeleryRules(facts, a_source(), past).facts.failures] == found


def report_on(schedule, source=None, past=None, **fields):
    facts = facts_of(Snapshot(now=NOW, entries=[schedule], beats=[Beat(last_sent=NOW)], **fields))
    report = judged(CeleryRules(facts, source or a_source(), past or Past()))
    return report.jobs[0].status, [finding for finding in report.findings if finding.needs_attention]


def test_results_that_have_stopped_name_ignore_result_and_the_setting_ends_the_alarm():
    stopped = {"results": [result(2 * HOUR)], "results_at": NOW}
    _, [finding] = report_on(entry(), **stopped)
    assert (finding.kind, "ignore_result" in str(finding.details)) == ("missed-run", True)
    assert report_on(entry(), a_source(jobs={"sync": JobSettings(proof="start")}), **stopped) == ("ok", [])
    assert report_on(entry(), a_source(proof="start"), **stopped)[0] == "overdue"


@pytest.mark.parametrize(
    ("known", "status"),
    [
        pytest.param({}, "unproved", id="first seen"),
        pytest.param({"awaited": ago(60)}, "unproved", id="beat may have sent it"),
        pytest.param({"awaited": ago(HOUR)}, "overdue", id="put off by a restart"),
        pytest.param({"awaited": ago(HOUR), "last_success": ago(60)}, "ok", id="run by hand since"),
        pytest.param({"awaited": ago(HOUR), "cadence": None}, "unproved", id="its interval was changed"),
    ],
)
def test_interval_that_never_ran_keeps_its_first_due_time_across_restarts_of_beat(known, status):
    daily = replace(entry(DAY), last_sent=None, waits_from_boot=True)
    past = Past(jobs={"sync": Remembered(key="sync", name="sync", **{"cadence": daily.cadence} | known)})
    found, findings = report_on(daily, past=past)
    assert (found, ["crontab" in each.lasting_fix for each in findings]) == (status, [True] * (status == "overdue"))


@pytest.mark.parametrize(("ticks", "twins", "found"), [(9, 0, ["runs-twice"]), (4, 0, []), (9, 1, [])])
def test_results_that_name_only_their_call_show_two_beats_after_more_ticks(ticks, twins, found):
    entries = [replace(entry(sent=2, name=f"sync-{n}"), task="shop.sync", call="same") for n in range(1 + twins)]
    ends = [1 + 10 * tick + shift for tick in range(ticks) for shift in (0, 4)]
    results = [TaskResult(task="shop.sync", call="same", at=ago(end)) for end in ends]
    assert [finding.kind for finding in findings(*entries, results=results, results_at=NOW)] == found
