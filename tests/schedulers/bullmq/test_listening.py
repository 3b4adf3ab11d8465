"""`unjam serve` beside the real BullMQ and Bull, which keep no finished job."""

import pytest

from tests.schedulers.bullmq.staging import PRELUDE, UNTIL, stage
from tests.support.proxy import Proxy
from tests.support.scenes import Script
from tests.support.waiting import wait_until
from tests.watch.serving import Served

pytestmark = pytest.mark.live
READER = "~* +@read +@connection -@dangerous +time +info +client|list +pubsub|channels"
# Each line on its stdin is an expression, whose value it prints.
OBEYING = """
const { createInterface } = await import('node:readline');
console.log('null');
for await (const line of createInterface({ input: process.stdin }))
  console.log(JSON.stringify(await eval(line) ?? null));
"""
HANDLER = """
const done = { succeeded: 0, failed: 0 }, opts = { removeOnComplete: true, removeOnFail: 3 };
let failing = false, takes = 0;
const handle = async job => {
  if (failing) { done.failed++; throw new Error(`order ${done.failed} was not found`) }
  await sleep(takes);
  done.succeeded++;
  return 'result-4711';
};
"""
ON_REDIS = """
const q = queue('cron', JSON.parse(process.env.OPTIONS ?? '{}')), w = worker(q, handle);
await schedule(q, 'sync', { every: 200 }, { opts });
const rest = async () => (await w.pause(), done), resume = () => w.resume();
"""
ON_BULL = """
import { queue, sleep } from '../bull/lib.mjs';
const q = queue('cron');
q.process('*', job => handle(job));
await q.add('sync', {}, { repeat: { every: 200 }, removeOnComplete: true, removeOnFail: 3 });
const rest = async () => (await q.pause(), await until(async () => !(await q.getActiveCount())), done);
const resume = () => q.resume();
"""
ON_POSTGRES = """
import { queue, sleep, worker } from '../bullmq-postgres/lib.mjs';
const q = await queue('cron'), w = worker(q, handle);
await q.upsertJobScheduler('sync', { every: 200 }, { name: 'sync', opts });
const rest = async () => (await w.pause(), done), resume = () => w.resume();
"""


def shop(url, release="bullmq5", env=None, layout=ON_REDIS):
    """Returns once its schedule has run, since a scan can come sooner than the first tick."""
    app = Script((PRELUDE if layout is ON_REDIS else UNTIL) + HANDLER + layout + OBEYING, url, release, env)
    app.read()
    runs_pass(app, 1)
    return app


def runs_pass(app, count, outcome="succeeded"):
    app.send(f"(goal => until(() => done.{outcome} >= goal))(done.{outcome} + {count})")


def agrees(served, app, before=0):
    done = app.send("rest()")
    wanted = done["succeeded"] - before, done["failed"]
    wait_until(lambda: (served.runs_of("sync"), served.runs_of("sync", "failed")) == wanted)
    app.send("resume()")
    return True


def test_every_run_is_recorded_with_its_duration_and_all_that_shows_runs_uses_it(redis_server, release, unjam):
    with shop(redis_server.url, release) as app:
        served = Served(unjam, redis_server.url)
        app.send("takes = 1200")
        runs_pass(app, 1)
        app.send("failing = true")
        runs_pass(app, 8, "failed")
        done = app.send("rest()")
        wait_until(lambda: served.runs_of("sync", "failed") == done["failed"])
        wait_until(lambda: f"sync failed {done['failed']} times" in str(served.findings("exhausted-retries")))
        assert served.runs_of("sync") == done["succeeded"]
        assert served.metric("listener_up", scheduler="bullmq") == 1

        shown = unjam("show", "sync", redis_server.url, "--json").json()["job"]
        assert [error["runs"] for error in shown["errors"]] == [done["failed"]]
        assert (shown["trend"]["succeeded"], shown["trend"]["failed"]) == (done["succeeded"], done["failed"])
        assert all(run["duration"] is not None for run in shown["runs"])
        page = served.page_of("sync")
        assert f"{done['succeeded']} of {sum(done.values())} runs succeeded" in page
        assert f"{done['succeeded']} succeeded, {done['failed']} failed" in page
        assert b"result-4711" not in unjam.state.read_bytes()


