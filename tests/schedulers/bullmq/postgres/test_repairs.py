"""Each repair beside what BullMQ itself does, beside a running application, and undone."""

import time

from tests.schedulers.bullmq.bull.staging import alarms_in, repair, session_on, undo
from tests.schedulers.bullmq.postgres.staging import application, sql, stage
from tests.support.waiting import wait_until
from unjam.service.repairing import Repairer

TABLES = ("job", "job_log", "scheduler", "dedup", "meta")
TIMES = ("seq", "added_at_ms", "processed_at_ms", "finished_at_ms", "delay_ms", "timestamp", "delay", "stacktrace")


def contents(url, queue="q"):
    """A queue's rows, exactly."""
    rows = " UNION ALL ".join(f"SELECT t::text FROM bullmq.{table} t WHERE queue = %s" for table in TABLES)
    return sorted(row for (row,) in sql(url, rows, *[queue] * len(TABLES)) if "stalled-check" not in row)


def comparable(url, queue):
    def without_times(value):
        if not isinstance(value, dict):
            return value
        return {k: without_times(v) for k, v in value.items() if k not in (*TIMES, "queue") and v is not None}

    query = "SELECT to_jsonb(t) FROM bullmq.{} t WHERE queue = %s ORDER BY t::text"
    tables = ("job", "job_log", "scheduler", "dedup")
    return {table: [without_times(row) for (row,) in sql(url, query.format(table), queue)] for table in tables}


def test_an_armed_tick_is_the_one_that_bullmq_makes_and_undo_takes_it_back(postgres_url):
    source = """for (const q of [await queue('q'), await queue('twin')]) {
      const template = { name: 'poll', data: { feed: 'rates' }, opts: { attempts: 3, priority: 2 } };
      await q.upsertJobScheduler('rates', { ...daily(), limit: 5 }, template);
      await q.promoteJobs();
      await work(q, w => w.done);
    }"""
    stage(postgres_url, source)
    sql(postgres_url, "DELETE FROM bullmq.job WHERE queue = 'q' AND state = 'delayed'")
    before = contents(postgres_url)
    with session_on(postgres_url) as session:
        entry = repair(session, "scheduler-not-armed")
        assert comparable(postgres_url, "q") == comparable(postgres_url, "twin")
        undo(session, entry)
    assert contents(postgres_url) == before


def test_arming_while_the_application_boots_leaves_one_tick(postgres_url):
    source = """const q = await queue('q'), boot = () => q.upsertJobScheduler('poll', { every: HOUR });
    await boot();
    for (say('up'); ; say('booted')) await order().then(sleep).then(boot);"""
    with application(postgres_url, source) as app, session_on(postgres_url, grace=60) as session:
        app.read()
        scheduler = session.scheduler("bullmq-postgres")
        for delay in range(0, 40, 4):
            sql(postgres_url, "DELETE FROM bullmq.job; UPDATE bullmq.scheduler SET next_run_ms = 1000")
            (change,) = scheduler.changes(session.scan().findings[0].repair)
            print(delay, file=app.process.stdin, flush=True)
            scheduler.apply(change)
            app.read()
            assert sql(postgres_url, "SELECT count(*) FROM bullmq.job") == [(1,)]


def test_removals_leave_what_bullmq_leaves_and_are_undone(postgres_url):
    source = """for (const q of [await queue('q'), await queue('twin')]) {
      await q.add('mail', null, { jobId: 'first', deduplication: { id: 'throttle', ttl: HOUR } });
      await work(q, () => q.getFailedCount(), boom);
      await q.add('sync', {}, { jobId: 'fixed' });
      await work(q, w => w.done);
      await q.add('sync', {}, { jobId: 'fixed', deduplication: { id: 'key' } });
    }
    const twin = await queue('twin');
    await twin.remove('first');
    await twin.removeDeduplicationKey('key');
    await sleep(300);"""
    stage(postgres_url, source)
    before = contents(postgres_url)
    with session_on(postgres_url) as session:
        entries = [repair(session, kind) for kind in ("exhausted-retries", "stale-dedup-key")]
        assert comparable(postgres_url, "q") == comparable(postgres_url, "twin")
        for entry in entries:
            undo(session, entry)
    assert contents(postgres_url) == before


def test_freeing_an_id_under_a_fast_producer_runs_it_once_each_time(postgres_url):
    source = """const q = await queue('q'), w = worker(q);
    await repeatedly(10, () => q.add('refresh', {}, { jobId: 'account-7', removeOnComplete: { age: 1 } }));
    for (const wait of [1100, 100]) {
      await until(() => w.done > (wait === 100));
      await sleep(wait);
      say(w.done);
      await order();
    }"""
    with application(postgres_url, source) as app, session_on(postgres_url) as session:
        assert app.read() == 1
        (finding,) = session.scan().findings
        assert finding.repair.safety == "safe"
        entry = Repairer(session).apply(finding)
        assert app.send("count") == 2
        assert Repairer(session).apply(finding).outcome == "skipped"
        assert Repairer(session).undo(entry.id).outcome == "refused"


