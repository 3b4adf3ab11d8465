"""Celery's look-alikes, judged from snapshots under the default thresholds."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.support.judging import a_source, judged
from unjam.cron import Cadence
from unjam.schedulers.celery.connections import hides_a_worker, process_age
from unjam.schedulers.celery.crontab import cadence_of
from unjam.schedulers.celery.facts import facts_of
from unjam.schedulers.celery.locks import spells
from unjam.schedulers.celery.routes import Bindings
from unjam.schedulers.celery.rules import CeleryRules
from unjam.schedulers.celery.snapshot import (
    Beat,
    BeatEntry,
    Broker,
    BrokerQueue,
    Lock,
    Message,
    Snapshot,
    TaskResult,
    Worker,
)

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)
HOUR, DAY = 3600, 86400


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def entry(every=10, sent=0, name="sync"):
    cadence = Cadence(every=timedelta(seconds=every))
    return BeatEntry(name=name, task=f"shop.{name}", cadence=cadence, last_sent=ago(sent), due=ago(sent - every))


def result(seconds_ago, error=None):
    return TaskResult(name="sync", task="shop.sync", at=ago(seconds_ago), error=error)


def ticks(count):
    return [
        Message(id=str(n), queue="celery", task="shop.sync", name="sync", is_tick=True, since=NOW) for n in range(count)
    ]


def taken(seconds_ago, **fields):
    return Message(id="a", queue="celery", task="shop.sync", name="sync", since=ago(seconds_ago), tag="t", **fields)


def broker(messages=(), workers=(), **fields):
    waiting = sum(message.tag is None for message in messages)
    return Broker(
        queues=[BrokerQueue(key="celery", length=waiting)], messages=list(messages), workers=workers, **fields
    )


def alarms(*entries, beat=None, **fields):
    beat = Beat(last_sent=max(e.last_sent for e in entries), **(beat or {}))
    snapshot = Snapshot(now=NOW, entries=list(entries), beats=[beat], **fields)
    report = judged(CeleryRules(facts_of(snapshot), a_source()))
    return [(f.kind, f.job) for f in report.findings if f.needs_attention]


WAITING, FULL = Worker(connected=ago(DAY)), Worker(connected=ago(DAY), full_since=ago(600))
DOWN = [("scheduler-down", None)]


@pytest.mark.parametrize(("sent", "found"), [(195, []), (255, []), (265, DOWN)])
def test_a_row_may_be_as_late_as_beats_sync_and_the_grace(sent, found):
    assert alarms(entry(sent=sent)) == found


def test_late_row_is_passed_over_while_beat_sends_others_or_polls():
    assert alarms(entry(sent=HOUR), entry(name="other")) == [("overdue-task", "sync")]
    assert alarms(entry(sent=HOUR), beat={"is_polling": True}) == [("overdue-task", "sync")]


def test_beat_that_just_booted_gets_time_but_a_crash_loop_meets_the_deadline():
    assert alarms(entry(sent=400), beat={"changed": ago(20)}) == []
    assert alarms(entry(sent=HOUR), beat={"changed": ago(20)}) == DOWN


@pytest.mark.parametrize(("count", "found"), [(3, []), (9, [("no-worker", None)])])
def test_waiting_ticks_date_their_queue(count, found):
    assert alarms(entry(), broker=broker(ticks(count))) == found


def test_one_daily_tick_is_dated_by_beats_record():
    assert alarms(entry(DAY, sent=HOUR), broker=broker(ticks(1), [WAITING])) == [("no-worker", None)]


def test_backlog_behind_a_full_worker_is_fine_until_the_deadline():
    assert alarms(entry(), broker=broker(ticks(60), [FULL])) == []
    assert alarms(entry(), broker=broker(ticks(120), [FULL])) == [("missed-run", "sync")]


def test_worker_whose_connection_was_closed_is_known_by_its_heartbeat():
    assert alarms(entry(), broker=broker([*ticks(20), taken(600)], heartbeats={"w1": 1})) == []


def test_no_worker_is_never_inferred_where_connections_are_hidden():
    assert alarms(entry(), broker=broker(ticks(20), None)) == [("pending-too-long", "sync")]


@pytest.mark.parametrize(
    ("message", "fields", "is_abandoned"),
    [
        pytest.param(taken(600), {"workers": [Worker(connected=ago(60))]}, True, id="older than every worker"),
        pytest.param(taken(600), {"heartbeats": {"w1": 0}, "worker_names": ("w1", "w2")}, True, id="one has gone"),
        pytest.param(taken(600), {"heartbeats": {"w1": 0}, "worker_names": ("w1",)}, False, id="a rate limit"),
        pytest.param(taken(600), {"heartbeats": {"w1": 1}, "worker_names": ("w1", "w2")}, False, id="may be running"),
        pytest.param(
            taken(600),
            {"workers": [WAITING, Worker(connected=ago(60))], "heartbeats": {"w1": 0, "w2": 0}},
            False,
            id="another worker has joined",
        ),
        pytest.param(taken(600, eta=ago(-60)), {"workers": []}, False, id="not due"),
    ],
)
def test_unacknowledged_message(message, fields, is_abandoned):
    found = alarms(entry(), broker=broker([message], **{"workers": [WAITING]} | fields))
    assert found == [("abandoned-active", "sync")] * is_abandoned


def test_several_messages_of_one_task_with_an_idle_worker_may_wait_for_a_rate_limit():
    messages = [taken(600), replace(taken(590), id="b", tag="u")]
    held = broker(messages, [WAITING], heartbeats={"w1": 0}, worker_names=("w1", "w2"))
    assert alarms(entry(), broker=held) == []
    [gap] = facts_of(Snapshot(now=NOW, broker=held, has_schedules=False)).not_checked
    assert "rate limit, or their worker is gone" in gap.sentence


@pytest.mark.parametrize(
    ("subscriptions", "age"), [([], 10), ([12, 11], 12), ([9000, 11], 11), ([900, 900], 900)],
    ids=["no subscription", "just booted", "beside Flower", "its connection was replaced"],
)  # fmt: skip
def test_worker_is_as_old_as_its_subscription(subscriptions, age):
    assert process_age({"age": "10"}, [{"age": str(each)} for each in subscriptions]) == age


@pytest.mark.parametrize(
    ("asking", "subscriptions", "is_hidden"),
    [([], [900], False), ([], [900, 899], True), ([10], [900, 899], False), ([10], [11, 10, 900, 899], True)],
    ids=["a monitor", "a full worker", "it has reconnected", "beside a new one"],
)
def test_worker_without_a_connection_that_asks_is_known_by_its_subscriptions(asking, subscriptions, is_hidden):
    def clients(ages):
        return [{"id": str(age), "addr": f"10.0.0.7:{age}", "age": str(age)} for age in ages]

    assert hides_a_worker(clients(asking), clients(subscriptions)) == is_hidden


def test_once_lock_is_not_excused_by_a_call_that_could_not_take_it():
    locks, delayed = [Lock(key="qo_shop.sync_all", value="v", entry="sync_all")], taken(1, eta=ago(-60))
    found = alarms(entry(name="sync_all"), locks=locks, broker=broker([delayed], [WAITING], heartbeats={"w": 0}))
    assert found == [("stale-lock", "sync_all")]


@pytest.mark.parametrize(
    ("cadence", "beat", "found"),
    [
        pytest.param("interval", {"lock_ends": 900}, "stale-lock", id="a live beat would send an interval"),
        pytest.param("interval", {"lock_ends": 900, "lock_renewed": ago(1)}, "overdue-task", id="seen to renew"),
        pytest.param("interval", {"lock_ends": 1300}, "scheduler-down", id="renewed within one sleep"),
        pytest.param("crontab", {"lock_ends": 1300}, "overdue-task", id="asleep, and skips late ticks"),
        pytest.param("crontab", {"lock_ends": 3000}, "scheduler-down", id="may be asleep"),
        pytest.param("crontab", {"lock_ends": 3000, "may_be_connected": False}, "stale-lock", id="not connected"),
    ],
)
def test_redbeats_lock_is_offered_only_if_no_live_beat_would_leave_the_entries_late(cadence, beat, found):
    times = cadence_of(("0", "10", "*", "*", "*"), "UTC") if cadence == "crontab" else Cadence(every=timedelta(days=1))
    late = [replace(entry(DAY, DAY + 2 * HOUR, name), prefix="redbeat:", cadence=times) for name in "ab"]
    beat = Beat(prefix="redbeat:", lock="token", **beat | {"lock_ends": timedelta(seconds=beat["lock_ends"])})
    facts = facts_of(Snapshot(now=NOW, entries=late, beats=[beat]))
    findings = judged(CeleryRules(facts, a_source())).findings
    assert findings[0].kind == found
    assert any(finding.repair for finding in findings) == (found == "stale-lock")


@pytest.mark.parametrize(
    ("ending", "args", "kwargs", "is_own"),
    [
        ("_user_user-42", [], {}, False),
        ("_user", [], {}, False),
        ("_all_shop-7", [], {"shop": 7}, False),
        ("_shop-7_user-1", [7], {}, False),
        ("_shop-77", [7], {}, False),
        ("_shop-7", [7], {}, True),
        ("_full-True_shop_id-7", [7], {"full": True}, True),
        ("", [7], {}, True),
    ],
)
def test_once_lock_belongs_only_to_the_call_that_would_take_it(ending, args, kwargs, is_own):
    assert spells(ending, args, kwargs) == is_own


@pytest.mark.parametrize(
    "fields",
    [{"results": [result(0)]}, {"messages": [replace(taken(1, eta=ago(-60)), task="shop.sync_user", name=None)]}],
)
def test_once_lock_that_may_be_another_tasks_is_left_while_either_shows_life(fields):
    def found(messages=(), results=()):
        locks = [Lock(key="qo_shop.sync_user_id-7", value="v", entry="sync")]
        return alarms(
            entry(), locks=locks, results=list(results), broker=broker(messages, [WAITING], heartbeats={"w": 0})
        )

    assert (found(), found(**fields)) == ([("stale-lock", "sync")], [])


@pytest.mark.parametrize("mark", ["\x06\x16", ":", "--"])
def test_bindings_are_read_with_any_separator(mark):
    routes = [("celery", "", "celery"), ("a:b", "", "a:b"), ("", "", "w@shop.pidbox"), ("t.#", "^t\\..*?$", "c:d")]
    members = [mark.join(route).encode() for route in routes]
    assert [tuple(map(bytes.decode, route)) for route in Bindings([b""], {b"x": members}).routes[b"x"]] == routes


def test_lag_replaces_beats_allowance():
    source = a_source(lag=timedelta(seconds=10))
    facts = facts_of(Snapshot(now=NOW, entries=[entry(sent=85)], beats=[Beat()]))
    assert [finding.kind for finding in judged(CeleryRules(facts, source)).findings] == ["scheduler-down"]


def test_tick_without_a_result_may_be_running_until_its_limit_or_until_workers_are_idle():
    nightly, results = entry(DAY, sent=2400), [result(DAY + 2400 - 1800)]
    assert alarms(nightly, results=results) == []
    assert alarms(nightly, results=results, broker=broker([], [WAITING], heartbeats={"w1": 0})) == [
        ("missed-run", "sync")
    ]
    assert alarms(entry(DAY, sent=2 * HOUR), results=[result(DAY)]) == [("missed-run", "sync")]


def test_old_failures_of_a_task_that_keeps_no_successes_are_no_streak():
    failures = [result(seconds, "KeyError") for seconds in (600, 610, 620)]
    assert alarms(entry(), results=failures) == []
    assert alarms(entry(), results=[result(5, "KeyError"), *failures]) == [("exhausted-retries", "sync")]


@pytest.mark.parametrize(
    ("lock", "fields", "safety"),
    [
        ({"run_error": "WorkerLostError"}, {}, "safe"),
        ({"run_error": "WorkerLostError"}, {"is_whole": False}, "confirm"),
        ({"run_error": "WorkerLostError"}, {"messages": [taken(1)]}, None),
        ({}, {"heartbeats": {"w1": 0}}, "confirm"),
        ({}, {"heartbeats": {"w1": 1}}, None),
        ({}, {"heartbeats": {}}, None),
        ({"ends": timedelta(seconds=5)}, {"heartbeats": {"w1": 0}}, None),
    ],
)
def test_lock_is_released_unasked_only_if_its_run_is_proved_over(lock, fields, safety):
    locks = [Lock(key="SINGLETONLOCK_1", value="a", entry="sync", **lock)]
    snapshot = Snapshot(
        now=NOW, entries=[entry()], beats=[Beat()], locks=locks, broker=broker(workers=[WAITING], **fields)
    )
    findings = CeleryRules(facts_of(snapshot), a_source()).own_findings()
    assert [finding.repair.safety for finding in findings] == ([safety] if safety else [])


@pytest.mark.parametrize(("count", "hours_ago"), [(1, 2), (2, 3), (3, 26)])
@pytest.mark.parametrize("delay", [0, 0.02])
def test_waiting_ticks_of_an_uneven_crontab_date_the_oldest(count, hours_ago, delay):
    cadence = cadence_of(("0", "9,10", "*", "*", "*"), "UTC")
    sent_at_ten = replace(entry(DAY, 2 * HOUR - delay), cadence=cadence)
    facts = facts_of(Snapshot(now=NOW, entries=[sent_at_ten], broker=broker(ticks(count))))
    assert facts.queues[0].due[0].since.replace(microsecond=0) == ago(hours_ago * HOUR)


@pytest.mark.parametrize(("read", "found"), [(995, []), (300, []), (60, [("missed-run", "sync")])])
def test_tick_is_not_missed_for_a_result_that_came_after_the_results_were_read(read, found):
    idle = broker([], [WAITING], heartbeats={"w": 0})
    assert alarms(entry(), results=[result(1000)], results_at=ago(read), broker=idle) == found


@pytest.mark.parametrize(("was_busy", "found"), [(True, []), (False, [("missed-run", "sync")])])
def test_long_task_may_have_ended_since_the_keys_were_listed(was_busy, found):
    seen = {
        "results": [result(DAY + 300)],
        "results_at": ago(420),
        "broker": broker([], [WAITING], heartbeats={"w": 0}),
    }
    assert alarms(entry(DAY, sent=1500), was_busy=was_busy, **seen) == found


@pytest.mark.parametrize(("read", "found"), [(0, []), (595, [("exhausted-retries", "sync")])])
def test_tick_that_was_sent_after_the_results_were_read_is_no_recovery(read, found):
    failures, idle = [result(600, "ValueError: bad")], broker([], [WAITING], heartbeats={"w": 0})
    assert alarms(entry(), results=failures, results_at=ago(read), broker=idle)[:1] == found