def test_scan_without_a_watcher_takes_usual_times_from_successes_and_says_what_is_left_out(redis_server, unjam):
    stage(
        redis_server.url,
        """const q = queue('cron');
        let failing = true;
        const w = worker(q, async () => { if (failing) throw new Error('refused'); await sleep(1100) });
        await schedule(q, 'sync', { every: 2500, limit: 9 }, { opts: { removeOnComplete: true } });
        const hurry = async () => Promise.all((await q.getDelayed()).map(job => job.promote().catch(noop)));
        await until(async () => (await hurry(), w.failed >= 4));
        await w.pause(); failing = false; await q.trimEvents(0); await outside.del('bull:cron:events'); w.resume();
        await hurry();
        await until(() => w.done >= 1);
        await w.close();""",
    )
    job = unjam("show", "sync", redis_server.url, "--json").json()["job"]
    assert (job["schedule"], job["usual_duration"] >= 1.1) == ("every 2.5s", True)
    assert job["left_out"][0].startswith("Successes before ")
    assert len(job["next_runs"]) <= 9 - len(job["runs"])


def test_next_runs_end_with_the_limit_and_the_end_date(redis_server, unjam):
    stage(
        redis_server.url,
        """const q = queue('cron'), DAY = 86_400_000;
        await schedule(q, 'twice', { ...daily(), limit: 2 });
        await schedule(q, 'three-days', { ...daily(), endDate: Date.now() + 3 * DAY });
        await schedule(q, 'always', daily());""",
    )
    shown = (unjam.in_process("show", name, redis_server.url, "--json") for name in ("twice", "three-days", "always"))
    assert [len(each.json()["job"]["next_runs"]) for each in shown] == [2, 3, 5]


@pytest.mark.parametrize("layout", ["redis", pytest.param("postgres", marks=pytest.mark.soak)])
def test_kill_loses_nothing_that_the_store_still_has_and_replicas_count_a_run_once(layout, request, unjam):
    url = (
        request.getfixturevalue("postgres_url") if layout == "postgres" else request.getfixturevalue("redis_server").url
    )
    with shop(url, "bullmq6", layout=ON_POSTGRES if layout == "postgres" else ON_REDIS) as app:
        first = Served(unjam, url)
        wait_until(lambda: first.runs_of("sync"))
        second = Served(unjam, url)
        app.send("q.addBulk(Array.from({ length: 30 }, () => ({ name: 'sync', data: {}, opts })))")  # A plain namesake.
        runs_pass(app, 32)
        assert agrees(second, app)  # A plain job's name is only in memory, from its adding to its end.
        runs_pass(app, 2)
        first.process.kill()
        first.process.wait()
        runs_pass(app, 5)
        assert agrees(second, app)


@pytest.mark.soak
def test_events_that_were_trimmed_unread_are_a_hole_and_no_miss(redis_server, unjam):
    with shop(redis_server.url) as app:
        served = Served(unjam, redis_server.url)
        wait_until(lambda: served.runs_of("sync"))
        served.stop()
        runs_pass(app, 5)
        redis_server.client.xtrim("bull:cron:events", 1, approximate=False)
        served = Served(unjam, redis_server.url)
        runs_pass(app, 2)
        trend = wait_until(
            lambda: (
                (t := unjam("show", "sync", redis_server.url, "--json").json()["job"]["trend"])["complete_since"] and t
            )
        )
        assert trend["complete_since"] > trend["since"]
        assert trend["succeeded"] < app.send("done.succeeded") - 3
        assert (served.findings(), served.job("sync")["missed_runs"]) == ([], 0)


def test_listener_that_is_cut_off_goes_on_where_it_was(redis_server, unjam):
    with shop(redis_server.url) as app, Proxy(redis_server.port) as proxy:
        served = Served(unjam, proxy.url)
        for _ in range(3):
            runs_pass(app, 2)
            proxy.cut()
        assert agrees(served, app)


def test_plain_job_with_a_schedule_in_the_settings_is_judged(redis_server, unjam):
    (unjam.folder / "unjam.toml").write_text(
        f'[sources.shop]\nurl = "{redis_server.url}"\njobs.export = {{ every = "1s", grace = "2s", deadline = "2s" }}'
    )
    with shop(redis_server.url) as app:
        served = Served(unjam)
        assert served.job("export")["status"] == "unproved"
        wait_until(
            lambda: app.send("q.add('export', {}, opts).then(noop)") or served.job("export")["status"] == "ok",
            interval=0.5,
        )
        wait_until(lambda: [finding["job"] for finding in served.findings("missed-run")] == ["export"])


