"""BullMQ's advice on runs that hang or that lost their worker."""

from unjam.base.text import non_empty
from unjam.health.limits import describe_limit
from unjam.health.rules import StuckRuns
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.rules import offers

LOST_DEFINITION = "Its schedule's definition is gone: the worker cannot arm a next tick, and never calls the handler."


def stuck(context: QueueContext, finding: Finding, stuck: StuckRuns) -> Finding:
    """A hung handler's worker goes on renewing the lock, so BullMQ never sees a stall."""
    record = context.running[stuck.runs[0].id].record
    schedule = context.queue.schedules.get(record.schedule or "")
    attempt = f"{record.attempts_made + (not record.is_v4)} of {record.attempts_allowed}"
    progress = "Its progress reports have left the event log." if stuck.is_in_doubt else "It reports no progress."
    return context.advised(
        finding,
        record.schedule or "",
        context.about(record) | {"lock_held": True},
        details=non_empty(
            f"Job {record.id}, attempt {attempt}, is past {describe_limit(stuck.limit, stuck.runs[0])}.",
            LOST_DEFINITION if schedule and context.ticks.has_lost_definition(schedule) else None,
            f"Its worker is alive and renews the lock, so BullMQ will never take it back. {progress}",
        ),
        next_step="If it does hang, restart its worker; the run then starts again from the beginning. "
        "Do not delete the lock.",
    )


def abandoned(context: QueueContext, finding: Finding, stuck: StuckRuns) -> Finding:
    """A job without a lock is taken back only by some worker's stalled check."""
    records = [context.running[run.id].record for run in stuck.runs]
    return context.advised(
        finding,
        records[0].schedule or "",
        context.about(records[0]) | {"lock_held": False},
        details=(
            f"Job {records[0].id} has been active for {context.age(records[0].started or context.now)}, with no lock.",
            "A worker's stalled check should take it back shortly."
            if stuck.is_recovering
            else "No stalled check is about to take it back.",
        ),
        next_step="A worker with stalled checks on takes it back by itself, and runs it from the beginning.",
        repair=offers.requeue_abandoned(context, records, finding.job),
    )
