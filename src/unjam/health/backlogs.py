"""Late work in a queue that moves: it drains, it is overtaken, or more comes than goes."""

from collections.abc import Iterator
from typing import Any

from unjam.base.clock import format_duration
from unjam.base.grouping import grouped
from unjam.base.text import counted, non_empty
from unjam.health.rules import Rules, advised
from unjam.model.facts import DueWork, Queue
from unjam.model.report import Finding

CLEARLY_MORE = 1.5
FEWEST_EXTRA_JOBS = 20  # Fewer may be chance.


def about(queue: Queue, work: list[DueWork]) -> dict[str, Any]:
    first, count = work[0], sum(each.count for each in work)
    subject = {"queue": queue.key, "job": first.job, "job_key": first.schedule, "scope": first.schedule or ""}
    return subject | {"count": count, "ids": (each.id for each in work), "since": first.since}


def by_job(late: list[DueWork]) -> list[list[DueWork]]:
    return list(grouped(late, lambda work: (work.job, work.schedule)).values())


def draining(rules: Rules[Any], queue: Queue, late: list[DueWork], stopped: set[str | None]) -> Iterator[Finding]:
    """Notes how far behind a backlog is that was seen to move."""
    for work in by_job([each for each in late if each.job not in stopped]):
        yield rules.finding(
            "overdue-task",
            "info",
            **about(queue, work),
            summary=f"{work[0].job or 'Work'}: {rules.age(work[0].since)} behind, in a backlog that is draining",
            details=("Work left the queue during the scan.",),
            evidence={"due": work[0].since, "front": queue.front},
            lasting_fix="If the backlog keeps growing, add workers.",
        )


def falling_behind(rules: Rules[Any], queue: Queue, late: list[DueWork]) -> Iterator[Finding]:
    """`late` is oldest first."""
    now, taken, flow = rules.seen_at(queue.key), queue.newest_taken, queue.flow
    past = [work for work in late if now - work.since > rules.deadline(work.job, queue.key) + rules.lag(work)]
    overtaken = [w for w in past if w.may_be_overtaken and taken and taken - w.since > rules.deadline(w.job, queue.key)]
    for work in by_job(overtaken)[: int(min(rules.max_job_names, len(overtaken)))]:
        finding = rules.finding(
            "starved-job",
            "warning",
            **about(queue, work),
            summary=f"{work[0].job} has waited {rules.age(work[0].since)} while younger jobs overtake it",
            details=(f"The queue moves: it has just started a job that became due {rules.age(taken or now)} ago.",),
            evidence={"due": work[0].since, "newest_started_was_due": taken},
            next_step="Add workers until the queue empties, or change the job's priority.",
        )
        yield advised(finding, rules.behind(finding, queue))

    grows = flow and flow.arrived >= max(CLEARLY_MORE * flow.left, flow.left + FEWEST_EXTRA_JOBS)
    if past and flow and grows and not overtaken:
        total = sum(work.count for work in queue.due) + queue.unread
        finding = rules.finding(
            "backlog-growing",
            "warning",
            queue=queue.key,
            count=total,
            ids=(work.id for work in past),
            since=past[0].since,
            summary=f"{queue.name} falls behind: {counted(total, 'job')} due for up to {rules.age(past[0].since)}",
            details=non_empty(
                f"In the last {format_duration(flow.span)}, {flow.arrived:,} arrived and {flow.left:,} left.",
                "A rate limit holds it back, for all its workers together." if queue.hold == "limited" else None,
            ),
            evidence={"due": total, "arrived": flow.arrived, "left": flow.left, "span": flow.span},
            next_step="Raise the rate limit, or slow the producer."
            if queue.hold == "limited"
            else "Add workers or concurrency, or slow the producer.",
        )
        yield advised(finding, rules.behind(finding, queue))
