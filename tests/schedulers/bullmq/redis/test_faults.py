"""Whatever goes wrong around a repair, no record is lost and none is half removed."""

import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.schedulers.bullmq.redis import killed_fix
from tests.schedulers.bullmq.redis.store import Store, add_failures, all_failures, finding_for
from tests.support.command import without_progress
from tests.support.programs import CHECKOUT, redis_binary
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.redis.repairs import fingerprint, retries, scripts
from unjam.schedulers.bullmq.redis.repairs.fingerprint import fingerprint_of
from unjam.service.repairing import Repairer
from unjam.stores.redis.connection import Connection

CLEAN_UP = ("--apply", "--also", "exhausted-retries")


def assert_each_record_is_in_redis_or_the_journal(store, count):
    entries = store.journal.latest(1000)
    archived = [i for e in entries for batch in store.journal.batches_of(e.id, pending=False) for i in batch.in_force]
    kept = store.ids("failed")
    assert sorted(map(int, archived + kept)) == list(range(1, count + 1))
    assert sorted(store.client.keys("bull:q:[0-9]*")) == sorted(f"bull:q:{job_id}" for job_id in kept)
    assert sum(entry.count * (-1 if entry.undoes else 1) for entry in entries) == len(archived)


def kill_at(moment, *arguments):
    ended = subprocess.run([sys.executable, killed_fix.__file__, moment, *map(str, arguments)], capture_output=True)
    assert ended.returncode == -signal.SIGKILL, (moment, ended.stderr)


@pytest.mark.soak
def test_killing_fix_at_each_step_of_a_20000_record_cleanup_loses_nothing(store, unjam):
    add_failures(store.client, 20_000)
    before = store.contents()
    for moment in [moment for moment in killed_fix.MOMENTS if "undo" not in moment]:
        kill_at(moment, "fix", store.url, *CLEAN_UP)
        assert unjam("log", "--json").json()["entries"][0]["outcome"] == "interrupted", moment
        assert_each_record_is_in_redis_or_the_journal(store, 20_000)
    assert store.ids("failed") == []

    entries = [entry for entry in store.journal.latest() if entry.count]
    kill_at("undo unrecorded", "undo", entries[0].id)
    assert [store.undo(entry).outcome for entry in entries] == ["undone"] * len(entries)
    assert store.contents() == before


def test_connection_lost_before_the_reply_is_settled_on_the_next_use(redis_server):
    add_failures(redis_server.client, 600)
    with (
        Proxy(redis_server.port, cut_on=b"failedReason\0boom", max_cuts=1) as proxy,
        Store(redis_server, proxy.url) as store,
    ):
        entry = store.repair(all_failures())
        assert (entry.outcome, entry.count) == ("failed", 0)
        assert "lost" in entry.detail
        wait_until(lambda: len(store.ids("failed")) < 600 and len(store.client.client_list()) == 1)

        (settled,) = Repairer(store.session, store.journal).settled
        assert settled.count > 0
        assert_each_record_is_in_redis_or_the_journal(store, 600)
        assert store.undo(entry).is_applied
        assert len(store.ids("failed")) == 600


def test_server_restarted_in_mid_repair_fails_the_entry_and_does_not_block_undo(store):
    add_failures(store.client, 1200)
    before = store.contents()
    finding = finding_for(all_failures())
    entry = Repairer(store.session, store.journal, "tester", lambda _: store.server.restart(True)).apply(finding)
    assert (entry.outcome, entry.count) == ("failed", 1000)
    assert store.undo(entry).is_applied
    assert store.contents() == before


@pytest.fixture(params=["counts its events", "does not, as Redis 6"])
def either_witness(request, monkeypatch):
    if request.param != "counts its events":
        monkeypatch.setattr(fingerprint, "fingerprint_of", lambda q: fingerprint_of(q) | {"events_added": None})


@pytest.mark.usefixtures("either_witness")
@pytest.mark.parametrize("jobs_since", [0, 50])
def test_undo_refuses_a_redis_that_was_emptied(store, jobs_since):
    add_failures(store.client, 3)
    entry = store.repair(all_failures())
    store.server.restart()
    if jobs_since:
        add_failures(store.client, jobs_since, first=100)
    assert "another store, or it was emptied" in store.undo(entry).detail
    assert not store.client.exists("bull:q:1")


@pytest.mark.parametrize(("version", "outcome"), [((6, 0, 14), "refused"), ((6, 2, 0), "repaired"), ((), "repaired")])
def test_nothing_is_removed_from_a_redis_too_old_to_undo_it(store, monkeypatch, version, outcome):
    with Connection(store.server.url) as link:
        assert link.version >= (6, 2, 0)
    monkeypatch.setattr(Connection, "version", version)
    add_failures(store.client, 3)
    assert (store.repair(all_failures()).outcome, bool(store.ids("failed"))) == (outcome, outcome == "refused")


@pytest.mark.usefixtures("either_witness")
def test_undo_knows_its_queue_after_the_events_have_rolled_over(store):
    add_failures(store.client, 3)
    store.client.hset("bull:q:meta", "opts.maxLenEvents", 1)
    entry = store.repair(all_failures())
    store.client.xtrim("bull:q:events", maxlen=1, approximate=False)
    assert store.undo(entry).is_applied


@pytest.mark.parametrize("binary", [None, redis_binary], ids=["valkey", "redis"])
@pytest.mark.live
def test_removal_works_out_of_memory_and_undo_is_refused_until_there_is_room(binary):
    with RedisServer(binary=binary and binary()) as server, Store(server) as store:
        add_failures(store.client, 300)
        before = store.contents()
        store.client.config_set("maxmemory", "100kb")
        entry = store.repair(all_failures())
        assert (entry.count, store.last_event()["event"]) == (300, "removed")
        refusal = store.undo(entry)
        assert (refusal.outcome, store.ids("failed")) == ("refused", [])
        assert "out of memory" in refusal.detail
        store.client.config_set("maxmemory", 0)
        assert store.undo(entry).is_applied
        assert store.contents() == before


