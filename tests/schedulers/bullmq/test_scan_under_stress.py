"""Broken connections, wrong clocks, busy queues and watchers."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from tests.schedulers.bullmq.staging import PRELUDE, kinds_in, stage
from tests.support.command import without_progress
from tests.support.monitor import Monitor
from tests.support.proxy import Proxy
from tests.support.scenes import Script
from tests.support.waiting import wait_until
from unjam import scan
from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader import live, second_look
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.sighting import without_hash, without_owner
from unjam.schedulers.bullmq.snapshot import StaleKey
from unjam.service.session import Session
from unjam.settings.source import Source
from unjam.stores.redis import connect, store
from unjam.stores.redis.connection import Connection

BUSY_APP = """
const [q, parents] = ['busy', 'parents'].map(name => queue(name, { streams: { events: { maxLen: 1000 } } }));
const keep = { removeOnComplete: { count: 200 }, removeOnFail: true };
const w = worker(q, async job => {
  if (job.name === 'flaky' && job.attemptsMade < Number(process.env.BULLMQ === 'bullmq4') + 1) throw new Error('again');
}, { concurrency: 50 });
worker(parents, noop, { concurrency: 10 });
for (const every of [20, 100])
  await schedule(q, `tick-${every}`, { every }, { opts: { removeOnComplete: every < 50 } });
const producer = flows();
let n = 0;
const batch = () => Array.from({ length: 100 }, (_, i) => [
  { name: 'plain', data: {}, opts: { removeOnComplete: true } },
  { name: 'flaky', data: {}, opts: { ...keep, attempts: 3, backoff: { type: 'fixed', delay: 5 } } },
  { name: 'urgent', data: {}, opts: { ...keep, priority: 1 + (i % 3) } },
  { name: 'unique', data: {}, opts: { ...keep, ...dedupe({ id: `key-${n++ % 20}` }) } },
  { name: 'fixed', data: {}, opts: { removeOnComplete: true, jobId: `fixed-${i}` } },
][i % 5]);
await repeatedly(1, async () => {
  // With more room for them, a slow worker would really starve the jobs of the lowest priority.
  if ((await q.getJobCountByTypes('waiting')) > 300 || (await q.getJobCountByTypes('prioritized')) > 0) return;
  await q.addBulk(batch());
  const child = { name: 'part', queueName: q.name, opts: keep };
  await producer.add({ name: 'whole', queueName: parents.name, opts: { removeOnComplete: true },
    children: [child, child] });
});
for await (const line of process.stdin) say(w.done);
"""


@pytest.mark.parametrize("scans", [10, pytest.param(200, marks=pytest.mark.soak)])
def test_scans_of_a_busy_healthy_queue_raise_no_alarm(redis_server, release, scans):
    with Script(PRELUDE + BUSY_APP, redis_server.url, release) as script:
        before = wait_until(lambda: script.send("count"))
        reports = []

        def scan_once(number):
            return scan(redis_server.url, grace="15s", deadline=[None, "5s"][number % 2])

        def scans_have_seen_enough_jobs():
            """A slow machine is scanned for longer."""
            with ThreadPoolExecutor(5) as pool:  # Most of a scan here is the wait before its second look.
                reports.extend(pool.map(scan_once, range(scans)))
            return script.send("count") - before > 1000

        wait_until(scans_have_seen_enough_jobs, 120, interval=0)
    assert [(report.sources[0].error, report.findings) for report in reports if report.exit_status] == []


def test_a_fixed_id_that_flits_in_and_out_is_neither_dangling_nor_a_stale_key(redis_server):
    app = """const q = queue('sync'), w = worker(q);
    const opts = { jobId: 'account-7', removeOnComplete: true, ...dedupe({ id: 'account-7' }) };
    await repeatedly(2, () => q.add('pull', {}, opts));
    for await (const line of process.stdin) say(w.done);"""
    name = QueueName("bull", "sync")
    with Script(PRELUDE + app, redis_server.url) as script, Connection(redis_server.url) as link:
        wait_until(lambda: script.send("count"))
        access = QueueReader(link, name, Gaps())
        dangling, stale = {"account-7": ("wait",)}, {"account-7": StaleKey("account-7", None, False)}

        def has_run_often():
            for _ in range(200):
                assert link.run([without_hash(access, dangling), without_owner(access, stale)]) == [{}, {}]
            return script.send("count") > 100

        wait_until(has_run_often, interval=0)


def test_a_connection_cut_at_any_point_is_an_error_and_never_a_shorter_report(redis_server):
    add_failures(redis_server.client, 1500)
    with Proxy(redis_server.port) as proxy:
        assert scan(proxy.url).findings[0].count == 1500
        whole = proxy.reply_bytes
    for share in range(20):
        with Proxy(redis_server.port, cut_after=1 + whole * share // 20) as proxy:
            report = scan(proxy.url)
        assert (report.exit_status, report.findings) == (2, ())
        assert "unjam failed" not in report.sources[0].error


def test_a_server_that_is_still_loading_after_a_restart_is_an_error(redis_server):
    add_failures(redis_server.client, 1500)
    redis_server.client.save()
    redis_server.kill()
    slowly = ["--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024"]
    command = [redis_server.binary, "--bind", "127.0.0.1", "--port", str(redis_server.port), *slowly]
    with subprocess.Popen(command, cwd=redis_server.folder, stdout=subprocess.DEVNULL) as loading:
        try:
            wait_until(lambda: "loading" in (scan(redis_server.url).sources[0].error or "").lower())
        finally:
            loading.kill()


def test_a_server_that_falls_silent_in_mid_scan_is_an_error(redis_server, monkeypatch):
    monkeypatch.setattr(connect, "REPLY_SECONDS", 1)
    add_failures(redis_server.client, 1500)
    with Proxy(redis_server.port, silent_after=30_000) as proxy:
        assert scan(proxy.url).sources[0].error.endswith("stopped answering")


SKEWED = """
import datetime, sys, time
real, skew = time.time, int(sys.argv.pop(1))
time.time = lambda: real() + skew
class Skewed(datetime.datetime):
    now = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
