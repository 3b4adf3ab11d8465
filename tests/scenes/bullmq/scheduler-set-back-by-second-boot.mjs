// On 5.41.9, registering an `every` schedule again points it back at a tick that has finished and is kept.
// The queued tick still runs, and arms no other, since it is no longer the one that the schedule points at.
import { finding, pinned, queue, ready, sleep, until, worker } from './lib.mjs';

const lib = await pinned('bullmq5_41');

const q = queue('heartbeats', { lib });
const w = worker(q, undefined, { lib });
const boot = () => q.upsertJobScheduler('beat', { every: 500 }, { name: 'beat' });
await boot();
await until(() => w.done >= 2);
for (let boots = 0; await q.getJobCountByTypes('delayed', 'waiting', 'active'); boots++) {
  if (boots > 40) throw new Error('the schedule survived');
  await boot();
  await sleep(1130);
}
const before = w.done;

await ready([finding('scheduler-not-armed', q, 'beat', { says: 'set it back.*Upgrade' })], () => w.done >= before + 3, {
  repair: 'safe',
  never_says: 'at every boot',
});
