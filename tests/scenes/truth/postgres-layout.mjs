// The BullMQ driver's application and faults, on PostgreSQL.
import { Queue, Worker, createPostgresBackend } from 'bullmq6';
import pg from 'pg';
import { queue } from '../bullmq-postgres/lib.mjs';
import { App as BullMQApp } from './bullmq-app.mjs';
import * as bullmq from './bullmq-faults.mjs';

export { has } from '../bullmq/lib.mjs';
export { RARE_FAULTS } from './bullmq-faults.mjs';

const log = error => console.error(error.message);
const connectionString = process.env.DATABASE_URL;
await (await queue('queue-0')).close(); // It makes the tables.
const pool = new pg.Pool({ connectionString, max: 10, options: '-c search_path=bullmq' });

export class App extends BullMQApp {
  async openQueue(name, options) {
    return new Queue(name, { ...options, connection: pool }, createPostgresBackend).on('error', log);
  }

  async openWorker(name, handler, options) {
    const connection = { connectionString, max: 2 };
    const worker = new Worker(name, handler, { ...options, connection }, createPostgresBackend).on('error', log);
    await worker.waitUntilReady();
    return worker;
  }

  async handBackActiveJobs() {}
}

const deleting = (app, tick) => pool.query('DELETE FROM job WHERE queue = $1 AND id = $2', [app.setup.name, tick.id]);
const ONLY_ON_REDIS = /another prefix|another database|evicted|unlisted|child/;

export const FAULTS = {
  ...Object.fromEntries(Object.entries(bullmq.FAULTS).filter(([name]) => !ONLY_ON_REDIS.test(name))),
  'tick deleted': { cause: (app, victim) => app.withArmedTick(victim, tick => deleting(app, tick)) },
  'throws an error that cannot be stored': {
    cause: (app, victim) => app.behaviours.set(victim.name, () => { throw new Error('NUL \0'); }),
  },
};
