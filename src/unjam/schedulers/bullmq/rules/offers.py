"""The repairs that findings offer, and how safe each is."""

from dataclasses import replace
from typing import Any

from unjam.base.clock import format_moment, from_ms
from unjam.base.errors import Refused
from unjam.base.text import counted, non_empty
from unjam.model.repair import Repair
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.arming import Break, arming_of
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import due_time_in
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.schedule_facts import kept_ticks
from unjam.schedulers.bullmq.snapshot import Failures, Schedule, StaleKey

PARKED = " The payload that `keepLastIfActive` held back goes too, as BullMQ would delete it; the journal keeps it."
NEXT_ADD = "The application's next add will run."


def arm_schedule(context: QueueContext, schedule: Schedule, *, may_have_ended: bool) -> Repair:
    """Or `Refused`, with the reason."""
    member, ticks, chain = schedule.member, context.ticks, context.queue.chains.get(schedule.member)
    if ticks.deduplicates_itself(member):
        raise Refused("that would buy a single run")
    if ticks.live_ticks(member):
        raise Refused("it still has a tick")
    if chain is None or not chain.definition:
        raise Refused("it stores no template")
    if context.queue.is_pro:
        raise Refused("BullMQ Pro may queue it in a group")
    has_run = ticks.has_run(schedule)
    is_lost = not has_run and (ticks.awaits_tick(schedule) or (schedule.score or 0) > context.now)
    due = next((tick.due for tick in ticks.unstarted.get(member, ()) if due_time_in(tick.id) == schedule.score), None)
    name = context.schedule_name(member)
    zone = context.source.zone_for(name, context.queue.name.name)
    arming = arming_of(chain, Break(schedule.score, has_run, is_lost, due), context.release, zone, context.now)
    doubts = arming.doubts or non_empty("It may have been meant to end." if may_have_ended else None)
    return context.repair(
        "arm-schedule",
        "confirm" if doubts else "safe",
        f"Arm the next tick of {name}",
        " ".join(doubts) or "It arms one future tick as the schedule had it; missed runs are not made up.",
        targets.Rearm,
        afterwards=f"Its next run is at {format_moment(from_ms(next(arming.slots(context.now)) + arming.offset))}.",
        searches=2,
        member=member,
        definition=chain.definition,
        arming=arming,
    )


def free_ids(context: QueueContext, blocking: list[tuple[Record, bool]], have_failed: bool) -> Repair | None:
    """Takes each record with whether it is safe to free. The members of a flow stay."""
    alone = [(r, is_safe) for r, is_safe in blocking if not r.parent_key and r.id not in context.queue.in_flows]
    free, safe = [record for record, _ in alone], [record for record, is_safe in alone if is_safe]
    if not free:
        return None
    freed = safe or free
    stakes = (
        f"Each record is past the age that its own options allow, so {context.library} itself would have removed it."
        if safe
        else "The id may be kept on purpose, to stop a second run; the next add will run."
    )
    return context.repair(
        "free-ids",
        "safe" if safe else "confirm",
        f"Free {counted(len(freed), 'id')} by removing the finished {'record' if len(freed) == 1 else 'records'}"
        + ("" if have_failed else ", which buys one run"),
        stakes,
        targets.FreeIds,
        afterwards=NEXT_ADD,
        finished_on={record.id: record.finished or 0 for record in freed},
    )


def release_keys(context: QueueContext, stale: dict[str, StaleKey]) -> Repair:
    return context.repair(
        "release-keys",
        "safe",
        f"Delete {counted(len(stale), 'deduplication key')}",
        "Its job is finished or gone, so the next add repeats nothing."
        + (PARKED if stale.keys() & context.queue.parked else ""),
        targets.ReleaseDedupKeys,
        afterwards=NEXT_ADD,
        searches=any(key.record for key in stale.values()),
        owners={key: owner.owner for key, owner in stale.items()},
    )


def remove_ids(context: QueueContext) -> Repair | None:
    dangling = {i: states for i, states in context.queue.dangling.items() if i not in context.queue.locked_dangling}
    if not dangling:
        return None
    return context.repair(
        "remove-ids",
        "safe",
        f"Remove {counted(len(dangling), 'dangling id')} from {context.queue.name}",
        "The jobs are gone already; only their ids are left.",
        targets.RemoveDanglingIds,
        searches=1,
        states=dangling,
    )


