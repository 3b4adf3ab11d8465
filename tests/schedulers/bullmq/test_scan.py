"""The scan against the real libraries, for what the scenes do not stage."""

import asyncio
import json

import pytest
from bullmq import Queue, Worker

from tests.schedulers.bullmq.staging import PRELUDE, kinds_in, multiply_failure, stage, stage_one_failure
from tests.support.monitor import Monitor
from tests.support.scenes import Script
from tests.support.waiting import wait_until
from unjam import scan as scan_url


def scan(server, **options):
    return scan_url(server.url, **{"grace": "200ms", **options})


def test_a_failure_carries_its_id_reason_attempts_and_schedule(redis_server, release):
    stage(
        redis_server.url,
        """const q = queue('cron');
        const w = worker(q, async () => { throw new Error('upstream answered 503') });
        await schedule(q, 'digest', { pattern: '* * * * * *' }, { opts: { attempts: 2 } });
        await until(async () => (await q.getFailedCount()) >= 3);
        await w.close();""",
        release,
    )
    report = scan(redis_server, grace="1h")
    (finding,), (job,) = report.findings, report.jobs
    assert (finding.kind, finding.severity, finding.job) == ("exhausted-retries", "critical", "digest")
    assert finding.evidence["job_id"] == finding.ids[0]
    assert finding.evidence["failed_reason"] == job.last_error == "upstream answered 503"
    assert (finding.evidence["attempts_made"], finding.evidence["attempts_allowed"]) == (2, 2)
    assert (job.name, job.schedule, job.status) == ("digest", finding.evidence["schedule"], "failing")
    assert job.schedule == "* * * * * *"


def test_a_schedule_that_keeps_no_records_still_shows_its_last_success_and_its_failures(redis_server, release):
    stage(
        redis_server.url,
        """const q = queue('cron');
        const w = worker(q, async () => { if (w.done) throw new Error('disk full') });
        await schedule(q, 'digest', { every: 100 }, { opts: { removeOnComplete: true, removeOnFail: true } });
        await until(() => w.failed >= 3);
        await w.close();""",
        release,
    )
    report = scan(redis_server, grace="1h")
    assert [(f.kind, f.severity, f.repair) for f in report.findings] == [("exhausted-retries", "critical", None)]
    assert report.jobs[0].last_success < report.jobs[0].last_error_at


@pytest.mark.releases("bullmq5old", "bullmq5", "bullmq6")
def test_the_advised_deduplication_ends_the_jam_and_keeps_failure_records(redis_server, release):
    producer = """const q = queue('cohorts');
    const w = worker(q, async () => { if (w.done === 2 && !w.failed) throw new Error('upstream timed out') });
    let id = { jobId: 'cohort-1' };
    await repeatedly(100, () => q.add('compute', {}, { ...id, removeOnComplete: { age: 1 } }));
    for await (const line of process.stdin) {
      if (String(line).trim() === 'advised') id = dedupe({ id: 'cohort-1' });
      say({ done: w.done, failures: (await q.getFailed()).map(job => job.failedReason) });
    }"""
    with Script(PRELUDE + producer, redis_server.url, release) as app:
        wait_until(lambda: [f for f in scan(redis_server).findings if f.severity == "critical"])
        assert kinds_in(scan(redis_server)) == ["blocked-job-id"]
        assert app.send("advised")["done"] == 1
        wait_until(lambda: app.send("count")["done"] >= 6)
        assert app.send("count")["failures"] == ["upstream timed out"]
        assert kinds_in(scan(redis_server, grace="1m")) == ["exhausted-retries"]


def test_queues_are_found_under_any_prefix_and_can_be_narrowed(redis_server):
    stage(
        redis_server.url,
        """for (const [name, prefix] of [['mail', 'bull'], ['mail', '{shop}:prod'], ['{video}', 'bull'], ['a*', 'x[y']])
          await queue(name, { prefix }).add('job', {});
        await sleep(300);""",
    )

    def found(**narrowing):
        return sorted((f.evidence["prefix"], f.queue) for f in scan(redis_server, **narrowing).findings)

    assert found() == [("bull", "mail"), ("bull", "{video}"), ("x[y", "a*"), ("{shop}:prod", "mail")]
    assert found(queues=["mail"]) == [("bull", "mail"), ("{shop}:prod", "mail")]
    assert found(prefixes=["{shop}:prod"]) == [("{shop}:prod", "mail")]
    assert found(prefixes=["x[y:"]) == [("x[y", "a*")]
    assert found(queues="video") == [("bull", "{video}")]
    assert "No such queue: mial." in scan(redis_server, queues=["mail", "mial"]).sources[0].not_checked
    assert scan(redis_server, queues=["mial"]).sources[0].error.startswith("no BullMQ queues named mial")


