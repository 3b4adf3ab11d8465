// Two like daily schedules on cds 10.0. One was killed in mid-run before the boot. `check` makes both due.
import { JOB, NEIGHBOUR, instance, next, ready, ticks, useRelease } from './scene.mjs'

useRelease('cds10old')
const first = instance()
await first.call('behave', JOB, 'hangAtOnce')
await Promise.all([next('hangAtOnce'), first.boot({ [JOB]: '1d' })])
await first.kill()
const daily = `0 ${(new Date().getHours() + 12) % 24} * * *`
const app = await instance().boot({ [JOB]: daily, twin: daily, [NEIGHBOUR]: '500ms' })
await ready([], async () => {
  const ran = Promise.all([next('done'), next('done', 'twin')])
  for (const job of [JOB, 'twin']) await app.call('moveTo', job, new Date().toISOString())
  await ran
  return ticks(NEIGHBOUR)
})
