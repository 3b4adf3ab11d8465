// No finished job is kept, so no usual run time is known and the hang is within its hour. The other schedule has stopped.
import { finding, never, queue, ready, schedule, shortDeadline, until, worker } from './lib.mjs';

const q = queue('sync');
for (const name of ['pull', 'push']) await schedule(q, name, { every: 500 }, { opts: { removeOnComplete: true } });
let pulls = 0;
worker(q, async job => job.name === 'pull' && ++pulls > 2 && never());
await until(() => pulls > 2);

const allow = ['stuck-active', 'missed-run', 'pending-too-long'];
await ready([finding('*', q, 'push')], undefined, { ...shortDeadline, allow, repair: null });
