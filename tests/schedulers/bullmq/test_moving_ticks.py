"""A stopped schedule is reported however its ticks move between the reads of a scan, on BullMQ and on Bull."""

import time

import pytest

from tests.support.both_libraries import ON_BOTH_LIBRARIES
from tests.support.held_scans import READ_TICK, scan_holding
from tests.support.old_ticks import application, critical_jobs

pytestmark = ON_BOTH_LIBRARIES

# It succeeds once. With $FAILS every later run fails, and leaves no record. An order waits for two more runs.
FREQUENT = """
let runs = 0;
await register({ every: Number(process.env.EVERY) }, { removeOnFail: true });
const first = work(q, async () => {});
await until(async () => await q.getCompletedCount() > 0);
await first.close();
Date.now = realNow;
work(q, async job => {
  if (job.name === 'mail') return runs++;
  await q.add('mail', {}, { removeOnComplete: true }); // Its events push the tick's out of the log.
  if (process.env.FAILS) throw new Error('upstream is down');
});
const moreRuns = async count => { const before = runs; await until(() => runs >= before + count); };
await moreRuns(3);
say('ready');
for await (const _ of orders) say(await moreRuns(2) ?? 'ran');
"""

# A daily tick that was due two hours ago backs off for an hour. Orders start its next attempt, and make that fail.
RETRIED = """
const { id } = await register(dailyAt(due.getUTCHours()), { attempts: 9, backoff: { type: 'fixed', delay: 3600_000 } });
Date.now = realNow;
let fail;
work(q, () => new Promise((_, reject) => (fail = reject)));
const actions = {
  start: async () => { await (await q.getJob(id)).promote(); await until(() => fail); },
  async fail() {
    fail = void fail(new Error('upstream is down'));
    await until(async () => (await q.getJob(id)).isDelayed());
  },
};
await until(() => fail);
await actions.fail();
say('ready');
for await (const order of orders) say(await actions[order]() ?? 'done');
"""

# The same tick has one attempt left. An order makes that fail or succeed, and pushes its events out of the log.
LAST_ATTEMPT = """
const { id } = await register(dailyAt(due.getUTCHours()), { attempts: 2, backoff: { type: 'fixed', delay: 3600_000 } });
Date.now = realNow;
let outcome = 'fail', attempts = 0;
work(q, async () => { if (++attempts && outcome === 'fail') throw new Error('upstream is down'); });
await until(async () => attempts && (await q.getJob(id)).isDelayed());
say('ready');
for await (outcome of orders) {
  await (await q.getJob(id)).promote();
  await until(async () => (await q.getJob(id)).finishedOn);
  for (let n = 0; n < 3; n++) await q.add('mail', {}, { delay: 3600_000 });
  say('done');
}
"""

# The same tick has failed for good. Orders retry it as a janitor does, and make that attempt fail.
# With $BUSY the worker has another job, so the tick waits. With $RECOVERS a later tick has succeeded.
RETRIED_BY_HAND = """
const { BUSY, RECOVERS } = process.env;
const [first, second] = [due, new Date(+due + 3600_000)].map(at => at.getUTCHours());
const { id } = await register(dailyAt(RECOVERS ? [first, second] : first), {});
Date.now = () => realNow() - 110 * 60_000;
let fail;
const handler = async job => (job.id === id || job.name === 'mail') && new Promise((_, reject) => (fail = reject));
const early = work(q, handler);
const actions = {
  async retry() { await (await q.getJob(id)).retry(); await until(() => fail); },
  async fail() {
    fail = void fail(new Error('upstream is down'));
    await until(async () => (await q.getJob(id)).isFailed());
  },
};
await until(() => fail);
await actions.fail();
await early.close();
Date.now = realNow;
work(q, handler);
if (RECOVERS) await until(() => q.getCompletedCount());
const pushOutEvents = async () => { for (let n = 0; n < 3; n++) await q.add('mail', {}, { delay: 3600_000 }); };
if (BUSY) await q.add('mail', {}).then(() => until(() => fail));
await pushOutEvents();
say('ready');
for await (const order of orders) say(await actions[order]().then(pushOutEvents) ?? 'done');
"""

