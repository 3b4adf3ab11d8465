"""Sums up a schedule's runs from the store, the record of runs and memory."""

from collections.abc import Iterator, Sequence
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
    failures: int  # At least this many of its latest runs have failed permanently.
    oldest_missed_due: datetime | None  # When the oldest run was due that is known not to have succeeded.
    shows_success: bool  # If its latest start has led to a success, that is known.
    is_unanswered: bool  # The store shows a start, and a listener that would have heard its success has not.

    @property
    def last_run(self) -> datetime | None:
        """Its last success or, where one would not show, its last start that is not known to have failed."""
        is_start_enough = not (self.shows_success or self.has_failed)
        return latest(self.last_success, self.last_start if is_start_enough else None)


def recovery_of(job: Job | Summary, since: datetime) -> Literal["succeeded", "started"] | None:
    """Says whether a schedule has started or succeeded since a fault or a repair."""
    if job.last_success and job.last_success >= since:
        return "succeeded"
    return "started" if job.last_start and job.last_start >= since else None


class Terms(NamedTuple):
    """What the settings say of one schedule."""

    grace: timedelta
    limit: timedelta
    accepts_start: bool


class Evidence:
    """What the store, the record and memory show of one schedule's runs.

    `running` are the starts of its runs that are under way, and `ordered` is when an extra run was last ordered.
    """

    def __init__(
        self,
        schedule: Schedule,
        known: Remembered,
        heard: Heard,
        running: Sequence[datetime],
        ordered: datetime | None,
        now: datetime,
        terms: Terms,
    ) -> None:
        self.schedule, self.known, self.heard, self.now, self.terms = schedule, known, heard, now, terms
        self.idle_until, self.miss = min([schedule.history.read_at or now, *running]), known.miss or Miss()
        self.recorded = recorded = heard.recorded if heard.has_listener else NOTHING_RECORDED
        history, retention = schedule.history, schedule.history.retention
        self.success = latest(history.last_success, known.last_success, recorded.last_success)
        self.kept_success = latest(history.last_success, known.kept_success)
        self.failures = history.failures
        self.failure = newest_failure(self.failures, known, recorded)
        passed = tick_that_passed(schedule, known, now)
        self.start = latest(history.last_start, known.last_start, recorded.last_start, passed, *running)
        shown = history.last_success if terms.accepts_start else self.kept_success
        # An extra run that no longer waits has started, and may leave no trace.
        if ordered and ordered <= now and not (schedule.extra_runs or is_later(self.failure.ended, ordered)):
            self.start = self.start if would_show_success(retention, ordered, shown) else latest(self.start, ordered)
        self.is_success_kept = would_show_success(retention, self.start or now, shown)
        self.shows_success = self.is_success_kept or heard.covers(self.start or now)
        is_failure_kept = retention.failures_since is not None and retention.failures_since <= (self.start or now)
        self.shows_only_failure = is_failure_kept and not self.shows_success

    def summary(self) -> Summary:
        stored, told = self.streak_in(self.failures), failures_heard(self.recorded, self.success)
        recalled = self.streak_in(self.recalled_failures())
        has_failed = bool(stored or recalled or told)
        is_still_missed = self.is_still_missed(has_failed=has_failed) and (recalled or not self.miss.has_failed)
        # These are the runs that were started after its last success, and whose end the store does not show.
        is_newer = is_later(self.schedule.history.last_start, self.success and self.success + self.terms.grace)
        sent = [run for run in self.schedule.history.runs if run.outcome == "sent" and is_newer]
        unheard = [r.due if self.heard.covers(r.due) else r.started for r in sent if self.heard.covers(r.started)]
        failed_or_lost = (*stored, *told, *(sent if self.is_success_kept else ()))
        unmet = (*(run.due for run in failed_or_lost), *unheard, *self.dues_without_an_end())
        oldest = earliest(*(due for due in unmet if is_later(due, self.success)))
        return Summary(
            last_start=self.start,
            last_success=self.success,
            kept_success=self.kept_success,
            last_error=self.failure.error,
            last_error_at=self.failure.ended,
            has_failed=has_failed,
            failures=max(sum(r.count for r in runs if r.outcome == "failed") for runs in (stored, told or recalled)),
            oldest_missed_due=earliest(oldest, self.miss.since if is_still_missed else None),
            shows_success=self.shows_success,
            is_unanswered=bool(unheard),
        )

    def dues_without_an_end(self) -> Iterator[datetime | None]:
        """Yields when each run was due that has not ended, or that was dropped."""
        for run in self.schedule.history.runs:
            is_dropped = run.outcome == "dropped" and (self.shows_success or is_later(run.due, self.start))
            if is_dropped or run.outcome == "running":
                yield run.due
        for run in self.recorded.unfinished:
            if not run.is_extra and self.heard.covers(run.due or run.started):
                yield run.due or run.started

    def is_still_missed(self, *, has_failed: bool) -> bool:
        """Whether the miss in memory goes on. Where a success would not show, a new start ends it."""
        miss, starts_since = self.miss, self.schedule.history.retention.starts_since
        # The awaited run may have come while nobody listened.
        is_unwitnessed = self.heard.has_listener and not (self.is_success_kept or self.heard.covers(miss.since))
        may_have_run = not (is_later(miss.since, self.start) and is_later(miss.since, starts_since or self.now))
        if is_unwitnessed and may_have_run and not (miss.is_past_deadline or miss.has_failed):
            return False
        has_run_again = not (self.shows_success or has_failed) and is_later(self.start, self.known.last_start)
        return is_later(miss.since, latest(self.success, self.start if has_run_again else None))

    def recalled_failures(self) -> list[Run]:
        """Lists the failures in memory, after the store's newest if that is new."""
        last = self.known.last_error_at
        # A retry is over once it has gone without leaving a failure, or the same run has succeeded.
        is_over = (self.shows_only_failure and not self.miss.failures) or self.success == last
        if not (self.miss.has_failed and last) or is_over:
            return []
        new = [Run(outcome=run.outcome, ended=run.ended) for run in self.failures[:1] if is_later(run.ended, last)]
        return [*new, Run(outcome="failed", ended=last, count=self.miss.failures)]

    def streak_in(self, failures: Sequence[Run]) -> list[Run]:
        """Lists the failures since the last success or, where only failures are kept, since a run that left none."""
        streak: list[Run] = []
        for failure in failures:
            if failure.ended and (is_later(self.success, failure.ended) or self.has_run_after(failure, streak)):
                break
            streak.append(failure)
        return streak

    def has_run_after(self, failure: Run, later_failures: Sequence[Run]) -> bool:
        """Whether the next run had the time to fail too, and did not. One that may be slow gets most of its period."""
        if failure.outcome != "failed" or not self.shows_only_failure:
            return False
        if not (failure.ended and self.start and self.start > failure.ended):
            return False
        cadence, needed = self.schedule.times, self.terms.grace
        tick = (cadence and cadence.next_after(failure.ended)) or self.start
        if cadence and (self.schedule.may_be_running or later_failures) and (following := cadence.next_after(tick)):
            needed = max(needed, min((following - tick) * MOST, self.terms.limit))
        until = (later_failures and later_failures[-1].ended) or self.idle_until
        return until - tick > needed


