// Healthy: cds 9 locks the whole batch while one long handler runs, the row of its frequent neighbour too.
import { JOB, NEIGHBOUR, instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds9')
const app = instance()
await app.call('behave', JOB, 'long')
await Promise.all([next('long'), app.boot({ [NEIGHBOUR]: '500ms', [JOB]: '1h', other: '1s' })])
await sleep(4000)
await ready([], undefined, { flags: ['--grace', '2s'] })
