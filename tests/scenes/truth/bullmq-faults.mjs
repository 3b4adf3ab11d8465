// Ways to stop a BullMQ schedule. Many match no rule of unjam's on purpose.
//
//   cause(app, victim)      makes it happen
//   prepare(setup, victim)  changes the random set-up to one in which it can
//   wholeQueue              every schedule of the queue is a victim
//   redeploysGoOn           the queue's routine redeploys would not cure it, and continue
//   ticksGo                 no tick stays behind as evidence: they go by 'failing', or are 'removed'
//   keepsLess               it is another fault again, with less kept than the library keeps by default
//   applies                 false if this release lacks the feature
import { bullmq, connection, flows, has, outside } from '../bullmq/lib.mjs';
import { repeatedly } from './bullmq-app.mjs';
import { never, now, pick, sleep } from './protocol.mjs';

const HOUR_MS = 3600_000;
const QUICK_STALLS = { lockDuration: 1500, stalledInterval: 500 };

const fail = () => { throw new Error('upstream answered 503'); };
const inHandler = (behaviour, more) => ({
  redeploysGoOn: true,
  cause: (app, victim) => app.behaviours.set(victim.name, (job, token) => behaviour(job, token, app)),
  ...more,
});
const inQueue = (cause, more) => ({ wholeQueue: true, cause, ...more });

const delaysItself = ms => inHandler(async (job, token) => {
  await job.moveToDelayed(Date.now() + ms, token);
  throw new bullmq.DelayedError();
});

// The failures are gone at once, and in half of the cases so is everything else.
function keepLittle(setup, victim) {
  victim.opts.removeOnFail = true;
  Object.assign(setup, { maxEvents: pick(1, 10), traffic: { removeOnComplete: true } });
  victim.opts.removeOnComplete = pick(true, false);
}

const throws = inHandler(fail, { ticksGo: 'failing' });
const longBackOff = inHandler(fail, {
  prepare: (_, victim) => Object.assign(Object.assign(victim, { flaky: false }).opts, { attempts: 5, backoff: { type: 'fixed', delay: HOUR_MS } }),
});

