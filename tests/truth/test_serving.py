"""The truth test under `unjam serve`, with unjam killed and Redis restarted at random."""

import random
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.scenes import BULL_RELEASES
from tests.support.servers import RedisServer
from tests.truth.drivers import DRIVERS, DURABLE, Application
from tests.truth.judging import job_of, names, needing_attention
from tests.truth.oracle import DEADLINE, Period, may_be_ok, state_of, time_to_confirm, time_to_stop
from tests.truth.serving import INTERVAL, Watched
from tests.truth.test_truth import empty_store, seeds
from tests.watch.receiver import Receiver
from unjam.health.owed import CRITICAL_AFTER_DEADLINES

OUTCOMES = {"success": "succeeded", "failure": "failed"}
MARGIN = 2  # At either end of a period in which unjam listened: a run's events may lie just outside it.
MAX_ROUNDS = 12


def pytest_generate_tests(metafunc):
    names = [name for name, driver in DRIVERS.items() if driver.has_defaults]
    metafunc.parametrize(("driver", "seed"), [(name, seed) for name in names for seed in seeds([1])])


@pytest.mark.soak
def test_record_and_alerts_agree_with_the_handlers(driver, seed, request, tmp_path, unjam):
    draw = random.Random(f"{driver} {seed}")
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(*DURABLE)) if DRIVERS[driver].store == "redis" else None
        url = redis.url if redis else empty_store(DRIVERS[driver].store, request, tmp_path)
        app = stack.enter_context(Application(driver, seed, url, tmp_path, mode="serve"))
        watched = Watched(app, unjam, stack.enter_context(Receiver()))
        stack.callback(watched.stop)
        schedules, redis = [each for each in app.schedules if not each.background], redis or app.broker

        def disturb():
            for trouble in draw.sample([watched.kill_and_start, *([redis.restart] if redis else ())], 1 + bool(redis)):
                watched.wait(draw.uniform(2, 5))
                trouble()

        disturb()
        watched.wait(8)
        app.cause_faults()
        disturb()
        watched.wait(time_to_stop(schedules) + CRITICAL_AFTER_DEADLINES * DEADLINE)
        for _ in range(MAX_ROUNDS):
            began, report = time.time() - 2 * INTERVAL, watched.served.report()
            end, alerts = Period(began, time.time()), watched.alerts()
            watched.wait(time_to_confirm(schedules))
            log, now = app.runs(), time.time()
            states = {each.name: state_of(each, log[each.name], end, now) for each in schedules}
            stopped = [each for each in schedules if each.fault and states[each.name] == "stopped"]
            if not (untold := [each for each in stopped if not is_told(each, alerts, report)]):
                break
            watched.served.wait_for_rounds(1, timeout=180)  # An alert needs two rounds, however long they take.
        covered, recorded = dict(watched.covered), watched.recorded()
        excused = trimmed_ghosts(schedules, recorded, redis) if driver in BULL_RELEASES else set()
        log = app.runs()

    wrong = [f"NOT ALERTED: {each.name}, {each.fault}: {job_of(each, report)}" for each in untold]
    wrong += [
        f"FALSE OK: {s.name}, {s.fault}"
        for s in stopped
        if job_of(s, report).get("status") == "ok" and not may_be_ok(s, log[s.name], end)
    ]
    wrong += wrong_alerts(alerts, app.schedules, log, now)
    wrong += [problem for each in stopped for problem in alerted_twice(each, alerts)]
    checked = Counter()
    for each in schedules:
        wrong += wrong_runs(each, log[each.name], recorded[each.name], covered.get(each.name, {}), checked, excused)
    alerted = sum(any(alert.is_about(each) for alert in alerts) for each in stopped)
    print(
        f"{driver}, seed {seed}: {len(stopped)} stopped, {alerted} alerted, {len(alerts)} alerts; runs: {dict(checked)}"
    )
    assert not wrong, "\n".join([*wrong, f"Handlers' log: {app.log}", watched.served.log[-2000:]])
    assert len(stopped) >= 0.6 * sum(bool(each.fault) for each in schedules)
    assert checked["heard"] > len(schedules) or not DRIVERS[driver].is_heard


