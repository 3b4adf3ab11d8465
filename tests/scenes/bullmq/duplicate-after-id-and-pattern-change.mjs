// A schedule was renamed and retimed, and the old one stayed.
import { daily, finding, has, queue, ready, schedule, skip, worker } from './lib.mjs';

if (!has.schedulers) skip('no job schedulers');
const q = queue('cron');
worker(q);
await schedule(q, 'digest', daily(0), { name: 'send-digest', data: { list: 'all' } });
await schedule(q, 'digest-v2', daily(30), { name: 'send-digest', data: { list: 'all' } });
await ready([finding('duplicate-scheduler', q)], undefined, { repair: null });
