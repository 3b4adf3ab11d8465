// Healthy: cds 9 tries a message twenty times, so one that has failed ten times only waits for its next attempt.
import { instance, next, ready, sleep, useRelease } from './lib/scene.mjs'

useRelease('cds9')
const app = await instance().boot()
await app.call('behave', 'sendInvoice', 'fail')
await Promise.all([next('fail', 'sendInvoice'), app.call('queueInvoice')])
await next('fail', 'sendInvoice')
await sleep(500)
await app.call('haveFailed', 10)
await ready([])
