"""Repairs at their most eager, on a queue at work. RACE_JOBS=1000000 makes the soak race longer."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

LONG_RACE = pytest.param(int(os.environ.get("RACE_JOBS", 10_000)), marks=pytest.mark.soak)
TRAFFIC = """
const rounds = JOBS / 100;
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
for (let round = 0; round < rounds; round++) {
  const some = (sort, count, ...rest) => Array.from({length: count}, (_, n) => item(`${sort} ${round} ${n}`, ...rest));
  await q.addBulk([
    ...some('plain', 55), ...some('urgent', 10, {}, {priority: 1}), ...some('late', 10, {}, {delay: 50}),
    ...some('retried', 15, {failsFirst: true}, {attempts: 2, backoff: 30}),
    ...some('retried by hand', 5, {failsFirst: true}, {priority: round % 2}),
  ]);
  const children = some('child', 4, {}, {removeOnComplete: false}).map(child => ({...child, queueName: 'q'}));
  await producer.add({...item(`parent ${round}`), queueName: 'q', children});
  await sleep(Math.min(JOBS, 10000) / rounds);
  await until(async () => await q.count() < 5000);
}
await until(() => succeeded.size === JOBS && Math.max(...fixedRuns.values()) > 1);
await sleep(500);
say({
  twice: [...runs].filter(([key, count]) => count !== (key.startsWith('retried') ? 2 : 1)),
  succeeded: succeeded.size,
  fixedRuns: Math.max(...fixedRuns.values()),
});
"""
EAGER = ("--apply", "--grace", "0.001s", "--max-runtime", "0.001s")
REQUEUES = ("--also", "abandoned-active", "--also", "stranded-job", "--also", "blocked-job-id")


@pytest.mark.parametrize("jobs", [3000, LONG_RACE])
def test_loops_of_fix_retry_and_undo_lose_no_job_and_run_none_twice_unasked(store, unjam, release, jobs):
    done = Event()

    def until_done(command, *options, undoing=False):
        while not done.wait(min(max(jobs / 200_000, 0.05), 5)):
            result = unjam(command, store.url, "--json", *options, timeout=600)
            assert result.returncode in (0, 1), result.stderr
            for retry in result.json()["retries"] if undoing else ():
                undo = unjam("undo", retry["entry"]["id"], timeout=600)
                assert undo.returncode in (0, 1) or undo.stderr.splitlines()[-1].startswith("unjam: Refused")

    with store.app(TRAFFIC.replace("JOBS", str(jobs)), release) as app, ThreadPoolExecutor(4) as pool:
        app.read()
        loops = [
            pool.submit(until_done, "fix", *EAGER),
            pool.submit(until_done, "fix", *EAGER, *REQUEUES),
            pool.submit(until_done, "retry", "--job", "item", "--yes"),
            pool.submit(until_done, "retry", "--since", "1h", "--yes", undoing=True),
        ]
        try:
            tally = app.read(timeout=240 + jobs / 200)
        finally:
            done.set()
        for loop in loops:
            loop.result()

    entries = store.journal.latest(jobs)
    retried, taken_back = (sum(e.count for e in entries if e.action == action) for action in ("retry", "undo"))
    print(f"{len(entries):,} entries; {retried:,} retried and {taken_back:,} taken back; {tally}")
    assert (tally["succeeded"], tally["twice"], retried - taken_back) == (jobs, [], jobs // 20)
    assert tally["fixedRuns"] > 1
    assert store.ids("failed") == []
    assert {entry.kind for entry in entries if entry.count} - {"pending-too-long", None} == {"blocked-job-id"}
