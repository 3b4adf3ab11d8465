"""Which due run of each schedule has not succeeded, and whether that is past its deadline."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import earliest, is_later, latest
from unjam.base.grouping import grouped
from unjam.health.limits import is_usual, plain_limit
from unjam.health.rules import Rules
from unjam.model.facts import NO_LAG, ActiveRun, Schedule
from unjam.model.report import Severity

CRITICAL_AFTER_DEADLINES = 4
CLOCK_CHANGE = timedelta(hours=1)
SAME_TICK = timedelta(seconds=1)


def owed_runs(rules: Rules[Any], at_work: Sequence[ActiveRun]) -> dict[str, datetime]:
    """Finds, for each schedule that has missed a run, when the oldest such run was due."""
    runs, owed = grouped(at_work, lambda run: run.schedule), {}
    for schedule in rules.facts.schedules:
        if schedule.is_read and schedule.is_meant_to_run:
            dues = (
                first_due_without_run(due, schedule, runs.get(schedule.key, ()), rules)
                for due in unmet_ticks(schedule, rules)
            )
            if (due := earliest(*dues)) and due <= rules.now:
                owed[schedule.key] = due
    return owed


def unmet_ticks(schedule: Schedule, rules: Rules[Any]) -> Iterator[datetime]:
    """Yields the due times with no known success. Some may be in the future."""
    summary, known = rules.summary(schedule), rules.known(schedule)
    for due in (schedule.next_due, schedule.missed_from, schedule.stop and schedule.stop.since):
        if due:  # It is still to run, so a success of another run only starts its wait again.
            yield max(due, summary.last_run or due)
    if summary.oldest_missed_due and (due := not_under_way(summary.oldest_missed_due, schedule, rules)):
        yield due
    kept_since = earliest(schedule.history.retention.successes_since, rules.heard(schedule).since)
    if kept_since and schedule.unchanged_since:
        # A scheduler whose clock is ahead of the store's has ended a run before it was due.
        proved_until = summary.last_run and summary.last_run + rules.grace_of(schedule) + zone_doubt(schedule)
        changed = rules.now if known.cadence not in (None, schedule.cadence) else known.changed_at
        start = latest(proved_until, kept_since, schedule.unchanged_since, changed)
        if start and (tick := rules.tick_after(schedule.key, start)):
            yield tick


def zone_doubt(schedule: Schedule) -> timedelta:
    """Gives an extra hour if the zone was guessed, since the clocks may have changed since the last run."""
    is_guessed = schedule.timetable and schedule.cadence and schedule.timetable.zone != schedule.cadence.zone
    return CLOCK_CHANGE if is_guessed else NO_LAG


def not_under_way(due: datetime, schedule: Schedule, rules: Rules[Any]) -> datetime | None:
    """Gives the first due time that an unseen run, still within its limit, cannot account for."""
    queue = rules.queue_name(schedule.queue)
    is_young = rules.now - due <= plain_limit(rules.source, schedule.name, queue)
    if not (schedule.may_be_running and is_young) or rules.summary(schedule).has_failed:
        return due
    return None if rules.source.max_runtime_for(schedule.name, queue) else rules.tick_after(schedule.key, due)


def first_due_without_run(
    due: datetime, schedule: Schedule, runs: Sequence[ActiveRun], rules: Rules[Any]
) -> datetime | None:
    """Gives the first due time that no run under way accounts for.

    A run within its limit accounts for its own due time, and for later ones only if such a long run is usual.
    """
    for run in sorted(runs, key=lambda run: run.started):
        following = rules.tick_after(schedule.key, due)
        is_its_own = due >= (run.due or run.started) - SAME_TICK or (
            not run.due and following and following > run.started
        )
        if not is_its_own or is_late_retry(run, schedule, rules):
            continue
        if rules.limit(run).origin == "configured" or is_usual(run, rules.now) or is_progressing(run, rules):
            return None
        if due <= run.started:
            if (later := rules.tick_after(schedule.key, run.started)) is None:
                return None
            due = later
            if rules.summary(schedule).last_success:
                break
    return due


def is_late_retry(run: ActiveRun, schedule: Schedule, rules: Rules[Any]) -> bool:
    """Whether it is only one more attempt at a run that is past its deadline, which proves nothing.

    A job that is known to run long gets the time of one lost attempt more, once this attempt is seen to last.
    """
    if not (run.is_retry and run.due and is_later(run.due, rules.summary(schedule).last_success)):
        return False
    is_lasting = rules.seen_at(run.queue) - run.started > rules.grace(run, run.queue)
    limit, usual = rules.limit(run), run.durations.longest if run.durations else NO_LAG
    lost = limit.duration if limit.origin == "configured" or is_progressing(run, rules) else usual
    return run.started - run.due > rules.deadline(run.job, run.queue) + lost * is_lasting


def is_progressing(run: ActiveRun, rules: Rules[Any]) -> bool:
    deadline = rules.deadline(run.job, run.queue)
    if run.last_progress:
        return rules.now - run.last_progress <= deadline
    return run.progress_seen_since is not None and rules.now - run.progress_seen_since < deadline


def lateness_of(schedule: Schedule, oldest_missed_due: datetime, rules: Rules[Any]) -> timedelta:
    """Says how late a run is. The lag applies only to a run that the store does not show as started."""
    is_unstarted, read_at = schedule.next_due and oldest_missed_due >= schedule.next_due, schedule.history.read_at
    if read_at and not (is_unstarted or rules.heard(schedule).covers(max(read_at, oldest_missed_due))):
        return read_at - oldest_missed_due  # It may have succeeded since.
    lag = rules.lag(schedule) if is_unstarted else NO_LAG
    if lag and schedule.is_serial:
        lag += rules.source.max_runtime_for(schedule.name, rules.queue_name(schedule.queue)) or NO_LAG
    return rules.seen_at(schedule.queue) - oldest_missed_due - lag


def severity_of(schedule: Schedule, oldest_missed_due: datetime, rules: Rules[Any]) -> Severity | None:
    """Rates how late a schedule is. None within the deadline."""
    lateness, deadline = lateness_of(schedule, oldest_missed_due, rules), rules.deadline(schedule.name, schedule.queue)
    return "critical" if lateness > CRITICAL_AFTER_DEADLINES * deadline else "warning" if lateness > deadline else None
