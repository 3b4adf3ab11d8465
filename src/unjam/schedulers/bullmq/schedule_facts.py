"""What a queue's snapshot says of each schedule."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from unjam.base.clock import from_ms, to_ms
from unjam.model import facts
from unjam.model.facts import RunHistory, Tally
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.snapshot import HOUR, Schedule


def schedules_of(context: QueueContext) -> Iterator[facts.Schedule]:
    activity = activity_by_member(context)
    for member, schedule in context.queue.schedules.items():
        upcoming, has_ended = next_run(context, schedule), context.has_ended(schedule)
        is_broken = member in context.queue.unarmed and not has_ended and upcoming is None
        yield schedule_of(
            context,
            member,
            activity.get(member),
            state="ended" if has_ended else "broken" if is_broken else "active",
            next_due=moment(first_missed(context, schedule) if is_broken else upcoming),
            can_run_now=not schedule.is_legacy or bool(kept_ticks(context, member)),
        )


def schedule_of(
    context: QueueContext, member: str, activity: dict[datetime, Tally] | None = None, **fields: Any
) -> facts.Schedule:
    success, failure = (context.ticks.last_run(member, succeeded=succeeded) for succeeded in (True, False))
    history = RunHistory(
        keeps="outcomes",
        last_success=moment(success.finished) if success else None,
        last_error=failure.reason if failure else None,
        last_error_at=moment(failure.finished) if failure else None,
        failure_streak=context.ticks.failure_streak(member),
        activity=activity or {},
    )
    return facts.Schedule(
        key=context.queue.name.base + member,
        name=context.schedule_name(member),
        queue=context.queue.name.base,
        cadence=context.cadence_of(member),
        history=history,
        is_permanent=context.has_permanent_schedules,
        **fields,
    )


def next_run(context: QueueContext, schedule: Schedule) -> int | None:
    """The armed tick's time. The score in `repeat` can name a tick that has run, or one that is lost."""
    queued = context.ticks.queued.get(schedule.member, ())
    times = [job.due or due_time_in(job.record.id) for job in queued if series_of(job.record.id)]
    if times:
        return min(times)
    return None if schedule.member in context.queue.unarmed or context.ticks.has_ended(schedule) else schedule.score


def first_missed(context: QueueContext, schedule: Schedule) -> int | None:
    """For a schedule without a tick: the run that it points at or, if that ran, the one after."""
    runs, cadence = context.ticks.runs.get(schedule.member), context.cadence_of(schedule.member)
    if schedule.score is not None and not context.ticks.has_run(schedule):
        return schedule.score
    last = schedule.score or (due_time_in(runs[0].id) if runs else None)
    following = cadence.next_after(from_ms(last)) if cadence and last else None
    return to_ms(following) if following else None


def kept_ticks(context: QueueContext, member: str) -> tuple[str, ...]:
    """Those whose data an extra run could copy, newest first."""
    finished = [run.id for run in context.ticks.runs.get(member, ()) if run.is_kept and run.repeat]
    return (*(tick.id for tick in context.ticks.live_ticks(member) if tick.created), *finished)


def activity_by_member(context: QueueContext) -> dict[str, dict[datetime, Tally]]:
    """Records and events each miss some runs, so each hour takes the higher count."""
    queue = context.queue
    activity: dict[str, dict[datetime, Tally]] = {}
    for counts in (queue.activity, queue.failure_activity, queue.events.activity):
        for series, tallies in counts.items():
            hours = activity.setdefault(context.ticks.member_of(series), {})
            for hour, tally in tallies.items():
                start = from_ms(hour * HOUR)
                hours[start] = Tally(*map(max, hours.get(start, tally), tally))
    return activity
