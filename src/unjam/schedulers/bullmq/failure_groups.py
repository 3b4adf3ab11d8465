"""A queue's failed jobs, by job and by reason."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from unjam.base.clock import from_ms
from unjam.base.text import without_identifiers
from unjam.health.failures import STOPPED_QUEUE_STREAK
from unjam.model.facts import FailureGroup
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.failures import kind_of_failure
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import ONE_STEP, Failures

VERBS = {
    "exhausted-retries": "failed",
    "orphaned-not-found": "landed on a process that does not know it",
    "stalled-past-limit": "stalled too often and was failed",
    "task-not-registered": "reached a worker that has no handler for it",
}


class Failed(NamedTuple):
    facts: FailureGroup
    kept: Failures | None = None  # None if only the event log shows them.


def failure_groups(context: QueueContext) -> Iterator[Failed]:
    for failures in context.queue.failures:
        if failures.newest:
            yield Failed(kept_failures(context, failures, failures.newest), failures)
    for member in context.queue.schedules:
        yield from map(Failed, unrecorded_failures(context, member))
    yield from map(Failed, unrecorded_streak(context))


def kept_failures(context: QueueContext, failures: Failures, newest: Record) -> FailureGroup:
    group, ids = failures.group, tuple(job_id.decode(errors="surrogateescape") for job_id in failures.ids)
    member = newest.schedule if group else None
    latest_run = context.ticks.latest_run(member or "")
    is_current = member in context.queue.schedules and latest_run is not None and latest_run.id in ids
    events, last = context.queue.events, newest.finished or context.now
    is_in_streak = not is_current and events.failing_since is not None and last >= events.failing_since - ONE_STEP
    return FailureGroup(
        key=f"{group.series} {group.name} {group.reason}" if group else "others",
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


def unrecorded_failures(context: QueueContext, member: str) -> Iterator[FailureGroup]:
    """With `removeOnFail: true`, a schedule can fail every time and leave only events.

    Removing a record acknowledges that failure, but does not cure a schedule that keeps failing.
    """
    ticks, queue = context.ticks, context.queue
    goes_on = ticks.keeps_failing(member) and not context.has_ended(queue.schedules[member])
    acknowledged = () if goes_on else queue.events.removed
    runs = list(takewhile(lambda r: not (r.succeeded or r.is_kept or r.id in acknowledged), ticks.runs.get(member, ())))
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
    """Plain jobs that all fail and remove themselves."""
    events, last = context.queue.events, context.queue.events.last_failure
    if (
        last
        and events.failure_streak >= STOPPED_QUEUE_STREAK
        and not context.queue.counts["failed"]
        and not events.has_removals
    ):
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
