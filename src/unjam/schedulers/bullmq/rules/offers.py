"""The repairs that findings offer, and how safe each is."""

from unjam.base.text import counted
from unjam.model.repair import Repair
from unjam.schedulers.bullmq.context import QueueContext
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


def arm_schedule(context: QueueContext, schedule: Schedule) -> Repair | None:
    if schedule.is_legacy or context.ticks.live_ticks(schedule.member):
        return None
    cadence = context.cadence_of(schedule.member)
    if cadence is None or cadence.problem or schedule.repeat.cadence is None:
        return None
    is_certain = bool(cadence.zone or cadence.zone_free)
    stakes = (
        "It arms one future tick from the stored template; missed runs are not made up."
        if is_certain
        else "No time zone is stored, so this tick is timed in UTC and may run at the wrong hour; give --timezone."
    )
    return context.repair(
        "arm-schedule",
        "safe" if is_certain else "confirm",
        f"Arm the next tick of {context.schedule_name(schedule.member)}",
        stakes + context.cost_of_membership,
        Rearm,
        member=schedule.member,
        score=schedule.score,
        zone=cadence.zone,
    )


def free_ids(context: QueueContext, blocking: list[tuple[Record, bool]], have_failed: bool) -> Repair | None:
    """Takes each record with whether it is safe to free. Removing a child would disturb its parent, so it stays."""
    free = [record for record, _ in blocking if not record.parent_key]
    safe = [record for record, is_safe in blocking if is_safe and not record.parent_key]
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
        finished_on={record.id: record.finished or 0 for record in freed},
    )


def release_keys(context: QueueContext, stale: dict[str, StaleKey]) -> Repair:
    return context.repair(
        "release-keys",
        "safe",
        f"Delete {counted(len(stale), 'deduplication key')}",
        "Its job is finished or gone, so the next add repeats nothing." + context.cost_of_membership,
        ReleaseDedupKeys,
        owners={key: owner.owner for key, owner in stale.items()},
    )


def remove_ids(context: QueueContext) -> Repair:
    dangling = context.queue.dangling
    return context.repair(
        "remove-ids",
        "safe",
        f"Remove {counted(len(dangling), 'dangling id')} from {context.queue.name}",
        "The jobs are gone already; only their ids are left." + context.cost_of_membership,
        RemoveDanglingIds,
        states=dangling,
    )


def requeue_stranded(context: QueueContext, records: list[Record], subject: str, *, in_paused: bool) -> Repair:
    begun = sum(record.started is not None for record in records)
    return context.repair(
        "requeue",
        "confirm",
        f"Queue {subject} again",
        "The work may be out of date."
        + (f" {begun:,} had started before and may be half done." if begun else "")
        + context.cost_of_membership,
        Requeue,
        origin="paused" if in_paused else None,
        processed_on={record.id: record.started for record in records},
    )


def requeue_abandoned(context: QueueContext, records: list[Record], job: str | None) -> Repair:
    return context.repair(
        "requeue",
        "confirm",
        f"Queue {counted(len(records), 'job')} of {job} again",
        "The run may be half done, and it starts again from the beginning." + context.cost_of_membership,
        Requeue,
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
    return context.repair("resume", "confirm", f"Resume {context.queue.name}", stakes, Resume)


def lift_cap(context: QueueContext) -> Repair:
    stakes = "Someone may have stopped it on purpose, and the queue is left with no global cap at all."
    return context.repair("lift-cap", "confirm", f"Lift the cap of {context.queue.name}", stakes, LiftCap)
