// cds 8: an unrecoverable error ends a message. Once revived, it leaves with the next message for its service.
import { instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds8')
const app = await instance({ outbox: { kind: 'persistent-outbox' } }).boot({})
await app.call('behave', 'sendInvoice', 'unrecoverable')
await Promise.all([next('unrecoverable', 'sendInvoice'), app.call('queueInvoice')])
await app.call('behave', 'sendInvoice', null)
await sleep(1000)

async function leavesWithTheNext() {
  await Promise.all([next('done', 'sendInvoice'), app.call('queueInvoice')])
  await sleep(1000)
  return await app.call('rows') === 0
}
await ready([{ kind: 'dead-letter', id: 'sendInvoice' }], leavesWithTheNext, { repair: 'confirm' })
