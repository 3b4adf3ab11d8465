"""BullMQ's advice on a queue with due work that does not move."""

from collections.abc import Sequence

from unjam.base.text import listed, non_empty
from unjam.health.rules import Halt, Overdue
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.targets import LiftCap, Resume, WakeWorkers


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
        repair=None if finding.caused_by else wake(context),
    )


def wake(context: QueueContext) -> Repair | None:
    """Only a worker that waits on the marker can be woken, and only if no wake-up is lying there unread."""
    workers = context.queue.workers
    may_sleep = any(worker.command == "bzpopmin" for worker in workers) if workers else context.uses_marker
    if not may_sleep or context.queue.is_wake_pending:
        return None
    stakes = "It only tells the workers to look at the queue, as every add does."
    return context.repair("wake-workers", "safe", f"Wake the workers of {context.queue.name}", stakes, WakeWorkers)


def halted(context: QueueContext, finding: Finding, halt: Halt, namesakes: Sequence[QueueName]) -> Finding:
    """`namesakes` are the store's queues of the same name, where a misdirected worker may be."""
    queue = context.queue
    finding = context.advised(finding, evidence={"worker_connections": context.worker_count})
    match halt.reason:
        case "no-worker":
            return no_worker(context, finding, namesakes)
        case "paused":
            stakes = "Someone may have paused it on purpose. Everything that waits runs at once."
            return context.advised(
                finding, repair=context.repair("resume", "confirm", f"Resume {queue.name}", stakes, Resume)
            )
        case "capped":
            stakes = "Someone may have stopped it on purpose, and the queue is left with no global cap at all."
            return context.advised(
                finding,
                details=("No job may start, although the queue does not count as paused.", *finding.details),
                repair=context.repair("lift-cap", "confirm", f"Lift the cap of {queue.name}", stakes, LiftCap),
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
            "No connection carries its worker's name, and "
            + (f"nothing has run for {context.age(moved)}." if moved else "there is no sign that anything ever ran."),
            f"A worker for a queue of this name is connected {listed(astray)}." if astray else None,
            *finding.details,
        ),
        next_step=f"Give the worker the prefix {name.prefix} and database {server.database}, as the producer has."
        if astray
        else finding.next_step,
    )
