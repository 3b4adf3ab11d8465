"""The stores that are scanned, and what a right report on each says. BullMQ writes each; bulk is copied in Lua."""

import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.measure import require
from tests.support.programs import node_binary
from tests.support.scenes import SCENES, Script, node

HERE = Path(__file__).parent
BATCH = 1000  # A script that runs for 5 s makes Redis answer BUSY.
FIVE_MEGABYTES = 5_000_000


@dataclass(frozen=True)
class Shape:
    name: str
    title: str  # `{:,}` is the size
    size: int
    stage: Callable[..., AbstractContextManager]  # (server, size)
    check: Callable[[dict, int], None]  # (report, size)
    with_peer: bool = False
    latency: float = 0
    scales: bool = True


def node_script(name, *args):
    """The command and options that run a script of this folder with the scenes' npm packages."""
    command = [node_binary(), "--input-type=module", "-", *map(str, args)]
    return command, {"input": (HERE / name).read_bytes(), "cwd": SCENES}


def in_batches(server, script, first, last):
    loop = f"for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do {script} end"
    for start in range(first, last + 1, BATCH):
        server.client.eval(loop, 0, start, min(start + BATCH - 1, last))


@contextmanager
def running(server, source) -> Iterator[None]:
    prelude = "import { bullmq, connection, daily, outside, queue, sleep, until, worker } from './lib.mjs';"
    with Script(
        f"{prelude}\n{source}\nconsole.log('true'); process.stdin.on('end', process.exit).resume();", server.url
    ) as app:
        app.read(timeout=600)
        yield


@contextmanager
def failed_jobs(server, size):
    command, options = node_script("fill.mjs", size)
    subprocess.run(command, env={"REDIS_URL": server.url}, check=True, **options)
    yield


@contextmanager
def different_reasons(server, size):
    # Spelled in letters, because numbers in a reason are normalised away.
    word = "string.gsub(tostring(n), '%d', function(digit) return string.char(103 + digit) end)"
    with failed_jobs(server, size):
        in_batches(server, f"redis.call('HSET', 'bull:bulk:' .. n, 'failedReason', 'cannot ' .. ({word}))", 1, size)
        yield


@contextmanager
def large_payloads(server, size):
    with failed_jobs(server, size):
        for job_id in range(1, size + 1):
            server.client.hset(f"bull:bulk:{job_id}", "data", f'{{"note":"{"x" * FIVE_MEGABYTES}"}}')
        yield


@contextmanager
def waiting_backlog(server, size):
    node("import { queue } from './lib.mjs'; await queue('bulk').add('task', { note: 'x'.repeat(500) })", server.url)
    copy = "redis.call('COPY', 'bull:bulk:1', 'bull:bulk:' .. n) redis.call('LPUSH', 'bull:bulk:wait', n)"
    in_batches(server, copy, 2, size)
    server.client.set("bull:bulk:id", size)
    with running(server, "const w = worker(queue('bulk'), () => sleep(200)); await until(() => w.done);"):
        yield


def small_store(server, size):
    return running(
        server,
        f"""for (let n = 0; n < {size}; n++) {{
          const q = queue(`queue-${{n}}`), w = worker(q);
          await q.upsertJobScheduler(`nightly-${{n}}`, daily());
          await q.addBulk(Array.from({{ length: 20 }}, () => ({{ name: 'task', data: {{}} }})));
          await until(() => w.done === 20);
        }}""",
    )


@contextmanager
def foreign_keys(server, size):
    in_batches(server, "redis.call('SET', 'session:' .. n .. ':cart', 'x')", 1, size)
    with small_store(server, 3):
        yield


def many_queues(server, size):
    """Each has a finished job and a schedule. A connection with a worker's name stands in for its idle worker."""
    return running(
        server,
        f"""import Redis from 'ioredis';
        const shared = new Redis({{ ...connection, maxRetriesPerRequest: null }}).setMaxListeners(0);
        for (let n = 0; n < {size}; n++) {{
          const q = queue(`queue-${{n}}`, {{ connection: shared }});
          const w = worker(q, null, {{ connection: shared, autorun: false }});
          await q.add('task', {{}});
          await (await w.getNextJob('token')).moveToCompleted(null, 'token', false);
          await w.close();
          await q.upsertJobScheduler(`nightly-${{n}}`, daily());
          await new Redis(connection).client('SETNAME', q.clientName());
        }}""",
    )


