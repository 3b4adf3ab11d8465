// A schedule with a strategy of its own, whose pattern is no cron.
import { noop, queue, ready, schedule, worker } from './lib.mjs';

const settings = { repeatStrategy: (ms, o) => (o.pattern === 'FREQ=NEVER' && ms > stop ? undefined : ms + 300) };
const stop = Date.now() + 3_600_000;
const q = queue('cron', { settings });
worker(q, noop, { settings });
await schedule(q, 'rrule', { pattern: 'FREQ=NEVER' });
await ready();
