// An upstream 429 stops a queue that also has a global rate limit, for ten minutes.
import { bullmq, queue, ready, skip, until, worker } from './lib.mjs';

const q = queue('api');
if (!q.setGlobalRateLimit) skip('no global rate limit');
await q.setGlobalRateLimit(100, 1000);
let calls = 0;
worker(q, async () => {
  calls++;
  await q.rateLimit(600_000);
  throw bullmq.Worker.RateLimitError();
});
for (let i = 0; i < 3; i++) await q.add('call', {});
await until(() => calls === 1);
await ready();
if (calls !== 1) throw new Error('not limited');
