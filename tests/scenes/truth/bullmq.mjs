// The truth test's driver for BullMQ: one queue for each fault, and healthy ones, each with a random set-up.
import { TOP_UP_EVERY } from './bullmq-app.mjs';
import { asShipped, chance, now, option, pick, realPace, serve, sleep } from './protocol.mjs';

const { App, FAULTS, RARE_FAULTS, has } = await import(`./${process.env.LAYOUT ?? 'redis'}-layout.mjs`);

const HEALTHY_QUEUES = 10;
const TINY_EVENT_LIMIT = 10;

const PACE = realPace
  ? {
    cadences: [{ every: 30 }, { every: 60 }, { every: 180 }, { every: 60, pattern: '* * * * *' }, { every: 120, pattern: '*/2 * * * *' }],
    runtimes: [0.1, 2, 8, 0.4, 'long'], backoff: 3000, redeployEvery: [100, 170, 260], downtime: [1, 5, 20],
  }
  : {
    cadences: [{ every: 1.3 }, { every: 1.7 }, { every: 2 }, { every: 1, pattern: '* * * * * *' }, { every: 2, pattern: '*/2 * * * * *' }],
    runtimes: [0, 0, 0.02, 0.15], backoff: 100, redeployEvery: [undefined, undefined, undefined, undefined, 3.1, 5.3], downtime: [0, 0.2],
  };

const retention = () => option(undefined, undefined, true, true, 2, { count: 1000 }, { age: 1 }, { age: 3600 });
const workerRetention = () => option(undefined, undefined, undefined, { count: 0 }, { count: 2 }, { age: 1 }, { age: 3600, count: 1000 });
const removesAtOnce = kept => kept === true || kept?.count === 0;
const removesSoon = kept => kept === 2 || kept?.count === 2 || kept?.age === 1;

function drawSchedule(name) {
  const attempts = option(undefined, undefined, 2, 3), cadence = pick(...PACE.cadences), runtime = pick(...PACE.runtimes);
  return {
    name,
    ...cadence,
    tz: option(undefined, 'UTC', 'Asia/Tokyo'),
    legacy: !has.schedulers || (has.legacyRepeat && chance(0.4)),
    runtime: runtime === 'long' ? cadence.every * 0.45 : runtime,
    flaky: attempts > 1 && chance(0.5),
    expect: chance(0.2),
    opts: {
      attempts,
      backoff: attempts && pick(undefined, { type: 'fixed', delay: PACE.backoff }, { type: 'exponential', delay: PACE.backoff }),
      priority: option(undefined, undefined, 1, 7),
      removeOnComplete: retention(),
      removeOnFail: retention(),
    },
  };
}

// A fault, or a healthy variant, may change what was drawn: its first schedule is the victim.
function drawQueue(number, fault, { prepare, wholeQueue, ...effects } = {}) {
  const setup = {
    name: `queue-${number}`,
    prefix: option('bull', 'bull', 'shop:jobs'),
    maxEvents: option(undefined, undefined, 2000, TINY_EVENT_LIMIT, 1),
    traffic: chance(0.3) ? { priority: option(undefined, 3), removeOnComplete: retention() } : undefined,
    globalConcurrency: has.globalConcurrency ? option(undefined, undefined, undefined, 2) : undefined,
    redeployEvery: pick(...PACE.redeployEvery),
    downtime: pick(...PACE.downtime),
    worker: {
      concurrency: option(1, 1, 2, 5),
      limiter: option(undefined, undefined, { max: 100, duration: 1000 }, { max: 4, duration: 200 }),
      removeOnComplete: workerRetention(),
      removeOnFail: workerRetention(),
    },
    schedules: [...pick('a', 'a', 'a', 'ab', 'ab', 'abc')].map(letter => drawSchedule(`job-${number}${letter}`)),
  };
  prepare?.(setup, setup.schedules[0]);
  return { app: new App(setup), fault, wholeQueue, ...effects };
}

// The schedule is alone in its queue, and its next two ticks are the only ones for about a minute.
const rare = ({ prepare, ...rest } = {}) => ({
  ...rest,
  rare: true,
  prepare(setup, schedule) {
    Object.assign(schedule, { rare: true, every: undefined, pattern: undefined });
    Object.assign(setup, { schedules: [schedule], redeployEvery: undefined });
    prepare?.(setup, schedule);
  },
});

const daily = minute => `${minute} ${(new Date().getUTCHours() + 12) % 24} * * *`;
const notDue = (_, schedule) => Object.assign(schedule, { every: undefined, pattern: daily(0), tz: 'UTC' });

