// A job runs twice a day, and a deployment spans its second time. The boot registers it again, which drops that tick.
import { finding, queue, ready, sleep, until, worker } from './lib.mjs';

const q = await queue('billing');
if (new Date().getUTCSeconds() > 50) await sleep(10_000);
const first = new Date(Date.now() + 2000), seconds = first.getUTCSeconds();
const repeat = { pattern: `${seconds},${seconds + 4} ${first.getUTCMinutes()} ${first.getUTCHours()} * * *`, tz: 'UTC' };
await q.upsertJobScheduler('payout', repeat);
const old = worker(q);
await until(() => old.done);
await old.close();
await sleep(first.getTime() + 5000 - Date.now());
await q.upsertJobScheduler('payout', repeat);
const w = worker(q);

await ready([finding('missed-run', q, 'payout')], {
  flags: ['--grace', '1s', '--deadline', '2s'],
  repair: 'confirm',
  once: true,
  recovered: () => w.done === 1,
});