@pytest.mark.parametrize("evicted", [["meta"], ["meta", "id"], ["events", "id"]])
def test_a_queue_is_found_by_whichever_of_its_keys_is_left(redis_server, evicted):
    stage_one_failure(redis_server.url)
    redis_server.client.delete("bull:mail:stalled-check", *(f"bull:mail:{key}" for key in evicted))
    assert kinds_in(scan(redis_server)) == ["exhausted-retries"]


def test_other_programs_keys_are_not_taken_for_queues(redis_server):
    client = redis_server.client
    client.hset("user:1:meta", mapping={"version": "3", "paused": "1"})
    client.set("user:1:id", 5)
    client.xadd("audit:2026:events", {"event": "login"})
    client.lpush("cache:page:meta", "x")
    assert scan(redis_server).sources[0].error == "no BullMQ queues found in database 0"


def test_corrupt_jobs_and_keys_of_the_wrong_type_are_reported_and_the_scan_goes_on(redis_server):
    stage_one_failure(redis_server.url)
    stage(redis_server.url, "const q = queue('cron'); await schedule(q, 'nightly', daily()); await q.add('x', {})")
    client = redis_server.client
    client.hset("bull:mail:1", "opts", "{not json")
    client.set("bull:mail:2", "a string")
    client.zadd("bull:mail:failed", {"2": 1})
    client.set("bull:cron:completed", "a string")
    client.hset("bull:cron:repeat:nightly", "pattern", "61 * * * *")
    report = scan(redis_server, grace="1h")
    notes = " ".join(report.sources[0].not_checked)
    assert kinds_in(report) == ["exhausted-retries"]
    for named in ("bull:mail:1", "bull:mail:2", "bull:cron:completed", "nightly"):
        assert named in notes


def test_a_job_that_is_delayed_for_ever_is_not_due(redis_server):
    stage(redis_server.url, "const q = queue('cron'); await schedule(q, 'nightly', daily())")
    redis_server.client.zadd("bull:cron:delayed", {redis_server.client.zrange("bull:cron:delayed", 0, 0)[0]: "inf"})
    assert scan(redis_server).exit_status == 0


def test_large_return_values_behind_small_events_are_read_a_few_at_a_time(redis_server):
    stage_one_failure(redis_server.url)
    for value in ["x" * 500_000] * 20 + ["null"] * 300:
        redis_server.client.xadd("bull:mail:events", {"event": "completed", "jobId": "9", "returnvalue": value})
    with Monitor(redis_server) as monitor:
        assert kinds_in(scan(redis_server)) == ["exhausted-retries"]
    assert max(int(command[-1]) for command in monitor.commands if command[0] == "XREVRANGE") <= 4


