"""Scans of what the real BullMQ leaves in PostgreSQL."""

import re
from datetime import timedelta

import pytest

from tests.schedulers.bullmq.bull.staging import alarms_in, session_on
from tests.schedulers.bullmq.postgres.staging import application, sql, stage
from unjam.schedulers.bullmq.postgres.reader import as_shown

FAULTY = """
const names = ['paused', 'capped', 'limited', 'flow', 'keyed', 'ignored', 'twice', 'asleep'];
const [paused, capped, limited, flow, keyed, ignored, twice, asleep, long] = await Promise.all(
  [...names, 'zählung-' + 'x'.repeat(60)].map(name => queue(name)));
await paused.pause();
await capped.setGlobalConcurrency(0);
await limited.rateLimit(48 * HOUR);
for (const q of [paused, capped, limited, asleep, long]) await q.add('task', {});
await flows().add({ name: 'parent', queueName: 'flow', children: [{ name: 'child', queueName: 'flow' }] });
await keyed.add('sync', {}, { jobId: 'fixed' });
await ignored.add('report', {}, { repeat: daily() });
for (const id of ['old', 'new']) await twice.upsertJobScheduler(id, daily(), { name: 'report' });
const workers = [worker(paused), worker(capped), worker(flow, boom), worker(keyed), worker(ignored)];
workers.push(worker(limited, undefined, { limiter: { max: 1, duration: 1000 } }));
workers.push(worker(asleep, undefined, { autorun: false, name: 'one' }), worker(long, undefined, { autorun: false }));
await Promise.all(workers.map(w => w.waitUntilReady()));
await until(async () => workers[3].done && workers[4].done && (await flow.getFailedCount()));
await keyed.add('sync', {}, { jobId: 'fixed', deduplication: { id: 'key' } });
await sleep(500);
say('ready');
await order();
"""


def test_each_fault_is_named_for_a_user_who_may_only_read(postgres_url):
    with application(postgres_url, FAULTY) as app:
        app.read()
        user = "reader_" + postgres_url.rpartition("/")[2]
        url = re.sub(r"//[^@]+@", f"//{user}@", postgres_url)
        sql(postgres_url, f"CREATE ROLE {user} LOGIN")
        with session_on(url) as session:
            assert "may not read BullMQ's tables in the schema bullmq" in session.scan().sources[0].error
            sql(
                postgres_url,
                f"GRANT USAGE ON SCHEMA bullmq TO {user}; GRANT SELECT ON ALL TABLES IN SCHEMA bullmq TO {user}",
            )
            report = session.scan()
    assert alarms_in(report) == [
        ("asleep", "pending-too-long"),
        ("capped", "concurrency-zero"),
        ("flow", "exhausted-retries"),
        ("flow", "parent-never-ready"),
        ("ignored", "repeat-ignored"),
        ("keyed", "stale-dedup-key"),
        ("limited", "rate-limited-too-long"),
        ("paused", "queue-paused"),
        ("twice", "duplicate-scheduler"),
        ("zählung-" + "x" * 60, "pending-too-long"),
    ]
    assert [f.kind for f in report.findings if "Redis" in f"{f.details} {f.lasting_fix} {f.repair}"] == []


def test_every_schema_is_read_and_a_tick_that_a_boot_dropped_is_missed(postgres_url):
    source = """
    await (await queue('mail', { schema: 'Tenant_1' })).upsertJobScheduler('digest', daily());
    const q = await queue('billing');
    const opts = { removeOnComplete: true };
    const boot = () => q.upsertJobScheduler('invoices', { pattern: '* * * * * *' }, { opts });
    await boot();
    await work(q, w => w.done >= 2);
    await sleep(1200);
    await boot();"""
    stage(postgres_url, source)
    with session_on(postgres_url, grace=60, deadline=timedelta(seconds=0.1)) as session:
        report = session.scan()
    assert {job.name for job in report.jobs} == {"digest", "invoices"}
    assert [(f.kind, f.job, f.evidence["cause"]) for f in report.findings] == [("missed-run", "invoices", "dropped")]
    with session_on(postgres_url, schema="Tenant_1") as session:
        assert [job.name for job in session.scan().jobs] == ["digest"]
    with session_on(postgres_url, queues=("nothing",)) as session:
        assert session.scan().sources[0].error == "No such queue: nothing"


