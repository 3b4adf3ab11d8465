"""Scans of what the real Bull leaves."""

from datetime import timedelta

from tests.schedulers.bullmq.bull.staging import alarms_in, application, on_both_releases, session_on
from tests.support.monitor import Monitor
from tests.support.waiting import wait_until
from unjam.health.verdict import verdict_on

pytestmark = on_both_releases

HEALTHY = """
const opened = queue('opened'), lying = queue('lying'), limiter = { max: 1, duration: HOUR };
await opened.add('nightly', {}, { repeat: daily() });
await opened.add({}, { repeat: daily(1) });
await lying.pause();
await lying.empty();
const workers = [worker(opened), worker(lying), worker(queue('limited'), undefined, { limiter })];
await new bullmq.Queue('opened', { connection }).getJobCounts();
await lying.add('later', {}, { delay: HOUR });
await lying.empty();
await lying.add('task', {});
await queue('limited').addBulk([1, 2, 3].map(() => ({ name: 'task', data: {} })));
await new bullmq.Queue('modern', { connection }).upsertJobScheduler('modern', { pattern: daily().cron });
await until(async () => workers[1].done.length && (await queue('limited').getDelayedCount()) === 2);
await sleep(500);
say('ready');
await order();
"""

FAULTY = """
const names = ['bulk', 'twice', 'dangling', 'stranded', 'limited', 'debounced', 'stalled', 'mixed', 'broken'];
const [bulk, twice, dangling, stranded, limited, debounced, stalled, mixed, broken] = names.map(name => queue(name));
await bulk.addBulk([{ name: 'report', data: {}, opts: { repeat: daily() } }]);
for (const minute of [0, 1]) await twice.add('report', {}, { repeat: daily(minute) });
await outside.del(dangling.toKey((await dangling.add('task', {}, { delay: HOUR })).id));
await stranded.add('task', {});
await outside.del(stranded.toKey('wait'));
await stranded.add('other', {}, { delay: HOUR });
await limited.addBulk([1, 2, 3].map(() => ({ name: 'task', data: {} })));
await debounced.add('task', {}, { debounce: { id: 'once' } });
await debounced.empty();
await stalled.add('task', {});
await outside.rpoplpush(stalled.toKey('wait'), stalled.toKey('active'));
await mixed.add('pull', {}, { repeat: { every: HOUR * 1000 } });
await broken.addBulk(Array.from({ length: 10 }, () => ({ data: {} })));
worker(bulk), worker(debounced), worker(broken, boom);
worker(limited, undefined, { limiter: { max: 1, duration: 48 * HOUR } });
worker(stalled, undefined, { settings: { stalledInterval: 50, maxStalledCount: 0 } });
await new bullmq.Worker('mixed', async () => {}, { connection }).waitUntilReady();
await new bullmq.Queue('mixed', { connection }).add('task', {});
await until(async () => (await stalled.getFailedCount()) && (await broken.getFailedCount()) === 10);
await until(async () => (await bulk.getCompletedCount()) && (await limited.getDelayedCount()) === 2);
await sleep(500);
say('ready');
await order();
"""


def test_healthy_queues_beside_bullmq_raise_no_alarm_for_any_user_and_nothing_is_written(redis_server, release):
    rights = ("~*", "+@read", "+@connection", "-@dangerous", "+time", "+info", "+client|list")
    redis_server.client.execute_command("ACL", "SETUSER", "oncall", "on", ">secret", *rights)
    with application(redis_server, HEALTHY, release) as app:
        app.read()
        for url in (redis_server.url, redis_server.url.replace("//", "//oncall:secret@")):
            with Monitor(redis_server) as monitor, session_on(url) as session:
                report = session.scan()
            assert monitor.writes == []
            assert alarms_in(report) == []
            assert report.sources[0].checked == ("1 BullMQ queue", "3 Bull queues")
            jobs = {(job.name, job.system, job.status) for job in report.jobs}
            assert jobs == {
                ("nightly", "bull", "unproved"),
                ("opened", "bull", "unproved"),
                ("modern", "bullmq", "waiting"),
            }
        with session_on(redis_server.url, queues=("opened",)) as session:
            source = session.scan().sources[0]
        assert source.checked == ("1 Bull queue",)
        assert not any("No such queue" in gap for gap in source.not_checked)


