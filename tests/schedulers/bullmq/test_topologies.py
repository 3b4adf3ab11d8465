"""The Redis that people really run."""

import pytest
from redis.crc import key_slot

from tests.schedulers.bullmq.redis.store import add_failures
from tests.schedulers.bullmq.staging import PRELUDE, kinds_in, stage, stage_one_failure
from tests.support.ports import free_port
from tests.support.programs import redis_binary, valkey_binary
from tests.support.scenes import Script
from tests.support.servers import SLOTS, RedisServer
from tests.support.waiting import wait_until
from unjam import scan

pytestmark = pytest.mark.live


def test_a_cluster_is_scanned_and_repaired_on_every_master(cluster, unjam):
    tags = ["{b}", "{c}", "{a}"]
    assert all(key_slot(tag.encode()) in slots for tag, slots in zip(tags, SLOTS, strict=True))
    app = f"""const {{ default: Redis }} = await import('ioredis');
    const on = prefix => ({{ prefix, connection: new Redis.Cluster([connection], {{
      redisOptions: {{ maxRetriesPerRequest: null }} }}) }});
    const workers = [];
    for (const prefix of {tags}) {{
      const q = queue('cohorts', on(prefix));
      workers.push(worker(q, noop, on(prefix)));
      await repeatedly(150, () => q.add('compute', {{}}, {{ jobId: 'cohort-1', removeOnComplete: {{ age: 1 }} }}));
    }}
    await queue('untagged', on('bull')).add('job', {{}}).catch(noop);
    for await (const line of process.stdin) say(workers.map(w => w.done));"""
    with Script(PRELUDE + app, cluster[0].url) as script:

        def blocked():
            return [f for f in scan(cluster[1].url, grace="300ms").findings if f.repair and f.repair.safety == "safe"]

        wait_until(lambda: sorted(finding.evidence["prefix"] for finding in blocked()) == sorted(tags))
        assert any("hash tag" in note and "untagged" in note for note in scan(cluster[0].url).sources[0].not_checked)
        assert script.send("count") == [1, 1, 1]
        assert unjam("fix", cluster[2].url, "--grace", "300ms", "--apply").returncode in (0, 1)
        wait_until(lambda: script.send("count") == [2, 2, 2])


def test_a_worker_is_seen_on_any_master_and_a_master_that_is_down_is_an_error(cluster):
    idle = "await worker({name: 'mail'}, noop, { prefix: '{a}', autorun: false }).waitUntilReady();"
    with Script(PRELUDE + idle + "await queue('mail', { prefix: '{a}' }).add('x', {}); say(1)", cluster[2].url) as app:
        app.read()
        (finding,) = wait_until(lambda: scan(cluster[0].url, grace="200ms").findings)
    assert (finding.kind, finding.evidence["worker_connections"]) == ("pending-too-long", 1)

    cluster[1].kill()
    assert str(cluster[1].port) in scan(cluster[0].url).sources[0].error


def test_sentinel_is_followed_through_a_failover(replicated):
    master, replica = replicated
    add_failures(master.client, 1, base="bull:mail:")
    wait_until(lambda: replica.client.exists("bull:mail:failed"))
    config = f"sentinel monitor shop 127.0.0.1 {master.port} 1\nsentinel down-after-milliseconds shop 1000\n"
    with RedisServer("--sentinel", config=config + "sentinel failover-timeout shop 3000\n") as sentinel:
        url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/shop/0"
        wait_until(lambda: any(r["master-link-status"] == "ok" for r in sentinel.client.sentinel_slaves("shop")))
        assert kinds_in(scan(url)) == ["exhausted-retries"]
        assert "redis+sentinel://" in scan(sentinel.url).sources[0].error
        assert "named sohp" in scan(url.replace("shop", "sohp")).sources[0].error
        master.kill()
        assert scan(url).exit_status in (1, 2)
        wait_until(lambda: not scan(url).sources[0].error, 60, interval=0.3)
        assert kinds_in(scan(url)) == ["exhausted-retries"]
        assert replica.client.info("replication")["role"] == "master"


def test_sentinel_with_a_password_of_its_own(redis_server):
    config = f"requirepass sesame\nsentinel monitor shop 127.0.0.1 {redis_server.port} 1\n"
    with RedisServer("--sentinel", config=config) as sentinel:
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/shop"
        assert scan(f"{url}?sentinel_password=sesame").sources[0].coverage.is_empty
        assert all("their own password" in scan(url + login).sources[0].error for login in ("", "?sentinel_password=x"))


def test_a_replica_sees_no_workers_refuses_repairs_and_is_an_error_once_cut_off(replicated, unjam):
    master, replica = replicated
    stage(master.url, "const q = queue('mail'); await q.add('receipt', {}); await sleep(300)")
    master.client.zadd("bull:mail:failed", {"7": 1})
    wait_until(lambda: replica.client.exists("bull:mail:failed"))
    report = scan(replica.url, grace="200ms")
    assert kinds_in(report) == ["dangling-reference", "pending-too-long"]
    assert "replica" in report.sources[0].not_checked[0]
    assert unjam("fix", replica.url, "--apply").returncode != 0
    assert master.client.zcard("bull:mail:failed") == 1
    assert "replica" in unjam("log").stdout
    master.kill()
    wait_until(lambda: "lost its master" in (scan(replica.url).sources[0].error or ""))


def test_a_unix_socket():
    with RedisServer("--unixsocket", "redis.sock") as server:
        stage_one_failure(f"{server.url}/2")
        assert kinds_in(scan(f"unix://{server.folder}/redis.sock?db=2")) == ["exhausted-retries"]


@pytest.mark.parametrize("binary", [redis_binary, valkey_binary])
def test_a_managed_server_that_denies_config_client_and_scripts(binary, unjam):
    with RedisServer(*("--rename-command", "CONFIG", ""), binary=binary()) as server:
        add_failures(server.client, 1, base="bull:mail:")
        server.client.zadd("bull:mail:failed", {"7": 1})
        server.client.execute_command("ACL", "SETUSER", "default", "-client", "-@scripting", "-cluster", "-hello")
        report = scan(server.url)
        assert kinds_in(report) == ["dangling-reference", "exhausted-retries"]
        assert [note.partition(":")[0] for note in report.sources[0].not_checked] == ["Workers"]
        assert unjam("fix", server.url, "--apply").returncode in (1, 2)
        assert server.client.zcard("bull:mail:failed") == 2


def test_queues_in_another_database_are_pointed_out(redis_server):
    stage_one_failure(f"{redis_server.url}/3")
    error = scan(redis_server.url).sources[0].error
    assert error == "no BullMQ queues found in database 0; database 3 has some: end the URL with /3"
