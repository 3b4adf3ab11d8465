// A dead worker's job takes the only global slot.
import { crashOnNextJob, finding, has, noop, queue, ready, skip, worker } from './lib.mjs';

if (!has.globalConcurrency) skip('no global concurrency');
const q = queue('mail');
await q.setGlobalConcurrency(1);
const job = await q.add('send', {});
await crashOnNextJob(q);
await q.add('send', {});
const w = worker(q, noop, { skipStalledCheck: true });
await ready([finding('abandoned-active', q, job.id), finding('pending-too-long', q)], () => w.done === 2, { repair: 'confirm' });
