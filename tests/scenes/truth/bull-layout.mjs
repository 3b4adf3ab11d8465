// The BullMQ driver's application and faults, on Bull 3 or 4.
import { outside, queue } from '../bull/lib.mjs';
import { App as BullMQApp, defined, repeatedly } from './bullmq-app.mjs';
import * as bullmq from './bullmq-faults.mjs';
import { startRun } from './protocol.mjs';

export const has = { schedulers: false, legacyRepeat: true, globalConcurrency: false };

// Bull leaves promises rejected when a worker closes or loses a connection.
process.on('unhandledRejection', error => console.error(error?.message));

export class App extends BullMQApp {
  // Bull has no event log, and only a job says what is kept of it.
  constructor(setup) {
    super(Object.assign(setup, { maxEvents: 0 }));
    Object.assign(setup.worker, { removeOnComplete: undefined, removeOnFail: undefined });
  }

  async openQueue(name, { prefix }) {
    return queue(name, { prefix });
  }

  async openWorker(name, handler, { prefix, limiter, concurrency, autorun = true, connection: redis, ...settings }) {
    const worker = await queue(name, defined({ prefix, limiter, redis, settings })).isReady();
    if (autorun) worker.process('*', concurrency, job => handler(Object.assign(job, { queueName: name, attemptsStarted: 1 })));
    return worker;
  }

  repeat({ pattern, tz, every, limit }) {
    return defined(pattern ? { cron: pattern, tz, limit } : { every: every * 1000, limit });
  }

  // A closing worker can take a job and never call the handler. That job is stuck, and no log shows it.
  async handBackActiveJobs() {
    const [active, wait] = ['active', 'wait'].map(state => this.queue.toKey(state));
    for (let id; (id = await outside.rpoplpush(active, wait)); ) await outside.del(`${this.queue.toKey(id)}:lock`);
  }

  waiting() {
    return this.queue.getWaitingCount();
  }
}

const without = (faults, unknown) => Object.fromEntries(Object.entries(faults).filter(([name]) => !unknown.test(name)));
const ONLY_IN_BULLMQ = /itself|unrecoverable|child|says that it was delayed|retries it|concurrency zero|by hand/;
const inQueue = cause => ({ wholeQueue: true, cause });

export const RARE_FAULTS = without(bullmq.RARE_FAULTS, /itself|dropped by a deploy/);
export const FAULTS = {
  ...without(bullmq.FAULTS, ONLY_IN_BULLMQ),
  'throws, and a janitor cleans up': {
    ticksGo: 'removed',
    cause(app, victim) {
      bullmq.FAULTS.throws.cause(app, victim);
      repeatedly(0.2, () => app.queue.clean(0, 'failed'));
    },
  },
  'worker paused': inQueue(app => app.worker.pause(true)),
  'worker loses its fetching connection': inQueue(app => {
    app.worker.bclient.options.retryStrategy = () => 3600_000;
    app.worker.bclient.stream.destroy();
  }),
  'worker lacks the handlers': {
    wholeQueue: true,
    ticksGo: 'failing',
    cause(app) {
      app.worker.handlers = { other: () => {} };
      app.worker.on('failed', job => startRun(job.name, job.id)('failure')); // Bull did start it.
    },
  },
  'queue emptied': inQueue(app => app.withArmedTick(app.setup.schedules[0], () => app.queue.empty())),
  'delayed jobs cleaned': inQueue(app => app.withArmedTick(app.setup.schedules[0], () => app.queue.clean(0, 'delayed'))),
};
