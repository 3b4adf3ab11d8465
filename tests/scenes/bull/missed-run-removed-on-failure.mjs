// A job runs twice a day. Its second run fails and removes itself, so only the gap among its successes shows it.
import { finding, queue, ready, sleep, until, worker } from './lib.mjs';

if (new Date().getUTCSeconds() > 50) await sleep(10_000);
const first = new Date(Date.now() + 2000), seconds = first.getUTCSeconds();
const cron = `${seconds},${seconds + 3} ${first.getUTCMinutes()} ${first.getUTCHours()} * * *`;
const q = queue('billing');
let starts = 0;
const w = worker(q, {
  async payout() {
    if (++starts === 2) throw new Error('the bank is closed');
  },
});
await q.add('payout', {}, { repeat: { cron, tz: 'UTC' }, removeOnFail: true });
await until(() => starts === 2);

await ready({
  expect: [finding('missed-run', q, 'payout')],
  flags: ['--grace', '1s', '--deadline', '2s'],
  repair: 'confirm',
  once: true,
  recovered: () => w.done.length === 2,
});