def is_told(schedule, alerts, report):
    """Only where nothing is heard may it be unproved instead. A job that was switched off says so.

    A warning takes the place of "unproved", as when a restart of Redis has stranded one of the job's messages.
    """
    job, own = job_of(schedule, report), [alert for alert in alerts if alert.is_about(schedule)]
    is_paused = job.get("status") == "paused" and schedule.fault_is_a_pause
    is_in_doubt = bool(job.get("to_prove")) or any(names(finding, schedule) for finding in needing_attention(report))
    return any(not alert.is_recovery for alert in own) or is_paused or (schedule.leaves_no_trace and is_in_doubt)


def wrong_alerts(alerts, schedules, log, now):
    """An alert about a queue is false if all in that queue was healthy."""
    for alert in alerts:
        incident = alert.incident
        seen = Period(incident.noticed.timestamp() - 2 * INTERVAL, alert.at)
        for fault in (fault for fault in incident.faults.values() if fault.appeared.timestamp() <= alert.at):
            own = [s for s in schedules if (s.name == fault.job if fault.job else (s.queue or "?") == fault.queue)]
            if alert.is_recovery:
                began = fault.since.timestamp() - 1
                for each in own if fault.job and fault.outcome == "recovered" else ():
                    if not any(run.outcome == "success" and began <= run.ended <= alert.at for run in log[each.name]):
                        yield f"FALSE RECOVERY: {each.name}, {each.fault}: {alert.title}"
            elif (
                own
                and not fault.is_victim
                and all(not s.fault and state_of(s, log[s.name], seen, now) == "healthy" for s in own)
            ):
                yield f"FALSE ALARM: {[each.name for each in own]}: {alert.title}"


def alerted_twice(schedule, alerts):
    """For a fault of its own, in one outage. An alert whose answer was lost in a kill is sent again."""
    own = (alert.incident for alert in alerts if not (alert.is_recovery or alert.incident.ended))
    incidents = {
        incident.id: incident.description.headline
        for incident in own
        if any(fault.job == schedule.name and not fault.is_closed for fault in incident.causes)
    }
    if len(incidents) > 1:
        yield f"ALERTED TWICE: {schedule.name}, {schedule.fault}: {sorted(incidents.values())}"


def wrong_runs(schedule, runs, recorded, covered, checked, excused):
    last_attempts = {run.id: run for run in runs if run.id}
    for id, run in last_attempts.items():
        is_heard = run.outcome in OUTCOMES and any(
            since + MARGIN <= run.started and run.ended <= until - MARGIN for since, until in covered.items()
        )
        checked["heard" if is_heard else "other"] += 1
        found = recorded.get(id)
        if is_heard and (found and found.outcome) != OUTCOMES[run.outcome] and not is_put_back(schedule):
            yield f"NOT RECORDED: {schedule.name}, {schedule.fault}: {run}, but {found}"
    succeeded = {run.id for run in runs if run.outcome == "success"}
    for id, run in recorded.items():
        if last_attempts and run.outcome == "succeeded" and id not in succeeded and id not in excused:
            yield f"INVENTED: {schedule.name}, {schedule.fault}: {run}"


def trimmed_ghosts(schedules, recorded, redis):
    """Bull reports a success for an evicted tick. Only its hash shows otherwise, and other jobs may trim that."""
    evicted = (recorded[each.name] for each in schedules if each.fault == "tick evicted")
    last_ticks = (max(runs) for runs in evicted if runs)
    return {id for id in last_ticks if not redis.client.keys(f"*:{id}")}


def is_put_back(schedule):
    """Its handler logs a failure, and the library then fails to store one, or someone queues the run again."""
    return any(words in (schedule.fault or "") for words in ("unknown back-off", "janitor retries", "cannot be stored"))
