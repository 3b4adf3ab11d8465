"""Queueing jobs again, resuming, and lifting a cap."""

import pytest

from tests.schedulers.bullmq.redis.store import QUEUE, now
from unjam.schedulers.bullmq import targets


def requeue(store, origin, *ids, release="bullmq5"):
    started = {job_id: (at := store.job(job_id).get("processedOn")) and int(at) for job_id in ids}
    return targets.Requeue(queue=QUEUE, origin=origin, processed_on=started, uses_marker=release != "bullmq4")


def test_abandoned_job_goes_first_and_can_be_taken_back_until_it_runs(store, release):
    store.node("await q.add('a', {}); await crashOnNextJob(q); await q.add('b', {}); await sleep(100);", release)
    before, target = store.contents(), requeue(store, "active", "1", release=release)

    assert store.undo(store.repair(target)).outcome == "undone"
    assert store.contents() == before

    entry = store.repair(target)
    assert store.node("const ran = []; await work(2, job => ran.push(job.name)); say(ran);", release) == ["a", "b"]
    assert store.undo(entry).detail == "Left 1: it has run since then."
    assert store.repair(target).outcome == "skipped"


def test_locked_job_is_never_queued_again(store, release):
    with store.app("await q.add('a', {}); worker(q, () => (say(1), never()));", release) as app:
        app.read()
        assert store.repair(requeue(store, "active", "1")).detail == "Left 1: a worker holds its lock."
        assert (store.ids("active"), store.ids("wait")) == (["1"], [])


def test_job_that_a_bullmq_4_worker_has_moved_and_not_yet_locked_is_left(store):
    store.node("await q.add('a', {});", "bullmq4")
    store.client.rpoplpush("bull:q:wait", "bull:q:active")
    assert store.repair(requeue(store, "active", "1")).detail == "Left 1: a worker is just taking it."


def test_stranded_jobs_keep_their_delay_priority_and_children(store, release):
    store.node(
        """
        await q.add('plain', {}, {jobId: 'plain'});
        await q.add('urgent', {}, {jobId: 'urgent', priority: 3});
        await q.add('later', {}, {jobId: 'later', delay: 3600000});
        await flows().add({name: 'p', queueName: 'q', opts: {jobId: 'parent'},
          children: [{name: 'c', queueName: 'r'}]});
        """,
        release,
    )
    due = store.client.zscore("bull:q:delayed", "later") // 4096
    store.client.delete(*(f"bull:q:{state}" for state in ("wait", "prioritized", "delayed", "waiting-children")))

    target = requeue(store, None, "plain", "urgent", "later", "parent", release=release)
    assert store.repair(target).count == 4
    assert store.repair(target).outcome == "skipped"
    assert store.client.zscore("bull:q:delayed", "later") // 4096 == due
    assert (store.ids("prioritized"), store.ids("waiting-children")) == (["urgent"], ["parent"])
    assert release != "bullmq4" or not store.client.exists("bull:q:marker")
    ran = "const ran = []; worker({name: 'r'}); await work(3, job => ran.push(job.name)); say(ran.sort());"
    assert store.node(ran, release) == ["p", "plain", "urgent"]


@pytest.mark.parametrize("release", ["bullmq4", "bullmq5", "bullmq6"])
def test_job_queued_in_a_paused_queue_waits_and_survives_the_librarys_resume(store, release):
    store.node("await q.add('a', {}); await outside.del(q.toKey('wait')); await q.pause();", release)
    store.repair(requeue(store, None, "1", release=release))
    assert store.ids("wait" if release == "bullmq6" else "paused") == ["1"]
    assert not store.client.exists("bull:q:marker")
    store.node("await q.add('b', {}); await q.resume(); await work(2);", release)
    assert store.ids("completed") == ["1", "2"]


def test_stranded_tick_carries_its_schedule_on_unless_that_was_removed(store, release):
    tick = store.node("say((await schedule(q, 's', {every: 300})).id);", release)
    store.client.delete("bull:q:delayed", "bull:q:wait")
    target, ((member, score),) = requeue(store, None, tick, release=release), store.client.zpopmin("bull:q:repeat")
    assert "its schedule has been removed" in store.repair(target).detail

    store.client.zadd("bull:q:repeat", {member: score})
    assert store.repair(target).count == 1
    store.node("await work(3);", release)


def test_resume_is_undone_into_the_layout_of_the_release(store, release):
    store.node("await q.add('a', {}); await q.pause(); await q.add('b', {});", release)
    before = store.contents()
    entry = store.repair(targets.Resume, uses_marker=release != "bullmq4")
    assert (store.ids("wait"), store.last_event()) == (["1", "2"], {"event": "resumed"})
    assert store.repair(targets.Resume).outcome == "skipped"
    store.undo(entry)
    assert store.contents() == before


@pytest.mark.parametrize(("in_paused", "in_wait"), [(3, 2), (2500, 2500), (3, 2500)])
def test_resume_merges_both_lists_in_order(store, in_paused, in_wait):
    ids = [str(number) for number in range(in_paused + in_wait)]
    store.client.lpush("bull:q:paused", *ids[:in_paused])
    store.client.lpush("bull:q:wait", *ids[in_paused:])
    store.client.hset("bull:q:meta", "paused", 1)
    assert store.repair(targets.Resume).is_applied
    assert (store.ids("wait"), store.ids("paused")) == (ids, [])


def test_cap_is_lifted_only_at_zero_and_undo_keeps_a_newer_one(store):
    store.client.hset("bull:q:meta", "concurrency", 0)
    assert store.undo(store.repair(targets.LiftCap)).is_applied
    assert store.client.hget("bull:q:meta", "concurrency") == "0"

    entry = store.repair(targets.LiftCap)
    store.client.hset("bull:q:meta", "concurrency", 4)
    assert (store.undo(entry).outcome, store.repair(targets.LiftCap).outcome) == ("refused", "skipped")
    assert store.client.hget("bull:q:meta", "concurrency") == "4"


def test_waking_has_no_undo_and_does_nothing_in_a_paused_queue(store):
    store.client.zadd("bull:q:delayed", {"1": now() * 4096})
    store.client.hset("bull:q:meta", "paused", 1)
    assert store.repair(targets.WakeWorkers).detail == "Left q: it is paused."
    store.client.hdel("bull:q:meta", "paused")
    entry = store.repair(targets.WakeWorkers)
    assert (store.ids("marker"), entry.can_undo, store.undo(entry).outcome) == (["0"], False, "refused")
