// The faults of the recording, made with the real BullMQ. scripts/record_release.py runs this in tests/scenes/bullmq.
import { crashOnNextJob, flows, outside, queue, sleep, until, worker } from './lib.mjs';

Error.stackTraceLimit = 0; // A stack would name the checkout's path.

const DAY = 86_400_000;
const boom = async job => {
  await job.log('asked the server');
  throw new Error(job.data.error ?? 'the server refused the connection');
};

async function work(q, count, handler) {
  const w = worker(q, handler, { prefix: q.opts.prefix });
  await until(() => w.done + w.failed >= count);
  await w.close();
}

async function failures(name, jobName, count, data = {}) {
  const q = queue(name);
  for (let n = 0; n < count; n++) await q.add(jobName, { order: n, note: 'für später', ...data });
  await work(q, count, boom);
  return q;
}

async function dropTick(q, tick) {
  await outside.zrem(q.toKey('delayed'), tick.id);
  await outside.del(q.toKey(tick.id));
}

const cohorts = queue('cohorts');
const addCohort = () => cohorts.add('compute', {}, { jobId: 'cohort-a', removeOnComplete: { age: 1 } });
await addCohort();
await work(cohorts, 1);
for (let n = 0; n < 4; n++) await sleep(600).then(addCohort);

await failures('mail', 'receipt', 2);
await failures('flows', 'import-prices', 1, { error: 'Workflow with id "import-prices" not found' });
await failures('sms', 'send-code', 1);
await failures('push', 'notify', 1);
await failures('letters', 'post', 2);
await failures('webhooks', 'deliver', 2);

const reminders = queue('reminders');
await outside.del(reminders.toKey((await reminders.add('remind', {}, { delay: 30 * DAY })).id));

const sync = queue('sync');
const owner = await sync.add('pull', {}, { deduplication: { id: 'account-7' } });
await outside.del(sync.toKey(owner.id), sync.toKey('wait'));

for (const [name, jobName] of [['video', 'transcode'], ['exports', 'export-orders']]) {
  await queue(name).add(jobName, {});
  await crashOnNextJob(queue(name));
}

const thumbnails = queue('thumbnails');
await thumbnails.pause();
await thumbnails.add('resize', {});
await outside.hdel(thumbnails.toKey('meta'), 'paused');

const labels = queue('labels');
await labels.add('print', {});
await outside.del(labels.toKey('wait'));

const search = queue('search');
await search.add('index', {});
await outside.del(search.toKey('marker'));

await queue('unattended').add('archive', {});

for (const q of [queue('uploads'), queue('invoices', { prefix: 'billing' })]) {
  await q.add('store', {});
  await q.pause();
  await q.add('store', {});
}

await queue('reports').setGlobalConcurrency(0);
await queue('reports').add('render', {});
await queue('refunds', { prefix: 'billing' }).add('refund', {}, { delay: 30 * DAY });

await flows().add({ name: 'total', queueName: 'orders', children: [{ name: 'price', queueName: 'lines' }] });
await work(queue('lines'), 1, boom);

const beats = queue('beats');
await dropTick(beats, await beats.upsertJobScheduler('heartbeat', { pattern: '0 4 * * *', tz: 'UTC' }, { data: { region: 'eu' } }));

const cron = queue('cron');
// Only BullMQ's dialect has names for months.
await cron.upsertJobScheduler('nightly-report', { pattern: '0 3 * JAN-DEC *', tz: 'Europe/Berlin' });
await cron.upsertJobScheduler('poll-feeds', { every: 3_600_000 });
await work(cron, 1);
await cron.upsertJobScheduler('trial-cleanup', { pattern: '0 5 * * *', tz: 'UTC' });

const digests = queue('digests');
await digests.upsertJobScheduler('digest', { pattern: '0 6 * * *', tz: 'UTC' }, { name: 'send-digest', data: { list: 'all' } });
await digests.upsertJobScheduler('digest-v2', { pattern: '30 6 * * *', tz: 'UTC' }, { name: 'send-digest', data: { list: 'all' } });

for (const name of ['sync-stock', 'legacy-cleanup', 'export-feed']) {
  const data = { jobId: `job-${name}`, schedulerOptions: { concurrency: 'forbid', cron: '0 2 * * *' } };
  await queue('medusa-workflows-jobs').upsertJobScheduler(`schedule_job-${name}`, { pattern: '0 2 * * *' }, { name: 'schedule', data });
}

// These start in a month, so nothing is late when the tests load them.
const timers = queue('timers', { prefix: 'billing' });
const later = { pattern: '0 7 * * *', tz: 'UTC', startDate: Date.now() + 30 * DAY };
await dropTick(timers, await timers.upsertJobScheduler('charge-cards', later));
await timers.upsertJobScheduler('send-statements', later);
await timers.upsertJobScheduler('update-rates', later);
