"""The findings on due work that is not started: overdue, overtaken, or in a backlog."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from unjam.base.clock import format_duration, is_later
from unjam.base.grouping import grouped
from unjam.base.text import counted, non_empty
from unjam.health.rules import Overdue, Rules, advised
from unjam.model.facts import ActiveRun, Dispatcher, DueWork, Fact, Place, Queue
from unjam.model.report import Finding

SHORTEST_FLOW = timedelta(seconds=5)
CLEARLY_MORE = 1.5
FEWEST_EXTRA_JOBS = 20  # Fewer may be chance.


class Work(Fact, frozen=True, kw_only=True):
    """The runs and the due work of one queue or dispatcher."""

    runs: list[ActiveRun]
    stuck: list[ActiveRun]
    at_work: list[ActiveRun]  # Those that are alive and within their limits.
    due: list[DueWork]  # Oldest first.
    late: list[DueWork]  # Due for longer than the grace.

    @property
    def is_busy(self) -> bool:
        return any(run.holds != "record" for run in self.at_work)

    @property
    def may_be_down(self) -> bool:
        """Whether a stuck run's process may be gone."""
        return any(run.owner == "unknown" for run in self.stuck)

    def culprit_among(self, hung: Sequence[Finding]) -> Finding | None:
        """Finds the finding on a stuck run that other work may wait behind."""
        return next((f for f in hung if any(run.id in f.ids and run.holds != "record" for run in self.stuck)), None)


def about(place: Place, work: Sequence[DueWork]) -> dict[str, Any]:
    """Gives the fields of a finding on some work of one job."""
    first, count = work[0], sum(each.count for each in work)
    subject = {"queue": place.key, "job": first.job, "job_key": first.schedule}
    return subject | {"count": count, "ids": (each.id for each in work), "since": first.since}


def by_job(late: Sequence[DueWork]) -> list[list[DueWork]]:
    return list(grouped(late, lambda work: (work.job, work.schedule)).values())


def schedules_in(work: Sequence[DueWork]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.job for each in work if each.schedule and each.job))


def total_due(place: Place) -> int:
    return sum(work.count for work in place.due) + place.unread


def overdue(
    rules: Rules[Any],
    place: Place,
    late: Sequence[DueWork],
    culprit: Finding | None = None,
    store_fault: Finding | None = None,
    *,
    may_be_down: bool = False,
    is_passed_over: bool = False,
) -> Iterator[Finding]:
    """Reports late work, job by job. Without another cause, the oldest is the cause of the rest."""
    plain_names = {work.job for work in late if not work.schedule}
    is_lumped = len(plain_names) > (1 if place.unread else rules.max_job_names)
    groups = grouped(late, lambda work: (None if is_lumped and not work.schedule else work.job, work.schedule))
    cause = culprit or store_fault
    is_one_fault = not is_passed_over or (isinstance(place, Dispatcher) and place.is_held_by_oldest)
    for (job, schedule), work in groups.items():
        since = work[0].since
        count = sum(each.count for each in work) + (0 if schedule else place.unread)
        missed = rules.missed_runs(rules.schedules.get(schedule), since)
        subject: dict[str, Any] = about(place, work) | {"job": job, "count": count}
        why = "Work that was due later has been started." if is_passed_over else "Nothing has started it."
        finding = rules.finding(
            "pending-too-long" if isinstance(place, Queue) else "overdue-task",
            # Behind a live run that may just be slow, it is no worse than that run.
            cause.severity if cause and not may_be_down else "critical",
            **subject,
            summary=f"{job or 'Work'} has been due for {rules.age(since)}"
            + (f", {counted(missed, 'run')} missed" if missed else f", {counted(count, 'job')} waiting"),
            details=(f"It waits behind {culprit.job or 'the runs that take every slot'}." if culprit else why,),
            evidence={"due": since},
            caused_by=cause.id if cause else None,
            next_step="" if culprit else "Check that the process that starts it is running and not paused.",
            lasting_fix=f"It runs again once {culprit.job or 'a run'} frees its slot." if culprit else "",
        )
        condition = Overdue(queue=place, work=work, culprit=culprit, is_passed_over=is_passed_over)
        finding = advised(finding, rules.overdue(finding, condition))
        cause = cause or (finding if is_one_fault else None)
        yield finding


def draining(rules: Rules[Any], queue: Place, late: list[DueWork]) -> Iterator[Finding]:
    """Notes how far behind a backlog is that was seen to move."""
    for work in by_job(late):
        yield rules.finding(
            "overdue-task",
            "info",
            **about(queue, work),
            scope=work[0].schedule or "",
            summary=f"{work[0].job or 'Work'}: {rules.age(work[0].since)} behind, in a backlog that is draining",
            details=("Jobs were started during the scan.",),
            evidence={"due": work[0].since, "front": queue.front},
            lasting_fix="If the backlog keeps growing, add workers.",
        )


def falling_behind(rules: Rules[Any], queue: Queue, late: list[DueWork]) -> Iterator[Finding]:
    """Reports jobs that are overtaken, or else a backlog that grows. `late` is oldest first."""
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
            summary=f"{work[0].job} has waited {rules.age(work[0].since)} while newer jobs are started first",
            details=(f"The queue moves: it has just started a job that became due {rules.age(taken or now)} ago.",),
            evidence={"due": work[0].since, "newest_started_was_due": taken},
            next_step="Add workers until the queue empties, or change the job's priority.",
        )
        yield advised(finding, rules.behind(finding, queue))

    grows = flow and flow.arrived >= max(CLEARLY_MORE * flow.left, flow.left + FEWEST_EXTRA_JOBS)
    is_measured = flow and flow.span >= min(SHORTEST_FLOW, rules.deadline(None, queue.key) / 2)
    if past and flow and grows and is_measured and not overtaken:
        total, remedy = total_due(queue), "Raise the rate limit" if is_limited else "Add workers or concurrency"
        finding = rules.finding(
            "backlog-growing",
            "warning",
            queue=queue.key,
            count=total,
            ids=(work.id for work in past),
            since=past[0].since,
            summary=f"{queue.name} is falling behind: {counted(total, 'job')} due for up to {rules.age(past[0].since)}",
            details=non_empty(
                f"In the last {format_duration(flow.span)}, {flow.arrived:,} arrived and {flow.left:,} left.",
                "A rate limit slows it down. The limit is shared by all its workers." if is_limited else None,
            ),
            evidence={"due": total, "arrived": flow.arrived, "left": flow.left, "span": flow.span},
            next_step=f"{remedy}, or slow the producer.",
        )
        yield advised(finding, rules.behind(finding, queue))
