// A stranded job whose custom id ends in a word that BullMQ also uses.
import { finding, outside, queue, ready, worker } from './lib.mjs';

const q = queue('hooks');
const job = await q.add('notify', {}, { jobId: 'payment:981:failed' });
await outside.del(q.toKey('wait'));
const w = worker(q);
await ready([finding('stranded-job', q, job.id)], () => w.done === 1, { repair: 'confirm' });
