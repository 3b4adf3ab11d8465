"""Removing records, dangling ids and deduplication keys, and putting them back."""

import pytest

from tests.schedulers.bullmq.redis.store import QUEUE, add_failures, all_failures, now
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.failures import group_of
from unjam.schedulers.bullmq.rules import offers
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Server
from unjam.settings.source import Source

FAIL_ONE_WITH_LOGS = """
await q.add('mail', {to: 'é\\u0000'}, {jobId: 'a', ...(has.deduplication && dedupe({id: 'k', ttl: 600000}))});
await q.add('other', {}, {delay: 600000});
await work(1, async job => { await job.log('one'); await job.log('two'); await job.updateProgress(7); await boom(); });
"""


def test_removal_leaves_the_keys_and_event_of_the_librarys_remove_and_undo_restores_all(store, release):
    store.node(FAIL_ONE_WITH_LOGS, release)
    before = store.contents()

    entry = store.repair(all_failures())
    ours = store.contents(), store.last_event()
    assert (entry.outcome, entry.ids) == ("repaired", ("a",))
    assert store.undo(entry).outcome == "undone"
    assert store.contents() == before
    assert release == "bullmq4" or store.client.pttl("bull:q:de:k") > 0

    store.node("await (await q.getJob('a')).remove();", release)
    assert ours == (store.contents(), store.last_event())


def test_members_of_a_flow_are_never_removed(store, release):
    store.node(
        """
        await flows().add({name: 'p', queueName: 'q', children: [{name: 'bad', queueName: 'q'}]});
        await flows().add({name: 'bad', queueName: 'q', children: [{name: 'good', queueName: 'q'}]});
        await work(3, job => job.name === 'bad' && boom());
        """,
        release,
    )
    before = store.contents()
    entry = store.repair(all_failures())
    assert entry.outcome == "skipped"
    assert "and 1 more: it has a parent or children" in entry.detail
    assert store.contents() == before


def test_job_that_was_retried_and_failed_again_after_archiving_is_left(store, release):
    store.node("await q.add('mail', {}); await work(1, boom);", release)
    result = store.repair_after(
        lambda: store.node("await (await q.getJob('1')).retry(); await work(1, boom);", release), all_failures()
    )
    assert result.skipped == {"1": "it has changed since it was read"}
    assert store.ids("failed") == ["1"]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (("SET", "bull:q:1:lock", "token"), "a worker holds its lock"),
        (("HSET", "bull:q:1", "data", "[]"), "it has changed since it was read"),
        (("HSET", "bull:q:1", "progress", 1), "it has changed since it was read"),
        (("RPUSH", "bull:q:1:logs", "late"), "it has changed since it was read"),
        (("ZADD", "bull:q:delayed", 1, 1), "it is also in delayed"),
        (("LPUSH", "bull:q:wait", 1), "it is also in wait"),
        (("ZREM", "bull:q:failed", 1), "it is no longer in failed"),
        (("ZADD", "bull:q:failed", 1, 1), "it is no longer in failed"),
        (("ZADD", "bull:q:completed", 1, 1), "it is also in completed"),
        (("SADD", "bull:q:1:dependencies", "bull:r:1"), "it has a parent or children"),
    ],
)
def test_record_that_moved_on_after_archiving_is_left_and_its_neighbour_is_not(store, command, reason):
    add_failures(store.client, 2)
    result = store.repair_after(lambda: store.client.execute_command(*command), all_failures())
    assert (result.applied, result.skipped) == (("2",), {"1": reason})
    assert store.client.exists("bull:q:1")


def test_plain_failures_are_removed_a_hundred_at_a_time(store):
    add_failures(store.client, 300)
    store.client.config_resetstat()
    assert store.repair(all_failures()).count == 300
    assert store.client.info("commandstats")["cmdstat_unlink"]["calls"] == 3
    assert list(store.contents()) == [b"bull:q:meta"]


def test_id_that_was_added_again_over_its_record_is_found_in_the_middle_of_a_long_list(store):
    add_failures(store.client, 1)
    store.client.hset("bull:q:1", "timestamp", now())
    store.client.rpush("bull:q:wait", *range(1000, 2000), 1, *range(2000, 3000))
    assert store.repair(all_failures()).detail == "Left 1: it is also in wait."


def test_large_payload_that_changed_and_kept_its_length_is_left(store):
    add_failures(store.client, 1, data="a" * 300_000)
    result = store.repair_after(lambda: store.client.hset("bull:q:1", "data", "b" * 300_000), all_failures())
    assert result.skipped == {"1": "it has changed since it was read"}


def test_payloads_of_5_mb_and_long_logs_go_one_to_a_batch_and_come_back_whole(store):
    add_failures(store.client, 3, data="x" * 5_000_000)
    store.client.rpush("bull:q:2:logs", *range(1200))
    before = store.contents()
    entry = store.repair(all_failures())
    assert [len(batch.change.ids) for batch in store.journal.batches_of(entry.id, pending=False)] == [1, 1, 1]
    assert list(store.contents()) == [b"bull:q:meta"]
    store.undo(entry)
    assert store.contents() == before


def test_id_and_payload_that_are_not_text_come_back_whole(store):
    add_failures(store.client, 1, data=b"\xff\x00")
    store.raw.rename("bull:q:1", b"bull:q:\xfe\x00")
    store.raw.zadd("bull:q:failed", {b"\xfe\x00": store.raw.zpopmin("bull:q:failed")[0][1]})
    before = store.contents()
    entry = store.repair(all_failures())
    assert (entry.count, store.undo(entry).count, store.contents()) == (1, 1, before)