datetime.datetime = Skewed
import unjam
print(*sorted(finding.job or finding.queue for finding in unjam.scan(sys.argv[1], grace="200ms").findings))
"""


def test_a_clock_that_is_ten_minutes_off_changes_nothing(redis_server):
    stage(
        redis_server.url,
        "await queue('late').add('x', {}); await queue('early').add('x', {}, { delay: 300000 }); await sleep(300)",
    )
    for skew in ("-600", "600"):
        command = [sys.executable, "-c", SKEWED, skew, redis_server.url]
        assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "late\n", skew


def test_ctrl_c_ends_a_scan_without_a_traceback(redis_server, unjam):
    with Proxy(redis_server.port, silent=True) as proxy:
        process = unjam.start("scan", proxy.url, stderr=subprocess.PIPE)
        wait_until(lambda: proxy.connections)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
        assert (without_progress(errors), process.returncode) == ("unjam: interrupted\n", 130)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_a_scan_quietly_with_the_status_of_sigpipe(redis_server, unjam, unbuffered):
    add_failures(redis_server.client, 1)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = unjam.start("scan", redis_server.url, env={"PYTHONUNBUFFERED": unbuffered}, **pipes)
    process.stdout.close()
    assert (process.wait(30), without_progress(process.stderr.read())) == (141, "")


def test_round_trips_do_not_grow_with_the_number_of_queues(redis_server):
    for number in range(200):
        add_failures(redis_server.client, 1, base=f"bull:q{number}:")
    with Proxy(redis_server.port, latency=0.01) as proxy:
        assert len(scan(proxy.url).findings) == 200
        assert proxy.round_trips < 100


def test_a_watcher_reads_only_the_failures_that_are_new_and_notices_removals(redis_server, monkeypatch):
    monkeypatch.setattr(store, "SMALL_STORE_KEYS", 100)
    monkeypatch.setattr(store, "KEYS_PER_SECOND_WATCHED", 1)
    add_failures(redis_server.client, 2000, base="bull:mail:")

    def round_of(session):
        with Monitor(redis_server) as monitor:
            report = session.scan(watching=True)
        return sorted(finding.count for finding in report.findings), monitor.commands

    with Session(Source(name="shop", url=redis_server.url)) as session:
        assert session.scan(watching=True).findings[0].count == 2000
        counts, commands = round_of(session)
        assert (counts, len(commands) < 100) == ([2000], True)
        add_failures(redis_server.client, 1, base="bull:mail:", first=3000)
        add_failures(redis_server.client, 1, base="bull:mail:", first=4000, reason="disk full")
        counts, commands = round_of(session)
        assert (counts, len(commands) < 200) == ([1, 2001], True)
        redis_server.client.zrem("bull:mail:failed", "500")
        assert sorted(finding.count for finding in session.scan(watching=True).findings) == [1, 2000]
        redis_server.client.flushall()
        assert session.scan(watching=True).sources[0].coverage.is_empty


def test_a_watcher_sees_the_hours_in_which_a_schedule_ran(redis_server):
    done, failed = stage(
        redis_server.url,
        """const q = queue('cron');
        const w = worker(q, async () => { if (w.done === 2 && !w.failed) throw new Error('once') });
        await schedule(q, 'digest', { every: 50, limit: 5 });
        await until(() => w.done + w.failed === 5);
        say([w.done, w.failed]);""",
    )
    with Session(Source(name="shop", url=redis_server.url)) as session:
        report = session.scan(watching=True)
    assert [(found.kind, found.severity) for found in report.findings] == [("exhausted-retries", "info")]
    assert [sum(column) for column in zip(*report.jobs[0].activity.values(), strict=True)] == [done, failed] == [4, 1]


@pytest.mark.parametrize(("stalls", "kinds"), [(4, ["stall-loop"]), (0, [])])
def test_a_job_that_is_taken_back_between_two_reads_is_still_seen(redis_server, monkeypatch, stalls, kinds):
    client, read_lists = redis_server.client, live.ticks_and_active
    stage(redis_server.url, "await queue('mail').add('receipt', {});")
    client.lmove("bull:mail:wait", "bull:mail:active")
    client.hset("bull:mail:1", mapping={"stc": stalls, "processedOn": int(time.time() * 1000)})

    async def after_a_stall(*arguments, **options):
        client.lmove("bull:mail:active", "bull:mail:wait")
        return await read_lists(*arguments, **options)

    monkeypatch.setattr(live, "ticks_and_active", after_a_stall)
    assert kinds_in(scan(redis_server.url)) == kinds


@pytest.mark.parametrize(
    ("started_ago", "meanwhile", "is_looping"),
    [
        (1, None, True),
        (3600, ("LMOVE", "bull:mail:active", "bull:mail:wait", "LEFT", "RIGHT"), True),
        (3600, ("SET", "bull:mail:1:lock", "another worker"), True),
        (1, ("HSET", "bull:mail:1", "finishedOn", 1), False),
        (1, ("DEL", "bull:mail:1", "bull:mail:active"), False),
    ],
    ids=["not yet taken back", "taken back", "started again", "finished", "finished and removed"],
)
def test_a_stalling_job_is_seen_while_it_has_no_lock(redis_server, monkeypatch, started_ago, meanwhile, is_looping):
    client, second_look_at = redis_server.client, second_look.second_look
    stage(redis_server.url, "await queue('mail').add('receipt', {});")
    client.lmove("bull:mail:wait", "bull:mail:active")
    client.hset("bull:mail:1", mapping={"stc": 4, "processedOn": int((time.time() - started_ago) * 1000)})

    async def after_a_change(*arguments):
        if meanwhile:
            client.execute_command(*meanwhile)
        await second_look_at(*arguments)

    monkeypatch.setattr(second_look, "second_look", after_a_change)
    assert ("stall-loop" in kinds_in(scan(redis_server.url))) == is_looping


@pytest.mark.parametrize("state", ["delayed", "active"])
def test_a_tick_that_keeps_putting_itself_off_is_seen_as_it_moves(redis_server, monkeypatch, state):
    client, read_records = redis_server.client, QueueReader.records
    stage(redis_server.url, "await schedule(queue('cron'), 'sync', daily());")
    (armed,) = client.zrange("bull:cron:delayed", 0, -1)
    now = int(time.time() * 1000)
    tick = f"repeat:sync:{now - 3_600_000}"
    client.copy(f"bull:cron:{armed}", f"bull:cron:{tick}")
    added = now - 3_600_000 - int(client.hget(f"bull:cron:{tick}", "delay"))
    client.hset(f"bull:cron:{tick}", mapping={"timestamp": added, "processedOn": now, "ats": 900})
    if state == "delayed":
        client.zadd("bull:cron:delayed", {tick: now * 4096})
    else:
        client.lpush("bull:cron:active", tick)

    async def before_a_move(*arguments):
        records = await read_records(*arguments)
        if tick in records and client.zrem("bull:cron:delayed", tick):
            client.lpush("bull:cron:active", tick)
        elif tick in records and client.lrem("bull:cron:active", 1, tick):
            client.zadd("bull:cron:delayed", {tick: now * 4096})
        return records

    monkeypatch.setattr(QueueReader, "records", before_a_move)
    assert "missed-run" in kinds_in(scan(redis_server.url))
