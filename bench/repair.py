"""Make each repair on Redis and undo it, and print Markdown tables of their times and of others' longest wait."""

import argparse
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bench.hold import longest_wait
from bench.measure import measure, require
from bench.shapes import failed_jobs, in_batches, large_payloads, running
from tests.support.command import UNJAM
from tests.support.servers import RedisServer

REMOVE = ("fix", "--apply", "--also", "exhausted-retries", "--also", "orphaned-not-found")
RETRY = ("retry", "--since", "1d", "--rate", "1000000", "--yes")
FAULTS = 500
# Every fault at once. The long list is added afterwards.
FAULTY_QUEUE = f"""
const q = queue('big'), some = name => Array.from({{length: {FAULTS}}}, (_, n) => `${{name}}-${{n}}`);
const blocked = () => q.addBulk(some('blocked').map(jobId => ({{name: 'blocked', opts: {{jobId}}}})));
await blocked();
const w = worker(q);
while (w.done < {FAULTS}) await sleep(50);
await w.close();
for (let round = 0; round < 3; round++) await blocked().then(() => sleep(700));
for (const name of ['stranded', 'abandoned']) await q.addBulk(some(name).map(jobId => ({{name, opts: {{jobId}}}})));
await outside.del(q.toKey('wait'));
await outside.lpush(q.toKey('active'), ...some('abandoned'));
await outside.mset(...some('de:key').flatMap(key => [q.toKey(key), 'gone']));
const tick = await q.upsertJobScheduler('daily', daily());
await outside.del(q.toKey('delayed'), q.toKey(tick.id), q.toKey('stalled-check'));
await q.add('task', {{}}, {{jobId: 'model'}});
await outside.xadd(q.toKey('events'), '*', 'event', 'drained');
await sleep(1500);
"""
KINDS = {
    "dangling-reference": FAULTS,
    "stranded-job": FAULTS,
    "blocked-job-id": FAULTS,
    "stale-dedup-key": FAULTS,
    "abandoned-active": FAULTS,
    "scheduler-not-armed": 1,
    "concurrency-zero": 1,
    "queue-paused": 1,
}


class Bench:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.scan_seconds = None

    def run(self, *words, **options):
        with longest_wait(self.server) as wait:
            state = {"UNJAM_STATE": f"{self.folder}/state.db"}
            return measure([UNJAM, *words], env=state, cwd=self.folder, **options), wait

    def cells(self, command, *flags, count):
        """Makes a repair and undoes it."""
        made, wait = self.run(command, self.server.url, "--json", *flags)
        steps = made.output.get("repairs") or [each["entry"] for each in made.output["retries"]]
        require(sum(step["count"] for step in steps), count, f"changes by {' '.join(flags)}")
        undos = [self.run("undo", step.get("entry") or step["id"], parse=str) for step in steps if step["count"]]
        require({run.status for run, _ in undos}, {0}, "exit statuses of undo")
        undoing, longest = sum(run.seconds for run, _ in undos), max(wait.ms for _, wait in undos)
        memory = max(made.megabytes, *(run.megabytes for run, _ in undos))
        took = f"{made.seconds:.1f} s, {made.seconds / self.scan_seconds:.1f} times a scan"
        return [took, f"{wait.ms} ms", f"{undoing:.1f} s", f"{longest} ms", f"{memory:.0f} MB"]

    def scan_cells(self, *flags):
        """Times the scan that the repairs are compared with: the median of three."""
        scans = [self.run("scan", self.server.url, "--json", *flags) for _ in range(3)]
        scan, wait = sorted(scans, key=lambda each: each[0].seconds)[1]
        self.scan_seconds = scan.seconds
        return [f"{scan.seconds:.2f} s", f"{wait.ms} ms", "", "", f"{scan.megabytes:.0f} MB"]


@contextmanager
def staged(stage, size):
    with RedisServer(socket_timeout=None) as server, stage(server, size), tempfile.TemporaryDirectory() as folder:
        yield Bench(server, Path(folder))


@contextmanager
def faults_in_a_long_list(server, size):
    with running(server, FAULTY_QUEUE):
        copy = f"if n % {size // FAULTS} ~= 0 then redis.call('COPY', 'bull:big:model', 'bull:big:' .. n) end"
        in_batches(server, f"{copy} redis.call('LPUSH', 'bull:big:wait', n)", 1, size)
        server.client.set("bull:big:id", size)
        yield


def print_row(title, cells):
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def failed_records(title, stage, size):
    with staged(stage, size) as bench:
        print_row(f"{title}: scan", bench.scan_cells())
        print_row("Remove them", bench.cells(*REMOVE, count=size))
        print_row("Retry them", bench.cells(*RETRY, count=size))
        in_batches(bench.server, "redis.call('HINCRBY', 'bull:bulk:' .. n, 'timestamp', 60000)", 1, size)
        print_row("Retry them, with their producer's clock a minute ahead", bench.cells(*RETRY, count=size))
        require(bench.server.client.zcard("bull:bulk:failed"), size, "failed records put back")


def long_list(size):
    holds = {"concurrency-zero": ("concurrency", 0), "queue-paused": ("paused", 1)}
    with staged(faults_in_a_long_list, size) as bench:
        print_row(f"{size:,} waiting jobs with every fault: scan", bench.scan_cells("--grace", "1s"))
        for kind, count in KINDS.items():
            if kind in holds:
                bench.server.client.hset("bull:big:meta", *holds[kind])
            flags = ("--apply", "--grace", "1s", "--max-runtime", "1s", "--only", kind, "--also", kind)
            print_row(f"`{kind}`, {count}", bench.cells("fix", *flags, count=count))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.repair", description=__doc__)
    parser.add_argument("--records", type=int, default=100_000, help="0 leaves them out")
    parser.add_argument("--waiting", type=int, default=200_000, help="0 leaves them out")
    args = parser.parse_args()
    print_row("Store and repair", ["Time", "Others wait", "`undo`", "Others wait", "Peak memory"])
    print_row("---", ["---"] * 5)
    if args.records:
        failed_records(f"{args.records:,} failed jobs of 500 bytes", failed_jobs, args.records)
        failed_records("10 failed jobs of 5 MB", large_payloads, 10)
    if args.waiting:
        long_list(args.waiting)
    print()


if __name__ == "__main__":
    sys.exit(main())
