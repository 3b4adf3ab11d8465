"""The repairs that findings offer, and how safe each is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from unjam.base.clock import format_moment, from_ms
from unjam.base.errors import Refused
from unjam.base.text import counted, non_empty
from unjam.model.repair import Repair
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.arming import Break, arming_of
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import Failures, StaleKey
from unjam.schedulers.bullmq.ticks import Ticks

PARKED = " The payload that `keepLastIfActive` held back is deleted too, as BullMQ would do. The journal keeps it."
NEXT_ADD = "The application's next add will run."


def arm_schedule(context: QueueContext, ticks: Ticks, *, may_have_ended: bool) -> Repair:
    """Offers to queue a job scheduler's next tick, or raises `Refused` with the reason."""
    score, chain = ticks.schedule.score, context.queue.chains.get(ticks.member)
    if ticks.deduplicates_itself:
        raise Refused("it would stop again after one run")
    if ticks.live:
        raise Refused("a run is still queued or running")
    if chain is None or not chain.definition:
        raise Refused("it stores no template")
    if context.queue.is_pro:
        raise Refused("BullMQ Pro may queue it in a group")
    is_lost = not ticks.has_run and (ticks.awaits_tick or (score or 0) > context.now)
    last = Break(score, ticks.has_run, is_lost, ticks.awaited.due if ticks.awaited else None)
    zone = context.source.zone_for(context.schedule_name(ticks.member), context.queue.name.name)
    arming = arming_of(chain, last, context.release, zone, context.now)
    risks = arming.doubts or non_empty("It may have been meant to end." if may_have_ended else None)
    when = f"Its next run is at {format_moment(from_ms(next(arming.slots(context.now)) + arming.offset))}."
    aim = {"definition": chain.definition, "arming": arming}
    return next_run(context, ticks.member, risks, targets.Rearm, afterwards=when, searches=2, **aim)


def next_run(
    context: QueueContext, member: str, risks: Sequence[str], target: type[targets.Target], **aim: Any
) -> Repair:
    """Offers to queue a schedule's next run, which is safe if there are no `risks`."""
    change = f"Queue the next run of {context.schedule_name(member)}"
    stakes = " ".join(risks) or "It queues one future run with the schedule's own data. Missed runs stay missed."
    return context.repair("arm-schedule", "confirm" if risks else "safe", change, stakes, target, member=member, **aim)


