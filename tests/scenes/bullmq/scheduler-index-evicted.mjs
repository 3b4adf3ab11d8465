// The repeat set is evicted under a running schedule.
import { finding, has, outside, queue, ready, release, schedule, skip, sleep, until, worker } from './lib.mjs';

if (release === 'bullmq4') skip('leaves no trace');
const q = queue('cron');
const tick = await schedule(q, 'tenant:42', { every: 400 });
const w = worker(q);
await until(() => w.done >= 1);
await outside.del(q.toKey('repeat'));
await sleep(1000);
const before = w.done;
await ready([finding('scheduler-not-armed', q, tick.schedulerId)], () => w.done >= before + 2, { repair: has.schedulers ? 'safe' : null });