def requeue_stranded(
    context: QueueContext, records: list[Record], name: str | None, *, in_paused: bool
) -> Repair | None:
    """A tick whose schedule has been removed stays where it is."""
    listed = {member for member, schedule in context.queue.schedules.items() if schedule.score is not None}
    records = [record for record in records if in_paused or not record.member or record.member in listed]
    if not records:
        return None
    begun = sum(record.started is not None for record in records)
    return context.repair(
        "requeue",
        "confirm",
        f"Queue {counted(len(records), 'job')}{f' of {name}' if name else ''} again",
        "The work may be out of date." + (f" {begun:,} had started before and may be half done." if begun else ""),
        targets.Requeue,
        afterwards=when_it_starts(context),
        searches=2 if in_paused else 1,
        origin="paused" if in_paused else None,
        processed_on={record.id: record.started for record in records},
    )


def requeue_abandoned(context: QueueContext, records: list[Record], job: str | None) -> Repair | None:
    if not (records := [record for record in records if record.created]):
        return None
    stakes = "The run may be half done, and it starts again from the beginning."
    if all(record.was_never_started for record in records):
        stakes = "No handler has started it, but the worker that fetched it may yet do so."
    elif context.queue.workers != []:
        stakes += " If its handler is still at work, it runs twice at once."
    return context.repair(
        "requeue",
        "confirm",
        f"Queue {counted(len(records), 'job')} of {job} again",
        stakes,
        targets.Requeue,
        afterwards=when_it_starts(context),
        searches=1,
        origin="active",
        processed_on={record.id: record.started for record in records},
    )


def wake_workers(context: QueueContext) -> Repair | None:
    """Only a worker that waits on the marker can be woken, and only if no wake-up is lying there unread."""
    if not context.workers_may_sleep or context.queue.is_wake_pending:
        return None
    stakes = "It only tells the workers to look at the queue, as every add does."
    change = f"Wake the workers of {context.queue.name}"
    return context.repair("wake-workers", "safe", change, stakes, targets.WakeWorkers)


def resume(context: QueueContext) -> Repair:
    stakes = "Someone may have paused it on purpose. Everything that waits runs at once."
    return context.repair(
        "resume", "confirm", f"Resume {context.queue.name}", stakes, targets.Resume, afterwards=when_it_starts(context)
    )


def lift_cap(context: QueueContext) -> Repair:
    stakes = "Someone may have stopped it on purpose, and the queue is left with no global cap at all."
    return context.repair(
        "lift-cap",
        "confirm",
        f"Lift the cap of {context.queue.name}",
        stakes,
        targets.LiftCap,
        afterwards=when_it_starts(context),
    )


def when_it_starts(context: QueueContext) -> str:
    if context.queue.workers == []:
        return "The work starts when a worker connects: none is listed now."
    return "The work starts when it is due and a worker is free."


def remove_failures(context: QueueContext, failures: Failures, last: int) -> Repair:
    aim: dict[str, Any] = {"groups": frozenset([failures.group])}
    if failures.group is None:
        aim = {"groups": None, "excluded": frozenset(filter(None, (each.group for each in context.queue.failures)))}
    return context.repair(
        "remove-failures",
        "confirm",
        f"Archive and remove {counted(failures.count, 'failed record')}, without running any again",
        f"That fixes nothing: the evidence leaves {context.store}, and the ids are free for new adds. "
        "Flows are left alone.",
        targets.RemoveFailures,
        kind=failures.kind,
        until=last,
        **aim,
    )


def extra_run(context: QueueContext, member: str) -> Repair:
    name, schedule = context.schedule_name(member), context.queue.schedules.get(member)
    ticks = kept_ticks(context, member)
    if not ticks and (schedule is None or schedule.is_legacy):
        raise Refused(f"{name} has no stored template and no kept tick to copy; {context.other_way_to_run}")
    stakes = "The handler runs once more, with all its side effects. The schedule is left alone."
    if running := context.ticks.running.get(member):
        started = context.age(running[0].record.started or context.now)
        stakes = f"It is running now, for {started} so far, and the two runs may overlap. {stakes}"
    if context.queue.is_paused or context.queue.workers == []:
        stakes += f" It will wait: the queue {'is paused' if context.queue.is_paused else 'has no worker listed'}."
    change = f"Queue one extra run of {name}"
    repair = context.repair("run-now", "confirm", change, stakes, targets.ExtraRun, member=member, kept_ticks=ticks)
    return replace(repair, outcome="queued")
