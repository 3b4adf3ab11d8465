// cds 10.0.3: a daily job is killed in mid-run. The next boot moves its row to the next night and leaves the claim.
import { JOB, NEIGHBOUR, instance, next, ready, ticks, useRelease } from './lib/scene.mjs'

useRelease('cds10old')
const first = instance()
await first.call('behave', JOB, 'hangAtOnce')
await Promise.all([next('hangAtOnce'), first.boot({ [JOB]: '1d' })])
await first.kill()
const daily = `0 ${(new Date().getHours() + 12) % 24} * * *`
const app = await instance().boot({ [JOB]: daily, [NEIGHBOUR]: '500ms' })
await ticks(NEIGHBOUR)

// The night comes, and the real framework either runs the job or does not.
async function runsWhenDue() {
  const ran = Promise.race([next('done').then(() => true), ticks(NEIGHBOUR).then(() => false)])
  const restore = await app.call('moveTo', JOB, new Date().toISOString())
  if (await ran) return true
  await app.call('moveTo', JOB, restore)
  return false
}
await ready([{ kind: 'outbox-wedge', id: JOB, severity: 'critical', says: 'will not run' }], runsWhenDue, { repair: 'confirm', flags: [] })
