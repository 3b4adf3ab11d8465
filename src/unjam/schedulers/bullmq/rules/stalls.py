"""Jobs without a lock, and what the store shows of why."""

from collections.abc import Iterator

from unjam.base.grouping import grouped
from unjam.base.text import non_empty
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import ONE_STEP

STALLS = 3  # A deployment can cost a run one stall, and a second deployment another.
CRITICAL_STALLS = 10
NEVER_STARTED = (
    "It was fetched and never started: the worker did not get Redis's reply, or was frozen just then. A commandTimeout "
    "shorter than the worker's wait for jobs (drainDelay, 5s) does that, and so does a dead connection."
)
KEEP_FETCHING = (
    "Take commandTimeout out of the worker's Redis options, or set it well above drainDelay, and set keepAlive, so "
    "that a dead connection is noticed."
)
KEEP_LOOP_FREE = (
    "Fix endless loops, and move CPU-heavy work to a sandboxed processor. Keep stalled checks on, and close workers "
    "gracefully on shutdown."
)


def stall_loops(context: QueueContext) -> Iterator[Finding]:
    """Finds jobs that stall again and again and never fail. From 5.81, maxStalledCount does not apply to ticks."""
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
            summary=f"{name} has stalled {worst.stalls:,} times in one run, and starts again each time",
            details=(f"Job {worst.id} neither fails nor finishes. {why_it_stalls(worst)}",),
            evidence=context.about(worst) | {"stalls": worst.stalls},
            next_step="Look in the worker's log for errors of its Redis connection."
            if worst.was_never_started
            else "Look in the worker's log for a crash, such as out of memory, or for a freeze.",
            lasting_fix=KEEP_FETCHING if worst.was_never_started else "",
        )


def is_looping(context: QueueContext, job: Record) -> bool:
    """Whether a job keeps stalling. One that deployments interrupted has recovered once it runs longer than before."""
    if job.stalls < STALLS or job.finished:
        return False
    started, running = job.started or context.now, context.running.get(job.id)
    usual_life = (started - min(job.planned or started, started)) / job.stalls
    return running is None or not running.is_locked or context.now - started <= max(2 * usual_life, context.grace())


def possible_blockers(context: QueueContext) -> list[str]:
    """Returns the last jobs that started, if they lost their locks and connected workers have taken nothing since."""
    queue, moved = context.queue, context.queue.last_moved
    is_held = queue.is_paused or queue.limited_for or queue.is_full or any(run.is_locked for run in queue.running)
    last = [run.record.id for run in queue.running if run.record.started and moved <= run.record.started + ONE_STEP]
    if is_held or not (last and queue.workers):
        return []
    return last if any(context.now - since > context.grace() for _, since in context.due_jobs()) else []


def why_it_stalls(job: Record) -> str:
    if job.was_never_started:
        # A retry by hand wipes the time of its start, and keeps the count of its stalls.
        return NEVER_STARTED + (" If it was retried by hand, it may have run before that." if job.stalls > 2 else "")
    if job.own_backoff:
        return (
            f"Its back-off type is {job.own_backoff!r}: a worker without that backoffStrategy lets go of a job "
            "that throws, which then counts as stalled."
        )
    return "Its process dies, or blocks the event loop until the lock expires."
