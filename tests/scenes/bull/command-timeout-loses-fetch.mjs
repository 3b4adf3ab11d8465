// The worker's commandTimeout is shorter than its wait for jobs. It gives up on each fetch, which Redis still serves:
// the job moves to `active` with nobody to start it, stalls, and is failed without having reached a handler.
import { QUICK_STALLS, finding, queue, ready, sleep, until, worker } from './lib.mjs';

const q = queue('invoices');
let starts = 0;
const settings = { ...QUICK_STALLS.settings, maxStalledCount: 0 };
worker(q, { '*': async () => starts++ }, { redis: { commandTimeout: 500 }, settings });
await sleep(1500); // Bull 3 swallows the error, so nothing shows when the first fetch has been given up.
const job = await q.add('send', {});
await until(() => job.isFailed());
if (starts) throw new Error('the handler ran');

await ready({
  expect: [{ ...finding('stalled-past-limit', q, job.id), says: 'never started.*commandTimeout' }],
  never_says: 'half run|event loop|process dies',
});
