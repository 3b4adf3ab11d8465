"""What a schedule's runs come to: in the store, in the record of runs and in memory together."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from unjam.base.clock import earliest, is_later, latest
from unjam.model.facts import Fact, Retention, Run, Schedule
from unjam.model.memory import KEEP, Remembered
from unjam.model.record import NOTHING_RECORDED, Heard, Recorded
from unjam.model.report import Job, Miss

MOST = 0.9
NOTHING_KNOWN = Remembered(key="", name="")


class Summary(Fact, frozen=True, kw_only=True):
    last_start: datetime | None
    last_success: datetime | None
    kept_success: datetime | None  # The last that the store itself has shown.
    last_error: str | None
    last_error_at: datetime | None
    has_failed: bool  # Its latest run or attempt did.
    failures: int  # At least this many of its latest runs have failed for good.
    oldest_missed_due: datetime | None  # When the oldest run was due that is known not to have succeeded.
    shows_success: bool  # If its latest start has led to a success, that is known.
    is_unanswered: bool  # The store shows a start, and a listener that would have heard its success has not.

    @property
    def last_run(self) -> datetime | None:
        """Its last success or, where one would not show, its last start that is not known to have failed."""
        is_start_enough = not (self.shows_success or self.has_failed)
        return latest(self.last_success, self.last_start if is_start_enough else None)


def recovery_of(job: Job | Summary, since: datetime) -> Literal["succeeded", "started"] | None:
    """How far a schedule has come since a fault or a repair."""
    if job.last_success and job.last_success >= since:
        return "succeeded"
    return "started" if job.last_start and job.last_start >= since else None


class Terms(NamedTuple):
    """What the settings say of one schedule."""

    grace: timedelta
    limit: timedelta
    accepts_start: bool


def summary_of(
    schedule: Schedule,
    known: Remembered,
    heard: Heard,
    running: Sequence[datetime],
    ordered: datetime | None,
    now: datetime,
    terms: Terms,
) -> Summary:
    """`running` are the starts of its runs that are under way, and `ordered` is when an extra run last was."""
    history, miss = schedule.history, known.miss or Miss()
    recorded = heard.recorded if heard.has_listener else NOTHING_RECORDED
    success = latest(history.last_success, known.last_success, recorded.last_success)
    passed = tick_that_passed(schedule, known, now)
    start = latest(history.last_start, known.last_start, recorded.last_start, passed, *running)
    failures = history.failures
    newest = next((run for run in failures if run.ended), Run(outcome="failed"))
    for witness in (known, recorded):
        if is_later(witness.last_error_at, newest.ended):
            newest = Run(outcome="failed", ended=witness.last_error_at, error=witness.last_error)
    kept = latest(history.last_success, known.kept_success)
    shown = history.last_success if terms.accepts_start else kept
    # An extra run that no longer waits has started, and may leave no trace.
    if ordered and ordered <= now and not (schedule.extra_runs or is_later(newest.ended, ordered)):
        start = start if would_show_success(history.retention, ordered, shown) else latest(start, ordered)
    is_success_kept = would_show_success(history.retention, start or now, shown)
    shows_success = is_success_kept or heard.covers(start or now)
    shows_failure = history.retention.failures_since is not None and history.retention.failures_since <= (start or now)

    def streak_in(failures: Sequence[Run]) -> list[Run]:
        """Only a later success ends a failure or, where failures alone are kept, a later run that left none."""
        streak: list[Run] = []
        for failure in failures:
            if failure.ended and is_later(success, failure.ended):
                break
            if failure.ended and failure.outcome == "failed" and shows_failure and not shows_success:
                before = (streak and streak[-1].ended) or min([now, *running])
                may_be_slow = schedule.may_be_running or bool(streak)
                if (
                    start
                    and start > failure.ended
                    and has_run_between(failure.ended, before, start, schedule, terms, may_be_slow=may_be_slow)
                ):
                    break
            streak.append(failure)
        return streak

    # A retry that has gone, and left no failure where one would show, is over.
    is_retry_over = not (miss.failures or shows_success) and shows_failure
    is_over = is_retry_over or (success is not None and success == known.last_error_at)  # The same run has succeeded.
    stored, recalled = streak_in(failures), streak_in([] if is_over else failures_recalled(known, failures))
    told = failures_heard(recorded, success)
    has_failed = bool(stored or recalled or told)
    # A miss that was seen stays known. Where a success would not show, a new start is all that can end it.
    has_run_again = not (shows_success or has_failed) and is_later(start, known.last_start) and start
    is_still_missed = is_later(miss.since, latest(success, has_run_again or None)) and (recalled or not miss.has_failed)
    unanswered = is_later(history.last_start, success and success + terms.grace)
    sent = [run for run in history.runs if run.outcome == "sent" and unanswered]
    unheard = [run.due if heard.covers(run.due) else run.started for run in sent if heard.covers(run.started)]
    # The run that was awaited may have come while nobody listened.
    is_unwitnessed = heard.has_listener and not (is_success_kept or heard.covers(miss.since))
    may_have_run = not (is_later(miss.since, start) and is_later(miss.since, history.retention.starts_since or now))
    if is_unwitnessed and may_have_run and not (miss.is_past_deadline or miss.has_failed):
        is_still_missed = False
    owed = (
        *(run.due for run in (*stored, *told)),
        *(run.due for run in history.runs if run.outcome == "running"),
        *(run.due for run in sent if is_success_kept),
        *unheard,
        *(
            run.due or run.started
            for run in recorded.unfinished
            if not run.is_extra and heard.covers(run.due or run.started)
        ),
        *(r.due for r in history.runs if r.outcome == "dropped" and (shows_success or is_later(r.due, start))),
    )
    return Summary(
        last_start=start,
        last_success=success,
        kept_success=kept,
        last_error=newest.error,
        last_error_at=newest.ended,
        has_failed=has_failed,
        failures=max(sum(run.count for run in runs if run.outcome == "failed") for runs in (stored, told or recalled)),
        oldest_missed_due=earliest(
            *(due for due in owed if is_later(due, success)), miss.since if is_still_missed else None
        ),
        shows_success=shows_success,
        is_unanswered=bool(unheard),
    )


def has_run_between(
    failed: datetime, before: datetime, last_start: datetime, schedule: Schedule, terms: Terms, *, may_be_slow: bool
) -> bool:
    """Whether the run after a failure has had the time to fail too. One that cannot be seen gets most of its period."""
    cadence = schedule.times
    tick = (cadence and cadence.next_after(failed)) or last_start
    following = cadence.next_after(tick) if cadence and may_be_slow else None
    return before - tick > max(terms.grace, min((following - tick) * MOST, terms.limit) if following else terms.grace)


def failures_heard(recorded: Recorded, success: datetime | None) -> list[Run]:
    """Those since the last success, as one. If the listener missed that success, only the last is sure."""
    if not is_later(recorded.last_error_at, success):
        return []
    if is_later(success, recorded.failing_since):
        return [Run(outcome="failed", due=recorded.last_error_at)]
    return [Run(outcome="failed", due=recorded.failing_since, count=recorded.failures)]


def failures_recalled(known: Remembered, stored: Sequence[Run]) -> list[Run]:
    """The failures in memory, after the store's newest if that is new."""
    if not (known.miss and known.miss.has_failed and known.last_error_at):
        return []
    new = [Run(outcome=run.outcome, ended=run.ended) for run in stored[:1] if is_later(run.ended, known.last_error_at)]
    return [*new, Run(outcome="failed", ended=known.last_error_at, count=known.miss.failures)]


def would_show_success(retention: Retention, start: datetime, last_success: datetime | None) -> bool:
    """Where keeping successes is a job's choice, one that has shown none for long may have been set to keep none."""
    is_opted_in = not retention.is_optional or (last_success is not None and start - last_success <= 2 * KEEP)
    return is_opted_in and retention.successes_since is not None and retention.successes_since <= start


def tick_that_passed(schedule: Schedule, known: Remembered, now: datetime) -> datetime | None:
    """Where not even starts are kept, a tick that was awaited and has moved on without being late was one."""
    has_passed = known.awaited and known.awaited <= now and is_later(schedule.next_due, known.awaited)
    is_same = schedule.cadence == known.cadence and not schedule.stop
    return known.awaited if has_passed and is_same and schedule.history.retention.starts_since is None else None
