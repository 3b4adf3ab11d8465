"""Repairs at their most eager, on a queue at work."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

TRAFFIC = """
const runs = new Map(), succeeded = new Set(), fixedRuns = new Map();
const handler = async job => {
  const {key, failsFirst, fixed} = job.data;
  runs.set(key, (runs.get(key) ?? 0) + 1);
  if (failsFirst && runs.get(key) === 1) throw new Error('try again');
  if (runs.size % 50 === 0) await sleep(20);
  if (fixed) fixedRuns.set(job.id, (fixedRuns.get(job.id) ?? 0) + 1); else succeeded.add(key);
};
worker(q, handler, {concurrency: 8});
worker(q, handler, {concurrency: 8});
let adds = 0;
await repeatedly(100, () => q.addBulk(['x', 'y', 'z'].map(jobId =>
  ({name: 'fixed', data: {key: `fixed ${adds++}`, fixed: true}, opts: {jobId, removeOnComplete: {age: 1}}}))));
say('started');

const producer = flows();
const item = (key, more = {}, opts = {}) =>
  ({name: 'item', data: {key, ...more}, opts: {removeOnComplete: true, ...opts}});
for (let round = 0; round < 100; round++) {
  const some = (sort, count, ...rest) => Array.from({length: count}, (_, n) => item(`${sort} ${round} ${n}`, ...rest));
  await q.addBulk([
    ...some('plain', 60), ...some('urgent', 10, {}, {priority: 1}), ...some('late', 10, {}, {delay: 50}),
    ...some('retried', 15, {failsFirst: true}, {attempts: 2, backoff: 30}),
  ]);
  const children = some('child', 4, {}, {removeOnComplete: false}).map(child => ({...child, queueName: 'q'}));
  await producer.add({...item(`parent ${round}`), queueName: 'q', children});
  await sleep(100);
}
await until(() => succeeded.size === 10000);
await sleep(500);
say({
  twice: [...runs].filter(([key, count]) => count !== (key.startsWith('retried') ? 2 : 1)),
  succeeded: succeeded.size,
  fixedRuns: Math.max(...fixedRuns.values()),
});
"""
EAGER = ("--apply", "--grace", "0.001s", "--max-runtime", "0.001s")
REQUEUES = ("--also", "abandoned-active", "--also", "stranded-job", "--also", "blocked-job-id")


def test_two_fix_loops_lose_no_job_and_run_none_twice_among_10000(store, unjam, release):
    done = Event()

    def fix_until_done(*options):
        while not done.is_set():
            result = unjam("fix", store.url, *EAGER, *options)
            assert result.returncode in (0, 1), result.stderr

    with store.app(TRAFFIC, release) as app, ThreadPoolExecutor() as pool:
        app.read()
        loops = [pool.submit(fix_until_done), pool.submit(fix_until_done, *REQUEUES)]
        try:
            tally = app.read(timeout=240)
        finally:
            done.set()
        for loop in loops:
            loop.result()

    assert (tally["succeeded"], tally["twice"]) == (10_000, [])
    assert tally["fixedRuns"] > 1
    assert store.ids("failed") == []
    assert {entry.kind for entry in store.journal.latest(10_000) if entry.count} - {"pending-too-long"} == {
        "blocked-job-id"
    }
