// A schedule's definition is evicted; its queued tick will arm no other.
import { daily, finding, has, outside, queue, ready, schedule, skip, worker } from './lib.mjs';

if (!has.schedulers) skip('no job schedulers');
const q = queue('cron');
await schedule(q, 'nightly', daily(), { data: { a: 1 } });
await outside.del(q.toKey('repeat:nightly'));
worker(q);
await ready([finding('scheduler-not-armed', q, 'nightly')], undefined, { repair: null });
