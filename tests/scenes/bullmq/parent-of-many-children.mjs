// One child of two thousand failed for good; the others are not due yet. Every scan must find it.
import { finding, flows, queue, ready, until, worker } from './lib.mjs';

const [parents, children] = [queue('campaigns'), queue('messages')];
const child = (_, i) => ({ name: 'send', queueName: children.name, opts: i ? { delay: 3600_000 } : {} });
await flows().add({ name: 'report', queueName: parents.name, children: Array.from({ length: 2000 }, child) });
worker(parents);
const w = worker(children, async () => { throw new Error('address refused'); });
await until(() => w.failed === 1);

await ready([finding('parent-never-ready', parents, 'report')], undefined, { allow: ['exhausted-retries'], scans: 4, repair: null });
