"""Late work in a queue that moves: it drains, it is overtaken, or more comes than goes."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from unjam.base.clock import format_duration, is_later
from unjam.base.text import counted, non_empty
from unjam.health.rules import Rules, advised
from unjam.health.waiting import about, by_job, total_due
from unjam.model.facts import DueWork, Place, Queue
from unjam.model.report import Finding

SHORTEST_FLOW = timedelta(seconds=5)
CLEARLY_MORE = 1.5
FEWEST_EXTRA_JOBS = 20  # Fewer may be chance.


def draining(rules: Rules[Any], queue: Place, late: list[DueWork]) -> Iterator[Finding]:
    """Notes how far behind a backlog is that was seen to move."""
    for work in by_job(late):
        yield rules.finding(
            "overdue-task",
            "info",
            **about(queue, work),
            scope=work[0].schedule or "",
            summary=f"{work[0].job or 'Work'}: {rules.age(work[0].since)} behind, in a backlog that is draining",
            details=("Work left the queue during the scan.",),
            evidence={"due": work[0].since, "front": queue.front},
            lasting_fix="If the backlog keeps growing, add workers.",
        )


def falling_behind(rules: Rules[Any], queue: Queue, late: list[DueWork]) -> Iterator[Finding]:
    """`late` is oldest first."""
    now, flow, is_limited = rules.seen_at(queue.key), queue.flow, bool(queue.stop and queue.stop.until)
    taken = queue.front if is_later(queue.last_moved, now - rules.source.grace_for(None, queue.name)) else None
    past = [work for work in late if now - work.since > rules.deadline(work.job, queue.key) + rules.lag(work)]
    overtaken = [w for w in past if w.may_be_overtaken and taken and taken - w.since > rules.deadline(w.job, queue.key)]
    for work in by_job(overtaken)[: int(min(rules.max_job_names, len(overtaken)))]:
        finding = rules.finding(
            "starved-job",
            "warning",
            **about(queue, work),
            scope=work[0].schedule or "",
            summary=f"{work[0].job} has waited {rules.age(work[0].since)} while younger jobs overtake it",
            details=(f"The queue moves: it has just started a job that became due {rules.age(taken or now)} ago.",),
            evidence={"due": work[0].since, "newest_started_was_due": taken},
            next_step="Add workers until the queue empties, or change the job's priority.",
        )
        yield advised(finding, rules.behind(finding, queue))

    grows = flow and flow.arrived >= max(CLEARLY_MORE * flow.left, flow.left + FEWEST_EXTRA_JOBS)
    if (
        past
        and flow
        and grows
        and not overtaken
        and flow.span >= min(SHORTEST_FLOW, rules.deadline(None, queue.key) / 2)
    ):
        total = total_due(queue)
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
                "A rate limit holds it back, for all its workers together." if is_limited else None,
            ),
            evidence={"due": total, "arrived": flow.arrived, "left": flow.left, "span": flow.span},
            next_step="Raise the rate limit, or slow the producer."
            if is_limited
            else "Add workers or concurrency, or slow the producer.",
        )
        yield advised(finding, rules.behind(finding, queue))
