"""A queue's failed jobs, by job and by reason."""

from collections.abc import Iterator
from itertools import takewhile

from unjam.base.clock import from_ms
from unjam.base.text import without_identifiers
from unjam.health.failures import STOPPED_QUEUE_STREAK
from unjam.model.facts import FailureGroup
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.failures import kind_of_failure
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import ONE_STEP, Failures
from unjam.schedulers.bullmq.ticks import Ticks

VERBS = {
    "exhausted-retries": "failed",
    "orphaned-not-found": "failed as not found",
    "stalled-past-limit": "stalled too often and was failed",
    "task-not-registered": "found no handler",
}


def failure_groups(context: QueueContext) -> Iterator[FailureGroup]:
    for failures in context.queue.failures:
        if failures.newest:
            yield kept_failures(context, failures, failures.newest)
    for member in context.queue.schedules:
        yield from unrecorded_failures(context, context.ticks[member])
    yield from unrecorded_streak(context)


def key_of(failures: Failures) -> str:
    group = failures.group
    return f"{group.series} {group.name} {group.reason}" if group else "others"


def kept_failures(context: QueueContext, failures: Failures, newest: Record) -> FailureGroup:
    group, ids = failures.group, tuple(job_id.decode(errors="surrogateescape") for job_id in failures.ids)
    member = newest.schedule if group else None
    latest_run = context.ticks[member or ""].latest_run
    is_current = member in context.queue.schedules and latest_run is not None and latest_run.id in ids
    events, last = context.queue.events, newest.finished or context.now
    is_in_streak = not is_current and events.failing_since is not None and last >= events.failing_since - ONE_STEP
    return FailureGroup(
        key=key_of(failures),
        kind=failures.kind,
        verb=VERBS[failures.kind],
        job=context.name_of(newest) if group else None,
        schedule=context.key_of(member) if is_current else None,
        earlier_of=context.key_of(member) if member in context.queue.schedules and not is_current else None,
        comes_and_goes=failures.kind == "orphaned-not-found",
        queue=context.queue.name.base,
        count=failures.count,
        ids=ids,
        since=moment(failures.since),
        last=from_ms(last),
        reason=newest.reason,
        in_a_row=events.failure_streak if is_in_streak else 0,
    )


def unrecorded_failures(context: QueueContext, ticks: Ticks) -> Iterator[FailureGroup]:
    """Yields a schedule's latest failures that left only events, as with `removeOnFail: true`.

    Removing a record acknowledges that failure, unless the schedule keeps failing.
    """
    member, queue = ticks.member, context.queue
    acknowledged = () if ticks.keeps_failing and not context.has_ended(ticks) else queue.events.removed
    runs = list(takewhile(lambda run: not (run.succeeded or run.is_kept or run.id in acknowledged), ticks.runs))
    if runs and runs[0].finished < context.now and runs[0].id not in queue.dangling:
        reason = runs[0].reason or ""
        yield FailureGroup(
            key=f"{member} unrecorded {without_identifiers(reason)}",
            kind=kind_of_failure(reason),
            verb=VERBS[kind_of_failure(reason)],
            job=context.schedule_name(member),
            schedule=context.key_of(member),
            queue=queue.name.base,
            count=len(runs),
            ids=tuple(run.id for run in runs),
            since=from_ms(runs[-1].finished),
            last=from_ms(runs[0].finished),
            reason=reason,
        )


def unrecorded_streak(context: QueueContext) -> Iterator[FailureGroup]:
    """Yields the failures of plain jobs that all fail and remove themselves."""
    events, last = context.queue.events, context.queue.events.last_failure
    is_kept_or_removed = context.queue.counts["failed"] or events.has_removals
    if last and events.failure_streak >= STOPPED_QUEUE_STREAK and not is_kept_or_removed:
        yield FailureGroup(
            key="unrecorded",
            job=context.queue.name.name,
            queue=context.queue.name.base,
            count=events.failure_streak,
            ids=(last.id,),
            since=moment(events.failing_since),
            last=from_ms(last.finished),
            reason=last.reason,
            in_a_row=events.failure_streak,
        )
