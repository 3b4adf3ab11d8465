// Two like queues for each case: `<case>` is broken for unjam to repair, and `<case>-twin` is left to BullMQ.
// The application's clock is moved by hand, so that days pass at once and both queues see the same times.
// It says "broken", waits for a line on stdin, and then says what each queue ran.
import { once } from 'node:events';
import { dedupe, has, outside, queue, sleep, worker } from './lib.mjs';

const HOUR = 3_600_000, DAY = 24 * HOUR, start = Date.now();
let clock = start;
globalThis.Date = class extends Date {
  static now = () => clock;
  constructor(...parts) { super(...(parts.length ? parts : [clock])); }
  static [Symbol.hasInstance] = value => Object.prototype.toString.call(value) === "[object Date]";
};
process.env.TZ = 'America/New_York';

const hour = (new Date(start).getUTCHours() + 12) % 24;
const cron = { pattern: `9 ${hour} * * *`, tz: 'UTC' }, daily = { every: DAY }, data = { kind: 'sales' };
const SCHEDULES = {
  every: { repeat: daily },
  'every-offset': { repeat: { ...daily, offset: (start + 5 * HOUR) % DAY } },
  'every-start': { repeat: { ...daily, startDate: start - 2 * DAY - 5 * HOUR } },
  'every-limit': { repeat: { ...daily, limit: 5 } },
  'every-ended': { repeat: { ...daily, limit: 3 } },
  'every-unkept': { repeat: daily, opts: { removeOnComplete: true } },
  'every-missed': { repeat: daily, runs: 2 },
  pattern: { repeat: cron },
  'pattern-zone': { repeat: { ...cron, pattern: `9 ${(hour + 9) % 24} * * *`, tz: 'Asia/Tokyo' } },
  'pattern-utc': { repeat: { pattern: cron.pattern, utc: true } },
  'pattern-immediately': { repeat: { ...cron, immediately: true } },
  'pattern-start': { repeat: { ...cron, startDate: start + 3 * DAY } },
  'pattern-end': { repeat: { ...cron, endDate: start + 2 * DAY } },
  'pattern-limit': { repeat: { ...cron, limit: 5 } },
  'pattern-ended': { repeat: { ...cron, limit: 3 } },
  'pattern-ended-unkept': { repeat: { ...cron, limit: 3 }, opts: { removeOnComplete: true } },
  'pattern-limit-unkept': { repeat: { ...cron, limit: 5 }, opts: { removeOnComplete: true } },
  'pattern-missed': { repeat: cron, runs: 1 },
  options: {
    repeat: cron,
    opts: { attempts: 3, backoff: { type: 'exponential', delay: 9 }, priority: 2, lifo: true, keepLogs: 4,
      stackTraceLimit: 2, removeOnComplete: { count: 9 }, removeOnFail: 5 },
  },
  'no-data': { repeat: cron, data: {}, opts: { attempts: 2 } },
  'untested-option': { repeat: cron, opts: { sizeLimit: 1000 } },
  'every-to-pattern': { earlier: daily, repeat: cron },
  'pattern-to-every': { earlier: cron, repeat: daily },
  'changed-last': { repeat: cron, later: { ...cron, pattern: `39 ${hour} * * *` } },
  'booted-last': { repeat: daily, later: daily },
};

const workers = new Map();
async function take(q) {
  if (!workers.has(q)) workers.set(q, worker(q, null, { autorun: false, skipStalledCheck: true }));
  return workers.get(q).getNextJob('token', { block: false });
}

async function nextDue(q) {
  if (await q.getJobCountByTypes('waiting', 'prioritized')) return clock;
  const [, score] = await outside.zrange(q.toKey('delayed'), 0, 0, 'WITHSCORES');
  return score ? Math.max(Math.floor(score / 4096), clock) : Infinity;
}

const inUse = fields => Object.fromEntries(Object.entries(fields ?? {}).filter(([, value]) => value));