def test_every_master_of_a_cluster_is_followed(cluster, unjam):
    source = """const { default: Redis } = await import('ioredis');
    const redisOptions = { maxRetriesPerRequest: null };
    const on = prefix => ({ prefix, connection: new Redis.Cluster([connection], { redisOptions }) });
    const workers = [];
    for (const [name, prefix] of [['one', '{a}'], ['two', '{b}'], ['{three}', 'bull'], ['{four}', 'bull']]) {
      workers.push(worker({ name }, noop, on(prefix)));
      await schedule(queue(name, on(prefix)), name, { every: 300 }, { opts: { removeOnComplete: true } });
    }"""
    with Script(PRELUDE + source + OBEYING, cluster[0].url) as app:
        app.read()
        served = Served(unjam, cluster[1].url)
        done = app.send(
            "until(() => workers.every(w => w.done > 5))"
            ".then(() => Promise.all(workers.map(w => w.close()))).then(() => workers.map(w => w.done))"
        )
        wait_until(lambda: [served.runs_of(name) for name in ("one", "two", "{three}", "{four}")] == done)


def test_sentinel_is_followed_through_a_failover(replicated, unjam):
    from tests.support.servers import RedisServer

    master, replica = replicated
    config = f"sentinel monitor shop 127.0.0.1 {master.port} 1\nsentinel down-after-milliseconds shop 1000\n"
    with RedisServer("--sentinel", config=config + "sentinel failover-timeout shop 3000\n") as sentinel:
        wait_until(lambda: any(r["master-link-status"] == "ok" for r in sentinel.client.sentinel_slaves("shop")))
        with shop(master.url) as app:
            served = Served(unjam, f"redis+sentinel://127.0.0.1:{sentinel.port}/shop")
            runs_pass(app, 3)
            before = app.send("rest()")["succeeded"]
            wait_until(lambda: served.runs_of("sync") == before)
            wait_until(lambda: replica.client.xlen("bull:cron:events") == master.client.xlen("bull:cron:events"))
        master.kill()
        wait_until(lambda: replica.client.info("replication")["role"] == "master", 60)
        with shop(replica.url) as app:
            runs_pass(app, 3)
            assert agrees(served, app, -before)


@pytest.mark.parametrize("bull", ["bull4", pytest.param("bull3", marks=pytest.mark.soak)])
def test_bull_is_heard_on_its_channels_and_proves_nothing_while_that_is_refused(redis_server, bull, unjam):
    redis_server.client.execute_command("ACL", "SETUSER", "reader", "on", ">sesame", *READER.split())
    with shop(redis_server.url, bull, layout=ON_BULL) as app:
        served = Served(unjam, redis_server.url.replace("//", "//reader:sesame@"))
        wait_until(lambda: "may not subscribe" in str(served.source()["not_checked"]))
        job = served.job("sync")
        assert (job["proof"], "+psubscribe" in job["to_prove"], served.findings()) == ("start", True, [])
        assert served.metric("listener_up", scheduler="bull") == 0

        before = app.send("rest()")["succeeded"]
        redis_server.client.execute_command("ACL", "SETUSER", "reader", "+psubscribe", "&*")
        wait_until(lambda: served.metric("listener_up", scheduler="bull"))
        app.send("resume()")
        wait_until(lambda: served.job("sync")["status"] == "ok")
        app.send("failing = true")
        runs_pass(app, 5, "failed")
        assert agrees(served, app, before)
        assert b"result-4711" not in unjam.state.read_bytes()


def test_bull_queue_of_the_same_name_in_another_database_proves_nothing(redis_server, unjam):
    with (
        shop(redis_server.url, "bull4", layout=ON_BULL),
        shop(f"{redis_server.url}/1", "bull4", layout=ON_BULL) as staging,
    ):
        served = Served(unjam, redis_server.url)
        runs_pass(staging, 5)
        wait_until(lambda: "another database also has cron" in str(served.job("sync")["to_prove"]))
        assert served.runs_of("sync") == 0


@pytest.mark.parametrize("bull", ["bull4", pytest.param("bull3", marks=pytest.mark.soak)])
def test_evicted_tick_that_bull_completes_is_no_success(redis_server, bull, unjam):
    with shop(redis_server.url, bull, layout=ON_BULL) as app:
        served = Served(unjam, redis_server.url)
        wait_until(lambda: served.runs_of("sync"))
        done = app.send("rest()")["succeeded"]
        served.wait_for_rounds(3)
        before = served.runs_of("sync")
        redis_server.client.delete(*redis_server.client.keys("bull:cron:repeat:*"))
        app.send("resume()")
        app.send(f"until(() => done.succeeded > {done})")
        served.wait_for_rounds(3)
        assert served.runs_of("sync") == before
        served.stop()
        # Without the record, only the tick's hash shows, as after a kill.
        shown = unjam(
            "show", "sync", redis_server.url, "--json", env={"UNJAM_STATE": str(unjam.folder / "other.db")}
        ).json()
        assert [run["outcome"] for run in shown["job"]["runs"]] == []