def newest_failure(stored: Sequence[Run], known: Remembered, recorded: Recorded) -> Run:
    """Finds the last failure of all three. It has no end if there is none."""
    newest = next((run for run in stored if run.ended), Run(outcome="failed"))
    for witness in (known, recorded):
        if is_later(witness.last_error_at, newest.ended):
            newest = Run(outcome="failed", ended=witness.last_error_at, error=witness.last_error)
    return newest


def failures_heard(recorded: Recorded, success: datetime | None) -> list[Run]:
    """Gives the heard failures since the last success, as one. If that was not heard, only the last is sure."""
    if not is_later(recorded.last_error_at, success):
        return []
    if is_later(success, recorded.failing_since):
        return [Run(outcome="failed", due=recorded.last_error_at)]
    return [Run(outcome="failed", due=recorded.failing_since, count=recorded.failures)]


def would_show_success(retention: Retention, start: datetime, last_success: datetime | None) -> bool:
    """Whether a success of that start would be kept. A job with none for a long time may be set to keep none."""
    is_opted_in = not retention.is_optional or (last_success is not None and start - last_success <= 2 * KEEP)
    return is_opted_in and retention.successes_since is not None and retention.successes_since <= start


def tick_that_passed(schedule: Schedule, known: Remembered, now: datetime) -> datetime | None:
    """Takes an awaited tick that has moved on in time for a start, where not even starts are kept."""
    has_passed = known.awaited and known.awaited <= now and is_later(schedule.next_due, known.awaited)
    is_same = schedule.cadence == known.cadence and not schedule.stop
    return known.awaited if has_passed and is_same and schedule.history.retention.starts_since is None else None
