"""What the listener makes of Celery's settings, calls and heartbeats."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.judging import a_source
from unjam.cron import Cadence
from unjam.model.facts import Run
from unjam.schedulers.celery.crontab import cadence_of
from unjam.schedulers.celery.listening.calls import Ticks
from unjam.schedulers.celery.listening.conf import cadence_in, entries_in
from unjam.schedulers.celery.listening.workers import NamedResult, Workers
from unjam.schedulers.celery.results import error_in_event, printed_call
from unjam.schedulers.celery.snapshot import IN_FILE, BeatEntry, Broker, Worker, digest

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOURLY = cadence_of(("0", "*", "*", "*", "*"), "UTC")


def at(minutes):
    return NOON + timedelta(minutes=minutes)


@pytest.mark.parametrize(
    ("printed", "schedule"),
    [
        ("<crontab: */15 1-5 2 3 mon (m/h/dM/MY/d)>", "*/15 1-5 2 3 1 (UTC)"),
        ("<crontab: */15 1-5 mon 2 3 (m/h/d/dM/MY)>", "*/15 1-5 2 3 1 (UTC)"),
        ("<crontab: [0, 30] range(1, 4) {1, 2} (3,) 0, 6 (m/h/dM/MY/d)>", "0,30 1,2,3 1,2 3 0,6 (UTC)"),
        (30.0, "every 30s"),
        (5, "every 5s"),
        ("0:00:02.500000", "every 2.5s"),
        ("1 day, 2:00:05", "every 1d 2h 5s"),
        ("<freq: 1.67 minutes>", "every 1m 40.2s"),
        ("<solar: sunset at latitude -37.8, longitude: 144.9>", "None"),
        ("<crontab: * * (m/h/dM/MY/d)>", "None"),
        (None, "None"),
        (1e300, "None"),
    ],
)
def test_schedule_as_a_worker_prints_it(printed, schedule):
    assert str(cadence_in(printed, "UTC")) == schedule


def test_entries_go_by_their_task_and_take_the_zone_that_celery_would():
    schedule = {
        "shop.sync('secret')": {"task": "shop.sync", "schedule": 60, "args": ["secret"]},
        "again": {"task": "shop.sync", "schedule": 60, "args": ["other"]},
        "report": {"task": "shop.report", "schedule": "<crontab: 0 3 * * * (m/h/dM/MY/d)>"},
    }
    settings = {"CELERY_BEAT_SCHEDULE": schedule, "timezone": None, "TIME_ZONE": "Asia/Tokyo", "SECRET_KEY": "secret"}
    entries = entries_in([settings, settings])
    assert [entry.key for entry in entries] == ["shop.report", "shop.sync (every 1m)", "shop.sync (every 1m, 2)"]
    assert (entries[0].cadence.zone, "secret" in str(entries)) == ("Asia/Tokyo", False)


@pytest.mark.parametrize(
    ("args", "kwargs", "call"),
    [
        ("['a', 1]", "{'b': None}", digest("t", ["a", 1], {"b": None})),
        ("()", "{}", digest("t", [], {})),
        ("['cut...', ...]", "{}", None),
        ("[{...}]", "{}", None),
        ("<hidden>", "{}", None),
        ("['a\\tb']", "{}", None),
        ("(" * 3000, "{}", None),
    ],
    ids=range(7),
)
def test_arguments_as_an_event_prints_them(args, kwargs, call):
    assert printed_call("t", args, kwargs) == call


def test_error_reads_as_that_of_a_stored_result_and_is_masked():
    assert error_in_event({"exception": "OSError(5, 'redis://:sesame@db')"}) == "OSError: 5, redis://:***@db"


def attributed(entries, *calls):
    """For each call, at a minute and with or without arguments, whose run it is."""
    ticks = Ticks(a_source(), {})
    ticks.follow(entries, at(-30))
    calls = [call if isinstance(call, tuple) else (call, []) for call in calls]
    return [ticks.entry_of("t", lambda args=args: digest("t", args, {}), at(minute)) for minute, args in calls], ticks


def declared(cadence, name="t", **more):
    return BeatEntry(name=name, task="t", prefix=IN_FILE, cadence=cadence, **more)


@pytest.mark.parametrize("cadence", [HOURLY, Cadence(every=timedelta(hours=1))], ids=str)
def test_run_is_a_tick_only_while_its_task_runs_at_no_other_times(cadence):
    assert attributed([declared(cadence)], 0, 60.01, 119.9, 181)[0] == ["t"] * 4
    assert attributed([declared(cadence)], 0, 10, 60, 120, 180)[0] == ["t", None, None, "t", "t"]
    assert attributed([declared(cadence)], *range(0, 600, 20))[0] == ["t", *[None] * 29]


def test_late_run_ends_a_miss_and_proves_nothing():
    keys, ticks = attributed([declared(HOURLY)], 0, 100)
    assert (keys, ticks.calls["t"].doubt_until) == (["t", "t"], at(119))


def test_arguments_tell_entries_of_one_task_apart_and_from_the_applications_calls():
    entries = [declared(HOURLY, name, call=digest("t", [name], {})) for name in "ab"]
    keys, ticks = attributed(entries, (0, ["b"]), (0, ["a"]), (7, ["mine"]), (8, ["mine"]), (60, ["a"]))
    assert keys == ["b", "a", None, None, "a"]
    assert not any(calls.doubt_until for calls in ticks.calls.values())


def test_entry_whose_arguments_were_never_seen_is_not_missed_while_its_task_runs():
    _, ticks = attributed([declared(HOURLY, call=digest("t", ["as stored"], {}))], (0, ["as printed"]))
    assert ticks.calls["t"].doubt_until > at(60)


def test_two_crontabs_of_one_task_each_get_their_own_runs():
    entries = [declared(cadence_of((minute, "*", "*", "*", "*"), "UTC"), minute) for minute in ("0", "30")]
    assert attributed(entries, 0, 30, 60, 90)[0] == ["0", "30", "0", "30"]


@pytest.mark.parametrize("args", [[], ["a"]])
def test_calls_that_come_twice_for_each_tick_are_counted_until_they_stop(args):
    entries = [declared(HOURLY, call=digest("t", args, {}))]
    twice = [(60 * hour + delay, args) for hour in range(9) for delay in (0, 0.1)]
    for calls, count in ((twice[:8], 1), (twice, 2), ([*twice, (540, args), (600, args)], 1)):
        assert attributed(entries, *calls)[1].calls["t"].runs_per_tick == count


def seconds(count):
    return NOON + timedelta(seconds=count)


def fleet(connected=1, names=("w1",)):
    workers = Workers(NOON)
    workers.follow(Broker(workers=[Worker(connected=at(-5))] * connected, worker_names=names), NOON, NOON)
    return workers, workers.seen("w1", 1, NOON)


def test_start_without_an_event_begins_the_record_anew_and_one_with_a_late_event_does_not():
    for has_event, since in ((True, NOON), (False, seconds(4))):
        workers, worker = fleet()
        workers.heartbeat(worker, 0, 0, seconds(0))
        workers.heartbeat(worker, 1, 0, seconds(2))
        assert workers.heard_until(seconds(2.5)) == seconds(0)
        if has_event:
            worker.note_event(seconds(3))
        workers.heartbeat(worker, 1, 0, seconds(4))
        assert (workers.since, worker.sends_no_events) == (since, not has_event)


def test_solo_worker_that_is_busy_holds_back_what_can_be_said():
    workers, worker = fleet()
    worker.note_event(seconds(0))
    workers.heartbeat(worker, 1, 0, seconds(1))
    assert [workers.heard_until(seconds(count)) for count in (2, 300)] == [seconds(2), seconds(1)]


@pytest.mark.parametrize(
    ("names", "is_heard"),
    [(("w1",), True), (("w1", "w2"), False), ((), False)],
    ids=["flower", "no heartbeats", "no mailboxes"],
)
def test_connection_that_no_known_worker_explains(names, is_heard):
    assert bool(fleet(2, names)[0].heard_until(seconds(1))) == is_heard


@pytest.mark.parametrize(("ended", "accepted"), [(1, 1), (0, 0)], ids=["its own", "another application's"])
def test_result_counts_only_if_the_worker_has_ended_a_task(ended, accepted):
    workers, worker = fleet()
    worker.sends_no_events = True
    workers.heartbeat(worker, 0, 0, seconds(0))
    worker.results.append(NamedResult("t", "", Run(outcome="succeeded")))
    assert sum(len(workers.heartbeat(worker, ended, 0, seconds(count))) for count in (2, 4, 6)) == accepted
