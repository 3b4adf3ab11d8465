// A job names a back-off strategy that its worker does not have. When the handler throws, the worker
// cannot work out the delay and lets go of the job, which stalls and fails with attempts to spare.
// No process died and none was blocked.
import { finding, queue, ready, sleep, worker } from './lib.mjs';

const q = queue('webhooks');
worker(q, async () => { throw new Error('endpoint answered 503'); }, { lockDuration: 300, stalledInterval: 200 });
const job = await q.add('notify', {}, { attempts: 5, backoff: { type: 'capped' } });
for (let i = 0; i < 80 && !(await job.isFailed()); i++) await sleep(100);

await ready([finding('stalled-past-limit', q, job.id, { says: 'capped' })], undefined, { repair: null });
