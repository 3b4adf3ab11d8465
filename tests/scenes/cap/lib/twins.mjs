// Two like schedules on two instances. One gets $FAULT, and its cause is then taken away.
import { JOB, NEIGHBOUR, instance, next, ready, sleep } from './scene.mjs'

const { CDS, FAULT, EVERY } = process.env
const sweep = CDS === 'cds9' ? {} : { scheduling: { flushInterval: '500ms' } }
const apps = [instance(sweep), instance(sweep), instance(sweep)]
// On 10.0.3 a boot that schedules a task while it ticks can wedge it, so there only the last instance schedules.
for (const app of apps) {
  await app.boot({ [JOB]: EVERY, twin: EVERY, [NEIGHBOUR]: '500ms' }, { onlyHandles: CDS === 'cds10old' && app !== apps.at(-1) })
}

const broken = next(FAULT)
await Promise.all(apps.map(app => app.call('behave', JOB, FAULT)))
const victim = await broken
await sleep(1000) // The rest of its batch ends.
await Promise.all(apps.map(app => app.call('behave', JOB, 'ok')))
if (FAULT === 'hang') await victim.kill()
await sleep(2100)
await ready([])
