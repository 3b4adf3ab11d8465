"""A queue that Bull and BullMQ share, as in a migration that is half done."""

from collections.abc import Iterator

from unjam.base.text import listed, non_empty
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX


def mixed_libraries(context: QueueContext) -> Iterator[Finding]:
    """Finds a queue that both libraries use. Plain jobs run under either worker, but most schedules stop."""
    queue = context.queue
    has_bullmq_worker = not context.is_bull and bool(queue.workers or queue.events.last_start)
    intact = (job for job in queue.live_records if job.created and not job.is_corrupt)
    jobs = [job for job in intact if not job.id.startswith(EXTRA_RUN_PREFIX)]
    from_bull = [job for job in jobs if job.is_from_bull and job.member] if has_bullmq_worker else []
    from_bullmq = [job for job in jobs if not job.is_from_bull] if queue.has_bull_worker else []
    has_both_workers = queue.has_bull_worker and not context.is_bull
    if not (from_bull or from_bullmq or has_both_workers):
        return
    stopping = [job for job in from_bull if queue.may_ignore_repeat or not is_cron(context, job.member)]
    stopping += [job for job in from_bullmq if job.member]
    names = list(dict.fromkeys(map(context.name_of, stopping)))
    yield context.finding(
        "mixed-libraries",
        "warning" if stopping else "info",
        ids=[job.id for job in stopping],
        summary=f"Bull and BullMQ share {queue.name.name}" + (f", and {listed(names)} will stop" if names else ""),
        details=non_empty(
            "Workers of both libraries are connected." if has_both_workers else None,
            "Bull has registered repeatables, and BullMQ runs them." if from_bull else None,
            "BullMQ adds jobs, and a worker of Bull takes them." if from_bullmq else None,
            "A worker does not continue such a schedule of the other library." if stopping else None,
        ),
        next_step="Register each schedule with the library that the workers use, and remove the other's.",
    )


def is_cron(context: QueueContext, member: str | None) -> bool:
    cadence = context.cadence_of(member)
    return bool(cadence and cadence.pattern)
