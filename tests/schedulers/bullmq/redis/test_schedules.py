"""Arming a schedule again, removing one, and running its job once more."""

from itertools import islice, pairwise

import pytest

from tests.schedulers.bullmq.redis.store import QUEUE, now
from unjam.base.clock import format_moment, from_ms
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.arming import Break, arming_of
from unjam.schedulers.bullmq.snapshot import Chain

with_schedulers = pytest.mark.parametrize("release", ["bullmq5", pytest.param("bullmq6", marks=pytest.mark.soak)])
LOSE_TICK = "await outside.del(q.toKey('delayed'), q.toKey('wait'), q.toKey('prioritized'), q.toKey(tick.id));"
RUNS = "const ran = []; await work(%d, job => ran.push([job.id, job.name, job.data, job.opts.priority])); say(ran);"


def staged(store, release, repeat, then=LOSE_TICK):
    template = "{name: 'sync', data: {region: 'eu'}, opts: {priority: 2, attempts: 3}}"
    return store.node(f"const tick = await schedule(q, 's', {repeat}, {template}); {then} say(tick.id);", release)


def offered(store):
    return next(f for f in store.session.scan().findings if f.kind == "scheduler-not-armed")


def rearm(store):
    return offered(store).repair.target


def due_of(tick):
    return int(tick.rpartition(":")[2])


@with_schedulers
@pytest.mark.parametrize(("repeat", "period"), [("{every: 300}", 300), ("{pattern: '* * * * * *'}", 1000)])
def test_real_workers_carry_a_rearmed_chain_on_in_its_old_phase(store, release, repeat, period):
    lost = staged(store, release, repeat)
    assert store.repair(rearm(store)).is_applied
    ran = store.node(RUNS % 3, release)
    assert [run[1:] for run in ran] == [["sync", {"region": "eu"}, 2]] * 3
    times = [due_of(run[0]) for run in ran]
    assert all((time - due_of(lost)) % period == 0 for time in times)
    assert all(earlier < later for earlier, later in pairwise(times))


@pytest.mark.parametrize("release", ["bullmq5", "bullmq6"])
def test_rearmed_tick_has_the_librarys_own_fields_and_undo_takes_it_away(store, release):
    tick = staged(store, release, "{...daily(), limit: 9, endDate: Date.now() + 1e9}", then="")
    theirs = store.job(tick)
    store.client.delete("bull:q:delayed", f"bull:q:{tick}")
    before, target = store.contents(), rearm(store)

    entry = store.repair(target)
    ours = store.job(tick)
    for job in (ours, theirs):
        job["opts"]["repeat"].pop("offset", None)
        del job["timestamp"], job["delay"], job["opts"]["timestamp"], job["opts"]["delay"]
    assert ours == theirs
    assert store.repair(target).outcome == "skipped"
    assert store.undo(entry).is_applied
    assert store.contents() == before


@with_schedulers
def test_lost_tick_does_not_count_towards_the_limit(store, release):
    staged(store, release, "{every: 200, limit: 3}")
    entry = store.repair(rearm(store))
    store.node("await work(3);", release)
    assert store.ids("delayed") + store.ids("prioritized") == []
    assert "its run has started" in store.undo(entry).detail


def test_no_tick_is_armed_after_the_end_date(store):
    staged(store, "bullmq5", "{every: 3600000, endDate: Date.now() + 60000}")
    assert not any(finding.repair for finding in store.session.scan().findings)


def test_no_repair_is_safe_on_a_release_that_is_not_tested(store):
    staged(store, "bullmq5", "daily()", LOSE_TICK + "await outside.zadd(q.toKey('failed'), 1, 'gone');")
    assert [finding.repair.safety for finding in store.session.scan().findings] == ["safe", "safe"]
    for version in ("bullmq:7.0.0", "other:5.81.6"):
        store.client.hset("bull:q:meta", "version", version)
        repairs = [finding.repair for finding in store.session.scan().findings]
        assert [(repair.safety, version in repair.stakes) for repair in repairs] == [("confirm", True)] * 2


def test_armed_schedule_is_released_and_not_fixed_until_it_runs(store, unjam):
    tick = staged(store, "bullmq5", "daily()")
    said = " ".join(unjam.in_process("fix", store.url, "--apply").stdout.split())
    assert f"not yet seen to run - s: Its next run is at {format_moment(from_ms(due_of(tick)))}." in said
    assert ("1 released" in said, "Fixed" in said) == (True, False)


@with_schedulers
def test_definition_without_its_member_is_listed_and_armed_again(store, release):
    staged(store, release, "{every: 300}", LOSE_TICK + "await outside.del(q.toKey('repeat'));")
    assert store.repair(rearm(store)).is_applied
    assert len(store.node(RUNS % 2, release)) == 2


