// The application is down over a tick, and the boot that schedules the task again moves its row past that tick.
import { JOB, NEIGHBOUR, instance, next, ready, sleep } from './lib/scene.mjs'

const first = instance(), second = instance()
await Promise.all([first.deploy(), second.call('behave', JOB, 'ok')])
const tick = new Date(Date.now() + 4000), seconds = tick.getSeconds()
// It runs at the first tick and is down at the second. The third is most of a minute away.
const jobs = { [JOB]: `${seconds},${(seconds + 3) % 60} * * * * *`, [NEIGHBOUR]: '500ms' }
await Promise.all([next('done'), first.boot(jobs)])
await first.call('stop')
await first.kill()
await sleep(4000)
await second.boot(jobs)
await sleep(4000)

let hasRun = false
next('done').then(() => { hasRun = true })
const expect = [{ kind: 'missed-run', id: JOB, says: 'drops a tick' }]
await ready(expect, () => sleep(2000).then(() => hasRun), { repair: 'confirm', once: true, flags: ['--grace', '2s', '--deadline', '3s'] })
