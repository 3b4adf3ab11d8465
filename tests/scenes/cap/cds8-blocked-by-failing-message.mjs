// cds 8: while the oldest message keeps failing, none behind it is sent. The application is up.
import { instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds8')
const app = await instance({ outbox: { kind: 'persistent-outbox' } }).boot({})
await app.call('behave', 'sendInvoice', 'fail')
await Promise.all([next('fail', 'sendInvoice'), app.call('queueInvoice')])
for (let n = 0; n < 3; n++) await app.call('queueInvoice')
await sleep(4100)
const expect = [{ kind: 'overdue-task', id: 'sendInvoice', says: 'failed attempts?: .*503' }]
await ready(expect, undefined, { repair: null, flags: ['--grace', '4s'], never_says: 'is down|sweep|flush' })
