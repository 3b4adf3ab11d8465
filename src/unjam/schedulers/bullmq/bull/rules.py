"""Where Bull's advice and repairs differ from BullMQ's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from unjam.base.text import non_empty
from unjam.health.rules import Halt, Overdue, StuckRuns
from unjam.model import facts
from unjam.model.facts import FailureGroup
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.bull.members import UNNAMED, head_of
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.rules import BullMQRules
from unjam.schedulers.bullmq.schedule_facts import kept_ticks
from unjam.schedulers.bullmq.snapshot import Schedule
from unjam.schedulers.bullmq.targets import RearmFromTick, WakeWorkers

EMPTIED = "Its next tick was unlisted, as empty() does. Adding it again is dropped until that tick's time has passed."
REMOVED = "Its next tick was removed, as clean(0, 'delayed') does, or evicted."
INFERRED = "Bull 3 names no dropped id and ignores `age`: the queue's counter rises, and no job arrives."
UNMOVED = "Its progress did not change while unjam watched. If it only reports slowly, raise its max_runtime."


class BullContext(QueueContext):
    library, is_bull = "Bull", True

    @cached_property
    def armed_heads(self) -> set[str]:
        return {head_of(member) for member in self.queue.schedules if self.ticks.live_ticks(member)}

    def name_of(self, record: Record) -> str:
        name = super().name_of(record)
        return self.queue.name.name if name == UNNAMED else name

    def has_ended(self, schedule: Schedule) -> bool:
        """People change a cadence by cleaning `delayed` and adding the job again, which leaves the old member."""
        is_replaced = not self.ticks.live_ticks(schedule.member) and head_of(schedule.member) in self.armed_heads
        return is_replaced or super().has_ended(schedule)


class BullRules(BullMQRules):
    layout = BullContext

    def own_findings(self) -> Iterator[Finding]:
        for finding in super().own_findings():
            drops = self.contexts[finding.queue_key].queue.events.duplicates
            if finding.kind == "blocked-job-id" and drops[finding.ids[0]].is_inferred:
                yield replace(finding, details=(*finding.details[:1], INFERRED))
            else:
                yield finding

    def stopped(self, finding: Finding, schedule: facts.Schedule) -> Finding:
        finding, context = super().stopped(finding, schedule), self.contexts[schedule.queue]
        return unarmed(context, finding) if finding.needs_attention else finding

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        finding, running = super().stuck(finding, stuck), self.contexts[finding.queue_key].running[stuck.runs[0].id]
        held = "Its lock is held. Bull will not take it back while its worker renews that."
        return replace(finding, details=(finding.details[0], held, UNMOVED)) if running.has_progress else finding

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        finding, context = super().overdue(finding, overdue), self.contexts[finding.queue_key]
        if finding.caused_by:
            return finding
        if context.queued[overdue.work[0].id].state == "delayed":
            stakes = "It only tells the workers to look at their delayed jobs, as every delayed add does."
            change = f"Wake the workers of {context.queue.name}"
            return replace(finding, repair=context.repair("wake-workers", "safe", change, stakes, WakeWorkers))
        step = "Restart the worker, unless it was paused on purpose: the connection that fetches its jobs may be dead."
        return replace(finding, repair=None, next_step=step if context.queue.workers else finding.next_step)

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        finding = super().halted(finding, halt)
        if finding.kind == "rate-limited-too-long":
            step = "If no upstream quota calls for that, correct the limiter, and promote the delayed jobs."
            return replace(finding, next_step=step)
        return finding

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        finding = super().failed(finding, group)
        if group.kind != "task-not-registered":
            return finding
        return replace(finding, next_step="Give every worker of the queue a handler of that name; then `unjam retry`.")


def unarmed(context: QueueContext, finding: Finding) -> Finding:
    member = finding.ids[0]
    schedule = context.queue.schedules[member]
    ghosts = (tick for tick in context.queue.ghosts if context.ticks.member_of(series_of(tick) or "") == member)
    was_picked_up = context.ticks.has_run(schedule) or schedule.score in {due_time_in(tick) for tick in ghosts}
    why = EMPTIED if member in context.queue.unlisted_ticks else None if was_picked_up else REMOVED
    repair = arm_repeatable(context, schedule, was_picked_up=was_picked_up)
    step = "" if repair and repair.safety == "safe" else finding.next_step
    return replace(finding, details=(*finding.details, *non_empty(why)), repair=repair, next_step=step)


def arm_repeatable(context: QueueContext, schedule: Schedule, *, was_picked_up: bool) -> Repair | None:
    """Only a tick holds a repeatable's data. Removing its tick is also how people stop one."""
    member, cadence = schedule.member, context.cadence_of(schedule.member)
    ticks = kept_ticks(context, member)
    if not ticks or not cadence or cadence.problem or not schedule.score or context.ticks.deduplicates_itself(member):
        return None
    risks = non_empty(
        None if was_picked_up else "Someone may have removed its tick to stop it.",
        None
        if cadence.zone or cadence.zone_free
        else "No time zone is stored, so this tick is timed in UTC and may run at the wrong hour; give --timezone.",
    )
    return context.repair(
        "arm-schedule",
        "confirm" if risks else "safe",
        f"Arm the next tick of {context.schedule_name(member)}",
        " ".join(risks) or "It arms one future tick with the data of a kept one; missed runs are not made up.",
        RearmFromTick,
        member=member,
        score=schedule.score,
        zone=cadence.zone,
        kept_ticks=ticks,
    )
