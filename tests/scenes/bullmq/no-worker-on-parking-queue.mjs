// The worker was never deployed. The queue is about car parks, and is no dead-letter queue.
import { finding, queue, ready } from './lib.mjs';

const q = queue('parking-reminders');
await q.addBulk(Array.from({ length: 20 }, () => ({ name: 'send', data: {} })));

await ready([finding('no-worker', q)], undefined, { allow: ['pending-too-long'], repair: null });
