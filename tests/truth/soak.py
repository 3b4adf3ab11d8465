"""Scan healthy applications under the default thresholds for a long time: `python -m tests.truth.soak`.

Prints each warning or critical finding when it first appears, and exits with 1 if there was any.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.support.servers import PostgresServer, RedisServer
from tests.truth.drivers import DRIVERS, Application
from tests.truth.judging import describe, names, needing_attention

DEFAULT_DRIVERS = ("bullmq5", "bullmq6", "cap-sqlite-log", "guard-sqlite")
SCAN_EVERY = 10


def start(name, seed, folder, stack):
    match DRIVERS[name].store:
        case "redis":
            url = stack.enter_context(RedisServer()).url
        case "postgres":
            url = stack.enter_context(stack.enter_context(PostgresServer()).database())
        case "sqlite":
            url = f"sqlite:///{folder}/{name}.db"
    return stack.enter_context(Application(name, seed, url, folder, pace="real"))


def alarms(app):
    """Yields an identity and a description for everything that one scan complains of."""
    report, _ = app.scan()
    for source in report["sources"]:
        if source["error"]:
            yield source["error"], f"error: {source['error']}"
    log = app.runs()
    for finding in needing_attention(report):
        lines = [describe(finding)]
        for schedule in app.schedules:
            if names(finding, schedule):
                latest = [f"{time.time() - run.started:.0f}s ago {run.outcome or 'open'}" for run in log[schedule.name]]
                lines += [f"set-up: {schedule.setup}", f"last runs: {', '.join(latest[-5:]) or 'none'}"]
        yield finding["id"], "\n    ".join(lines)


def soak(apps, seconds):
    """The number of scans of each application, and how many of them showed each alarm."""
    began, scans, seen = time.monotonic(), 0, Counter()
    while (elapsed := time.monotonic() - began) < seconds:
        for app in apps:
            for identity, description in alarms(app):
                if not seen[app.name, identity]:
                    print(f"{elapsed:5.0f}s {app.name}: {description}", flush=True)
                seen[app.name, identity] += 1
        scans += 1
        time.sleep(max(0, began + elapsed + SCAN_EVERY - time.monotonic()))
    return scans, seen


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.truth.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--driver", action="append", choices=DRIVERS, help=f"default: {', '.join(DEFAULT_DRIVERS)}")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="unjam-soak-")))
        os.environ["UNJAM_STATE"] = str(folder / "state.db")
        apps = [start(name, options.seed, folder, stack) for name in options.driver or DEFAULT_DRIVERS]
        scans, seen = soak(apps, options.minutes * 60)
        for app in apps:
            log, schedules = app.runs(), [schedule for schedule in app.schedules if not schedule.background]
            successes = sum(run.outcome == "success" for schedule in schedules for run in log[schedule.name])
            found = sum(name == app.name for name, _ in seen)
            print(f"{app.name}: {len(schedules)} schedules, {successes} successes, {scans} scans, {found} alarms")
    return bool(seen)


if __name__ == "__main__":
    sys.exit(main())