LIST_DELAYED = b"ZREVRANGE\r\n$17\r\nbull:cron:delayed"
LIST_ACTIVE = b"LRANGE\r\n$16\r\nbull:cron:active"
READ_COUNTS = b"bull:cron:stalled-check"
COUNT_FAILED = b"ZREVRANK\r\n$16\r\nbull:cron:failed"
READ_LOCK = b":lock"
READ_DUE_TIME = b"ZSCORE\r\n$17\r\nbull:cron:delayed"


def test_failing_schedule_is_reported_when_its_tick_runs_between_two_reads(redis_server, release):
    cases = [READ_TICK], [READ_DUE_TIME], [READ_TICK, READ_DUE_TIME]
    with application(FREQUENT, redis_server, release, EVERY="300", FAILS="yes") as app:
        scans = [scan_holding(redis_server, *((each, lambda: app.send("wait")) for each in case)) for case in cases]
    assert [(critical_jobs(report), held) for report, held in scans] == [({"export"}, len(case)) for case in cases]


def test_healthy_schedule_raises_no_alarm_when_its_tick_runs_between_two_reads(redis_server, release):
    with application(FREQUENT, redis_server, release, EVERY="200") as app:
        for request in (READ_TICK, READ_DUE_TIME):
            report, held = scan_holding(redis_server, (request, lambda: app.send("wait")))
            assert (report["findings"], held, report["jobs"][0]["proof"]) == ([], 1, "success")


def test_schedule_that_outruns_every_read_is_said_to_be_unchecked(redis_server, release):
    with application(FREQUENT, redis_server, release, EVERY="100", FAILS="yes") as app:
        report, _ = scan_holding(redis_server, *[(READ_TICK, lambda: app.send("wait"))] * 20)
    assert "Schedules in cron that run faster than their next run can be read." in str(report["sources"])


def test_retried_tick_is_seen_though_it_leaves_each_state_before_that_is_listed(redis_server, release):
    with application(RETRIED, redis_server, release) as app:
        moves = (LIST_DELAYED, lambda: app.send("start")), (LIST_ACTIVE, lambda: app.send("fail"))
        report, held = scan_holding(redis_server, *moves)
    assert held
    assert critical_jobs(report) == {"export"}


@pytest.mark.parametrize(("outcome", "stopped"), [("fail", {"export"}), ("succeed", set())])
def test_last_attempt_counts_though_it_ends_between_two_reads(redis_server, release, outcome, stopped):
    with application(LAST_ATTEMPT, redis_server, release) as app:
        report, held = scan_holding(redis_server, (READ_TICK, lambda: app.send(outcome)))
    assert (critical_jobs(report), held) == (stopped, 1)


@pytest.mark.parametrize(("request_", "busy"), [(READ_TICK, ""), (READ_TICK, "yes"), (COUNT_FAILED, "")])
def test_failed_tick_is_seen_though_a_janitor_retries_it_during_the_scan(redis_server, release, request_, busy):
    with application(RETRIED_BY_HAND, redis_server, release, BUSY=busy) as app:
        report, held = scan_holding(redis_server, (request_, lambda: app.send("retry")))
    assert (critical_jobs(report), held) == ({"export"}, 1)


@pytest.mark.parametrize("request_", [LIST_ACTIVE, READ_LOCK])
def test_tick_is_seen_though_it_fails_after_the_counts_were_read(redis_server, release, request_):
    with application(RETRIED_BY_HAND, redis_server, release) as app:
        app.send("retry")
        report, held = scan_holding(redis_server, (request_, lambda: app.send("fail")))
    assert (critical_jobs(report), held) == ({"export"}, 1)


def test_old_failure_that_waits_for_a_retry_by_hand_is_no_missed_run(redis_server, release):
    with application(RETRIED_BY_HAND, redis_server, release, BUSY="yes", RECOVERS="yes") as app:
        app.send("retry")
        report, _ = scan_holding(redis_server)
    assert "missed-run" not in [finding["kind"] for finding in report["findings"]]


def test_late_retry_does_not_become_a_long_run_because_the_scan_is_slow(redis_server, release):
    with application(RETRIED, redis_server, release) as app:
        moves = (READ_COUNTS, lambda: app.send("start")), (READ_TICK, lambda: time.sleep(1.2))
        report, held = scan_holding(redis_server, *moves, grace="1s", deadline="5m")
    assert (critical_jobs(report), held) == ({"export"}, 2)
