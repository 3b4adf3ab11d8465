"""Jobs that lose their worker again and again."""

from collections.abc import Iterator

from unjam.base.grouping import grouped
from unjam.base.text import non_empty
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.record import Record

STALLS = 3  # A deployment can cost a run one stall, and a second deployment another.
CRITICAL_STALLS = 10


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