def test_every_failure_is_counted_and_too_many_reasons_are_counted_together(redis_server):
    stage_one_failure(redis_server.url)
    multiply_failure(redis_server.client, 12_345)
    with redis_server.client.pipeline() as writes:
        for number in range(2, 302):
            writes.hset(f"bull:mail:{number}", "failedReason", "bad " + "x" * (number % 100) + "y" * (number // 100))
        writes.execute()
    report = scan(redis_server)
    assert sum(finding.count for finding in report.findings) == 12_345
    assert max((finding.count, len(finding.ids)) for finding in report.findings) == (12_045, 20)
    assert len(report.findings) == 51
    assert any("counted together" in note for note in report.sources[0].not_checked)


def test_one_stranded_and_one_dangling_job_are_found_among_many_and_do_not_cancel_out(redis_server):
    stage_one_failure(redis_server.url)
    multiply_failure(redis_server.client, 12_000)
    stage(redis_server.url, "await queue('mail').add('late', {}, { jobId: 'a:b:c' }); await sleep(300)")
    redis_server.client.delete("bull:mail:wait", "bull:mail:7331")
    ids = {finding.kind: finding.ids for finding in scan(redis_server).findings}
    assert (ids["stranded-job"], ids["dangling-reference"]) == (("a:b:c",), ("7331",))


def test_two_queues_whose_prefixes_overlap_are_not_a_split_prefix(redis_server):
    stage_one_failure(redis_server.url)
    stage_one_failure(redis_server.url, options="{ prefix: 'app:bull' }")
    redis_server.client.delete("app:bull:mail:1")
    assert kinds_in(scan(redis_server)) == ["dangling-reference", "exhausted-retries"]


@pytest.mark.parametrize("fate", ["hash", "list", "dependencies"])
def test_a_parent_whose_child_is_lost_is_never_ready(redis_server, release, fate):
    parent, child = stage(
        redis_server.url,
        """const flow = await flows().add({ name: 'total', queueName: 'invoices', children: [
          { name: 'price', queueName: 'lines', opts: { delay: 3600000 } }] });
        await sleep(300);
        say([flow.job.id, flow.children[0].job.id]);""",
        release,
    )
    keys = {"hash": f"lines:{child}", "list": "lines:delayed", "dependencies": f"invoices:{parent}:dependencies"}
    redis_server.client.delete(f"bull:{keys[fate]}")
    ids = {finding.kind: finding.ids for finding in scan(redis_server).findings}
    assert ids["parent-never-ready"] == (parent,)


@pytest.mark.releases("bullmq5", "bullmq6")
def test_a_scheduler_that_has_gone_from_the_index_is_reported_before_its_last_tick(redis_server, release):
    stage(redis_server.url, "await schedule(queue('cron'), 'nightly', daily())", release)
    redis_server.client.delete("bull:cron:repeat")
    (finding,) = scan(redis_server).findings
    assert (finding.kind, finding.summary) == ("scheduler-not-armed", "nightly will stop at its next run")


def test_a_stranded_tick_and_its_dead_schedule_are_one_problem(redis_server, release):
    stage(redis_server.url, "await schedule(queue('cron'), 'nightly', daily()); await sleep(300)", release)
    redis_server.client.delete("bull:cron:delayed")
    cause, victim = scan(redis_server).findings
    assert {cause.kind, victim.kind} == {"scheduler-not-armed", "stranded-job"}
    assert (victim.caused_by, cause.repair is None) == (cause.id, False)


def test_schedules_with_one_name_and_different_data_or_removed_on_purpose_are_healthy(redis_server, release):
    stage(
        redis_server.url,
        """const q = queue('cron');
        for (const tenant of ['a', 'b']) await schedule(q, tenant, daily(), { name: 'bill', data: { tenant } });
        const gone = await schedule(q, 'c', daily(5));
        await (q.removeJobScheduler ?? q.removeRepeatableByKey).call(q, gone.schedulerId);""",
        release,
    )
    report = scan(redis_server)
    assert (report.findings, [job.status for job in report.jobs]) == ((), ["waiting", "waiting"])


def test_a_python_worker_is_seen(redis_server):
    async def hang_then_scan():
        started, connection = asyncio.Event(), {"connection": redis_server.url}

        async def hang(job, token):
            started.set()
            await asyncio.Event().wait()

        queue, worker = Queue("mail", connection), Worker("mail", hang, connection)
        await queue.add("report", {})
        await started.wait()
        await queue.add("receipt", {})
        await asyncio.sleep(0.4)
        report = scan(redis_server, max_runtime="200ms")
        await worker.close(force=True)
        await queue.close()
        return report

    cause, victim = asyncio.run(hang_then_scan()).findings
    assert (cause.kind, victim.kind, victim.caused_by) == ("stuck-active", "pending-too-long", cause.id)
    assert victim.evidence["worker_connections"] > 0


def test_workers_on_an_emptied_redis_are_no_all_clear(redis_server):
    with Script(PRELUDE + "await worker(queue('mail')).waitUntilReady(); say(1)", redis_server.url) as app:
        app.read()
        wait_until(lambda: any(client["cmd"] == "bzpopmin" for client in redis_server.client.client_list()))
        redis_server.client.flushall()
        assert "only workers of mail" in scan(redis_server).sources[0].error


def test_the_json_has_the_fields_of_the_contract_and_the_same_ids_each_time(redis_server, unjam):
    stage_one_failure(redis_server.url)
    stage(redis_server.url, "await schedule(queue('cron'), 'nightly', daily())")
    first, second = (unjam("scan", redis_server.url, "--json") for _ in range(2))
    report = first.json()
    assert (first.returncode, report["schema"]) == (1, 1)
    assert {"name", "url", "error", "not_checked"} <= report["sources"][0].keys()
    assert {
        "source",
        "queue",
        "name",
        "schedule",
        "status",
        "last_success",
        "last_error",
        "next_run",
        "missed_runs",
    } <= (report["jobs"][0].keys())
    contract = "id kind severity source queue job count ids since summary evidence caused_by advice repair"
    assert set(contract.split()) <= report["findings"][0].keys()
    assert report["findings"][0]["repair"] == {"action": "remove-failures", "safety": "confirm"}
    assert report["findings"][0]["id"] == second.json()["findings"][0]["id"]
    assert "payload-4711" not in json.dumps(report)


@pytest.mark.parametrize("keeps_failures", ["true", "false"])
def test_a_plain_queue_whose_recent_jobs_all_fail_has_stopped(redis_server, keeps_failures):
    app = f"""const q = queue('mail'), w = worker(q, async () => {{ throw new Error('mail server refused') }});
    for (let n = 0; n < 12; n++) await q.add('receipt', {{}}, {{ removeOnFail: !{keeps_failures} }});
    await until(() => w.failed === 12);"""
    stage(redis_server.url, app)
    assert [(f.kind, f.severity) for f in scan(redis_server).findings] == [("exhausted-retries", "critical")]
