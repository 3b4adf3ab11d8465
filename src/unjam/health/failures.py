"""Jobs that failed for good."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from unjam.base.text import counted
from unjam.health.rules import Rules, advised
from unjam.model.facts import FailureGroup, Schedule
from unjam.model.report import OLD_NEWS, Finding

CRITICAL_STREAK = 3
STOPPED_QUEUE_STREAK = 10  # Fewer may be one bad batch.
SLACK = timedelta(seconds=1)  # Between a worker's clock and the store's.


def keeps_failing(schedule: Schedule | None) -> bool:
    return schedule is not None and schedule.state != "ended" and schedule.history.failure_streak >= CRITICAL_STREAK


def failures(rules: Rules[Any]) -> Iterator[Finding]:
    """A finding for each group, and for each schedule that keeps failing and has none."""
    told = {group.schedule for group in rules.facts.failures}
    streaks = (streak_of(s, rules) for s in rules.facts.schedules if keeps_failing(s) and s.key not in told)
    for group in (*rules.facts.failures, *streaks):
        is_streak = keeps_failing(rules.schedules.get(group.schedule))
        is_old, in_a_row = rules.now - group.last > OLD_NEWS, failures_in_a_row(group, rules)
        finding = rules.finding(
            group.kind,
            "critical" if is_streak or (in_a_row and not is_old) else "info" if is_old else "warning",
            queue=group.queue,
            job=group.job,
            job_key=group.schedule,
            scope=group.key,
            count=group.count,
            ids=group.ids,
            since=group.since,
            summary=summary_of(group, rules.age(group.last))
            + (
                "; its last three runs failed"
                if is_streak
                else f"; the queue's last {in_a_row:,} jobs all failed"
                if in_a_row
                else ""
            ),
            details=(group.reason or "No reason was stored",),
            evidence={"failed_reason": group.reason, "last_failed": group.last},
        )
        yield advised(finding, rules.failed(finding, group))


def failures_in_a_row(group: FailureGroup, rules: Rules[Any]) -> int:
    """How many of its queue's jobs have failed with no success since, if that is enough to say that it has stopped."""
    queue = rules.queues.get(group.queue)
    if queue is None or group.schedule or queue.failing_since is None or group.last < queue.failing_since - SLACK:
        return 0
    return queue.failure_streak if queue.failure_streak >= STOPPED_QUEUE_STREAK else 0


def streak_of(schedule: Schedule, rules: Rules[Any]) -> FailureGroup:
    history = schedule.history
    return FailureGroup(
        key=schedule.key,
        job=schedule.name,
        schedule=schedule.key,
        queue=schedule.queue,
        count=history.failure_streak,
        last=history.last_error_at or rules.now,
        reason=history.last_error,
    )


def summary_of(group: FailureGroup, age: str) -> str:
    if group.job is None:
        return f"{counted(group.count, 'more job')} failed for other reasons, last {age} ago"
    return f"{group.job} {group.verb} " + (
        f"{age} ago" if group.count == 1 else f"{group.count:,} times, last {age} ago"
    )
