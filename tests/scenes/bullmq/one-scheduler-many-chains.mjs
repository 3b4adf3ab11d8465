// On 5.23, registering a schedule again beside a running worker can leave a second chain of ticks.
// One schedule is listed, and it runs several times as often as it says.
import { finding, pinned, queue, ready, sleep, worker } from './lib.mjs';

const lib = await pinned('bullmq5_23');

const q = queue('prices', { lib });
const w = worker(q, undefined, { lib, concurrency: 5 });
await w.waitUntilReady();
for (let boots = 0; (await q.getDelayedCount()) < 3; boots++) {
  if (boots > 300) throw new Error('no second chain came up');
  await q.upsertJobScheduler('refresh', { every: 1000 }, { name: 'refresh' });
  await sleep(boots % 7);
}
await sleep(1500);
const before = w.done;
await sleep(2000);
if (w.done - before < 4) throw new Error('the extra chains ended');

await ready([finding('duplicate-scheduler', q, 'refresh')], async () => (await q.getDelayedCount()) === 1, { repair: null });
