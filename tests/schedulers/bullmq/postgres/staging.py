"""Real queues of BullMQ on PostgreSQL, for the tests beside this file."""

import psycopg

from tests.support.scenes import Script, node

PRELUDE = """
import { FlowProducer, createPostgresBackend } from 'bullmq6';
import { crashOnNextJob, daily, never, queue, repeatedly, sleep, worker } from '../bullmq-postgres/lib.mjs';
const HOUR = 3600000;
const say = value => console.log(JSON.stringify(value));
const until = async holds => { while (!(await holds())) await sleep(20); };
const boom = async job => { await job.log('sending'); throw new Error('boom'); };
const connection = { connectionString: process.env.DATABASE_URL };
const flows = () => new FlowProducer({ connection }, createPostgresBackend);
const work = async (q, isDone, handler) => {
  const w = worker(q, handler);
  await until(() => isDone(w));
  await w.close();
};
const orders = (await import('node:readline')).createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const order = async () => (await orders.next()).value ?? process.exit();
"""


def stage(url, source):
    """Runs a script to its end, and gives what it last passed to `say`."""
    return node(PRELUDE + source, url)


def application(url, source):
    """One that keeps running. `await order()` waits for a line."""
    return Script(PRELUDE + source, url)


def sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None
