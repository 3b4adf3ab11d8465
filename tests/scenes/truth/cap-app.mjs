// One instance of a real CAP application for cap.mjs, which steers it over IPC. It opens no port.
import { fileURLToPath } from 'node:url';
import { never, sleep, startRun } from './protocol.mjs';

process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
const { default: cds } = await import('@sap/cds');
await cds.plugins;
const csn = await cds.load(fileURLToPath(new URL(process.env.RUN_LOG ? '../cap/lib/model.cds' : 'no-run-log.cds', import.meta.url)));
cds.model = cds.compile.for.nodejs(csn);
const { INSERT, UPDATE, UPSERT, DELETE } = cds.ql;
const RUNS = 'com.sap.developers.ims.PipelineLog', LAST_RUNS = 'com.sap.developers.ims.JobLastRun';

const fail = extra => { throw Object.assign(new Error('upstream answered 503'), extra); };
const BEHAVIOURS = {
  'throws': () => fail(),
  'times out': () => sleep(0.2).then(fail),
  'throws an unrecoverable error': () => fail({ unrecoverable: true }),
  'throws, and its wrapper only logs that': () => fail({ caught: true }),
  'deletes its own row': name => DELETE.from('cds.outbox.Messages').where({ task: name }),
  'hangs': never,
  'killed in mid-run': () => process.kill(process.pid, 'SIGKILL'),
  'frozen in mid-run': () => process.kill(process.pid, 'SIGSTOP'),
  'ends its process with a TypeError': () => undefined.deploymentId,
};
const faults = new Map(), calls = new Map();
let running = 0, draining = false;

// With 'tick' the log's rows join the tick's transaction, and with 'own' each is committed at once.
function runLog({ name: jobName, logIn }) {
  const ID = cds.utils.uuid(), started = new Date();
  const write = query => logIn && (logIn === 'own' ? cds.tx(() => cds.db.run(query())) : query());
  return {
    open: () => write(() => INSERT.into(RUNS).entries({
      ID, pipelineType: 'SCHEDULED_JOB', status: 'RUNNING', startedAt: started.toISOString(), metadata: JSON.stringify({ jobName }),
    })),
    async close(error) {
      const finishedAt = new Date().toISOString(), durationMs = Date.now() - started;
      const last = error ? { lastErrorAt: finishedAt, lastErrorMessage: error.message } : { lastSuccessAt: finishedAt, lastErrorAt: null, lastErrorMessage: null };
      await write(() => UPDATE(RUNS, ID).set({ status: error ? 'FAILED' : 'SUCCESS', errorDetails: error?.message, finishedAt, durationMs }));
      await write(() => UPDATE(LAST_RUNS, { jobName }).set(last));
    },
  };
}

async function run(job) {
  if (draining) await never();
  running++;
  calls.set(job.name, (calls.get(job.name) ?? 0) + 1);
  const end = startRun(job.name), log = runLog(job);
  try {
    await log.open();
    await BEHAVIOURS[faults.get(job.name)]?.(job.name);
    if (job.flaky && calls.get(job.name) % 3 === 0) fail();
    await sleep(job.runtime);
    await log.close();
    end('success');
  } catch (error) {
    end(error.caught || error.unrecoverable ? 'failure' : 'retry');
    await log.close(error);
    if (!error.caught) throw error;
  } finally {
    running--;
  }
}

const commands = {
  async deploy() { await cds.deploy(csn).to(await cds.connect.to('db')); },
  async boot(jobs) {
    await cds.connect.to('db');
    await cds.connect.to('scheduling');
    const cron = await cds.serve('CronService').from(csn);
    for (const job of jobs) cron.on(`cron.${job.name}`, () => run(job));
    for (const { name, logIn, pattern, every } of jobs) {
      if (logIn) await UPSERT.into(LAST_RUNS).entries({ jobName: name });
      await cron.schedule(`cron.${name}`, {}).every(pattern ?? `${every * 1000}ms`).as(name);
    }
    await cds.emit('served', cds.services);
    cds.emit('listening', {});
  },
  cause(name, fault) { faults.set(name, fault); },
  // Lets the running handlers finish and commit, and starts no more.
  async drain() {
    draining = true;
    while (running) await sleep(0.01);
    await sleep(0.1);
  },
};

process.on('message', async ({ id, command, args }) => {
  await commands[command](...args);
  process.send({ id });
});
process.send({ id: 0 });
