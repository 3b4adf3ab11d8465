"""Jobs that failed permanently."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unjam.base.clock import is_later
from unjam.base.text import counted, without_identifiers
from unjam.health.rules import Rules, advised
from unjam.model.facts import FailureGroup, Schedule
from unjam.model.record import NOTHING_RECORDED, PlainJob
from unjam.model.report import FIX_THE_ERROR, OLD_FAILURE_AGE, Finding

CRITICAL_STREAK = 3
STOPPED_QUEUE_STREAK = 10  # Fewer may be one bad batch.
RUNS_WITHOUT_A_RETURN = 20


def failures(rules: Rules[Any]) -> Iterator[Finding]:
    """Yields a finding for each group of failures, and for each failing schedule that has no group."""
    told = {group.schedule for group in rules.facts.failures}
    streaks = (group for s in rules.facts.schedules if s.key not in told and (group := streak_of(s, rules)))
    for group in sorted((*rules.facts.failures, *streaks), key=lambda group: group.earlier_of is not None):
        schedule = rules.schedules.get(group.schedule)
        if schedule and not rules.summary(schedule).has_failed:
            continue
        is_streak = (
            schedule is not None and schedule.is_meant_to_run and rules.summary(schedule).failures >= CRITICAL_STREAK
        )
        has_succeeded = group.earlier_of is not None and not goes_on_failing(group, rules)
        is_over = has_succeeded and not may_come_again(group, rules)
        is_old = is_over or rules.now - group.last > OLD_FAILURE_AGE
        in_a_row = group.in_a_row if group.in_a_row >= STOPPED_QUEUE_STREAK and not group.earlier_of else 0
        streak = f"; the queue's last {in_a_row:,} jobs all failed" if in_a_row else ""
        streak = "; its last three runs failed" if is_streak else streak
        finding = rules.finding(
            group.kind,
            "critical" if is_streak or (in_a_row and not is_old) else "info" if is_old else "warning",
            queue=group.queue,
            job=group.job,
            job_key=group.schedule or group.earlier_of,
            scope=group.key,
            is_hazard=has_succeeded,
            count=group.count,
            ids=group.ids,
            since=group.since,
            summary=summary_of(group, times_failed(group, rules), rules.age(group.last)) + streak,
            details=(group.reason or "No reason was stored",),
            evidence={"failed_reason": group.reason, "last_failed": group.last},
        )
        finding = advised(finding, rules.failed(finding, group))
        if is_over:  # A later run has done their work.
            yield replace(finding, retry_group=None)
        else:
            yield replace(finding, next_step=finding.next_step or FIX_THE_ERROR)


def may_come_again(group: FailureGroup, rules: Rules[Any]) -> bool:
    schedule = rules.schedules.get(group.earlier_of)
    return group.comes_and_goes and (rules.missed_runs(schedule, group.last) or 0) <= RUNS_WITHOUT_A_RETURN


def goes_on_failing(group: FailureGroup, rules: Rules[Any]) -> bool:
    """Whether the schedule is still failing since these earlier failures."""
    schedule = rules.schedules.get(group.earlier_of)
    summary = rules.summary(schedule) if schedule else None
    return summary is not None and summary.has_failed and not is_later(summary.last_success, group.last)


def streak_of(schedule: Schedule, rules: Rules[Any]) -> FailureGroup | None:
    """Makes a group of a schedule's failures that the store has no record of, unless a repair removed that."""
    summary, known = rules.summary(schedule), rules.known(schedule)
    is_removed = is_later(rules.past.repaired.get(schedule.key), summary.last_error_at)
    heard = rules.heard(schedule)
    kind = (known.miss and known.miss.kind) or (
        "exhausted-retries" if heard.has_listener and heard.recorded.has_failed else None
    )
    kind = kind if summary.failures and not is_removed else None
    if not schedule.is_meant_to_run or not (kind or summary.failures >= CRITICAL_STREAK):
        return None
    return FailureGroup(
        key=schedule.key,
        kind=kind or "exhausted-retries",
        job=schedule.name,
        schedule=schedule.key,
        queue=schedule.queue,
        count=summary.failures,
        last=summary.last_error_at or rules.now,
        reason=summary.last_error,
    )


def times_failed(group: FailureGroup, rules: Rules[Any]) -> int:
    """Counts the failures. The record may have more of them than the store has kept."""
    schedule = rules.schedules.get(group.schedule or group.earlier_of)
    plain = PlainJob(group.queue or "", group.job or "")
    recorded = rules.heard(schedule).recorded if schedule else rules.past.record.jobs.get(plain, NOTHING_RECORDED)
    in_a_row = recorded.failures if group.schedule and recorded.has_failed else 0  # With whichever errors.
    return max(group.count, in_a_row, recorded.repeats.get(without_identifiers(group.reason or ""), 0))


def summary_of(group: FailureGroup, count: int, age: str) -> str:
    if group.job is None:
        return f"{counted(group.count, 'more job')} failed for other reasons, last {age} ago"
    return f"{group.job} {group.verb} " + (f"{age} ago" if count == 1 else f"{count:,} times, last {age} ago")
