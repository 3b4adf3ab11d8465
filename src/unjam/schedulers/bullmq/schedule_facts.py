"""A queue's schedules as facts for the core."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from unjam.base.clock import from_ms
from unjam.cron.offsets import fitted
from unjam.model.facts import Schedule, Stop, Tally
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.history import history_of, is_new, unchanged_since
from unjam.schedulers.bullmq.keys import due_time_in
from unjam.schedulers.bullmq.snapshot import HOUR, QueueSnapshot
from unjam.schedulers.bullmq.ticks import Ticks

NOT_ARMED = "scheduler-not-armed"
MAY_HAVE_ENDED = "It has no next run. If it should have one, list it under `expect`. If it has ended, remove it."


def schedules_of(context: QueueContext) -> Iterator[Schedule]:
    activity = activity_by_member(context.queue)
    extra_runs = Counter(job.record.schedule for job in context.queue.queued if not job.record.member)
    for member in context.queue.schedules:
        ticks, cadence = context.ticks[member], context.cadence_of(member)
        upcoming, since, repeat = next_run(ticks), unchanged_since(ticks), ticks.repeat
        stop = stop_of(context, ticks, upcoming)
        tick = moment(upcoming) or (stop and stop.since)
        is_counted = since or (upcoming and upcoming <= context.now)
        yield schedule_of(
            context,
            member,
            activity.get(member),
            stop=stop,
            doubt=MAY_HAVE_ENDED if stop and stop.state == "ended" and not stop.is_sure else "",
            is_read=bool(stop) or is_read(ticks),
            next_due=moment(upcoming),
            runs_left=repeat.limit and max(repeat.limit - (repeat.count or 1) + 1, 1),
            ends=moment(repeat.end),
            timetable=fitted(cadence, tick.replace(microsecond=0)) if cadence and tick and is_counted else None,
            unchanged_since=moment(since),
            is_new=is_new(ticks),
            retry_at=moment(min((job.due or context.now for job in ticks.retried), default=None)),
            extra_runs=extra_runs[member],
            can_run_now=not ticks.schedule.is_legacy or bool(ticks.copyable),
        )


def schedule_of(
    context: QueueContext, member: str, activity: dict[datetime, Tally] | None = None, **fields: Any
) -> Schedule:
    return Schedule(
        key=context.queue.name.base + member,
        name=context.schedule_name(member),
        queue=context.queue.name.base,
        cadence=context.cadence_of(member),
        history=history_of(context.ticks[member], activity or {}),
        is_permanent=context.has_permanent_schedules,
        **fields,
    )


def stop_of(context: QueueContext, ticks: Ticks, upcoming: int | None) -> Stop | None:
    """Returns why a schedule will not fire. A tick is made only when the one before it is picked up."""
    if context.has_ended(ticks):
        return Stop(state="ended")
    if ticks.member not in context.queue.unarmed:
        return None
    if ticks.live:
        if ticks.schedule.is_legacy and not ticks.has_lost_definition:
            return None  # Its tick arms the next by itself.
        return Stop(
            state="broken", kind=NOT_ARMED, since=None if upcoming else first_missed(context, ticks), is_sure=False
        )
    doubt = why_it_may_have_ended(context, ticks)
    if doubt and ticks.has_run and context.schedule_name(ticks.member) not in context.source.expect:
        return Stop(state="ended", kind=NOT_ARMED, is_sure=False)
    return Stop(state="broken", kind=NOT_ARMED, since=first_missed(context, ticks), is_sure=not doubt)


def is_read(ticks: Ticks) -> bool:
    """Whether enough of a schedule was read to judge it."""
    queue = ticks.queue
    if ticks.member in queue.unarmed:
        return True
    if queue.is_incomplete and not (ticks.live and ticks.runs):
        return False
    return ticks.member not in queue.unreadable and bool(ticks.live or not queue.is_pro)


def why_it_may_have_ended(context: QueueContext, ticks: Ticks) -> str | None:
    """Returns why a schedule without a tick may have been meant to end. None if the store shows a fault."""
    has_lost_tick = any(tick.replaced is None for tick in ticks.unstarted)
    if has_lost_tick or ticks.deduplicates_itself or ticks.awaits_tick:
        return None
    cadence = context.cadence_of(ticks.member)
    if cadence and cadence.pattern and cadence.is_no_cron:
        return "Its pattern is not cron, so the application's own repeat strategy decides when it ends."
    if ticks.may_have_reached_limit:
        return "It may have reached a limit. Only the record of its last run would show that, and it is not kept."
    return None


def next_run(ticks: Ticks) -> int | None:
    """Returns the armed tick's time. The score in `repeat` can name a tick that has run, or one that is lost."""
    now, score = ticks.queue.now, ticks.schedule.score
    for job in ticks.armed:
        return job.due or min(job.record.planned or now, ticks.queue.events.enqueued.get(job.record.id, now), now)
    if ticks.member in ticks.queue.unarmed or ticks.has_no_run_left:
        return None
    # Its tick is just being picked up, or a limit has made this one the last.
    return score if (score or 0) > now or not ticks.live else None


def first_missed(context: QueueContext, ticks: Ticks) -> datetime | None:
    """Returns the run that a schedule without a tick points at or, if that ran, the one after."""
    score, cadence = ticks.schedule.score, context.cadence_of(ticks.member)
    if score is not None and not ticks.has_run:
        return from_ms(ticks.awaited.due if ticks.awaited else score)
    last = score or (due_time_in(ticks.runs[0].id) if ticks.runs else None)
    return cadence.next_after(from_ms(last)) if cadence and last else None


def activity_by_member(queue: QueueSnapshot) -> dict[str, dict[datetime, Tally]]:
    """Counts the runs of each hour. Records and events each miss some, so the higher count is taken."""
    activity: dict[str, dict[datetime, Tally]] = {}
    for counts in (queue.activity, queue.failure_activity, queue.events.activity):
        for series, tallies in counts.items():
            hours = activity.setdefault(queue.member_of(series), {})
            for hour, tally in tallies.items():
                start = from_ms(hour * HOUR)
                hours[start] = Tally(*map(max, hours.get(start, tally), tally))
    return activity
