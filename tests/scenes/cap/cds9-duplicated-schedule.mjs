// cds 9: schedule() without asTask() adds another row at every boot, and each row runs the job.
import { JOB, instance, ready, ticks, useRelease } from './lib/scene.mjs'

useRelease('cds9')
const first = await instance().boot({ [JOB]: '1s' }, { unnamed: true })
await first.kill()
await instance().boot({ [JOB]: '1s' }, { unnamed: true })
await ticks()
await ready([{ kind: 'duplicate-scheduler', id: JOB, says: 'asTask' }], undefined, { repair: null, flags: [] })
