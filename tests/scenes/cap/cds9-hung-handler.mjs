// cds 9: a handler hangs, and holds the locks of its whole batch. Its neighbour is a victim, and must not be blamed.
import { JOB, NEIGHBOUR, instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds9')
const app = await instance().boot()
await Promise.all([next('hang'), app.call('behave', JOB, 'hang')])
await sleep(3100)
const expect = [{ kind: 'outbox-wedge', id: JOB }, { kind: 'overdue-task', id: NEIGHBOUR, says: `behind ${JOB}` }]
await ready(expect, undefined, { repair: null, never_says: 'application is down|sweep' })