def test_ticks_that_boots_dropped_are_missed_though_the_last_run_outlasted_the_first(postgres_url):
    source = """const q = await queue('billing');
    const boot = () => q.upsertJobScheduler('invoices', { pattern: '* * * * * *' });
    await boot();
    let runs = 0;
    await work(q, () => runs >= 2, () => sleep(++runs < 2 ? 0 : 1200));
    await sleep(1200);
    await boot();"""
    stage(postgres_url, source)
    with session_on(postgres_url, grace=60, deadline=timedelta(seconds=0.1)) as session:
        assert [(f.kind, f.evidence["cause"]) for f in session.scan().findings] == [("missed-run", "dropped")]


def test_a_boot_does_not_make_an_overdue_tick_look_new(postgres_url):
    source = """const q = await queue('feeds'), boot = () => q.upsertJobScheduler('refresh', { every: HOUR });
    await boot();
    await sleep(1500);
    await boot();"""
    stage(postgres_url, source)
    with session_on(postgres_url, grace=1.4) as session:
        assert alarms_in(session.scan()) == [("feeds", "no-worker")]


@pytest.mark.parametrize(("recovers", "is_missed"), [("true", False), ("false", True)])
def test_a_failed_tick_that_waits_for_its_retry_is_missed_until_a_later_one_succeeds(postgres_url, recovers, is_missed):
    source = f"""const q = await queue('feeds');
    await q.upsertJobScheduler('refresh', {{ every: HOUR }});
    await work(q, () => q.getFailedCount(), boom);
    await (await q.getDelayed())[0].promote();
    const hasRunTwice = async () => await q.getFailedCount() + await q.getCompletedCount() > 1;
    await work(q, hasRunTwice, {recovers} ? undefined : boom);
    await q.retryJobs();
    await sleep(1500);
    say('ready');
    await order();"""
    limits = {"deadline": timedelta(seconds=1)}
    with application(postgres_url, source) as app, session_on(postgres_url, grace=60, **limits) as session:
        app.read()
        assert (("feeds", "missed-run") in alarms_in(session.scan())) is is_missed


def test_a_failed_tick_that_was_retried_just_now_is_still_missed(postgres_url):
    source = """const q = await queue('feeds');
    await q.upsertJobScheduler('refresh', { every: HOUR });
    await work(q, () => q.getFailedCount(), boom);
    await sleep(1500);
    await q.retryJobs();
    worker(q, never);
    await until(() => q.getActiveCount());
    say('ready');
    await order();"""
    limits = {"deadline": timedelta(seconds=1), "max_runtime": timedelta(hours=1)}
    with application(postgres_url, source) as app, session_on(postgres_url, grace=60, **limits) as session:
        app.read()
        assert alarms_in(session.scan()) == [("feeds", "missed-run")]


def test_a_connections_name_is_known_as_each_release_of_the_server_shows_it():
    assert as_shown("zä") == {"z??", r"z\xc3\xa4"}
    assert as_shown("x" * 70) == {"x" * 63}


def test_schedule_has_ended_if_its_last_tick_finished_before_the_others(postgres_url):
    stage(
        postgres_url,
        """const q = await queue('cron');
        const afterTheLast = job => job.opts.repeat?.count < 5 && until(() => q.getCompletedCount());
        const w = worker(q, async job => afterTheLast(job), { concurrency: 5 });
        await q.upsertJobScheduler('digest', { every: 100, limit: 5 });
        await until(() => w.done === 5);
        await q.addBulk(Array.from({ length: 1000 }, () => ({ name: 'mail', data: {} })));
        await until(() => w.done === 1005);""",
    )
    sql(postgres_url, "DELETE FROM bullmq.event")
    with session_on(postgres_url) as session:
        report = session.scan()
    assert (report.findings, [job.name for job in report.jobs]) == ((), ["digest"])
