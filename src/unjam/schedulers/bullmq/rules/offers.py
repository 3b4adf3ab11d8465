"""The repairs that findings offer, and how safe each is."""

from unjam.base.clock import format_moment, from_ms
from unjam.base.errors import Refused
from unjam.base.text import counted, non_empty
from unjam.model.repair import Repair
from unjam.schedulers.bullmq.arming import Break, arming_of
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import due_time_in
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import Schedule, StaleKey
from unjam.schedulers.bullmq.targets import (
    FreeIds,
    LiftCap,
    Rearm,
    ReleaseDedupKeys,
    RemoveDanglingIds,
    Requeue,
    Resume,
    WakeWorkers,
)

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
        Rearm,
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
        FreeIds,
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
        ReleaseDedupKeys,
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
        RemoveDanglingIds,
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
        Requeue,
        afterwards=when_it_starts(context),
        searches=2 if in_paused else 1,
        origin="paused" if in_paused else None,
        processed_on={record.id: record.started for record in records},
    )


def requeue_abandoned(context: QueueContext, records: list[Record], job: str | None) -> Repair | None:
    if not (records := [record for record in records if record.created]):
        return None
    return context.repair(
        "requeue",
        "confirm",
        f"Queue {counted(len(records), 'job')} of {job} again",
        "The run may be half done, and it starts again from the beginning.",
        Requeue,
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
    return context.repair("wake-workers", "safe", f"Wake the workers of {context.queue.name}", stakes, WakeWorkers)


def resume(context: QueueContext) -> Repair:
    stakes = "Someone may have paused it on purpose. Everything that waits runs at once."
    return context.repair(
        "resume", "confirm", f"Resume {context.queue.name}", stakes, Resume, afterwards=when_it_starts(context)
    )


def lift_cap(context: QueueContext) -> Repair:
    stakes = "Someone may have stopped it on purpose, and the queue is left with no global cap at all."
    return context.repair(
        "lift-cap",
        "confirm",
        f"Lift the cap of {context.queue.name}",
        stakes,
        LiftCap,
        afterwards=when_it_starts(context),
    )


def when_it_starts(context: QueueContext) -> str:
    if context.queue.workers == []:
        return "The work starts when a worker connects: none is listed now."
    return "The work starts when it is due and a worker is free."
