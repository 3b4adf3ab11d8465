"""A retry by hand wipes a tick's outcome. That neither hides a stopped schedule nor makes a healthy one look late."""

import pytest

from tests.support.both_libraries import ON_BOTH_LIBRARIES
from tests.support.held_scans import scan_holding
from tests.support.old_ticks import application, critical_jobs

# Its first tick fails, and its second has just had $OUTCOME. A janitor retries the failed ones, behind another job.
ALL_RETRIED = """
const hours = [due, new Date(+due + 3600_000)].map(at => at.getUTCHours());
const { id } = await register(dailyAt(hours), { removeOnComplete: true });
let runs = 0;
const handler = async job => {
  runs++;
  if (job.name === 'mail') await new Promise(() => {});
  if (job.id === id || process.env.OUTCOME === 'failure') throw new Error('upstream is down');
};
Date.now = () => realNow() - 110 * 60_000;
const early = work(q, handler);
await until(() => q.getFailedCount());
await early.close();
Date.now = realNow;
work(q, handler);
await until(() => runs === 2);
await q.add('mail', {});
await until(() => runs === 3);
for (const job of await q.getFailed()) await job.retry();
for (let n = 0; n < 3; n++) await q.add('mail', {}, { delay: 3600_000 }); // Their events push out the ticks'.
say('ready');
for await (const _ of orders);
"""

# Its second tick has just succeeded. So had the first, unless it $FAILS; then a boot follows, and no success is kept.
# Someone retries the ticks that are kept. With $BUSY they wait behind another job. $TRIMMED empties the log before.
RETRIED_AFTER_SUCCESS = """
const { FAILS, BUSY, TRIMMED } = process.env;
const hours = [due, new Date(+due + 3600_000)].map(at => at.getUTCHours());
const boot = () => register(dailyAt(hours), FAILS ? { removeOnComplete: true } : {});
const { id } = await boot();
let runs = 0;
const handler = async job => {
  if (++runs > 2) await new Promise(() => {});
  if (FAILS && job.id === id) throw new Error('upstream is down');
};
Date.now = () => realNow() - 110 * 60_000;
const early = work(q, handler);
await until(() => runs === 1);
await early.close();
Date.now = realNow;
work(q, handler);
await until(async () => runs === 2 && !(await q.getActiveCount()));
if (BUSY) await q.add('mail', {}).then(() => until(() => runs === 3));
if (TRIMMED) await q.trimEvents(0);
if (FAILS) {
  await boot();
  await (await q.getJob(id)).retry();
  for (let n = 0; n < 3; n++) await q.add('mail', {}, { delay: 3600_000 }); // Their events push out the ticks'.
} else await q.retryJobs({ state: 'completed' });
await until(() => runs === 3);
say('ready');
for await (const _ of orders);
"""


@ON_BOTH_LIBRARIES
@pytest.mark.parametrize(("outcome", "stopped"), [("failure", {"export"}), ("success", set())])
def test_schedule_is_reported_if_all_its_ticks_wait_for_a_retry_by_hand(redis_server, release, outcome, stopped):
    with application(ALL_RETRIED, redis_server, release, OUTCOME=outcome):
        report, _ = scan_holding(redis_server)
    assert critical_jobs(report) == stopped


@ON_BOTH_LIBRARIES
@pytest.mark.parametrize(("busy", "status"), [("", "running"), ("yes", "unproved")])
def test_old_failure_that_is_retried_after_a_boot_is_no_missed_run(redis_server, release, busy, status):
    with application(RETRIED_AFTER_SUCCESS, redis_server, release, FAILS="yes", BUSY=busy):
        report, _ = scan_holding(redis_server)
    assert (report["findings"], report["jobs"][0]["status"]) == ([], status)


@pytest.mark.parametrize(("busy", "trimmed", "status"), [("", "", "running"), ("yes", "", "ok"), ("yes", "yes", "ok")])
def test_success_still_counts_when_its_tick_is_retried_by_hand(redis_server, release, busy, trimmed, status):
    with application(RETRIED_AFTER_SUCCESS, redis_server, release, EVENTS="10000", BUSY=busy, TRIMMED=trimmed):
        report, _ = scan_holding(redis_server)
    (job,) = report["jobs"]
    assert (report["findings"], job["status"], job["proof"]) == ([], status, "success")
