// The delayed set is evicted under plain jobs.
import { finding, outside, queue, ready, worker } from './lib.mjs';

const q = queue('mail');
const job = await q.add('remind', {}, { delay: 500, jobId: 'user:7:remind' });
await outside.del(q.toKey('delayed'));
const w = worker(q);
await ready([finding('stranded-job', q, job.id)], () => w.done === 1, { repair: 'confirm' });