export const FAULTS = {
  'throws': throws,
  'throws, and no failure is kept': { ...throws, keepsLess: true, prepare: (_, victim) => (victim.opts.removeOnFail = true) },
  'throws, and next to nothing is kept': { ...throws, keepsLess: true, prepare: keepLittle },
  'throws an unrecoverable error': inHandler(() => { throw new bullmq.UnrecoverableError('bad key'); }, { ticksGo: 'failing' }),
  'times out': inHandler(() => sleep(0.8).then(fail), { ticksGo: 'failing' }),
  'throws, with a long back-off': longBackOff,
  'throws, with endless attempts': inHandler(fail, {
    prepare: (_, victim) => Object.assign(victim.opts, { attempts: 10000, backoff: { type: 'fixed', delay: 300 } }),
  }),
  'throws, with an unknown back-off type': inHandler(fail, {
    ticksGo: 'on', // Each stays active until its lock runs out, like one that hangs with slots to spare.
    redeploysGoOn: false,
    prepare(setup, victim) {
      Object.assign(Object.assign(victim, { flaky: false }).opts, { attempts: 3, backoff: { type: 'jitter' } });
      Object.assign(setup.worker, pick({}, QUICK_STALLS));
    },
  }),
  'throws, and a janitor cleans up': {
    ticksGo: 'removed',
    cause(app, victim) {
      app.behaviours.set(victim.name, fail);
      repeatedly(0.2, () => app.queue.clean(0, 100, 'failed'));
    },
  },
  'throws, and a janitor retries it': {
    prepare: (_, victim) => (victim.opts.removeOnFail = false),
    cause(app, victim) {
      app.behaviours.set(victim.name, fail);
      repeatedly(0.3, () => app.queue.retryJobs());
    },
  },
  'hangs': inHandler(never, { redeploysGoOn: false }),
  'hangs, and no run is kept': inHandler(never, {
    keepsLess: true,
    redeploysGoOn: false,
    prepare(setup, victim) {
      victim.opts.removeOnComplete = true;
      setup.worker.concurrency = 1; // More would be slots to spare.
    },
  }),
  'hangs, with slots to spare': inHandler(never, {
    ticksGo: 'on', // With no success kept, nothing tells these from long runs that overlap by design.
    redeploysGoOn: false,
    prepare: setup => Object.assign(setup, { globalConcurrency: undefined, worker: { ...setup.worker, concurrency: 200 } }),
  }),
  'delays itself again and again': delaysItself(400),
  'delays itself by an hour': delaysItself(HOUR_MS),
  'moves itself back to wait': inHandler(async (job, token) => {
    await sleep(0.1);
    await job.moveToWait(token);
    throw new bullmq.WaitingError();
  }, { applies: 'WaitingError' in bullmq }),
  'rate-limits itself': inHandler(async (_job, _token, app) => {
    await app.worker.rateLimit(500);
    throw bullmq.Worker.RateLimitError();
  }, { prepare: setup => (setup.worker.limiter = { max: 100, duration: 1000 }) }),
  'waits for a child that nobody runs': inHandler(async (job, token, app) => {
    const { name, prefix } = app.setup;
    app.flows ??= flows();
    const opts = { parent: { id: job.id, queue: `${prefix}:${name}` } };
    await app.flows.add({ name: 'step', queueName: `${name}-steps`, prefix, opts });
    await job.moveToWaitingChildren(token);
    throw new bullmq.WaitingChildrenError();
  }),
  'says that it was delayed, and stalls': inHandler(() => { throw new bullmq.DelayedError(); }, {
    redeploysGoOn: false,
    prepare: setup => Object.assign(setup.worker, QUICK_STALLS, { maxStalledCount: 1000 }),
  }),

  'worker gone': inQueue(app => app.worker.close()),
  'worker gone in mid-run': inQueue((app, victim) => new Promise(resolve => {
    app.behaviours.set(victim.name, () => (resolve(app.worker.close(true)), never()));
  })),
  'worker paused': inQueue(app => app.worker.pause()),
  'worker never started': inQueue(app => app.redeploy(0, { autorun: false })),
  'worker under another prefix': inQueue(app => app.redeploy(0, { prefix: 'staging' })),
  'worker on another database': inQueue(app => app.redeploy(0, { connection: { ...connection, db: 1 } })),
  'worker on a misspelt queue': inQueue(app => app.redeploy(0, { name: `${app.setup.name}s` })),
  'boots again and again, and never works': inQueue(async app => {
    await app.worker.close();
    repeatedly(0.6, () => app.registerAll());
  }, { ticksGo: 'removed' }),

  'queue paused': inQueue(app => app.queue.pause(), { redeploysGoOn: true }),
  'concurrency zero': inQueue(app => app.queue.setGlobalConcurrency(0), { applies: has.globalConcurrency }),
  'limiter of one job an hour': inQueue(app => app.redeploy(0.3, { limiter: { max: 1, duration: HOUR_MS } }), {
    prepare: setup => (setup.worker.limiter = undefined),
  }),
  'other jobs hang in every slot': inQueue(app => app.addMany(app.setup.worker.concurrency, 'hog')),
  'behind a backlog': inQueue(app => app.addMany(app.setup.worker.concurrency * 600, 'flood')),
  'overtaken by higher priorities': inQueue(app => app.keepWaiting(60, 'flood', { priority: 1 }), {
    prepare: setup => setup.schedules.forEach(schedule => (schedule.opts.priority = 9)),
  }),
  'overtaken by last-in-first-out jobs': inQueue(async app => {
    const add = () => app.addMany(app.setup.worker.concurrency * 4, 'flood', { lifo: true });
    repeatedly(0.25, add);
    await add();
  }),

  'tick evicted': { cause: (app, victim) => app.withArmedTick(victim, tick => outside.del(app.queue.toKey(tick.id))) },
  'tick unlisted': { cause: (app, victim) => app.withArmedTick(victim, tick => outside.zrem(app.queue.toKey('delayed'), tick.id)) },
  'tick put off by hand': { cause: (app, victim) => app.withArmedTick(victim, tick => tick.changeDelay(HOUR_MS)) },
  'schedule removed by a deploy': {
    prepare: (_, victim) => (victim.expect = true),
    cause: (app, victim) => app.withArmedTick(victim, () => app.unregister(victim)),
  },
};

// For a schedule that is due only now and then, like a daily one. Each is caused just before a tick.
export const RARE_FAULTS = {
  'dropped by a deploy': {
    ticksGo: 'removed',
    prepare: (_, victim) => (victim.legacy = !has.schedulers),
    cause: app => app.redeploy(app.secondTick + 0.8 - now()),
  },
  'throws': throws,
  'throws, with a long back-off': longBackOff,
  'delays itself by an hour': delaysItself(HOUR_MS),
};
