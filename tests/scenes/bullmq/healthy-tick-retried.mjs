// A nightly tick failed, was retried by hand and succeeded; successes are not kept.
import { daily, queue, ready, schedule, sleep, until, worker } from './lib.mjs';

const q = queue('cron');
let runs = 0;
const w = worker(q, async () => { if (++runs === 1) throw new Error('timeout'); });
const tick = await schedule(q, 'nightly', { ...daily(), immediately: true }, { opts: { removeOnComplete: true } });
await sleep(300);
if (!runs) await tick.promote();
await until(() => w.failed === 1);
await (await q.getFailed())[0].retry();
await until(() => w.done === 1);
await ready();
