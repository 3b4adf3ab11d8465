// The truth test's driver for SAP CAP, on $DATABASE_URL, and with a run log if $RUN_LOG is set.
// An instance runs its jobs in one batch, so besides the faults of single jobs a seed has at most one of the application.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { asShipped, chance, now, pick, realPace, serve, sleep } from './protocol.mjs';

const HEALTHY_JOBS = 4;
const REDEPLOY_EVERY = 200;
const CADENCES = realPace
  ? [{ every: 30 }, { every: 60, pattern: '* * * * *' }, { every: 120, pattern: '*/2 * * * *' }]
  : [{ every: 1 }, { every: 1.5 }, { every: 1, pattern: '* * * * * *' }, { every: 2, pattern: '*/2 * * * * *' }];
const RUNTIMES = realPace ? [0.1, 2, 10] : [0, 0, 0.02];
const hasRunLog = Boolean(process.env.RUN_LOG);

const JOB_FAULTS = ['throws', 'times out', 'throws an unrecoverable error', 'deletes its own row'];
if (hasRunLog) JOB_FAULTS.push('throws, and its wrapper only logs that');

// Of two instances, the one that takes the victim's row is hit, and the other goes on.
const inHandler = fault => (apps, victim) => Promise.all(apps.map(app => app.call('cause', victim.name, fault)));
const APP_FAULTS = {
  'hangs': inHandler('hangs'),
  'killed in mid-run': inHandler('killed in mid-run'),
  'frozen in mid-run': inHandler('frozen in mid-run'),
  'ends its process with a TypeError': inHandler('ends its process with a TypeError'),
  'application stopped': apps => Promise.all(apps.map(app => app.stop())),
};

function database() {
  const url = process.env.DATABASE_URL;
  if (url.startsWith('sqlite:///')) return { kind: 'sqlite', credentials: { url: url.slice(10) }, client: { timeout: 3000 } };
  const { hostname: host, port, username: user, pathname } = new URL(url);
  return { kind: 'postgres', credentials: { host, port, user, database: pathname.slice(1) }, pool: { acquireTimeoutMillis: 10000 } };
}

async function instance() {
  const requires = { db: database(), scheduling: { flushInterval: setup.flushInterval } };
  const child = fork(fileURLToPath(new URL('cap-app.mjs', import.meta.url)), {
    cwd: fileURLToPath(new URL('..', import.meta.url)),
    env: { ...process.env, CDS_CONFIG: JSON.stringify({ requires }) },
    stdio: ['ignore', 2, 2, 'ipc'],
  });
  const replies = [], exited = once(child, 'exit');
  const reply = () => Promise.race([
    new Promise(resolve => replies.push(resolve)),
    exited.then(([status]) => Promise.reject(new Error(`the instance exited with status ${status}`))),
  ]);
  child.on('message', ({ id }) => replies[id]());
  await reply();
  return {
    call(command, ...args) {
      child.send({ id: replies.length, command, args });
      return reply();
    },
    async stop() {
      await this.call('drain');
      child.kill('SIGKILL');
      await exited;
    },
  };
}

async function redeploy() {
  const next = await Promise.all(apps.map(instance));
  await Promise.all(apps.map(app => app.stop()));
  for (const app of next) await app.call('boot', jobs);
  apps = next;
}

const setup = {
  fault: realPace || chance(0.35) ? undefined : pick(...Object.keys(APP_FAULTS)),
  instances: realPace ? 1 : pick(1, 1, 2),
  redeploys: chance(0.4),
  flushInterval: asShipped ? undefined : pick('1h', realPace ? '1min' : '1s'),
  logIn: hasRunLog ? pick('tick', 'own') : undefined,
};
const faults = [setup.fault, ...Array(HEALTHY_JOBS), ...(realPace ? [] : JOB_FAULTS)];
const jobs = faults.map((fault, number) => ({
  name: `job-${number}`,
  fault,
  // cds 10 sets no timer for a first cron tick, so an application needs one job with an interval to get going.
  ...(number === 1 ? CADENCES[0] : pick(...CADENCES)),
  runtime: pick(...RUNTIMES),
  flaky: chance(0.2),
  logIn: setup.logIn,
  // Without a run log, nothing else remembers a deleted row.
  expect: chance(0.2) || (!hasRunLog && fault === 'deletes its own row'),
}));

let apps = await Promise.all(Array.from({ length: setup.instances }, instance));
await apps[0].call('deploy');
for (const app of apps) await app.call('boot', jobs);
if (realPace) (async () => { for (;;) await sleep(REDEPLOY_EVERY).then(redeploy); })();

const schedules = jobs.map(job => {
  const { name, every, fault, expect } = job;
  return { name, every, fault, expect, since: now(), setup: { ...job, application: setup } };
});
await serve(schedules, async () => {
  if (setup.redeploys) await redeploy();
  for (const job of jobs.filter(job => JOB_FAULTS.includes(job.fault))) await inHandler(job.fault)(apps, job);
  await sleep(2); // Each victim gets a run before the application may stop.
  await APP_FAULTS[setup.fault]?.(apps, jobs[0]);
});
