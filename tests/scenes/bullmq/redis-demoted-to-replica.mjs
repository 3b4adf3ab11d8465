// A failover turns the application's Redis into a replica. Its clients stay connected, reads work,
// and every write is refused, so nothing is added and nothing starts.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { finding, onExit, outside, queue, ready, schedule, sleep, until, worker } from './lib.mjs';

const q = queue('thumbnails');
const w = worker(q);
await schedule(q, 'sweep', { every: 500 });
await until(() => w.done >= 2);

const probe = createServer().listen(0, '127.0.0.1');
await once(probe, 'listening');
const { port } = probe.address();
await once(probe.close(), 'close');
const dir = mkdtempSync(join(tmpdir(), 'successor-'));
const successor = spawn('redis-server', ['--bind', '127.0.0.1', '--port', port, '--save', '', '--dir', dir,
  '--repl-diskless-sync-delay', '0'], { stdio: 'ignore' });
process.on('exit', () => (successor.kill('SIGKILL'), rmSync(dir, { recursive: true, force: true })));
process.on('SIGTERM', () => process.exit(1));
await sleep(500);

const own = outside.duplicate({ port });
await outside.config('SET', 'repl-diskless-sync-delay', '0');
await own.replicaof('127.0.0.1', outside.options.port);
await until(async () => /master_link_status:up/.test(await own.info('replication')));
await own.replicaof('NO', 'ONE');
await outside.replicaof('127.0.0.1', port);
await until(async () => /master_link_status:up/.test(await outside.info('replication')));
await until(() => q.add('resize', {}).then(() => false, error => /READONLY/.test(error.message)));
onExit(() => own.disconnect());
const before = w.done;

await ready([finding('writes-refused')], () => w.done > before, { allow: ['pending-too-long'], repair: null });
