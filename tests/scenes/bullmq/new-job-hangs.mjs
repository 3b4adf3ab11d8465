// A new job has succeeded twice, in milliseconds. Its third run has hung for ten minutes, and holds up its neighbour.
import { finding, never, outside, queue, ready, schedule, until, worker } from './lib.mjs';

const q = queue('billing');
for (const name of ['invoices', 'digest']) await schedule(q, name, { every: 500 });
let runs = 0;
worker(q, async job => job.name === 'invoices' && ++runs > 2 && never());
await until(() => runs > 2);
const [hung] = await q.getActive();
await outside.hincrby(q.toKey(hung.id), 'processedOn', -600_000); // Stands in for waiting.

await ready([finding('stuck-active', q, 'invoices', { severity: 'critical', says: 'restart' })], undefined, {
  flags: ['--grace', '2s'],
  repair: null,
  allow: ['pending-too-long'],
});
