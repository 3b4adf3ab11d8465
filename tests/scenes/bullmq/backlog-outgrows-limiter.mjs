// A limiter that was sized for each worker holds for all of them together. Ten jobs arrive for each
// that leaves, so the wait grows without end while workers sit idle.
import { finding, noop, queue, ready, repeatedly, shortDeadline, sleep, worker } from './lib.mjs';

const q = queue('deliveries');
for (let i = 0; i < 3; i++) worker(q, noop, { limiter: { max: 5, duration: 1000 } });
await repeatedly(200, () => q.addBulk(Array.from({ length: 10 }, () => ({ name: 'deliver', data: {} }))));
await sleep(5000);

await ready([finding('backlog-growing', q)], async () => (await q.getWaitingCount()) < 20, { ...shortDeadline, repair: null });