@contextmanager
def idle_queues(server, size):
    overdue = "await queue('q1').add('task', {}, { timestamp: Date.now() - 7_200_000 })"
    node(f"import {{ queue }} from './lib.mjs'; {overdue}", server.url)
    copy = "redis.call('COPY', 'bull:q1:' .. key, 'bull:q' .. n .. ':' .. key)"
    server.client.delete("bull:q1:events")
    in_batches(server, f"for _, key in ipairs({{'1', 'id', 'meta', 'wait', 'marker'}}) do {copy} end", 2, size)
    yield


def many_schedulers(server, size):
    return running(
        server,
        f"""const q = queue('cron');
        for (let n = 0; n < {size}; n++) await q.upsertJobScheduler(`report-${{n}}`, daily(n % 60));
        await worker(q).waitUntilReady();""",
    )


def many_repeatables(server, size):
    return running(
        server,
        f"""import * as bull from '../bull/lib.mjs';
        const q = bull.queue('cron');
        for (let n = 0; n < {size}; n++) await q.add(`report-${{n}}`, {{}}, {{ repeat: bull.daily(n % 60) }});
        await bull.worker(q).isReady();""",
    )


def failures(report):
    return [f for f in report["findings"] if f["kind"] in ("orphaned-not-found", "exhausted-retries")]


def five_groups(report, size):
    wanted = Counter(f"task-{n % 5}" for n in range(size))
    require(sorted(f["count"] for f in failures(report)), sorted(wanted.values()), "failures in each group")


def all_failures(report, size):
    require(sum(f["count"] for f in failures(report)), size, "failures")


def healthy(report, queues, schedules):
    require([f["summary"] for f in report["findings"] if f["severity"] != "info"], [], "alarms")
    found = re.search(r"([\d,]+) Bull(?:MQ)? queue", " ".join(report["sources"][0]["checked"]))
    require(found and found[1], f"{queues:,}", "queues")
    require(sum(job["status"] != "missing" and bool(job["schedule"]) for job in report["jobs"]), schedules, "schedules")


def none_has_a_worker(report, size):
    require(Counter(finding["kind"] for finding in report["findings"]), {"no-worker": size}, "findings")


def one_schedule_a_queue(report, size):
    healthy(report, size, size)


SHAPES = (
    Shape("small", "A small store: {:,} queues", 3, small_store, one_schedule_a_queue, scales=False),
    Shape("failed-100k", "{:,} failed jobs", 100_000, failed_jobs, five_groups, with_peer=True),
    Shape("failed-1m", "{:,} failed jobs", 1_000_000, failed_jobs, five_groups, with_peer=True),
    Shape("reasons", "{:,} different failure reasons", 1_000_000, different_reasons, all_failures),
    Shape("backlog", "{:,} waiting jobs", 1_000_000, waiting_backlog, lambda report, _: healthy(report, 1, 0)),
    Shape("foreign-keys", "{:,} keys not BullMQ's", 1_000_000, foreign_keys, lambda report, _: healthy(report, 3, 3)),
    Shape("queues", "{:,} queues", 1_000, many_queues, one_schedule_a_queue),
    Shape("queues-20ms", "{:,} queues at 20 ms", 1_000, many_queues, one_schedule_a_queue, latency=0.02),
    Shape("idle-500", "{:,} queues with no worker", 500, idle_queues, none_has_a_worker),
    Shape("idle-5000", "{:,} queues with no worker", 5_000, idle_queues, none_has_a_worker),
    Shape("schedulers", "{:,} schedulers", 10_000, many_schedulers, lambda report, size: healthy(report, 1, size)),
    Shape("bull", "{:,} repeatables of Bull", 10_000, many_repeatables, lambda report, size: healthy(report, 1, size)),
    Shape("payloads", "{:,} failed jobs of 5 MB each", 100, large_payloads, five_groups),
)
