"""Why a queue with due work does not move. Exactly one reason is the cause."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unjam.bullmq.keys import QueueName
from unjam.bullmq.rules.abandoned import abandoned_runs
from unjam.bullmq.rules.case import Case, span
from unjam.bullmq.rules.due import Due, late_work, total_due, unattended
from unjam.bullmq.rules.pending import pending
from unjam.bullmq.rules.stuck import is_hung, stuck_runs
from unjam.bullmq.targets import LiftCap, Resume
from unjam.report import Finding
from unjam.text import counted, listed, those_said

LONGEST_RATE_LIMIT = 86_400_000


def standstill(case: Case, others: frozenset[QueueName]) -> Iterator[Finding]:
    """`others` are the store's other queues, where a misdirected worker may be."""
    queue, late = case.queue, late_work(case)
    waiting = unattended(case, late)
    is_held = queue.is_paused or (queue.concurrency is not None and queue.concurrency <= 0)
    is_busy = any(run.is_locked and not is_hung(case, run) for run in queue.running)
    starving = [] if is_held or is_busy else waiting
    has_no_worker = bool(starving) and lacks_worker(case)
    if queue.limited_for and not has_no_worker:
        starving = []

    is_capped = queue.concurrency is not None and len(queue.running) >= queue.concurrency
    # A backlog starves only from when the queue stopped, however old it is.
    stuck = list(stuck_runs(case, max(starving[0].since, queue.last_moved) if starving else None))
    abandoned = list(abandoned_runs(case, holds_up_queue=bool(starving) and is_capped))
    if has_no_worker:
        cause = no_worker(case, starving, others)
        yield cause
        abandoned = [replace(finding, caused_by=cause.id) for finding in abandoned]
    elif starving:
        yield from pending(case, starving, next(iter(stuck or (abandoned if is_capped else [])), None))
    elif waiting and queue.is_paused:
        yield from paused(case, waiting)
    elif waiting and is_held:
        yield capped_at_zero(case, waiting)
    elif waiting and queue.limited_for > LONGEST_RATE_LIMIT:
        yield rate_limited(case, waiting)
    yield from stuck
    yield from abandoned


def lacks_worker(case: Case) -> bool:
    queue = case.queue
    if queue.workers != [] or any(run.is_locked for run in queue.running):
        return False
    # Workers on a cluster, and those that may not name themselves, are unlisted. Their stalled check gives them away,
    # but it outlives a worker too, so it counts only where there is another reason for the silence.
    return queue.stalled_check_in is None or not (case.server.is_cluster or queue.limited_for)


def held_up(case: Case, kind: str, waiting: list[Due], why: str, *details: str | None, **fields: Any) -> Finding:
    """A finding about the whole queue."""
    total, names = max(total_due(case), len(waiting)), list(dict.fromkeys(due.name for due in waiting))
    return case.finding(
        kind,
        "critical",
        count=total,
        ids=(due.job.record.id for due in waiting),
        since=waiting[0].since,
        summary=f"{case.queue.name} {why}: {counted(total, 'job')} due for up to {case.age(waiting[0].since)}",
        details=those_said(*details, f"Next in line: {listed(names, 6)}."),
        evidence={"due": total, "worker_connections": case.worker_count, **fields.pop("evidence", {})},
        **fields,
    )


def no_worker(case: Case, starving: list[Due], others: frozenset[QueueName]) -> Finding:
    name, server = case.queue.name, case.server
    astray = [f"under the prefix {o.prefix}" for o in sorted(others) if o.name == name.name and server.workers_of(o)]
    astray += [f"on database {number}" for number in sorted({w.database for w in server.clients_named_for(name)})]
    moved = case.queue.last_moved
    return held_up(
        case,
        "no-worker",
        starving,
        "has no worker",
        "No connection carries its worker's name, and "
        + (f"nothing has run for {case.age(moved)}." if moved else "there is no sign that anything ever ran."),
        f"A worker for a queue of this name is connected {listed(astray)}." if astray else None,
        evidence={"workers_elsewhere": astray},
        next_step=f"Give the worker the prefix {name.prefix} and database {server.database}, as the producer has."
        if astray
        else "Start the worker, or find out why it exited.",
    )


def paused(case: Case, waiting: list[Due]) -> Iterator[Finding]:
    paused_at = case.queue.events.paused_at
    if paused_at is None or case.now - paused_at > case.grace():
        stakes = "Someone may have paused it on purpose. Everything that waits runs at once."
        yield held_up(
            case,
            "queue-paused",
            waiting,
            "is paused",
            f"It was paused {case.age(paused_at)} ago." if paused_at else None,
            next_step="Find out whether the pause is deliberate.",
            repair=case.repair("resume", "confirm", f"Resume {case.queue.name}", stakes, Resume),
        )


def capped_at_zero(case: Case, waiting: list[Due]) -> Finding:
    stakes = "Someone may have stopped it on purpose, and the queue is left with no global cap at all."
    return held_up(
        case,
        "concurrency-zero",
        waiting,
        f"has a global concurrency of {case.queue.concurrency}",
        "No job may start, although the queue does not count as paused.",
        next_step="Find out whether the stop is deliberate.",
        repair=case.repair("lift-cap", "confirm", f"Lift the cap of {case.queue.name}", stakes, LiftCap),
    )


def rate_limited(case: Case, waiting: list[Due]) -> Finding:
    return held_up(
        case,
        "rate-limited-too-long",
        waiting,
        f"is rate-limited for another {span(case.queue.limited_for)}",
        evidence={"limited_for_seconds": case.queue.limited_for // 1000},
        next_step="If no upstream quota calls for that, call queue.removeRateLimitKey() and restart the workers.",
    )