@pytest.mark.parametrize(
    ("left_behind", "days_later"), [({"finishedOn": 1, "processedOn": 1, "timestamp": 1}, 1), ({"ats": 1}, 1), ({}, 0)]
)
def test_next_tick_that_has_a_hash_is_passed_over_if_it_ran_and_taken_up_if_stranded(store, left_behind, days_later):
    tick = staged(store, "bullmq5", "daily()", LOSE_TICK if left_behind else "await outside.del(q.toKey('delayed'));")
    if left_behind:
        store.client.hset(f"bull:q:{tick}", mapping=left_behind)
    kept = store.client.hgetall(f"bull:q:{tick}")
    store.repair(rearm(store))
    assert [due_of(armed) for armed in store.ids("delayed")] == [due_of(tick) + days_later * 86_400_000]
    assert store.client.hgetall(f"bull:q:{tick}") == kept


def test_schedule_that_the_application_armed_in_the_meantime_gets_no_second_tick(store):
    staged(store, "bullmq5", "{every: 3600000}")
    result = store.repair_after(lambda: staged(store, "bullmq5", "{every: 3600000}", then=""), rearm(store))
    assert not result.applied
    assert len(store.ids("delayed") + store.ids("prioritized")) == 1


@pytest.mark.parametrize(
    ("definition", "score", "zone", "first_two"),
    [
        ({"every": "1000"}, 2_300, None, [10_300, 11_300]),
        ({"every": "1000"}, 3_000, None, [11_000, 12_000]),
        ({"every": "1000"}, 50_300, None, [50_300, 51_300]),
        ({"every": "1000", "offset": "40"}, None, None, [10_040, 11_040]),
        ({"every": "1000", "startDate": "70500", "offset": "500"}, None, None, [70_500, 71_500]),
        ({"pattern": "0 * * * *", "startDate": "4000000"}, None, None, [7_200_000, 10_800_000]),
        ({"pattern": "0 3 * * *"}, 5, "Europe/Berlin", [7_200_000, 93_600_000]),
        ({"pattern": "0 3 * * *", "tz": "UTC"}, 5, "Europe/Berlin", [10_800_000, 97_200_000]),
    ],
)
def test_slots_lie_in_the_future_and_keep_phase_start_and_zone(definition, score, zone, first_two):
    arming = arming_of(Chain(definition, ""), Break(score), (6, 9, 0), zone, now=10_000)
    assert list(islice(arming.slots(10_000), 2)) == first_two


@pytest.mark.parametrize("release", ["bullmq4", "bullmq5old", "bullmq6"])
def test_schedule_is_removed_with_its_tick_and_no_other_and_comes_back_whole(store, release):
    store.node("await schedule(q, 'keep', daily(1));", release)
    without = store.contents()
    member = store.node("say((await schedule(q, 'old', daily(2))).schedulerId);", release)
    before = store.contents()

    entry = store.repair(targets.RemoveSchedule, member=member, uses_marker=release != "bullmq4")
    assert store.contents() == without
    assert store.undo(entry).is_applied
    assert store.contents() == before

    entry = store.repair(targets.RemoveSchedule, member=member)
    store.node(
        "await schedule(q, 'old', daily(3));" if release == "bullmq6" else "await schedule(q, 'old', daily(2));",
        release,
    )
    again = store.contents()
    store.undo(entry)
    assert store.contents() == again


def test_schedule_whose_tick_was_taken_in_the_meantime_is_left_whole(store):
    tick = staged(store, "bullmq5", "daily()", then="")
    target = targets.RemoveSchedule(queue=QUEUE, member="s")
    assert not store.repair_after(lambda: store.client.set(f"bull:q:{tick}:lock", "token"), target).applied
    assert (store.ids("repeat"), store.ids("delayed")) == (["s"], [tick])


def test_extra_run_is_a_plain_job_and_leaves_the_schedule_alone(store, release):
    tick = staged(store, release, "daily()", then="")
    (member,), before = store.ids("repeat"), store.contents()
    aim = {"member": member, "kept_ticks": ("repeat:gone:1", tick), "uses_marker": release != "bullmq4"}

    started, entry = now(), store.repair(targets.ExtraRun, **aim)
    job = store.job(entry.ids[0])
    assert job["opts"] == {"attempts": 3, "priority": 2}
    assert "rjk" not in job
    assert int(job["timestamp"]) >= started  # Medusa hands it to the job as scheduledFor.
    assert store.undo(entry).is_applied
    assert store.contents() == before

    entry = store.repair(targets.ExtraRun, **aim)
    assert store.node(RUNS % 1, release) == [[entry.ids[0], "sync", {"region": "eu"}, 2]]
    after = store.contents()
    assert all(after[key] == value for key, value in before.items() if b":repeat" in key or b":delayed" in key)
    assert "has run since then" in store.undo(entry).detail


def test_extra_run_without_template_or_tick_is_refused_with_advice(store):
    store.client.hset("bull:q:repeat:s", mapping={"name": "schedule", "pattern": "* * * * *"})
    entry = store.repair(targets.ExtraRun, member="s", kept_ticks=("repeat:s:1",))
    assert entry.outcome == "refused"
    assert "medusa exec" in entry.detail


@with_schedulers
def test_one_fix_cures_a_future_tick_that_lost_its_hash(store, unjam, release):
    tick = staged(store, release, "daily()", then="await outside.del(q.toKey(tick.id));")
    result = unjam("fix", store.url, "--apply")
    assert result.returncode == 0, result.stdout
    assert (store.ids("delayed"), store.job(tick)["data"]) == ([tick], '{"region":"eu"}')
