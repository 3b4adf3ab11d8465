// cds 9: an unrecoverable error ends a schedule. The cause is gone by `ready`.
import { JOB, instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds9')
const app = await instance().boot()
await Promise.all([next('unrecoverable'), app.call('behave', JOB, 'unrecoverable')])
await app.call('behave', JOB, 'ok')
await sleep(3100)
await ready([{ kind: 'dead-letter', id: JOB, says: '20 attempts' }], undefined, { repair: 'confirm' })