def free_ids(context: QueueContext, blocking: list[tuple[Record, bool]], have_failed: bool) -> Repair | None:
    """Offers to remove finished records, other than those of flows. Each comes with whether that is safe."""
    alone = [(r, is_safe) for r, is_safe in blocking if not r.parent_key and r.id not in context.queue.in_flows]
    safe = [record for record, is_safe in alone if is_safe]
    if not (freed := {record.id: record.finished or 0 for record in safe or (record for record, _ in alone)}):
        return None
    change = f"Free {counted(len(freed), 'id')} by removing the finished {'record' if len(freed) == 1 else 'records'}"
    return context.repair(
        "free-ids",
        "safe" if safe else "confirm",
        change if have_failed else f"{change}, which allows one more run",
        f"Each record is past the age that its own options allow, so {context.library} itself would have removed it."
        if safe
        else "The id may be kept on purpose, to stop a second run; the next add will run.",
        targets.FreeIds,
        afterwards=NEXT_ADD,
        finished_on=freed,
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
    change = f"Remove {counted(len(dangling), 'dangling id')} from {context.queue.name}"
    stakes = "The jobs are gone already; only their ids are left."
    return context.repair("remove-ids", "safe", change, stakes, targets.RemoveDanglingIds, searches=1, states=dangling)


def requeue_stranded(
    context: QueueContext, records: list[Record], name: str | None, *, in_paused: bool
) -> Repair | None:
    """Offers to queue jobs again that no worker would find, other than the ticks of removed schedules."""
    listed = {member for member, schedule in context.queue.schedules.items() if schedule.score is not None}
    records = [record for record in records if in_paused or not record.member or record.member in listed]
    begun = sum(record.started is not None for record in records)
    stakes = "The work may be out of date." + (f" {begun:,} had started before and may be half done." if begun else "")
    return requeue(context, records, name, stakes, "paused" if in_paused else None)


def requeue_abandoned(context: QueueContext, records: list[Record], name: str | None) -> Repair | None:
    records = [record for record in records if record.created]
    stakes = "The run may be half done, and it starts again from the beginning."
    if all(record.was_never_started for record in records):
        stakes = "No handler has started it, but the worker that fetched it may still do so."
    elif context.queue.workers != []:
        stakes += " If its handler is still running, it runs twice at once."
    return requeue(context, records, name, stakes, "active")


def requeue(
    context: QueueContext, jobs: list[Record], name: str | None, stakes: str, origin: Literal["active", "paused"] | None
) -> Repair | None:
    if not jobs:
        return None
    return context.repair(
        "requeue",
        "confirm",
        f"Queue {counted(len(jobs), 'job')}{f' of {name}' if name else ''} again",
        stakes,
        targets.Requeue,
        afterwards=when_it_starts(context),
        searches=2 if origin == "paused" else 1,
        origin=origin,
        processed_on={job.id: job.started for job in jobs},
    )


def wake_workers(context: QueueContext) -> Repair:
    change = f"Wake the workers of {context.queue.name}"
    stakes = "It only tells the workers to look at the queue, as adding a job does."
    return context.repair("wake-workers", "safe", change, stakes, targets.WakeWorkers)


def resume(context: QueueContext) -> Repair:
    change = f"Resume {context.queue.name}"
    stakes = "Someone may have paused it on purpose. Everything that waits runs at once."
    return context.repair("resume", "confirm", change, stakes, targets.Resume, afterwards=when_it_starts(context))


def lift_cap(context: QueueContext) -> Repair:
    change = f"Remove the global concurrency limit of {context.queue.name}"
    stakes = "Someone may have stopped it on purpose. Afterwards the queue has no global limit at all."
    return context.repair("lift-cap", "confirm", change, stakes, targets.LiftCap, afterwards=when_it_starts(context))


def when_it_starts(context: QueueContext) -> str:
    if context.queue.workers == []:
        return "The work starts when a worker connects. None is connected now."
    return "The work starts when it is due and a worker is free."


def remove_failures(context: QueueContext, failures: Failures, last: int) -> Repair:
    others = () if failures.group else (each.group for each in context.queue.failures if each.group)
    return context.repair(
        "remove-failures",
        "confirm",
        f"Archive and remove {counted(failures.count, 'failed record')}, without running any again",
        f"That does not fix the error. The records leave {context.store}, and their ids are free for new adds. "
        "Jobs of flows stay.",
        targets.RemoveFailures,
        kind=failures.kind,
        until=last,
        groups=frozenset([failures.group]) if failures.group else None,
        excluded=frozenset(others),
    )


def extra_run(context: QueueContext, ticks: Ticks) -> Repair:
    member, name = ticks.member, context.schedule_name(ticks.member)
    if not ticks.copyable and (ticks.schedule.is_legacy or member not in context.queue.schedules):
        raise Refused(f"{name} has no stored template and no kept run to copy; {context.other_way_to_run}")
    stakes = "The handler runs once more, with all its side effects. The schedule is not changed."
    if ticks.running:
        started = context.age(ticks.running[0].record.started or context.now)
        stakes = f"It is running now, for {started} so far, and the two runs may overlap. {stakes}"
    if context.queue.is_paused or context.queue.workers == []:
        stakes += f" It will wait: {'the queue is paused' if context.queue.is_paused else 'no worker is connected'}."
    change, kept = f"Queue one extra run of {name}", ticks.copyable
    repair = context.repair("run-now", "confirm", change, stakes, targets.ExtraRun, member=member, kept_ticks=kept)
    return replace(repair, outcome="queued")
