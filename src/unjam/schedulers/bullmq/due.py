"""Which of a queue's jobs could start."""

from collections.abc import Iterator

from unjam.schedulers.bullmq.classifier import due_time
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot


def due_jobs(context: QueueContext) -> Iterator[tuple[Queued, int]]:
    """Each with the time since which it could. What lies in `paused` while the queue is not is stranded instead."""
    for job in context.queue.queued:
        if job.state not in ("paused", "waiting-children") or (job.state == "paused" and context.queue.is_paused):
            since = job.due or due_time(job.record.as_job(job.state, context.ticks.due_time(job))) or context.now
            if since <= context.now or job.state != "delayed":
                yield job, min(int(since), context.now)


def total_due(queue: QueueSnapshot) -> int:
    paused = queue.counts["paused"] if queue.is_paused else 0
    return queue.counts["wait"] + queue.counts["prioritized"] + paused + queue.overdue_delayed
