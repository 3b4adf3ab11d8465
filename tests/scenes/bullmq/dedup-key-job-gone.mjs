// The owner of a deduplication key was deleted from outside.
import { dedupe, finding, has, outside, queue, ready, repeatedly, skip, sleep, worker } from './lib.mjs';

if (!has.deduplication) skip('no deduplication');
const q = queue('sync');
const add = () => q.add('pull', {}, dedupe({ id: 'acct:7' }));
const job = await add();
await outside.del(q.toKey(job.id), q.toKey('wait'));
const w = worker(q);
await repeatedly(250, add);
await sleep(600);
await ready(w.done ? [] : [finding('stale-dedup-key', q, job.id)], () => w.done > 0, { repair: 'safe' });
