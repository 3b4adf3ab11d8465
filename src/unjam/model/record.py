"""The record of runs: what `unjam serve` has seen and heard of each job. The state keeps it as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from unjam.base.clock import MILLISECOND, is_later, latest
from unjam.model.facts import Durations, Fact, Run

CHECK_INS = "check-ins"  # Their system, and the store that they are filed under.
RUNS_IN_FULL = 1000
LONGEST_SILENCE = timedelta(seconds=15)  # Of a listener that is at work.
EVERYWHERE = ""  # In `Hearing.since`.


class PlainJob(NamedTuple):
    """Runs that belong to no schedule."""

    queue: str  # A `Queue.key`, or empty.
    name: str  # Empty where it is not known, and for the names beyond a queue's limit.


Subject = str | PlainJob  # A `Schedule.key`, or a plain job.


class Totals(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The runs that ended in some period."""

    succeeded: int = 0
    failed: int = 0
    timed: int = 0  # The successes whose duration is known, which the next two are about.
    total_ms: int = 0
    longest_ms: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.succeeded + other.succeeded,
            self.failed + other.failed,
            self.timed + other.timed,
            self.total_ms + other.total_ms,
            max(self.longest_ms, other.longest_ms),
        )

    @property
    def runs(self) -> int:
        return self.succeeded + self.failed

    @property
    def success_rate(self) -> float | None:
        return self.succeeded / self.runs if self.runs else None

    @property
    def mean_duration(self) -> timedelta | None:
        return self.total_ms / self.timed * MILLISECOND if self.timed else None

    @property
    def longest_duration(self) -> timedelta | None:
        return self.longest_ms * MILLISECOND if self.timed else None


class Recorded(Fact, frozen=True, kw_only=True):
    """The summary of one job's recorded runs."""

    id: int = 0  # Of its rows in the state.
    first: datetime | None = None  # When the oldest run ended that is still counted.
    last_start: datetime | None = None
    last_success: datetime | None = None
    last_duration: timedelta | None = None  # Of that success.
    last_error: str | None = None
    last_error_at: datetime | None = None
    failures: int = 0  # Since the last success.
    failing_since: datetime | None = None
    recovered_at: datetime | None = None  # The latest success that ended some failures.
    # By `without_identifiers`: a schedule's failures since its last success, a plain job's since a quiet day.
    repeats: dict[str, int] = msgspec.field(default_factory=dict)
    unfinished: tuple[Run, ...] = ()  # Started after the last run that has ended, oldest first.
    ever: Totals = Totals()  # It only grows.
    durations: Durations | None = None
    hours: dict[int, Totals] = msgspec.field(default_factory=dict)  # The last day, by hours since the epoch.
    read_until: datetime | None = None  # When its runs were last copied from the store.
    is_created: bool = False  # A check that a ping has made.

    @property
    def last_end(self) -> datetime | None:
        return latest(self.last_success, self.last_error_at)

    @property
    def has_failed(self) -> bool:
        return is_later(self.last_error_at, self.last_success)


class RecordedError(Fact, frozen=True, kw_only=True):
    """The runs that failed in one way."""

    message: str  # The latest.
    runs: int
    first: datetime
    last: datetime
    stack: tuple[str, ...] = ()


class Details(Fact, frozen=True, kw_only=True):
    """The part of a job's record that no round needs."""

    days: dict[int, Totals] = msgspec.field(default_factory=dict)  # By days since the epoch.
    errors: dict[str, RecordedError] = msgspec.field(default_factory=dict)  # By `without_identifiers`.
    rows: int = 0  # The runs that are kept in full.
    dropped_until: datetime | None = None  # A run up to then has been counted, though its row is gone.


class Hearing(Fact, frozen=True, kw_only=True):
    """Since when a listener has heard every run. All its times but `at` are by the store's clock."""

    at: datetime | None = None  # When it was stored.
    # By a schedule's key, a queue's, or `EVERYWHERE`: every run from then to `until` is recorded.
    since: dict[str, datetime] = msgspec.field(default_factory=dict)
    until: datetime | None = None
    problem: str = ""  # Why it hears nothing, or not all.
    notes: str = ""  # The listener's own, as JSON: where it goes on after a restart.

    def is_current(self, now: datetime, grace: timedelta = LONGEST_SILENCE) -> bool:
        return self.until is not None and now - self.until <= min(grace, LONGEST_SILENCE)

    def covers_since(self, key: str, queue: str | None, now: datetime, grace: timedelta) -> datetime | None:
        """Since when every run of a schedule is recorded. None if one may be missing just now."""
        since = self.since.get(key) or self.since.get(queue or EVERYWHERE)
        return since if since and self.is_current(now, grace) else None


NOTHING_RECORDED = Recorded()


class Heard(NamedTuple):
    """The record of one schedule, as the judge takes it."""

    recorded: Recorded = NOTHING_RECORDED
    since: datetime | None = None  # Every run since then is in it.
    has_listener: bool = False  # Otherwise the record only repeats the store, which is judged instead.
    problem: str = ""

    def covers(self, moment: datetime | None) -> bool:
        return self.since is not None and moment is not None and self.since <= moment


@dataclass(frozen=True)
class Record:
    """One scheduler's share of the record."""

    jobs: Mapping[Subject, Recorded] = field(default_factory=dict)
    hearing: Hearing | None = None

    def heard(self, key: str, queue: str | None, now: datetime, grace: timedelta) -> Heard:
        recorded, hearing = self.jobs.get(key, NOTHING_RECORDED), self.hearing
        if hearing is None:
            return Heard(recorded)
        return Heard(recorded, hearing.covers_since(key, queue, now, grace), True, hearing.problem)


NO_RECORD = Record()