def test_full_disk_under_the_journal_stops_the_repair(store, unjam):
    add_failures(store.client, 3000, data="x" * 1000)
    limit = (2_000_000, 2_000_000)
    fix = unjam.start("fix", store.url, *CLEAN_UP, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    _, complaint = fix.communicate()
    assert fix.returncode == 2
    assert complaint.startswith("unjam: cannot use the journal")
    assert 0 < len(store.ids("failed")) < 3000
    unjam("log")
    assert_each_record_is_in_redis_or_the_journal(store, 3000)


def test_ctrl_c_ends_the_entry_as_interrupted(store, unjam):
    add_failures(store.client, 6000)
    with Proxy(store.server.port, latency=0.03) as proxy:
        fix = unjam.start("fix", proxy.url, *CLEAN_UP, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_until(lambda: store.client.zcard("bull:q:failed") < 6000, interval=0.005)
        fix.send_signal(signal.SIGINT)
        assert (fix.communicate()[1].splitlines()[-1], fix.returncode) == ("unjam: interrupted", 130)
        proxy.latency = 0
        assert unjam("log", "--json").json()["entries"][0]["outcome"] == "interrupted"
    assert_each_record_is_in_redis_or_the_journal(store, 6000)


def test_closed_pipe_leaves_a_whole_entry_and_no_traceback(store, unjam):
    add_failures(store.client, 300)
    fix = unjam.start("fix", store.url, *CLEAN_UP, env={"PYTHONUNBUFFERED": ""})
    fix.stdout.close()
    assert (without_progress(fix.stderr.read()), fix.wait()) == ("", 141)
    assert [(entry.is_applied, entry.count) for entry in store.journal.latest()] == [(True, 300)]


def test_replica_refuses(redis_server, unjam):
    add_failures(redis_server.client, 3)
    redis_server.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer("--replicaof", "127.0.0.1", redis_server.port) as replica:
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        result = unjam("fix", replica.url, *CLEAN_UP)
    assert result.returncode == 2
    assert "is a replica" in result.stderr
    assert unjam("log", "--json").json()["entries"][0]["outcome"] == "refused"


def as_user(server, rules):
    server.client.execute_command("ACL", "SETUSER", "medic", "on", ">secret", *rules.split())
    return f"redis://medic:secret@127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    ("denied", "said"),
    [("-@scripting", "+eval"), ("-xadd", "lacks +xadd"), ("-xinfo", "xinfo")],
)
def test_user_who_lacks_a_command_is_refused_before_the_first_write(redis_server, denied, said):
    add_failures(redis_server.client, 3)
    with Store(redis_server, as_user(redis_server, f"~* +@all {denied}")) as store:
        before, entry = store.contents(), store.repair(all_failures())
        assert (entry.outcome, store.contents()) == ("refused", before)
        assert said in entry.detail


@pytest.mark.live
def test_server_without_scripts_is_refused():
    with RedisServer("--rename-command", "EVAL", "") as server, Store(server) as store:
        add_failures(store.client, 1)
        assert "runs no scripts" in store.repair(all_failures()).detail


def test_acl_in_the_manual_is_enough_to_scan_repair_and_undo(redis_server, unjam):
    rules = re.search(r"ACL SETUSER \S+ on \S+ (.*?)```", (CHECKOUT / "docs/repairs.md").read_text(), re.DOTALL)[1]
    with Store(redis_server, as_user(redis_server, rules.replace("\\", "").replace("'", ""))) as store:
        store.node(
            "await q.add('a', {}, dedupe({id: 'k', ttl: 1e6})); await work(1, boom); await schedule(q, 's', daily());"
        )
        scans = [unjam("scan", url, "--json").json()["sources"][0] for url in (store.url, redis_server.url)]
        assert (scans[0]["error"], scans[0]["not_checked"]) == (None, scans[1]["not_checked"])
        aims = [
            (all_failures(), {}),
            (targets.ExtraRun, {"member": "s", "kept_ticks": ()}),
            (targets.RemoveSchedule, {"member": "s"}),
        ]
        for target, aim in aims:
            assert store.undo(store.repair(target, **aim)).is_applied, store.journal.latest(2)


def test_every_command_of_a_script_is_among_those_that_are_checked_beforehand():
    source = "".join(path.read_text() for path in Path(scripts.FOLDER).iterdir())
    used = set(re.findall(r'(?:call\(|at_front and |"RPUSH" or )"([A-Z]+)"', source))
    assert used == {sample.split()[0] for sample in (*scripts.COMMANDS, *retries.Retry.more_commands)}


def test_queues_on_every_master_of_a_cluster_are_repaired_and_restored(cluster, unjam):
    nodes = dict(zip(("bull:{b}:", "bull:{c}:", "bull:{a}:"), cluster, strict=True))  # A hash tag for each master.
    for base, server in nodes.items():
        add_failures(server.client, 5, base=base)

    def failed():
        return [server.client.zcard(f"{base}failed") for base, server in nodes.items()]

    repairs = unjam("fix", cluster[0].url, "--json", *CLEAN_UP).json()["repairs"]
    assert failed() == [0, 0, 0]
    assert [unjam("undo", repair["entry"]).returncode for repair in repairs] == [0, 0, 0]
    assert failed() == [5, 5, 5]
