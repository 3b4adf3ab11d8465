"""Undo keeps true counts and a whole journal, whatever happens around it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import msgpack

from tests.schedulers.bullmq.redis.store import Store, add_failures, all_failures
from tests.schedulers.bullmq.redis.test_faults import assert_each_record_is_in_redis_or_the_journal, kill_at
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from unjam.base.errors import UnjamError
from unjam.service.repairing import Repairer
from unjam.state.tables import archives


@pytest.mark.parametrize("damage", [b"\xc1", b"", msgpack.encode([1]), msgpack.encode({"queue": b"bull:q:"}), None])
def test_damaged_archive_is_said_on_one_line_and_the_other_batches_come_back(store, unjam, damage):
    add_failures(store.client, 1100)
    entry = store.repair(all_failures())
    batch = next(store.journal.batches_of(entry.id, pending=False))
    with store.journal.engine.begin() as connection:
        change = archives.delete() if damage is None else archives.update().values(archive=damage)
        connection.execute(change.where(archives.c.batch_id == batch.id))

    undone = store.undo(entry)

    assert (undone.outcome, len(store.ids("failed"))) == ("partial", 1100 - len(batch.in_force))
    with pytest.raises(UnjamError, match=r"^Refused: .* its archive in the journal is damaged\.$"):
        unjam.in_process("undo", entry.id)


def test_killed_undo_is_logged_with_what_it_restored(store, unjam):
    add_failures(store.client, 200)
    entry = store.repair(all_failures())

    kill_at("undo half made", "undo", entry.id)

    killed = unjam.in_process("log", "--json").json()["entries"][0]
    assert (killed["outcome"], killed["count"], len(store.ids("failed"))) == ("interrupted", 100, 100)
    assert store.undo(entry).count == 100
    assert_each_record_is_in_redis_or_the_journal(store, 200)


def test_undos_at_once_count_each_record_once(store):
    add_failures(store.client, 1100)
    entry = store.repair(all_failures())

    def undo(_):
        with Store(store.server) as own:
            return own.undo(entry).count

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(undo, range(3))) == len(store.ids("failed")) == 1100


def test_undo_on_a_store_that_is_down_is_journalled(store, unjam):
    add_failures(store.client, 3)
    entry = store.repair(all_failures())
    store.server.kill()

    with pytest.raises(UnjamError, match=r"^Failed: "):
        unjam.in_process("undo", entry.id)

    assert [(each.undoes, each.outcome, each.count) for each in store.journal.latest(1)] == [(entry.id, "failed", 0)]


@pytest.mark.parametrize("events", ["kept", "rolled over"])
def test_after_a_failover_undo_takes_the_new_master_and_no_lookalike(store, unjam, events):
    add_failures(store.client, 3)
    before = store.contents()
    store.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer("--replicaof", "127.0.0.1", store.server.port) as heir, RedisServer() as other:
        wait_until(lambda: heir.client.info("replication")["master_link_status"] == "up")
        entry = store.repair(all_failures())
        wait_until(lambda: not heir.client.exists("bull:q:failed"))
        heir.client.replicaof("NO", "ONE")
        store.server.kill()
        add_failures(other.client, 50, first=100)
        for server in (heir, other) if events == "rolled over" else ():
            for _ in range(5):
                server.client.xadd("bull:q:events", {"event": "drained"}, maxlen=1, approximate=False)

        for url in (other.url, f"{heir.url}/1"):
            with pytest.raises(UnjamError, match="made on another store"):
                unjam.in_process("undo", entry.id, url)
        assert unjam.in_process("undo", entry.id, heir.url).returncode == 0
        with Store(heir) as moved:
            assert moved.contents() == before
            assert Repairer(moved.session, moved.journal).settled == []
