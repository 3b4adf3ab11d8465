// cds 8: a restart does not pick up a message that was waiting. It has neither a sweep nor cds.flush().
import { instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds8')
const first = await instance({ outbox: { kind: 'persistent-outbox' } }).boot({})
await first.call('behave', 'sendInvoice', 'hang')
await Promise.all([next('hang', 'sendInvoice'), first.call('queueInvoice')])
await first.kill()
await instance({ outbox: { kind: 'persistent-outbox' } }).boot({})
await sleep(3100)
const expect = [{ kind: 'overdue-task', id: 'sendInvoice', says: 'queue any message' }]
await ready(expect, undefined, { repair: null, never_says: 'sweep|flush' })
