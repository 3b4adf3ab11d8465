"""Real workers on random set-ups with random faults: no stopped schedule passes, and no healthy one alarms."""

import os
import time
from collections import Counter

import pytest

from tests.support.scenes import DEFAULT_RELEASE
from tests.truth.drivers import DRIVERS, Application
from tests.truth.judging import HEALTHY, STOPPED, WRONG, Scan, judge
from tests.truth.oracle import DEADLINE, GRACE, SHORT_MAX_RUNTIME, time_to_confirm, time_to_stop

DEFAULT_DRIVERS = (DEFAULT_RELEASE, "guard-sqlite")
SEEDS = {"varied": (1, 2, 3), "defaults": (1,), "slow": (1,)}
MAX_RUNTIMES = (None, f"{SHORT_MAX_RUNTIME}s")
WARM_UP = 1
MIN_DECIDED = 0.6
MAX_ROUNDS = 10


def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("--all-releases"):
        cases = [(name, mode, seed) for name in DRIVERS for mode in DRIVERS[name].modes for seed in seeds(SEEDS[mode])]
    else:
        cases = [(name, "varied", seed) for name in DEFAULT_DRIVERS for seed in seeds([1])]
    metafunc.parametrize(("driver", "mode", "seed"), cases)


def seeds(usual):
    first, _, last = os.environ.get("TRUTH_SEEDS", "").partition("-")
    return range(int(first), int(last or first) + 1) if first else usual


@pytest.mark.live
def test_report_agrees_with_the_handlers(driver, mode, seed, request, tmp_path):
    with Application(driver, seed, empty_store(DRIVERS[driver].store, request, tmp_path), tmp_path, mode=mode) as app:
        time.sleep(WARM_UP)
        before = scan_until_decided(app, after_faults=False)
        app.cause_faults()
        time.sleep(time_to_stop(app.schedules))
        after = scan_until_decided(app, after_faults=True)

    verdicts = before + after
    print(f"{driver}, {mode}, seed {seed}: {len({verdict.schedule.name for verdict in verdicts})} schedules")
    for (after_faults, max_runtime), counts in count_outcomes(verdicts).items():
        print(f"  {'after' if after_faults else 'before'} the faults, max_runtime {max_runtime or 'default'}: {counts}")

    footer = f"Handlers' log: {app.log}\nReplay: TRUTH_SEEDS={seed} pytest --all-releases '{request.node.nodeid}'"
    wrong = {(v.schedule.name, v.outcome): str(v) for v in reversed(verdicts) if v.outcome in WRONG}
    if wrong:
        raise AssertionError("\n".join([f"{driver}, seed {seed}: {len(wrong)} wrong", *sorted(wrong.values()), footer]))
    assert enough_decided(before, after_faults=False), f"too few schedules were clearly healthy\n{footer}"
    assert enough_decided(after, after_faults=True), f"too few schedules had clearly stopped\n{footer}"


def empty_store(kind, request, folder):
    if kind == "redis":
        return request.getfixturevalue("redis_server").url
    return request.getfixturevalue("postgres_url") if kind == "postgres" else f"sqlite:///{folder}/app.db"


def scan_until_decided(app, *, after_faults):
    """The verdicts of one scan for each max_runtime, and of more if a busy machine leaves too much undecided."""
    verdicts = []
    for _ in range(MAX_ROUNDS):
        scans = [scan(app, max_runtime, after_faults) for max_runtime in MAX_RUNTIMES]
        time.sleep(time_to_confirm(app.schedules))
        now, log = time.time(), app.runs()
        verdicts += [verdict for each in scans for verdict in judge(each, app.schedules, log, now)]
        if enough_decided(verdicts, after_faults=after_faults):
            break
    return verdicts


def scan(app, max_runtime, after_faults):
    thresholds = {"grace": f"{GRACE}s", "deadline": f"{DEADLINE}s", "lag": DRIVERS[app.name].lag}
    report, period = app.scan(**thresholds, max_runtime=max_runtime)
    assert not [source["error"] for source in report["sources"] if source["error"]]
    return Scan(report=report, period=period, max_runtime=max_runtime, after_faults=after_faults)


def enough_decided(verdicts, *, after_faults):
    """Under each max_runtime, most schedules were called healthy before the faults, and most victims stopped after."""
    wanted = {v.schedule.name for v in verdicts if v.schedule.fault or not after_faults}
    outcomes = STOPPED if after_faults else HEALTHY
    for max_runtime in MAX_RUNTIMES:
        decided = {v.schedule.name for v in verdicts if v.scan.max_runtime == max_runtime and v.outcome in outcomes}
        if not wanted or len(decided & wanted) < MIN_DECIDED * len(wanted):
            return False
    return True


def count_outcomes(verdicts):
    counts = {}
    for verdict in verdicts:
        counts.setdefault((verdict.scan.after_faults, verdict.scan.max_runtime), Counter())[verdict.outcome] += 1
    return {key: ", ".join(f"{n} {outcome}" for outcome, n in sorted(each.items())) for key, each in counts.items()}