def test_only_the_groups_that_were_meant_go_across_pages_with_equal_scores(store):
    add_failures(store.client, 605, reason="order 17 is gone")
    add_failures(store.client, 300, reason="timeout", first=606)
    add_failures(store.client, 10, reason="Workflow with id x not found", first=906)
    store.client.zadd("bull:q:failed", {1: now() + 60_000})
    gone = frozenset([group_of("1", b"mail", b"order 99 is gone")])
    aim = {"kind": "exhausted-retries", "until": now()}

    assert store.repair(targets.RemoveFailures, groups=None, excluded=gone, **aim).count == 300
    assert store.repair(targets.RemoveFailures, groups=gone, **aim).count == 604
    assert len(store.ids("failed")) == 11


def test_freed_id_runs_again_and_then_cannot_be_put_back(store, release):
    run = "await q.add('sum', {}, {jobId: 'a'}); await work(1);"
    store.node(run, release)
    finished_on = {"a": int(store.job("a")["finishedOn"])}
    entry = store.repair(targets.FreeIds, finished_on=finished_on)
    store.node(run, release)
    newer = store.contents()

    assert store.repair(targets.FreeIds, finished_on=finished_on).detail == "Left a: it has run again since."
    refusal = store.undo(entry)
    assert (refusal.outcome, refusal.detail) == ("refused", "Left a: its id has been used again.")
    assert store.contents() == newer


def test_dangling_id_goes_with_its_logs_unless_it_runs_or_has_a_job_again(store):
    add_failures(store.client, 2)
    store.client.delete("bull:q:1")
    store.client.rpush("bull:q:1:logs", "line")
    store.client.rpush("bull:q:wait", "ghost")
    store.client.rpush("bull:q:active", "running")
    store.client.set("bull:q:running:lock", "token")
    before = store.contents()

    states = {"1": ("failed",), "2": ("failed",), "ghost": ("wait",), "running": ("active",)}
    entry = store.repair(targets.RemoveDanglingIds, states=states)
    assert (entry.outcome, entry.ids) == ("partial", ("1", "ghost"))
    assert before.keys() - store.contents().keys() == {b"bull:q:1:logs", b"bull:q:wait"}
    assert store.ids("failed") == ["2"]
    store.undo(entry)
    assert store.contents() == before


def test_deduplication_key_goes_only_while_it_names_a_finished_or_missing_job(store):
    add_failures(store.client, 1)
    store.client.hset("bull:q:stranded", "timestamp", 1)
    owners = {"finished": "1", "gone": "7", "stranded": "stranded", "taken": "1", "expiring": "1"}
    store.client.mset({f"bull:q:de:{key}": owner for key, owner in (owners | {"taken": "8"}).items()})
    store.client.expire("bull:q:de:expiring", 600)

    entry = store.repair(targets.ReleaseDedupKeys(queue=QUEUE, owners=owners))
    assert entry.ids == ("finished", "gone")
    store.client.set("bull:q:de:gone", "9")
    assert store.undo(entry).outcome == "partial"
    assert store.client.mget("bull:q:de:finished", "bull:q:de:gone") == ["1", "9"]


def test_undo_leaves_an_id_whose_next_job_has_come_and_gone_and_restores_its_neighbour(store):
    store.node("for (const jobId of ['a', 'b']) await q.add('mail', {}, {jobId}); await work(2, boom);")
    entry = store.repair(all_failures())
    store.node("await q.add('mail', {}, {jobId: 'a', removeOnComplete: true}); await work(1);")
    assert store.undo(entry).detail == "Left a: its id has been used again."
    assert store.undo(entry).outcome == "refused"
    assert store.ids("failed") == ["b"]


def test_parked_payload_goes_with_its_key_and_comes_back_with_it(store):
    store.client.set("bull:q:de:k", "gone")
    store.client.hset("bull:q:dn:k", mapping={"name": "index", "data": "{}"})
    before = store.contents()
    entry = store.repair(targets.ReleaseDedupKeys, owners={"k": "gone"})
    assert store.contents() == {}
    assert (store.undo(entry).outcome, store.contents()) == ("undone", before)


def test_no_removal_is_offered_for_failed_parents(store):
    add_failures(store.client, 2)
    for parent in (1, 2):
        store.client.hset(f"bull:q:{parent}:processed", "bull:r:1", "null")
    assert [finding.repair for finding in store.session.scan().findings] == [None]


@pytest.mark.parametrize(("waiting", "safety"), [(200_000, "safe"), (1_000_000, "confirm")])
def test_repair_that_would_keep_other_clients_waiting_needs_confirming(waiting, safety):
    queue = QueueSnapshot(QUEUE, 0, dangling={"1": ("wait",)})
    queue.counts["wait"] = waiting
    repair = offers.remove_ids(QueueContext(queue, Server(), Source(name="test", url="redis://cache")))
    assert (repair.safety, "wait about 40 ms" in repair.stakes) == (safety, safety == "confirm")


def test_script_stops_early_in_a_long_list(store):
    store.client.rpush("bull:q:wait", *range(60_000))
    store.client.config_resetstat()
    entry = store.repair(targets.RemoveDanglingIds, states={str(n): ("wait",) for n in range(30_000, 30_020)})
    assert (entry.count, store.client.llen("bull:q:wait")) == (20, 59_980)
    assert store.client.info("commandstats")["cmdstat_eval"]["calls"] >= 10
