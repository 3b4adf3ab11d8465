"""A schedule with several chains of ticks is found even if they all run while its queue is read."""

from tests.support.held_scans import READ_TICK, scan_holding
from tests.support.scenes import Script

# On 5.23, a boot beside a running worker can leave a second chain. An order waits for one run of each chain.
BOOTS = """
import { queue, sleep, until, worker } from './lib.mjs';
const lib = await import('bullmq5_23'), chains = Number(process.env.CHAINS);
const q = queue('cron', { lib }), w = worker(q, undefined, { lib, concurrency: 5 });
await w.waitUntilReady();
const isSettled = async () => {
  const [next] = await q.getDelayed(0, 0), { active, waiting } = await q.getJobCounts();
  return next && next.timestamp + next.delay > Date.now() && !active && !waiting;
};
while (await q.getDelayedCount() < chains) {
  for (let boots = 0; boots < chains; boots++) await q.upsertJobScheduler('refresh', { every: 3000 });
  await sleep(20);
  await until(isSettled);
}
console.log('"ready"');
for await (const _ of (await import('node:readline')).createInterface({ input: process.stdin })) {
  const ticks = await q.getDelayed();
  for (const tick of ticks) await until(() => tick.isCompleted());
  console.log('"ran"');
}
"""


def kinds_found(server, chains):
    with Script(BOOTS, server.url, env={"CHAINS": str(chains)}) as app:
        assert app.read() == "ready"
        report, held = scan_holding(server, (READ_TICK, lambda: app.send("wait")))
    assert held
    return [finding["kind"] for finding in report["findings"]]


def test_chains_are_found_when_their_ticks_run_between_two_reads(redis_server):
    assert kinds_found(redis_server, chains=2) == ["duplicate-scheduler"]


def test_tick_and_the_one_that_it_arms_are_one_chain(redis_server):
    assert kinds_found(redis_server, chains=1) == []
