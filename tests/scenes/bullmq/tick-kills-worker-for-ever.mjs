// A scheduled run kills its process, a supervisor restarts it, and the same run is taken again.
// Ticks are exempt from maxStalledCount, so it never fails and never finishes.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { daily, finding, has, onExit, outside, queue, ready, schedule, skip, sleep } from './lib.mjs';

if (!has.schedulers) skip('legacy ticks fail at maxStalledCount');

const q = queue('reports');
const tick = await schedule(q, 'rollup', { ...daily(), immediately: true });
const source = `
  const { worker } = await import(${JSON.stringify(new URL('./lib.mjs', import.meta.url).href)});
  process.stdin.on('end', () => process.exit()).resume();
  worker({ name: 'reports' }, () => new Promise(() => setTimeout(() => process.exit(1), 600)),
    { lockDuration: 500, stalledInterval: 200 });`;
let child;
onExit(() => child.kill('SIGKILL'));
(async () => {
  for (;;) {
    child = spawn(process.execPath, ['--input-type=module', '-e', source], { stdio: ['pipe', 'ignore', 'inherit'] });
    await once(child, 'exit');
  }
})();
while ((await outside.hget(q.toKey(tick.id), 'stc')) < 4) await sleep(100);

await ready([finding('stall-loop', q, tick.schedulerId)], () => tick.isCompleted(), { flags: [], scans: 3, repair: null });
