// Every attempt of every tick throws. With ten attempts and a long back-off, the first final failure is hours away.
import { finding, queue, ready, schedule, shortDeadline, until, worker } from './lib.mjs';

const q = queue('feeds');
await schedule(q, 'poll', { every: 1000 }, { opts: { attempts: 10, backoff: { type: 'exponential', delay: 60_000 } } });
const w = worker(q, async () => { throw new Error('upstream answered 503'); });
await until(() => w.failed >= 2);

await ready([finding('*', q, 'poll', { says: '503' })], undefined, { ...shortDeadline, repair: null });
