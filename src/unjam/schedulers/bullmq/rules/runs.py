"""BullMQ's advice on runs that hang or that lost their worker."""

from collections.abc import Iterator

from unjam.base.grouping import grouped
from unjam.base.text import non_empty
from unjam.health.limits import describe_limit
from unjam.health.rules import StuckRuns
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext, span
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.rules import offers

LOST_DEFINITION = "Its schedule's definition is gone: the worker cannot arm a next tick, and never calls the handler."
TWO_CADENCES = "The tick has both `every` and `pattern`, which makes the worker throw before it calls the handler."
STALLS = 3  # A deployment can cost a run one stall, and a second deployment another.
CRITICAL_STALLS = 10


def stuck(context: QueueContext, finding: Finding, stuck: StuckRuns) -> Finding:
    """A hung handler's worker goes on renewing the lock, so BullMQ never sees a stall."""
    running = context.running[stuck.runs[0].id]
    record, lapses = running.record, f" for another {span(running.lock_ttl)}" if running.lock_ttl else ""
    schedule = context.queue.schedules.get(record.schedule or "")
    attempt = f"{record.attempts_made + (context.is_bull or not record.is_v4)} of {record.attempts_allowed}"
    progress = "Its progress reports have left the event log." if stuck.is_in_doubt else "It reports no progress."
    return context.advised(
        finding,
        record.schedule or "",
        context.about(record) | {"lock_held": True},
        details=non_empty(
            f"Job {record.id}, attempt {attempt}, is past {describe_limit(stuck.limit, stuck.runs[0])}.",
            LOST_DEFINITION if schedule and context.ticks.has_lost_definition(schedule) else None,
            TWO_CADENCES if record.repeat and record.repeat.is_ambiguous else None,
            f"Its lock is held{lapses}. {context.library} will not take it back while its worker renews that. "
            + progress,
        ),
        next_step="If it does hang, restart its worker; the run then starts again from the beginning. "
        "Do not delete the lock.",
    )


def abandoned(context: QueueContext, finding: Finding, stuck: StuckRuns) -> Finding:
    """A job without a lock is taken back only by some worker's stalled check."""
    records = [context.running[run.id].record for run in stuck.runs]
    is_in_a_loop = any(is_looping(context, record) for record in records)  # Queueing it again cures nothing.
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
        repair=None if is_in_a_loop else offers.requeue_abandoned(context, records, finding.job),
    )


def stall_loops(context: QueueContext) -> Iterator[Finding]:
    """From 5.81 a tick is exempt from maxStalledCount, and any job is where that is set very high."""
    live = context.queue.live_records
    looping = sorted({job.id: job for job in live if is_looping(context, job)}.values(), key=lambda job: -job.stalls)
    for (name, member), records in grouped(looping, lambda job: (context.name_of(job), job.schedule)).items():
        worst = records[0]
        yield context.finding(
            "stall-loop",
            "critical" if worst.stalls >= CRITICAL_STALLS else "warning",
            job=name,
            member=member,
            scope=member or "",
            count=len(records),
            ids=[*non_empty(member), *(record.id for record in records)],
            since=min(worst.planned or context.now, context.now),
            summary=f"{name} has lost its worker {worst.stalls:,} times in one run, and starts again each time",
            details=(f"Job {worst.id} neither fails nor finishes. {why_it_stalls(worst)}",),
            evidence=context.about(worst) | {"stalls": worst.stalls},
            next_step="Look in the worker's log for why it exits, such as running out of memory on this job.",
        )


def is_looping(context: QueueContext, job: Record) -> bool:
    """A long job that has outlived some deployments is well once its latest start lasts longer than those did."""
    if job.stalls < STALLS or job.finished:
        return False
    started, running = job.started or context.now, context.running.get(job.id)
    usual_life = (started - min(job.planned or started, started)) / job.stalls
    return running is None or not running.is_locked or context.now - started <= max(2 * usual_life, context.grace())


def why_it_stalls(job: Record) -> str:
    if job.own_backoff:
        return (
            f"Its back-off type is {job.own_backoff!r}: a worker without that backoffStrategy lets go of a job "
            "that throws, which then counts as stalled."
        )
    return "Its process dies, or blocks the event loop until the lock lapses."
