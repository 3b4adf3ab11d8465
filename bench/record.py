"""The record of runs: listening to a busy Redis, check-ins, and a large state. Prints Markdown tables."""

import argparse
import http.client
import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from statistics import median

from bench.measure import require
from bench.rounds import resident_megabytes, serving
from bench.shapes import in_batches
from tests.support.command import Unjam
from tests.support.scenes import Script
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from tests.watch.serving import Served, add_daily_schedules
from unjam.base.clock import utcnow
from unjam.model.facts import Run
from unjam.service.session import scan_sources
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.state.database import open_state
from unjam.state.run_writing import prune_runs, writing
from unjam.state.stores import store_handles

PARTS = ("following", "results", "check-ins", "state")
KEY = "a-key-for-the-benchmark"
DAY = timedelta(days=1)
# It waits for a line before it starts its workers and for another before it closes them, and then counts their runs.
SCHEDULES = """
import {{ createInterface }} from 'node:readline';
import {{ queue, schedule, worker }} from './lib.mjs';
const lines = createInterface({{ input: process.stdin }})[Symbol.asyncIterator]();
const queues = Array.from({{ length: {queues} }}, (_, n) => queue(`q${{n}}`, {options}));
for (const q of queues) await schedule(q, 'tick', {{ every: {every} }}, {{ opts: {{ removeOnComplete: true }} }});
console.log('"ready"');
await lines.next();
console.log('"started"');
const result = 'x'.repeat({result}), workers = queues.map(q => worker(q, async () => result));
await lines.next();
await Promise.all(workers.map(w => w.close()));
console.log(workers.reduce((sum, w) => sum + w.done, 0));
await lines.next();
"""
# The events of one plain job, as BullMQ writes them. Real workers at this rate would leave unjam no processor.
PLAIN_JOB = """
local events, id = 'bull:q' .. (n % {queues}) .. ':events', tostring(n)
local function add(...) redis.call('XADD', events, 'MAXLEN', '~', 10000, '*', 'event', ...) end
add('added', 'jobId', id, 'name', 'task') add('waiting', 'jobId', id) add('active', 'jobId', id, 'prev', 'waiting')
add('completed', 'jobId', id, 'returnvalue', 'null', 'prev', 'active') add('drained')
"""


def processor_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def recorded_successes(served):
    """Of the schedules. The plain jobs are named `task`."""
    series = r'^unjam_job_runs_total\{job_name="(?!task).*outcome="succeeded".*\} (\S+)'
    return round(sum(map(float, re.findall(series, served.http.get("metrics").text, re.M))))


def start_workers(app, served):
    wait_until(lambda: served.metric("listener_up"), 120)
    app.send("start")


def runs_of_all(app, served):
    """Stops the workers, and requires that the record has every run that they made."""
    runs, give_up = app.send("stop"), time.monotonic() + 90
    while recorded_successes(served) < runs and time.monotonic() < give_up:
        time.sleep(1)
    require(recorded_successes(served), runs, "recorded runs")
    return runs


def following(queues, rate, seconds):
    print("| Queues | Jobs a second | Share of a core | Scheduled runs, all recorded |\n| --- | --- | --- | --- |")
    source = SCHEDULES.format(queues=50, options="{}", every=1000, result=0)
    with RedisServer() as server, Script(source, server.url) as app:
        app.read()
        copy = (
            "redis.call('COPY', 'bull:q0:meta', 'bull:q' .. n .. ':meta') redis.call('SET', 'bull:q' .. n .. ':id', 0)"
        )
        in_batches(server, copy, 50, queues - 1)
        with serving(server.url, interval="30s") as (served, _):
            require(served.source()["checked"][0], f"{queues:,} BullMQ queues", "what was found")
            start_workers(app, served)
            began, used, jobs = time.monotonic(), processor_seconds(served.process), 0
            while (took := time.monotonic() - began) < seconds:
                in_batches(server, PLAIN_JOB.format(queues=queues), jobs + 1, jobs := round(took * rate))
                time.sleep(0.05)
            share = (processor_seconds(served.process) - used) / took
            print(f"| {queues:,} | {jobs / took:,.0f} | {share:.0%} | {runs_of_all(app, served):,} |", flush=True)


