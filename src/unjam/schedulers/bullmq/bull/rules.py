"""Where Bull's advice and repairs differ from BullMQ's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from unjam.base.text import non_empty
from unjam.health.rules import Overdue
from unjam.model.facts import Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.arming import NO_ZONE
from unjam.schedulers.bullmq.bull.members import UNNAMED, head_of
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.rules import BullMQRules, offers
from unjam.schedulers.bullmq.targets import RearmFromTick
from unjam.schedulers.bullmq.ticks import Ticks

EMPTIED = "Its next run was unlisted, as empty() does. Until that run's time has passed, adding it again does nothing."
REMOVED = "Its next run was removed, as clean(0, 'delayed') does, or evicted."
INFERRED = "Bull 3 names no dropped id and ignores `age`: the queue's counter rises, and no job arrives."
NEXT_STEPS = {
    "rate-limited-too-long": "If the limit is a mistake, correct the limiter and promote the delayed jobs.",
    "task-not-registered": "Give every worker of the queue a handler of that name.",
}


class BullContext(QueueContext):
    library, is_bull = "Bull", True

    @cached_property
    def armed_heads(self) -> set[str]:
        return {head_of(member) for member in self.queue.schedules if self.ticks[member].live}

    def name_of(self, record: Record) -> str:
        name = super().name_of(record)
        return self.queue.name.name if name == UNNAMED else name

    def has_ended(self, ticks: Ticks) -> bool:
        """Whether it has ended or was replaced. Cleaning `delayed` and adding a new cadence leaves the old member."""
        is_replaced = not ticks.live and head_of(ticks.member) in self.armed_heads
        return is_replaced or super().has_ended(ticks)


class BullRules(BullMQRules):
    layout = BullContext

    def own_findings(self) -> Iterator[Finding]:
        for finding in super().own_findings():
            drops = self.contexts[finding.queue_key].queue.events.duplicates
            is_inferred = finding.kind == "blocked-job-id" and drops[finding.ids[0]].is_inferred
            yield replace(finding, details=(*finding.details[:1], INFERRED)) if is_inferred else finding

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        finding, context = super().stopped(finding, schedule), self.contexts[schedule.queue]
        return unarmed(context, finding, context.ticks_of(schedule.key)) if finding.needs_attention else finding

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        finding, context = super().overdue(finding, overdue), self.contexts[finding.queue_key]
        if finding.caused_by:
            return finding
        if context.queued[overdue.work[0].id].state == "delayed":
            return replace(finding, repair=offers.wake_workers(context))
        step = "Restart the worker, unless it was paused on purpose: the connection that fetches its jobs may be dead."
        return replace(finding, repair=None, next_step=step if context.queue.workers else finding.next_step)

    def advice(self, finding: Finding) -> Finding:
        return replace(super().advice(finding), next_step=NEXT_STEPS.get(finding.kind, finding.next_step))


def unarmed(context: QueueContext, finding: Finding, ticks: Ticks) -> Finding:
    """Adds what became of a repeatable's next tick, and offers to queue one."""
    ghosts = (tick for tick in context.queue.ghosts if context.queue.member_of(series_of(tick) or "") == ticks.member)
    was_picked_up = ticks.has_run or ticks.schedule.score in {due_time_in(tick) for tick in ghosts}
    why = EMPTIED if ticks.member in context.queue.unlisted_ticks else None if was_picked_up else REMOVED
    repair = arm_repeatable(context, ticks, was_picked_up=was_picked_up)
    step = "" if repair and repair.safety == "safe" else finding.next_step
    return replace(finding, details=(*finding.details, *non_empty(why)), repair=repair, next_step=step)


def arm_repeatable(context: QueueContext, ticks: Ticks, *, was_picked_up: bool) -> Repair | None:
    """Offers to queue a copy of a kept tick, since only ticks hold a repeatable's data."""
    cadence, score = context.cadence_of(ticks.member), ticks.schedule.score
    if not (ticks.copyable and cadence and score) or cadence.problem or ticks.deduplicates_itself:
        return None
    risks = non_empty(
        None if was_picked_up else "Someone may have removed its next run to stop it.",
        None if cadence.zone or cadence.zone_free else NO_ZONE,
    )
    aim = {"score": score, "zone": cadence.zone, "kept_ticks": ticks.copyable}
    return offers.next_run(context, ticks.member, risks, RearmFromTick, **aim)
