"""What a cap leaves unread is never `ok`, and the same store gives the same answer."""

from tests.schedulers.bullmq.staging import PRELUDE, kinds_in, stage
from tests.support.scenes import Script
from unjam import scan
from unjam.health.verdict import verdict_on
from unjam.schedulers.bullmq.redis.reader import flows, live, schedules

TEN_SCHEDULES = """const q = queue('cron');
for (let n = 0; n < 10; n++) await schedule(q, `report-${n}`, daily(n));
await outside.del(q.toKey('delayed'), ...(await outside.keys(q.toKey('repeat:report-[0-4]:*'))));
for (const key of await outside.keys(q.toKey('repeat:report-[5-9]:*'))) {
  await outside.zadd(q.toKey('delayed'), key.split(':').pop() * 4096, key.slice(q.toKey('').length));
}"""
DEAD = {f"report-{n}" for n in range(5)}


def assert_no_dead_schedule_is_ok(url):
    reports = [scan(url) for _ in range(3)]
    statuses = [{job.name: job.status for job in report.jobs} for report in reports]
    assert statuses[0] == statuses[1] == statuses[2]
    assert {statuses[0].get(name, "unknown") for name in DEAD} <= {"stopped", "unknown"}
    assert verdict_on(reports[0]).tone != "ok"
    return reports[0]


def test_past_the_cap_on_schedules_the_rest_are_not_judged(redis_server, monkeypatch):
    stage(redis_server.url, TEN_SCHEDULES)
    monkeypatch.setattr(schedules, "MAX_SCHEDULES", 7)
    report = assert_no_dead_schedule_is_ok(redis_server.url)
    assert report.sources[0].coverage.partial
    assert {finding.job for finding in report.findings} == DEAD & {job.name for job in report.jobs}


def test_past_the_cap_on_ticks_a_schedule_without_one_is_unknown(redis_server, monkeypatch):
    stage(redis_server.url, TEN_SCHEDULES)
    monkeypatch.setattr(live, "MAX_TICKS", 3)
    assert "scheduler-not-armed" in assert_no_dead_schedule_is_ok(redis_server.url).sources[0].coverage.kinds


def test_past_the_cap_on_children_their_parents_are_not_judged(redis_server, monkeypatch):
    children = "Array.from({ length: 1200 }, () => ({ name: 'part', queueName: 'parts' }))"
    stage(
        redis_server.url,
        f"await flows().add({{ name: 'whole', queueName: 'wholes', children: {children} }}); await sleep(50)",
    )
    monkeypatch.setattr(flows, "MAX_CHILDREN", 10)
    assert "parent-never-ready" in scan(redis_server.url, grace="10ms").sources[0].coverage.kinds


def test_a_child_id_that_two_flows_share_leaves_one_parent_waiting(redis_server, release):
    app = """const [parents, parts] = [queue('orders'), queue('parts')], producer = flows();
    const children = [{ name: 'stock', queueName: 'parts', opts: { jobId: 'stock-7' } }];
    for (const jobId of ['order-a', 'order-b']) {
      await producer.add({ name: 'ship', queueName: 'orders', opts: { jobId }, children }).catch(noop);
    }
    worker(parts);
    const w = worker(parents);
    await until(() => w.done);
    await sleep(1100);
    say((await parents.getWaitingChildren()).map(job => job.id));
    process.stdin.resume();"""
    with Script(PRELUDE + app, redis_server.url, release) as script:
        waiting = script.read()
        report = scan(redis_server.url, grace="1s")
    assert kinds_in(report) == ["parent-never-ready"] * len(waiting)
    assert [job_id for finding in report.findings for job_id in finding.ids] == waiting


def test_a_dead_workers_namesake_on_another_database_is_no_reason_to_move_it(redis_server):
    stage(redis_server.url, "const q = queue('mail'), w = worker(q); await q.add('a', {}); await until(() => w.done)")
    stage(redis_server.url, "await queue('mail').add('b', {}, { timestamp: Date.now() - 600000 }); await sleep(300)")
    staging = "await worker(queue('mail')).waitUntilReady(); say(true); process.stdin.resume()"
    with Script(PRELUDE + staging, f"redis://127.0.0.1:{redis_server.port}/1") as script:
        script.read()
        (finding,) = scan(redis_server.url, grace="200ms").findings
    assert (finding.kind, finding.next_step.startswith("Start the worker")) == ("no-worker", True)