// Runs up to `most` jobs that are due by `end`, each at its time.
async function run(q, most, end = start + 30 * DAY) {
  const ran = [];
  for (let due; ran.length < most && (due = await nextDue(q)) <= end; ) {
    clock = due + 1;
    const job = await take(q);
    if (!job) break;
    const { timestamp, delay, repeat, ...opts } = job.opts;
    ran.push({ at: due, id: job.id, name: job.name, data: job.data, opts: inUse(opts), repeat: inUse(repeat) });
    await job.moveToCompleted(null, 'token', false);
  }
  return ran;
}

async function lose(q, state, { hashes = true } = {}) {
  const key = q.toKey(state), ids = await (state === 'wait' ? outside.lrange(key, 0, -1) : outside.zrange(key, 0, -1));
  await outside.del(key, ...(hashes ? ids.map(q.toKey) : []));
}

const scheduleCase = ({ repeat, earlier, later, runs = 9, from = start - 2 * DAY - 7 * HOUR, ...template }) => ({
  async stage(q, isTwin) {
    const register = when => q.upsertJobScheduler('s', when, { name: 'job', data, ...template });
    clock = from - (repeat.pattern && !repeat.immediately ? DAY : 0) - 2 * HOUR;
    if (earlier) await register(earlier);
    clock += 2 * HOUR;
    await register(repeat);
    await run(q, runs, start);
    if (later) (clock = start - 60_000), await register(later), await run(q, 1, start);
    if (isTwin) return run(q, 9, start);
    for (const state of ['delayed', 'wait']) await lose(q, state);
  },
});

const some = q => q.addBulk([{ name: 'a', data }, { name: 'b', opts: { priority: 2 } }, { name: 'c', opts: { delay: DAY } }]);
const keyed = (q, version) => q.add('job', { version }, dedupe({ id: 'k', keepLastIfActive: true }));
const OTHERS = {
  stranded: {
    async stage(q, isTwin) {
      await some(q);
      for (const state of isTwin ? [] : ['wait', 'prioritized', 'delayed']) await lose(q, state, { hashes: false });
    },
  },
  dangling: {
    async stage(q, isTwin) {
      const gone = await q.add('gone', {});
      await some(q);
      await (isTwin ? gone.remove() : outside.del(q.toKey(gone.id)));
    },
  },
  abandoned: {
    async stage(q, isTwin) {
      await some(q);
      if (!isTwin) await outside.del(q.toKey(`${(await take(q)).id}:lock`));
    },
  },
  paused: { stage: async (q, isTwin) => (await some(q), isTwin || q.pause()) },
  ...Object.fromEntries(['blocked', 'blocked-unlisted'].map(name => [name, {
    async stage(q, isTwin) {
      await q.add('job', { version: 1 }, { jobId: 'x', removeOnComplete: { age: 1 } });
      await run(q, 1);
      for (let drops = 0; drops < 3; drops++) await q.add('job', {}, { jobId: 'x' });
      if (name === 'blocked-unlisted') await outside.del(q.toKey('completed'));
      if (isTwin) await q.remove('x');
    },
    afterwards: q => q.add('job', { version: 2 }, { jobId: 'x' }),
  }])),
  ...(has.globalConcurrency && { capped: { stage: async (q, isTwin) => (await some(q), isTwin || q.setGlobalConcurrency(0)) } }),
  ...(has.deduplication && {
    'stale-key': {
      async stage(q, isTwin) {
        await keyed(q, 1);
        const { id } = await take(q);
        await keyed(q, 2);
        await outside.del(q.toKey(`${id}:lock`));
        await (isTwin ? q.remove(id) : outside.del(q.toKey(id), q.toKey('active')));
      },
      afterwards: q => keyed(q, 3),
    },
  }),
};

const schedules = Object.entries(has.schedulers ? SCHEDULES : {}).map(([name, how]) => [name, scheduleCase(how)]);
const pairs = [];
for (const [name, how] of [...schedules, ...Object.entries(OTHERS)]) {
  for (const q of [queue(name), queue(`${name}-twin`)]) {
    clock = start - HOUR;
    await how.stage(q, q.name !== name);
    pairs.push([q, how]);
  }
}
await sleep(1200);
console.log('"broken"');
await once(process.stdin, 'data');

const ran = {};
for (const [q, how] of pairs) {
  clock = start + 60_000;
  await how.afterwards?.(q);
  ran[q.name] = await run(q, 3);
}
console.log(JSON.stringify(ran));
