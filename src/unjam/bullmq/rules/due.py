"""Which work is overdue on a queue that does not move."""

from typing import NamedTuple

from unjam.bullmq.classifier import classify_job, due_time
from unjam.bullmq.rules.case import Case
from unjam.bullmq.snapshot import Queued

MOMENT = 1000  # What a healthy worker may take to pick up a job.


class Due(NamedTuple):
    job: Queued
    name: str
    since: int


def late_work(case: Case, *, with_grace: bool = True) -> list[Due]:
    """Oldest first. What lies in the `paused` list of a queue that is not paused is stranded instead."""
    late = []
    for job in case.queue.queued:
        if job.state == "paused" and not case.queue.is_paused:
            continue
        name, fields = case.name_of(job.record), job.record.as_job(job.state, case.ticks.due_time(job))
        grace = case.grace(name) if with_grace else min(MOMENT, case.grace(name))
        if classify_job(fields, case.now, grace) == "pending-too-long":
            late.append(Due(job, name, int(due_time(fields) or case.now)))
    return sorted(late, key=lambda due: due.since)


def unattended(case: Case, late: list[Due]) -> list[Due]:
    """Late work is only a backlog while the queue moves."""
    idle = case.now - case.queue.last_moved
    return [due for due in late if idle > case.grace(due.name)]


def total_due(case: Case) -> int:
    counts = case.queue.counts
    paused = counts["paused"] if case.queue.is_paused else 0
    return counts["wait"] + counts["prioritized"] + paused + case.queue.overdue_delayed
