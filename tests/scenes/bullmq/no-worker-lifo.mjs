// A producer keeps adding last-in-first-out jobs, and there is no worker.
import { finding, queue, ready, repeatedly, worker } from './lib.mjs';

const q = queue('thumbs');
await repeatedly(100, () => q.addBulk(Array.from({ length: 10 }, () => ({ name: 'resize', data: {}, opts: { lifo: true } }))));
await ready([finding('no-worker', q)], undefined, { repair: null });