def large_results(seconds):
    print("| Runs that return 1 MB | Resident memory |\n| --- | --- |")
    source = SCHEDULES.format(queues=1, options="{ streams: { events: { maxLen: 2500 } } }", every=50, result=10**6)
    with RedisServer() as server, Script(source, server.url) as app:
        app.read()
        with serving(server.url, interval="2s") as (served, _):
            start_workers(app, served)
            for _ in range(3):
                time.sleep(seconds / 3)
                print(f"| {recorded_successes(served):,} | {resident_megabytes(served.process):.0f} MB |", flush=True)
            runs_of_all(app, served)


def check_ins(seconds, clients=20):
    """Each ping has a connection of its own, as curl's has, and its client waits for the answer."""
    print("| Clients | Check-ins a second, all stored | Median answer | Slowest |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        unjam, config = Unjam(Path(folder)), Path(folder, "unjam.toml")
        config.write_text("".join(f'[checks.job-{number}]\nevery = "1m"\n' for number in range(100)))
        try:
            served = Served(unjam, "--config", config, interval="2s", env={"UNJAM_PING_KEY": KEY}, is_forked=False)
            until = time.monotonic() + seconds

            def keep_pinging(client):
                waits = []
                while (sent := time.monotonic()) < until:
                    connection = http.client.HTTPConnection(served.http.base_url.netloc.decode())
                    connection.request("GET", f"/ping/{KEY}/job-{(client + len(waits)) % 100}")
                    require(connection.getresponse().status, 200, "the status of a ping")
                    connection.close()
                    waits.append(time.monotonic() - sent)
                return waits

            with ThreadPoolExecutor(clients) as pool:
                waits = [wait for own in pool.map(keep_pinging, range(clients)) for wait in own]
            time.sleep(5)
            require(recorded_successes(served), len(waits), "recorded check-ins")
        finally:
            unjam.kill_started()
    print(f"| {clients} | {len(waits) / seconds:,.0f} | {median(waits) * 1000:.0f} ms | {max(waits) * 1000:.0f} ms |")


def large_state(schedules, days=75):
    """The days are made up: each schedule gets a run for each, and the record is pruned after each."""
    print(f"| Days of {schedules:,} daily schedules | State file |\n| --- | --- |")
    with RedisServer() as server, tempfile.TemporaryDirectory() as folder:
        add_daily_schedules(server.url, *(f"job-{number}" for number in range(schedules)))
        unjam, source = Unjam(Path(folder)), Source(name="shop", url=server.url)
        os.environ["UNJAM_STATE"] = str(unjam.state)
        keys, engine = [job.key for job in scan_sources([source]).jobs], open_state()
        (store,), first = store_handles(engine, [source]), utcnow() - days * DAY
        for day in range(1, days + 1):
            at = first + day * DAY
            run = Run(id=f"run-{day}", outcome="succeeded", started=at - timedelta(seconds=day), ended=at)
            with writing(engine, store, "bullmq") as changes:
                in_use = {job.summary.id for job in changes.add(dict.fromkeys(keys, (run,))).values()}
            prune_runs(engine, at, ServeSettings().keep_runs, in_use)
            if day % 15 == 0:
                print(f"| {day} | {unjam.state.stat().st_size / 1e6:.0f} MB |", flush=True)
        engine.dispose()
        try:
            served = Served(unjam, server.url, "--allow-repairs", interval="1h", is_forked=False)
            require(recorded_successes(served), schedules * days, "recorded runs")
            print_pages(served)
        finally:
            unjam.kill_started()


def print_pages(served):
    print("\n| Page on that state | First request | Median of 9 |\n| --- | --- | --- |")
    time.sleep(5)  # The round goes on after its scan.
    job = None
    for title, path in (("The board", ""), ("A search", "?q=job-19"), ("A job", None), ("Incidents", "incidents")):
        answers = [served.http.get(job if path is None else path).raise_for_status() for _ in range(9)]
        job = job or re.search(r"jobs/\w+", answers[0].text)[0]
        waits = [answer.elapsed.total_seconds() * 1000 for answer in answers]
        print(f"| {title} | {waits[0]:.0f} ms | {median(waits):.0f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.record", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=75)
    args = parser.parse_args()
    parts = (
        lambda: following(1000, 2000, args.seconds),
        lambda: large_results(args.seconds),
        lambda: check_ins(args.seconds / 3),
        lambda: large_state(args.schedules, args.days),
    )
    for name, part in zip(PARTS, parts, strict=True):
        if args.only in (None, name):
            part()
            print()


if __name__ == "__main__":
    main()