def test_each_fault_is_named(redis_server, release):
    with application(redis_server, FAULTY, release) as app, session_on(redis_server.url) as session:
        app.read()
        report = session.scan()
    assert alarms_in(report) == [
        ("broken", "exhausted-retries"),
        ("bulk", "repeat-ignored"),
        ("dangling", "dangling-reference"),
        *([("debounced", "stale-dedup-key")] if release == "bull4" else []),
        ("limited", "rate-limited-too-long"),
        ("mixed", "mixed-libraries"),
        ("stalled", "stalled-past-limit"),
        ("stranded", "stranded-job"),
        ("twice", "duplicate-scheduler"),
    ]
    own = {finding.queue: finding for finding in report.findings if finding.system == "bull"}
    assert (own["broken"].job, own["broken"].severity) == ("broken", "critical")
    assert [f.queue for f in own.values() if "BullMQ" in " ".join((f.summary, *f.details, f.lasting_fix))] == []


def test_a_watcher_hears_dropped_adds_and_sees_progress_between_its_rounds(redis_server, release):
    source = """
    const q = queue('metrics'), slow = queue('slow');
    const add = () => q.add('refresh', {}, { jobId: 'account-7' });
    let job;
    const w = worker(q);
    worker(slow, { '*': async taken => { await taken.progress(1); job = taken; await new Promise(() => {}); } });
    await add();
    await slow.add('export', {});
    await until(() => w.done.length && job);
    await sleep(400);
    for (let step = 2; ; step++) {
      say('ready');
      await order();
      await add();
      await job.progress(step);
    }"""
    limit = timedelta(seconds=0.3)
    with application(redis_server, source, release) as app, session_on(redis_server.url, max_runtime=limit) as session:
        app.read()
        assert alarms_in(session.scan(watching=True)) == [("slow", "stuck-active")]
        for _ in range(3):
            app.send("go")
            report = session.scan(watching=True)
        assert alarms_in(report) == [("metrics", "blocked-job-id")]
        assert report.findings[0].evidence["dropped_adds"] == 3
        wait_until(lambda: ("slow", "stuck-active") in alarms_in(session.scan(watching=True)))


def test_a_run_that_seldom_reports_progress_is_no_alarm_after_one_short_watch(redis_server, release):
    source = """
    const q = queue('exports');
    worker(q, { '*': async job => { await job.progress(1); say(job.id); await new Promise(() => {}); } });
    await q.add('export', {});
    await order();"""
    with application(redis_server, source, release) as app, session_on(redis_server.url, grace=60) as session:
        job = f"bull:exports:{app.read()}"
        redis_server.client.hincrby(job, "processedOn", -2 * 3_600_000)
        report = session.scan()
        redis_server.client.hincrby(job, "processedOn", -3 * 3_600_000)
        assert alarms_in(session.scan()) == [("exports", "stuck-active")]
    assert verdict_on(report) == ("unknown", "No fault found. A run of export may hang")
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("stuck-active", "info")]
    assert any("Progress of long runs in exports" in gap for gap in report.sources[0].not_checked)


def test_a_tick_that_stalled_and_then_threw_is_not_taken_for_a_queued_one(redis_server, release):
    source = """
    const q = queue('feeds'), settings = { stalledInterval: 50, maxStalledCount: 0, lockRenewTime: HOUR };
    const tick = await q.add('pull', {}, { repeat: daily() });
    await tick.promote();
    let fail;
    const w = worker(q, { '*': () => new Promise((_, reject) => (fail = reject)) }, { settings });
    await until(() => fail);
    await outside.del(`${q.toKey(tick.id)}:lock`);
    await until(() => q.getFailedCount());
    fail(new Error('boom'));
    await until(async () => (await q.getJob(tick.id)).failedReason === 'boom');
    for (const next of await q.getDelayed()) await next.remove();
    say('ready');
    await order();"""
    with application(redis_server, source, release) as app, session_on(redis_server.url) as session:
        app.read()
        assert ("feeds", "scheduler-not-armed") in alarms_in(session.scan())
