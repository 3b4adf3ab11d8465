// Jobs without a priority go before every job with one. On a queue that is never empty, the job
// marked most urgent is overtaken for ever by younger ones.
import { finding, keepBacklog, queue, ready, shortDeadline, sleep, until, worker } from './lib.mjs';

const q = queue('accounts');
await keepBacklog(q, 20);
const w = worker(q, () => sleep(50));
const urgent = await q.add('close-account', {}, { priority: 1 });
await until(() => w.done > 30);

await ready([finding('starved-job', q, urgent.id)], () => urgent.isCompleted(), { ...shortDeadline, repair: null });
