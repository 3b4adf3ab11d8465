"""What a queue's snapshot says of each schedule."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from unjam.base.clock import from_ms, to_ms
from unjam.base.text import non_empty
from unjam.cron.offsets import fitted
from unjam.model import facts
from unjam.model.facts import Stop, Tally
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.history import history_of, is_new, unchanged_since
from unjam.schedulers.bullmq.keys import due_time_in
from unjam.schedulers.bullmq.snapshot import HOUR, Schedule

NOT_ARMED = "scheduler-not-armed"


def schedules_of(context: QueueContext) -> Iterator[facts.Schedule]:
    ticks, activity = context.ticks, activity_by_member(context)
    extra_runs = Counter(job.record.schedule for job in context.queue.queued if not job.record.member)
    for member, schedule in context.queue.schedules.items():
        upcoming, cadence = next_run(context, schedule), context.cadence_of(member)
        stop, since = stop_of(context, schedule, upcoming), unchanged_since(context, member)
        tick = moment(upcoming) or (stop and stop.since)
        repeat = ticks.repeat_of(schedule)
        is_counted = since or (upcoming and upcoming <= context.now)
        yield schedule_of(
            context,
            member,
            activity.get(member),
            stop=stop,
            is_read=bool(stop) or member in context.queue.unarmed or is_read(context, member),
            next_due=moment(upcoming),
            runs_left=repeat.limit and max(repeat.limit - (repeat.count or 1) + 1, 1),
            ends=moment(repeat.end),
            timetable=fitted(cadence, tick.replace(microsecond=0)) if cadence and tick and is_counted else None,
            unchanged_since=moment(since),
            is_new=is_new(context, member),
            retry_at=moment(min((job.due or context.now for job in ticks.retried(member)), default=None)),
            extra_runs=extra_runs[member],
            can_run_now=not schedule.is_legacy or bool(kept_ticks(context, member)),
        )


def schedule_of(
    context: QueueContext, member: str, activity: dict[datetime, Tally] | None = None, **fields: Any
) -> facts.Schedule:
    return facts.Schedule(
        key=context.queue.name.base + member,
        name=context.schedule_name(member),
        queue=context.queue.name.base,
        cadence=context.cadence_of(member),
        history=history_of(context, member, activity or {}),
        is_permanent=context.has_permanent_schedules,
        **fields,
    )


def stop_of(context: QueueContext, schedule: Schedule, upcoming: int | None) -> Stop | None:
    """A tick is created only when the one before it is picked up, so a schedule without one is dead."""
    if context.has_ended(schedule):
        return Stop(state="ended")
    if why_it_seems_ended(context, schedule):
        return Stop(state="ended", kind=NOT_ARMED)
    if schedule.member not in context.queue.unarmed:
        return None
    if not context.ticks.live_ticks(schedule.member):
        since = moment(first_missed(context, schedule))
        return Stop(state="broken", kind=NOT_ARMED, since=since, is_sure=not doubt_about(context, schedule))
    if schedule.is_legacy and not context.ticks.has_lost_definition(schedule):
        return None  # Its tick arms the next by itself.
    since = None if upcoming else moment(first_missed(context, schedule))
    return Stop(state="broken", kind=NOT_ARMED, since=since, is_sure=False)


def is_read(context: QueueContext, member: str) -> bool:
    queue = context.queue
    is_unseen = not context.ticks.live_ticks(member) and (queue.is_incomplete or queue.is_pro)
    is_unseen |= member in queue.unreadable
    return not (is_unseen or (queue.is_incomplete and not context.ticks.runs.get(member)))


def doubt_about(context: QueueContext, schedule: Schedule) -> str | None:
    """Why one without a tick may have been meant to end."""
    ticks, member = context.ticks, schedule.member
    is_lost = ticks.deduplicates_itself(member) or ticks.awaits_tick(schedule) or ticks.has_lost_tick(member)
    return None if is_lost else why_it_may_have_ended(context, schedule)


def why_it_seems_ended(context: QueueContext, schedule: Schedule) -> str | None:
    """Its last tick ran and gave no next one, for a reason that the store would not show."""
    ticks = context.ticks
    if schedule.member not in context.queue.unarmed or ticks.live_ticks(schedule.member) or not ticks.has_run(schedule):
        return None
    is_lost = ticks.deduplicates_itself(schedule.member) or ticks.has_lost_tick(schedule.member)
    is_wanted = context.schedule_name(schedule.member) in context.source.expect
    return None if is_lost or is_wanted else why_it_may_have_ended(context, schedule)


def why_it_may_have_ended(context: QueueContext, schedule: Schedule) -> str | None:
    cadence = context.cadence_of(schedule.member)
    if cadence and cadence.pattern and cadence.is_no_cron:
        return "Its pattern is not cron, so the application's own repeat strategy decides when it ends."
    is_limit_in_ticks = schedule.is_legacy or not (schedule.repeat.count or schedule.repeat.limit)
    if is_limit_in_ticks and context.ticks.last_tick_options(schedule.member) is None:
        return "If it was given a limit it may simply have ended: no tick is kept that would tell."
    return None


def next_run(context: QueueContext, schedule: Schedule) -> int | None:
    """The armed tick's time. The score in `repeat` can name a tick that has run, or one that is lost."""
    for job in context.ticks.armed(schedule.member):
        enqueued = context.queue.events.enqueued.get(job.record.id, context.now)
        return job.due or min(job.record.planned or context.now, enqueued, context.now)
    if schedule.member in context.queue.unarmed or context.ticks.has_ended(schedule):
        return None
    # Its tick is just being picked up, or a limit has made this one the last.
    return (
        schedule.score if (schedule.score or 0) > context.now or not context.ticks.live_ticks(schedule.member) else None
    )


def first_missed(context: QueueContext, schedule: Schedule) -> int | None:
    """For a schedule without a tick: the run that it points at or, if that ran, the one after."""
    runs, cadence = context.ticks.runs.get(schedule.member), context.cadence_of(schedule.member)
    if schedule.score is not None and not context.ticks.has_run(schedule):
        lost = (
            tick for tick in context.ticks.unstarted.get(schedule.member, ()) if due_time_in(tick.id) == schedule.score
        )
        return next((tick.due for tick in lost), schedule.score)
    last = schedule.score or (due_time_in(runs[0].id) if runs else None)
    following = cadence.next_after(from_ms(last)) if cadence and last else None
    return to_ms(following) if following else None


def kept_ticks(context: QueueContext, member: str) -> tuple[str, ...]:
    """Those whose data an extra run could copy, newest first."""
    finished = [run.id for run in context.ticks.runs.get(member, ()) if run.is_kept and run.repeat]
    live = (tick.id for tick in context.ticks.live_ticks(member) if tick.created)
    return (*live, *non_empty(context.queue.unlisted_ticks.get(member)), *finished)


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
