// The one run of an ignored repeat is followed by 150 other jobs.
import { finding, queue, ready, release, skip, until, worker } from './lib.mjs';

if (release !== 'bullmq6') skip('6 only');
const q = queue('cron');
const w = worker(q);
await q.add('sweep', {}, { repeat: { every: 500 } });
await q.addBulk(Array.from({ length: 150 }, () => ({ name: 'item', data: {} })));
await until(() => w.done === 151);
await ready([finding('repeat-ignored', q)], undefined, { repair: null });
