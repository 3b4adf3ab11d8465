"""BullMQ's advice on a queue with due work that does not move."""

from collections.abc import Sequence

from unjam.base.text import listed, non_empty
from unjam.health.rules import Overdue
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.rules import offers


def overdue(context: QueueContext, finding: Finding, overdue: Overdue) -> Finding:
    oldest, workers, moved = context.queued[overdue.work[0].id], context.queue.workers, context.queue.last_moved
    who = "A worker is connected" if workers else "Workers cannot be seen"
    silence = f"{who}, and nothing has started " + (f"for {context.age(moved)}." if moved else "that left a trace.")
    return context.advised(
        finding,
        oldest.record.member or "",
        context.about(oldest.record) | {"state": oldest.state, "worker_connections": context.worker_count},
        details=finding.details if overdue.culprit else (silence,),
        next_step="" if overdue.culprit else "Look at the worker: it may be down, paused, or never started.",
        repair=offers.wake_workers(context),
    )


def halted(context: QueueContext, finding: Finding, namesakes: Sequence[QueueName]) -> Finding:
    """`namesakes` are the store's queues of the same name, where a misdirected worker may be."""
    queue = context.queue
    finding = context.advised(finding, evidence={"worker_connections": context.worker_count})
    match finding.kind:
        case "no-worker":
            return no_worker(context, finding, namesakes)
        case "queue-paused":
            return context.advised(finding, repair=offers.resume(context))
        case "concurrency-zero":
            return context.advised(
                finding,
                details=("No job may start, although the queue does not count as paused.", *finding.details),
                repair=offers.lift_cap(context),
            )
    return context.advised(
        finding,
        evidence={"limited_for_seconds": queue.limited_for // 1000},
        next_step="If no upstream quota calls for that, call queue.removeRateLimitKey() and restart the workers.",
    )


def no_worker(context: QueueContext, finding: Finding, namesakes: Sequence[QueueName]) -> Finding:
    name, server, moved = context.queue.name, context.server, context.queue.last_moved
    astray = [f"under the prefix {other.prefix}" for other in namesakes if server.workers_of(other)]
    astray += [f"on database {number}" for number in sorted({w.database for w in server.clients_named_for(name)})]
    return context.advised(
        finding,
        evidence={"workers_elsewhere": astray},
        details=non_empty(
            "No worker is connected, and "
            + (f"nothing has run for {context.age(moved)}." if moved else "there is no sign that anything ever ran."),
            f"A worker for a queue of this name is connected {listed(astray)}." if astray else None,
            *finding.details,
        ),
        next_step=f"Give the worker the prefix {name.prefix} and database {server.database}, as the producer has."
        if astray and not context.queue.has_been_worked
        else finding.next_step,
    )
