// A delayed job's hash is gone.
import { finding, outside, queue, ready, worker } from './lib.mjs';

const q = queue('mail');
const job = await q.add('remind', {}, { delay: 3_600_000 });
await q.add('remind', {}, { delay: 3_600_000 });
await outside.del(q.toKey(job.id));
worker(q);
await ready([finding('dangling-reference', q, job.id)], async () => (await q.getDelayedCount()) === 1, { repair: 'safe' });
