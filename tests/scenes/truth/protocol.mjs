// The drivers' side of the truth test's protocol, which docs/development.md describes.
import { createHash, randomUUID } from 'node:crypto';
import { appendFileSync, openSync } from 'node:fs';
import { createInterface } from 'node:readline';

const log = openSync(process.env.TRUTH_LOG, 'a');
const say = value => process.stdout.write(JSON.stringify(value) + '\n');
let draws = 0;

// True for a soak: no faults, and minutes where the test has seconds.
export const realPace = process.env.TRUTH_PACE === 'real';

// True where the library is to be used as it is shipped.
export const asShipped = process.env.TRUTH_SETTINGS === 'default';

// Times are in seconds throughout.
export const now = () => Date.now() / 1000;
export const sleep = seconds => new Promise(resolve => setTimeout(resolve, Math.max(0, seconds * 1000)));
export const never = () => new Promise(() => {});

// Draw everything before the first await: a seed replays only if the draws come in the same order.
const random = () => createHash('sha256').update(`${process.env.TRUTH_SEED} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
export const pick = (...choices) => choices[Math.floor(random() * choices.length)];
// One of the library's options. The first choice is its default.
export const option = (...choices) => (asShipped ? choices[0] : pick(...choices));
export const chance = probability => random() < probability;

// Logs the start of a run, and returns the function that logs its end: 'success', 'retry' or 'failure'.
export function startRun(schedule, id) {
  const run = randomUUID();
  const write = event => appendFileSync(log, JSON.stringify({ at: now(), schedule, run, id, event }) + '\n');
  write('start');
  return write;
}

// Prints the schedules, causes the faults when told to, and exits when stdin closes.
export async function serve(schedules, causeFaults) {
  say({ schedules });
  for await (const line of createInterface({ input: process.stdin })) {
    if (line !== 'break') continue;
    await causeFaults();
    say({ broken: true });
  }
  process.exit(0);
}
