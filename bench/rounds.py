"""`unjam serve` over many rounds of a busy store, and its board with many jobs. Prints two Markdown tables."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bench.measure import require
from tests.support.command import Unjam
from tests.support.scenes import Script
from tests.support.servers import RedisServer
from tests.watch.receiver import Receiver
from tests.watch.serving import Served, add_daily_schedules

MAX_GROWTH_MB = 5  # From the end of the first tenth of the rounds to the last.
PATHS = ("", "?q=job-19", "api/report", "metrics")
# Twenty schedules tick every second. One always fails, with a new order number, and one is removed and added again.
BUSY_SHOP = """
import { queue, repeatedly, schedule, sleep, worker } from './lib.mjs';
const q = queue('cron'), opts = { removeOnComplete: 200, removeOnFail: 200 };
worker(q, async job => { if (job.name === 'job-0') throw new Error(`order ${Date.now()} was not found`); });
for (let n = 0; n < 20; n++) await schedule(q, `job-${n}`, { every: 1000 }, { opts });
console.log('"ready"');
await repeatedly(2000, async () => {
  await q.removeJobScheduler('job-19');
  await sleep(2000);
  await schedule(q, 'job-19', { every: 1000 }, { opts });
});
"""


@contextmanager
def serving(url, *options, interval):
    with tempfile.TemporaryDirectory() as folder:
        unjam = Unjam(Path(folder))
        try:
            yield Served(unjam, url, "--allow-repairs", *options, interval=interval), unjam.state
        finally:
            unjam.kill_started()


def resident_megabytes(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) * 1024 / 1e6


def memory_over(rounds):
    """Rounds are counted by their heartbeats. Every page is fetched once a second meanwhile."""
    print("| Rounds | Resident memory | State file |\n| --- | --- | --- |")
    with RedisServer() as server, Script(BUSY_SHOP, server.url) as shop, Receiver() as hook:
        shop.read()
        options = ("--heartbeat", hook.heartbeat_url, "--alert", hook.url)
        with serving(server.url, *options, interval="0.1s") as (served, state):
            sizes = []
            for mark in (rounds // 10, rounds // 4, rounds // 2, rounds):
                while hook.pings < mark:
                    for path in ("healthz", "audit", *PATHS):
                        require(served.http.get(path).status_code, 200, f"the status of /{path}")
                    time.sleep(1)
                sizes.append(resident_megabytes(served.process))
                print(f"| {hook.pings:,} | {sizes[-1]:.1f} MB | {state.stat().st_size / 1000:.0f} kB |", flush=True)
            require(len(served.report()["jobs"]), 20, "jobs on the board")
    return sizes[-1] - sizes[0]


def pages_with(jobs):
    print(f"| With {jobs:,} jobs | Median of 9 | Size |\n| --- | --- | --- |")
    with RedisServer() as server:
        add_daily_schedules(server.url, *(f"job-{number}" for number in range(jobs)))
        with serving(server.url, interval="1h") as (served, _):
            require(len(served.report()["jobs"]), jobs, "jobs on the board")
            for path in PATHS:
                answers = [served.http.get(path).raise_for_status() for _ in range(9)]
                took = median(answer.elapsed.total_seconds() for answer in answers)
                print(f"| `/{path}` | {took * 1000:.0f} ms | {len(answers[0].content) / 1000:.0f} kB |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.rounds", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2000)
    args = parser.parse_args()
    growth = memory_over(args.rounds)
    print()
    pages_with(args.jobs)
    if growth > MAX_GROWTH_MB:
        sys.exit(f"memory grew by {growth:.1f} MB")


if __name__ == "__main__":
    main()
