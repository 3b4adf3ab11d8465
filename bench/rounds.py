"""`unjam serve` over many rounds of a busy store, with many jobs and in an outage. Prints Markdown tables."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import median

from bench.measure import require
from bench.shapes import in_batches
from tests.support.command import Unjam
from tests.support.proxy import Proxy
from tests.support.scenes import Script, node
from tests.support.servers import RedisServer
from tests.watch.receiver import Receiver
from tests.watch.serving import Served, add_daily_schedules
from unjam.service.session import Session
from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.state.database import open_state
from unjam.watch.watcher import Watcher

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
FULL_EVENT_LOG = """
import { noop, queue, sleep, worker } from './lib.mjs';
const q = queue('bulk'), w = worker(q, noop, { concurrency: 50 });
await q.addBulk(Array.from({ length: 3000 }, () => ({ name: 'task' })));
while (w.done < 3000) await sleep(50);
"""
OVERDUE_JOB = """
import { queue } from './lib.mjs';
const q = queue('q0');
await q.add('task', {}, { timestamp: Date.now() - 7_200_000 });
await (await q.client).del('bull:q0:events');
"""
LISTINGS = {
    "completed": "redis.call('ZADD', 'bull:bulk:completed', n, n)",
    "waiting": "redis.call('LPUSH', 'bull:bulk:wait', n)",
    "failed": "redis.call('ZADD', 'bull:bulk:failed', n, n)",
}


@contextmanager
def serving(url, *options, interval):
    with tempfile.TemporaryDirectory() as folder:
        unjam = Unjam(Path(folder))
        try:
            yield Served(unjam, url, "--allow-repairs", *options, interval=interval, is_forked=False), unjam.state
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


def bytes_of_a_round(jobs):
    """The first round goes through every key, as one does again every few minutes."""
    print(f"| A round on {jobs:,} unchanged jobs | First | Later |\n| --- | --- | --- |")
    for state, listing in LISTINGS.items():
        with RedisServer() as server, Proxy(server.port) as proxy:
            node(FULL_EVENT_LOG, server.url)
            in_batches(server, f"redis.call('COPY', 'bull:bulk:1', 'bull:bulk:' .. n) {listing}", 3001, jobs)
            server.client.set("bull:bulk:id", jobs)
            with Session(Source(name="shop", url=proxy.url)) as session:
                read = []
                for _ in range(2):
                    require(session.scan(watching=True).sources[0].error, None, "the scan's error")
                    read.append(proxy.reply_bytes - sum(read))
            print(f"| {state} | {read[0] / 1e6:.1f} MB | {read[1] / 1000:.0f} kB |", flush=True)


def rounds_in_an_outage(usual):
    """Queues with an overdue job and no worker, up to their alert."""
    print("| Stopped queues | Processor time of three rounds |\n| --- | --- |")
    copies = """for _, key in ipairs({'1', 'id', 'meta', 'wait'}) do
      redis.call('COPY', 'bull:q0:' .. key, 'bull:q' .. n .. ':' .. key) end"""
    for count in (usual, 10 * usual):
        with RedisServer() as server, Receiver() as hook, tempfile.TemporaryDirectory() as folder:
            node(OVERDUE_JOB, server.url)
            in_batches(server, copies, 1, count - 1)
            os.environ["UNJAM_STATE"] = f"{folder}/state.db"
            serve = ServeSettings(alert_urls=(hook.url,), alert_after=timedelta(0))
            watcher = Watcher(Settings((Source(name="shop", url=server.url),), serve), open_state())
            watch, began = watcher.watches["shop"], time.process_time()
            for _ in range(3):
                watch.round()
            took = time.process_time() - began
            watcher.senders[0].deliver()
            require((len(watch.view.report.findings), len(hook.alerts)), (count, 1), "findings and alerts")
            print(f"| {count:,} | {took:.2f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.rounds", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--kept-jobs", type=int, default=400_000)
    parser.add_argument("--queues", type=int, default=500)
    args = parser.parse_args()
    growth = memory_over(args.rounds)
    print()
    pages_with(args.jobs)
    print()
    bytes_of_a_round(args.kept_jobs)
    print()
    rounds_in_an_outage(args.queues)
    if growth > MAX_GROWTH_MB:
        sys.exit(f"memory grew by {growth:.1f} MB")


if __name__ == "__main__":
    main()