// Healthy queues that look like some fault.
const LOOK_ALIKES = [
  rare(),
  rare(),
  { prepare: notDue },
  {
    prepare: (setup, schedule) => Object.assign(notDue(setup, schedule), { legacy: !has.schedulers }),
    cause: (app, schedule) => app.reschedule(schedule, daily(30)),
  },
  { cause: app => app.pauseFor(1.5) },
  { cause: app => app.redeploy(2) },
  { prepare: (setup, schedule) => Object.assign(setup, { schedules: [Object.assign(schedule, { every: 1, pattern: undefined, runtime: 1.1, flaky: false })] }) },
  has.schedulers && {
    prepare(setup, schedule) {
      setup.redeployEvery = undefined;
      Object.assign(schedule, { legacy: false, limit: 2 });
    },
  },
].filter(Boolean);

// Whether the store would keep no tick, no record and no event to show that this schedule does not succeed.
function leavesNoTrace(queue, schedule, isVictim) {
  const { setup } = queue.app, kept = (opts, option) => opts[option] ?? setup.worker[option];
  // Registering a schedule again drops its tick, if the fault keeps that from starting.
  const isDropped = setup.redeployEvery && queue.redeploysGoOn && (queue.wholeQueue || !isVictim);
  const ticksGo = isDropped ? 'removed' : isVictim && queue.ticksGo;
  const allJobs = [...setup.schedules.map(({ opts }) => opts), ...(setup.traffic ? [setup.traffic] : [])];
  // A boot starts the count of ticks again. The gap before it then looks like a pattern that was changed and changed back.
  const isRenumbered = ticksGo === 'failing' && setup.redeployEvery && queue.redeploysGoOn;
  const keepsSuccesses = !isRenumbered && !removesAtOnce(kept(schedule.opts, 'removeOnComplete'))
    && !allJobs.some(opts => removesSoon(kept(opts, 'removeOnComplete')));
  const keepsFailures = ticksGo === 'failing' && !removesAtOnce(kept(schedule.opts, 'removeOnFail'));
  // On PostgreSQL a dropped tick leaves no event. A starved job's earlier ticks may have gaps, and so show no pattern.
  const isUnlogged = process.env.LAYOUT === 'postgres' && isDropped && !isVictim && schedule.pattern;
  return Boolean(ticksGo) && Boolean(isUnlogged || setup.maxEvents <= TINY_EVENT_LIMIT) && !keepsSuccesses && !keepsFailures;
}

function describe(queue) {
  const { schedules, ...shared } = queue.app.setup;
  return schedules.map((schedule, index) => {
    const fault = index === 0 || queue.wholeQueue ? queue.fault : undefined;
    const { name, every, limit, expect } = schedule;
    return {
      name, every, limit, expect, fault,
      ...queue.app.registered.get(name),
      queue: shared.name,
      leaves_no_trace: leavesNoTrace(queue, schedule, Boolean(fault)),
      setup: { ...schedule, queue: { ...shared, schedules: schedules.length, fault: queue.fault } },
    };
  });
}

const describeTraffic = ({ app: { setup } }) => ({
  name: `traffic in ${setup.name}`, queue: setup.name, since: now(), every: TOP_UP_EVERY, background: true,
});

const plans = Array.from({ length: HEALTHY_QUEUES }, () => []);
if (!realPace) {
  plans.push(...LOOK_ALIKES.map(variant => [undefined, variant]));
  plans.push(...Object.entries(FAULTS).filter(([, fault]) => (fault.applies ?? true) && !(asShipped && fault.keepsLess)));
  plans.push(...Object.entries(RARE_FAULTS).map(([name, fault]) => [`rare tick: ${name}`, rare(fault)]));
}
const queues = plans.map((plan, number) => drawQueue(number, ...plan));

async function cause({ app, fault, redeploysGoOn, cause }) {
  if (fault && !redeploysGoOn) await app.stopRedeploying();
  await cause?.(app, app.setup.schedules[0]);
}

await Promise.all(queues.map(({ app }) => app.start()));
// A rare tick does not wait for the test, so its fault comes by the clock.
for (const queue of queues.filter(queue => queue.rare)) queue.app.beforeSecondTick().then(() => cause(queue));
const busy = queues.filter(({ app }) => app.setup.traffic);
await serve([...queues.flatMap(describe), ...busy.map(describeTraffic)], () => {
  // Some faults wait for their moment. If one takes longer than this, the handlers' log shows it.
  queues.filter(queue => !queue.rare).forEach(cause);
  return sleep(0.5);
});
