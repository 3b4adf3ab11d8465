"""What a schedule's ticks, kept records and events prove about its runs."""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

from unjam.base.clock import from_ms, to_ms
from unjam.model.facts import RunHistory, Tally
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import Queued, Run
from unjam.schedulers.bullmq.ticks import STREAK, Ticks

SLACK = 1000  # Between the clocks of two workers.
PUT_OFF = 60_000


def history_of(context: QueueContext, member: str, activity: dict[datetime, Tally]) -> RunHistory:
    ticks = context.ticks
    success, failure = (ticks.last_run(member, succeeded=succeeded) for succeeded in (True, False))
    succeeded_at, streak = success.finished if success else 0, ticks.failure_streak(member)
    error, failed_at = (failure.reason, failure.finished) if failure else (None, 0)
    retries = [job.record for job in ticks.retried(member) if job.record.reason]
    if (retry := max(retries, key=started, default=None)) and started(retry) > failed_at:
        error, failed_at = retry.reason, started(retry)
        streak = max(streak, int(failed_at > succeeded_at))

    picked_up, kept = last_pick_up(ticks, member), ticks.successes_kept_since(member)
    shows_outcomes = picked_up is None or kept or ticks.is_logged_since(picked_up) or ticks.latest_run(member)
    owed = min((due for due in unmet_ticks(context, member) if due > succeeded_at), default=None)
    return RunHistory(
        keeps="outcomes" if shows_outcomes or owed else "starts",
        complete_since=moment(kept.finished) if kept else None,
        owed_since=moment(owed),
        last_start=moment(picked_up),
        last_success=moment(succeeded_at or None),
        last_error=error,
        last_error_at=moment(failed_at or None),
        failure_streak=streak,
        activity=activity,
    )


def started(record: Record) -> int:
    return record.started or 0


def is_from_a_boot(tick: Record) -> bool:
    """Registering a schedule makes its tick number one. Each later tick is made when the one before is picked up."""
    return tick.repeat is None or (tick.repeat.count or 1) == 1


def last_pick_up(ticks: Ticks, member: str) -> int | None:
    return max((job.record.created or 0 for job in ticks.armed(member) if not is_from_a_boot(job.record)), default=None)


def unmet_ticks(context: QueueContext, member: str) -> Iterator[int]:
    """The due times of ticks that are known not to have succeeded."""
    ticks = context.ticks
    live = [job.record for job in (*ticks.retried(member), *ticks.running.get(member, ()))]
    yield from (min(tick.planned or started(tick), started(tick)) for tick in live if tick.started)
    yield from (tick.due for tick in ticks.unstarted.get(member, ()) if tick.replaced)
    yield from filter(None, (ticks.tried_since.get(member), *map(first_skipped, ticks.armed(member))))

    if streak := ticks.failure_streak(member):
        failures = takewhile(lambda run: not run.succeeded, ticks.runs[member])
        for number, run in enumerate(failures):
            if number == 0 or streak >= STREAK or ticks.is_logged_since(run.finished):
                yield run.due or run.finished

    # The run that armed the next tick left no record, where a success would have: it failed, and removed itself.
    picked_up, latest = last_pick_up(ticks, member), next(iter(ticks.runs.get(member, ())), None)
    is_unseen = picked_up and latest and latest.finished < picked_up - SLACK and not ticks.is_logged_since(picked_up)
    if picked_up and is_unseen and ticks.successes_kept_since(member):
        yield picked_up


def first_skipped(tick: Queued) -> int | None:
    """For a tick that was put off, as by `changeDelay`: when it should have run. Its id keeps that time."""
    cadence = tick.record.repeat.cadence if tick.record.repeat else None
    if not cadence or not series_of(tick.record.id) or tick.due is None:
        return None
    planned = max(due_time_in(tick.record.id), tick.record.created or 0)
    if cadence.every:  # Its id may name the start of its interval.
        planned += to_ms(cadence.every)
    return planned if tick.due > planned + PUT_OFF else None


def unchanged_since(context: QueueContext, member: str) -> int | None:
    """Since when a schedule is known to have had its cadence: since its newest kept success, or not at all.

    One that was removed in between, or whose start was put off, was not meant to run.
    """
    ticks, kept = context.ticks, context.ticks.successes_kept_since(member)
    # Between two reads its tick may have been picked up, and the next not yet seen.
    repeat = ticks.last_tick_options(member) if ticks.live_ticks(member) else context.queue.schedules[member].repeat
    if kept is None or repeat is None or not (cadence := repeat.cadence) or cadence != cadence_of(kept):
        return None
    if has_tried_in_vain(ticks, member, kept):
        return kept.finished
    tick = next((job.record for job in ticks.armed(member)), None)
    if tick is None or not (tick.created and tick.planned):
        return None
    first = cadence.next_after(from_ms(tick.created))
    second = first and cadence.next_after(first)
    if not is_from_a_boot(tick) or second is None or tick.planned >= to_ms(second):
        return None
    was_listed_all_along = (context.queue.schedules[member].repeat.count or 0) > 1
    skipped = cadence.count_due(from_ms(kept.finished), from_ms(tick.created)) or 0
    return kept.finished if was_listed_all_along or skipped <= 2 or context.queue.workers == [] else None


def has_tried_in_vain(ticks: Ticks, member: str, success: Run) -> bool:
    """Whether some tick that was picked up after this success has ended or let go without another."""
    failure = ticks.last_run(member, succeeded=False)
    if (failure and failure.finished > success.finished) or ticks.retried(member):
        return True
    # A tick's number counts the pick-ups since the last boot.
    picked_up = max((tick.created or 0 for tick in ticks.live_ticks(member) if not is_from_a_boot(tick)), default=0)
    newest = ticks.last_tick_options(member)
    number, before = ((repeat.count or 0) if repeat else 0 for repeat in (newest, success.repeat))
    ended = number - 1 - (before if number > before else 0) - len(ticks.running.get(member, ()))
    return picked_up > success.finished and ended > 1


def cadence_of(run: Run) -> object:
    return run.repeat.cadence if run.repeat else None


def is_new(context: QueueContext, member: str) -> bool:
    """Whether it has not been due since it was made. A trimmed event log could hide a tick that a boot dropped."""
    ticks, stored = context.ticks, context.queue.schedules[member].repeat
    has_past = ticks.runs.get(member) or ticks.unstarted.get(member) or (stored.count or 0) > 1
    is_first = all(is_from_a_boot(tick) and not tick.started for tick in ticks.live_ticks(member))
    return context.queue.events.is_whole and is_first and not has_past
