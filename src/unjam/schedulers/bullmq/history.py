"""A schedule's ticks, kept records and events as the history of its runs."""

from collections.abc import Iterator
from datetime import datetime

from unjam.base.clock import earliest, from_ms, to_ms
from unjam.model.facts import ALWAYS, Retention, Run, RunHistory, Tally
from unjam.schedulers.bullmq.context import moment
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.snapshot import Queued
from unjam.schedulers.bullmq.ticks import Ticks
from unjam.schedulers.bullmq.zones import zone_change

SLACK = 1000  # Between the clocks of two workers.
POSTPONED = 60_000


def history_of(ticks: Ticks, activity: dict[datetime, Tally]) -> RunHistory:
    logged_since, kept = moment(ticks.queue.events.oldest), ticks.kept_success
    ages = [tick.kept_if_failed for tick in ticks.live if not tick.removes_failure]
    failures_kept = [ALWAYS if age is None else from_ms(ticks.queue.now - age) for age in ages]
    retention = Retention(
        starts_since=ALWAYS,  # Each start arms the next tick.
        successes_since=earliest(logged_since, moment(kept.finished) if kept else None),
        failures_since=earliest(logged_since, *failures_kept),
    )
    return RunHistory(runs=(*finished_runs(ticks), *unfinished_runs(ticks)), retention=retention, activity=activity)


def finished_runs(ticks: Ticks) -> Iterator[Run]:
    """Yields its last success, and its latest failures as one run."""
    if success := ticks.last_run(succeeded=True):
        yield Run(outcome="succeeded", ended=from_ms(success.finished))
    if failure := ticks.last_run(succeeded=False):
        dues = (run.due or run.finished for run in ticks.latest_failures)
        due = min((due for due in dues if not success or due > success.finished), default=None)
        ended, count = from_ms(failure.finished), max(ticks.failure_streak, 1)
        yield Run(outcome="failed", due=moment(due), ended=ended, error=failure.reason, count=count)


def unfinished_runs(ticks: Ticks) -> Iterator[Run]:
    """Yields the ticks that were due and have no known end."""
    running = [run.record for run in ticks.running if not ticks.is_superseded(run.record)]
    for tick in [job.record for job in ticks.retried] + running:
        if tick.started:
            yield Run(outcome="running", due=from_ms(min(tick.planned or tick.started, tick.started)))
    for tick in (job.record for job in ticks.armed if job.record.awaits_retry):  # The retry has wiped its failure.
        yield Run(outcome="running", due=moment(tick.planned))
    for tick in (job.record for job in ticks.retried if job.record.reason):
        yield Run(outcome="retrying", ended=moment(tick.started), error=tick.reason)
    if ticks.tried_since:
        yield Run(outcome="running", due=from_ms(ticks.tried_since))
    dropped, change = (tick.due for tick in ticks.unstarted if tick.replaced), zone_change(ticks)
    for due in filter(None, (*dropped, *map(postponed_from, ticks.armed), change and change.skipped)):
        yield Run(outcome="dropped", due=from_ms(due))
    if picked_up := max((job.record.created or 0 for job in ticks.armed if not job.record.is_from_a_boot), default=0):
        # The run that armed the next tick left no record, where a success would have: it failed, and removed itself.
        is_unseen = ticks.runs and ticks.runs[0].finished < picked_up - SLACK
        if is_unseen and ticks.kept_success and not ticks.queue.events.reach_back_to(picked_up):
            yield Run(outcome="running", due=from_ms(picked_up), started=from_ms(picked_up))
        else:
            yield Run(outcome="sent", started=from_ms(picked_up))


def postponed_from(tick: Queued) -> int | None:
    """Returns when a tick should have run, if it was postponed, as by `changeDelay`. Its id keeps that time."""
    cadence = tick.record.cadence
    if not cadence or not series_of(tick.record.id) or tick.due is None:
        return None
    planned = max(due_time_in(tick.record.id), tick.record.created or 0)
    if cadence.every:  # Its id may name the start of its interval.
        planned += to_ms(cadence.every)
    return planned if tick.due > planned + POSTPONED else None


def unchanged_since(ticks: Ticks) -> int | None:
    """Returns the time of its newest kept success, if the schedule is known to have had its cadence since then.

    One that was removed in between, or whose start was postponed, was not meant to run.
    """
    kept, stored = ticks.kept_success, ticks.schedule.repeat
    # Between two reads its tick may have been picked up, and the next not yet seen.
    repeat = ticks.last_options if ticks.live else stored
    if not (kept and kept.repeat and repeat and (cadence := repeat.cadence)) or cadence != kept.repeat.cadence:
        return None
    if has_tried_without_success(ticks, kept.finished, kept.repeat.count or 0):
        return kept.finished
    if ticks.queue.events.reach_back_to(kept.finished):
        return None  # The event log shows each tick that was dropped, and its cadence may have been another meanwhile.
    tick = ticks.armed[0].record if ticks.armed else None
    if not (tick and tick.created and tick.planned and tick.is_from_a_boot):
        return None
    first = cadence.next_after(from_ms(tick.created))
    second = first and cadence.next_after(first)
    if second is None or tick.planned >= to_ms(second):
        return None
    was_always_listed = (stored.count or 0) > 1
    skipped = cadence.count_due(from_ms(kept.finished), from_ms(tick.created)) or 0
    return kept.finished if was_always_listed or skipped <= 2 or ticks.queue.workers == [] else None


def has_tried_without_success(ticks: Ticks, succeeded_at: int, success_number: int) -> bool:
    """Whether a tick was picked up after the last success, and has ended or was queued again."""
    failure = ticks.last_run(succeeded=False)
    if (failure and failure.finished > succeeded_at) or ticks.retried:
        return True
    # A tick's number counts the pick-ups since the last boot.
    number = (ticks.last_options.count or 0) if ticks.last_options else 0
    ended = number - 1 - (success_number if number > success_number else 0) - len(ticks.running)
    return ticks.last_pick_up > succeeded_at and ended > 1


def is_new(ticks: Ticks) -> bool:
    """Whether it has not been due since it was made. A trimmed event log could hide a tick that a boot dropped."""
    has_past = ticks.runs or ticks.unstarted or (ticks.schedule.repeat.count or 0) > 1
    is_first = all(tick.is_from_a_boot and not (tick.started or tick.awaits_retry) for tick in ticks.live)
    return ticks.queue.events.is_whole and is_first and not has_past
