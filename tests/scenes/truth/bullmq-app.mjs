// One queue of a real application: its schedules, its worker, other traffic and redeploys.
import { bullmq, outside, queue, worker } from '../bullmq/lib.mjs';
import { never, now, sleep, startRun } from './protocol.mjs';

export const defined = object => Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));
const PUT_BACK = ['DelayedError', 'WaitingError', 'WaitingChildrenError'];

export const TOP_UP_EVERY = 0.5;

// Jobs that belong to no schedule. Routine traffic is logged, since a queue is not healthy while that waits.
const OTHER_JOBS = {
  async traffic(job) {
    const end = startRun(`traffic in ${job.queueName}`);
    await sleep(0.005);
    end('success');
  },
  flood: () => sleep(0.2),
  hog: never,
};

export function repeatedly(seconds, action) {
  (async () => {
    for (;;) await sleep(seconds).then(action).catch(error => console.error(error.message));
  })();
}

export class App {
  // By schedule name: what its handler does instead of its work; when it was registered and is due.
  behaviours = new Map();
  registered = new Map();
  #deploys = Promise.resolve();
  #redeploying = true;

  constructor(setup) {
    this.setup = setup;
  }

  async start() {
    const { name, prefix, maxEvents, globalConcurrency, traffic, redeployEvery, downtime, schedules } = this.setup;
    this.queue = await this.openQueue(name, { prefix, ...(maxEvents && { streams: { events: { maxLen: maxEvents } } }) });
    if (globalConcurrency) await this.queue.setGlobalConcurrency(globalConcurrency);
    await this.startWorker();
    for (const schedule of schedules) {
      const due = schedule.rare ? this.#chooseRareTicks(schedule) : [];
      await this.#register(schedule);
      this.registered.set(schedule.name, { since: now(), due });
    }
    if (traffic) this.keepWaiting(1, 'traffic', defined(traffic));
    if (redeployEvery) repeatedly(redeployEvery, () => this.#redeploying && this.redeploy(downtime));
  }

  #chooseRareTicks(schedule) {
    const first = Math.ceil(now()) + 2;
    this.secondTick = first + 3;
    schedule.pattern = `${first % 60},${this.secondTick % 60} * * * * *`;
    return [0, 60, 120, 180, 240].flatMap(later => [first + later, this.secondTick + later]);
  }

  beforeSecondTick() {
    return sleep(this.secondTick - 1 - now());
  }

  repeat({ pattern, tz, every, limit }) {
    return defined(pattern ? { pattern, tz, limit } : { every: every * 1000, limit });
  }

  #register(schedule) {
    const { name, legacy } = schedule, opts = defined(schedule.opts), repeat = this.repeat(schedule);
    return legacy ? this.queue.add(name, {}, { ...opts, repeat }) : this.queue.upsertJobScheduler(name, repeat, { name, opts });
  }

  async registerAll() {
    for (const schedule of this.setup.schedules) await this.#register(schedule);
  }

  unregister(schedule) {
    const { name, legacy } = schedule;
    return legacy ? this.queue.removeRepeatable(name, this.repeat(schedule)) : this.queue.removeJobScheduler(name);
  }

  reschedule(schedule, pattern) {
    return this.#inTurn(async () => {
      if (schedule.legacy) await this.unregister(schedule);
      await this.#register(Object.assign(schedule, { pattern }));
    });
  }

  async startWorker({ name = this.setup.name, ...changes } = {}) {
    const options = defined({ prefix: this.setup.prefix, ...this.setup.worker, ...changes });
    this.worker = await this.openWorker(name, (job, token) => this.#handle(job, token), options);
  }

  async openQueue(name, options) {
    return queue(name, options);
  }

  async openWorker(name, handler, options) {
    const opened = worker({ name }, handler, options);
    await opened.waitUntilReady();
    return opened;
  }

  waiting() {
    return this.queue.getJobCountByTypes('wait', 'paused', 'prioritized');
  }

  redeploy(downtime = 0, changes = {}) {
    return this.#inTurn(async () => {
      await this.worker.close();
      await this.handBackActiveJobs();
      await sleep(downtime);
      await this.registerAll();
      await this.startWorker(changes);
    });
  }

  // A closing worker of 4 or 5.13 can take a job and never call the handler. That job is stuck, and no log shows it.
  async handBackActiveJobs() {
    for (const job of await this.queue.getActive()) {
      const lock = job && `${this.queue.toKey(job.id)}:lock`;
      // BullMQ 4 locks a job in a second step, which a closing worker may not take.
      if (job && !job.processedOn) await outside.set(lock, 'handed back', 'PX', 5000, 'NX');
      const token = job && await outside.get(lock);
      // The lock can expire between the two calls.
      if (token) await job.moveToDelayed(Date.now(), token).catch(error => { if (!/Missing lock/.test(error)) throw error; });
    }
  }

  #inTurn(deploy) {
    return (this.#deploys = this.#deploys.then(deploy));
  }

  stopRedeploying() {
    this.#redeploying = false;
    return this.#deploys;
  }

  async pauseFor(seconds) {
    await this.queue.pause();
    await sleep(seconds);
    await this.queue.resume();
  }

  // Adds jobs of that name whenever fewer than `count` jobs wait.
  async keepWaiting(count, name, opts = {}) {
    const topUp = async () => {
      const missing = count - (await this.waiting());
      if (missing > 0) await this.addMany(missing, name, opts);
    };
    repeatedly(TOP_UP_EVERY, topUp);
    await topUp();
  }

  addMany(count, name, opts = {}) {
    return this.queue.addBulk(Array.from({ length: count }, () => ({ name, data: {}, opts })));
  }

  // Calls `action` with the schedule's next tick, at a moment when that is not about to run.
  async withArmedTick(schedule, action) {
    for (;; await sleep(0.05)) {
      const ticks = (await this.queue.getDelayed()).filter(job => job?.name === schedule.name && !job.processedOn);
      const tick = ticks.find(job => job.timestamp + job.delay > Date.now() + 200);
      // On a busy machine it may have started all the same, which BullMQ answers with an error.
      if (tick && await action(tick).then(() => true, () => false)) return;
    }
  }

  async #handle(job, token) {
    const schedule = this.setup.schedules.find(({ name }) => name === job.name);
    if (!schedule) return OTHER_JOBS[job.name]?.(job);
    // BullMQ 4 counts an attempt when it starts, and later releases when it ends.
    const attempt = job.attemptsStarted === undefined ? job.attemptsMade : job.attemptsMade + 1;
    const end = startRun(schedule.name, job.id);
    try {
      await this.behaviours.get(schedule.name)?.(job, token);
      if (schedule.flaky && attempt === 1) throw new Error('connection reset');
      await sleep(schedule.runtime);
      end('success');
    } catch (error) {
      const isPutBack = PUT_BACK.includes(error.name) || error.message === bullmq.Worker.RateLimitError().message;
      const hasAttemptsLeft = attempt < schedule.opts.attempts && !(error instanceof bullmq.UnrecoverableError);
      end(isPutBack || hasAttemptsLeft ? 'retry' : 'failure');
      throw error;
    }
  }
}