def test_retry_does_what_bullmq_does_and_show_has_the_failure(postgres_url, unjam):
    source = """for (const q of [await queue('q'), await queue('twin')]) {
      await q.add('mail', {}, { priority: 3 });
      await work(q, () => q.getFailedCount(), boom);
    }
    await (await (await queue('twin')).getJob('1')).retry();"""
    stage(postgres_url, source)
    before = contents(postgres_url)
    shown = unjam.in_process("show", "mail", postgres_url, "--queue", "q", "--json").json()["job"]
    assert [(run["outcome"], run["error"]) for run in shown["runs"]] == [("failed", "boom")]
    assert shown["errors"][0]["stack"]
    assert unjam.in_process("retry", postgres_url, "--job", "mail", "--yes").returncode == 0
    assert comparable(postgres_url, "q") == comparable(postgres_url, "twin")
    assert unjam.in_process("undo", "1", postgres_url).returncode == 0
    assert contents(postgres_url) == before


def test_the_other_repairs_are_undone_and_then_let_an_extra_run_through(postgres_url):
    source = """const q = await queue('q');
    await q.upsertJobScheduler('poll', daily(), { data: { feed: 'rates' } });
    await q.add('import', {});
    await crashOnNextJob(q);
    await q.add('task', {});
    await q.pause();
    await q.setGlobalConcurrency(0);
    const ran = [];
    await worker(q, async job => ran.push(job.data.feed ?? job.name), { skipStalledCheck: true }).waitUntilReady();
    await sleep(400);
    say('ready');
    await order();
    await until(() => ran.length === 3);
    say(ran.sort());"""
    with application(postgres_url, source) as app, session_on(postgres_url) as session:
        app.read()
        before = contents(postgres_url)
        for kind in ("abandoned-active", "queue-paused"):
            undo(session, repair(session, kind))
        undo(session, Repairer(session).run_now(session.scan().jobs[0]))
        assert contents(postgres_url) == before

        assert Repairer(session).run_now(session.scan().jobs[0]).outcome == "queued"
        for kind in ("abandoned-active", "queue-paused"):
            repair(session, kind)
        wait_until(lambda: ("q", "concurrency-zero") in alarms_in(session.scan()))
        lifted = repair(session, "concurrency-zero")
        assert app.send("go") == ["import", "rates", "task"]
        undo(session, lifted)
        assert sql(postgres_url, "SELECT value FROM bullmq.meta WHERE field = 'concurrency'") == [("0",)]


def test_a_sleeping_worker_is_woken_but_not_on_tables_of_a_later_release(postgres_url):
    source = """const q = await queue('q');
    await q.upsertJobScheduler('nightly', daily());
    await q.setGlobalConcurrency(0);
    await q.add('task', {});
    const w = worker(q);
    await w.waitUntilReady();
    await sleep(500);
    await q.removeGlobalConcurrency();
    say(w.done);
    await until(() => w.done);
    say(w.done);"""
    with application(postgres_url, source) as app, session_on(postgres_url) as session:
        assert app.read() == 0
        (finding,) = session.scan().findings
        sql(postgres_url, "UPDATE bullmq.migration SET min_client_version = 7 WHERE version = 1")
        assert "BullMQ 7" in Repairer(session).apply(finding).detail
        sql(postgres_url, "UPDATE bullmq.migration SET min_client_version = 6")
        assert Repairer(session).apply(finding).outcome == "repaired"
        assert app.read(timeout=10) == 1


def test_a_lock_that_is_renewed_between_two_looks_or_before_the_write_keeps_its_job(postgres_url, monkeypatch):
    def lock_until(ms):
        sql(postgres_url, "UPDATE bullmq.job SET state = 'active', processed_at_ms = 1000, locked_until_ms = %s", ms)

    def abandoned():
        return [finding for finding in session.scan().findings if finding.kind == "abandoned-active"]

    stage(postgres_url, "await (await queue('q')).add('charge', {})")
    later = int(time.time() * 1000) + 600_000
    with session_on(postgres_url) as session:
        lock_until(2000)
        [finding] = abandoned()
        lock_until(later)
        assert Repairer(session).apply(finding).outcome == "skipped"
        lock_until(2000)
        monkeypatch.setattr("unjam.schedulers.bullmq.postgres.scheduler.sleep", lambda _: lock_until(later))
        assert abandoned() == []
