"""What a schedule's ticks, kept records and events prove about its runs."""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

from unjam.base.clock import earliest, from_ms, to_ms
from unjam.model import facts
from unjam.model.facts import ALWAYS, Retention, RunHistory, Tally
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.snapshot import Queued, Run
from unjam.schedulers.bullmq.ticks import STREAK, Ticks
from unjam.schedulers.bullmq.zones import zone_change

SLACK = 1000  # Between the clocks of two workers.
PUT_OFF = 60_000


def history_of(context: QueueContext, member: str, activity: dict[datetime, Tally]) -> RunHistory:
    ticks, events, kept = context.ticks, context.queue.events, context.ticks.successes_kept_since(member)
    keeps = [t.kept_if_failed for t in ticks.live_ticks(member) if not t.removes_failure]
    failures_kept = [ALWAYS if age is None else from_ms(context.now - age) for age in keeps]
    retention = Retention(
        starts_since=ALWAYS,  # Each start arms the next tick.
        successes_since=earliest(moment(events.oldest), moment(kept.finished) if kept else None),
        failures_since=earliest(moment(events.oldest), *failures_kept),
    )
    runs = (*finished_runs(ticks, member), *unfinished_runs(ticks, member))
    return RunHistory(runs=runs, retention=retention, activity=activity)


def finished_runs(ticks: Ticks, member: str) -> Iterator[facts.Run]:
    """Its last success, and its latest failures as one."""
    if success := ticks.last_run(member, succeeded=True):
        yield facts.Run(outcome="succeeded", ended=from_ms(success.finished))
    if failure := ticks.last_run(member, succeeded=False):
        streak = ticks.failure_streak(member)
        failures = takewhile(lambda run: not run.succeeded, ticks.runs[member] if streak else ())
        unbroken = (r for n, r in enumerate(failures) if not n or streak >= STREAK or ticks.is_logged_since(r.finished))
        dues = (run.due or run.finished for run in unbroken)
        due = min((due for due in dues if not success or due > success.finished), default=None)
        ended, count = from_ms(failure.finished), max(streak, 1)
        yield facts.Run(outcome="failed", due=moment(due), ended=ended, error=failure.reason, count=count)


def unfinished_runs(ticks: Ticks, member: str) -> Iterator[facts.Run]:
    """The ticks that are known to have been due, and that have no known end."""
    for tick in (job.record for job in (*ticks.retried(member), *ticks.running.get(member, ())) if job.record.started):
        yield facts.Run(outcome="running", due=from_ms(min(tick.planned or started(tick), started(tick))))
    for tick in (job.record for job in ticks.retried(member) if job.record.reason):
        yield facts.Run(outcome="retrying", ended=from_ms(started(tick)), error=tick.reason)
    if tried := ticks.tried_since.get(member):
        yield facts.Run(outcome="running", due=from_ms(tried))
    dropped = (tick.due for tick in ticks.unstarted.get(member, ()) if tick.replaced)
    change = zone_change(ticks, member)
    for due in filter(None, (*dropped, *map(first_skipped, ticks.armed(member)), change and change.skipped)):
        yield facts.Run(outcome="dropped", due=from_ms(due))
    if picked_up := last_pick_up(ticks, member):
        # The run that armed the next tick left no record, where a success would have: it failed, and removed itself.
        latest = next(iter(ticks.runs.get(member, ())), None)
        is_unseen = latest and latest.finished < picked_up - SLACK and not ticks.is_logged_since(picked_up)
        if is_unseen and ticks.successes_kept_since(member):
            yield facts.Run(outcome="running", due=from_ms(picked_up), started=from_ms(picked_up))
        else:
            yield facts.Run(outcome="sent", started=from_ms(picked_up))


def started(record: Record) -> int:
    return record.started or 0


def is_from_a_boot(tick: Record) -> bool:
    """Registering a schedule makes its tick number one. Each later tick is made when the one before is picked up."""
    return tick.repeat is None or (tick.repeat.count or 1) == 1


def last_pick_up(ticks: Ticks, member: str) -> int | None:
    return max((job.record.created or 0 for job in ticks.armed(member) if not is_from_a_boot(job.record)), default=None)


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
    if ticks.is_logged_since(kept.finished):
        return None  # The event log shows each tick that was dropped, and its cadence may have been another meanwhile.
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
