"""What the run logs of one database say at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import earliest, is_later
from unjam.cron import Cadence
from unjam.health.pace import Pace
from unjam.model.facts import ALWAYS, Durations, Gap, Retention, Run, RunHistory, Tally

NO_ERROR = "failed, with no error recorded"


@dataclass(frozen=True, kw_only=True)
class OpenRun:
    """A row that says RUNNING."""

    table: str
    id: str
    key: Any = None  # The id in its column's type, as the journal encodes it.
    job: str | None  # None if the row does not say, or its JSON is broken.
    started: datetime
    is_guarded: bool = False
    lease_until: datetime | None = None  # None once a later run has the lease.


@dataclass(kw_only=True)
class History:
    """All that the logs and last-run tables know of one job."""

    table: str | None = None
    runs: int = 0
    first_start: datetime | None = None
    last_start: datetime | None = None
    last_success: datetime | None = None
    last_good_start: datetime | None = None
    last_error: str | None = None
    last_error_at: datetime | None = None
    # Successful runs in classes of similar duration: the longest of each class, and how many it holds.
    durations: list[tuple[timedelta, int]] = field(default_factory=list)
    activity: dict[datetime, Tally] = field(default_factory=dict)
    listed_in: str | None = None  # The last-run table that says it should exist.
    pace: Pace | None = None
    # Its runs since the last success: when the first started, how many failed, and those of each unknown status.
    failing_since: datetime | None = None
    failures: int = 0
    unmapped: dict[str, int] = field(default_factory=dict)
    has_undated_failure: bool = False  # Nothing shows whether it came before or after the last success.
    is_in_doubt: bool = False  # Its times cannot be trusted.

    @property
    def mean_gap(self) -> timedelta | None:
        span = self.first_start and self.last_start and self.last_start - self.first_start
        return span / (self.runs - 1) if span and self.runs > 1 else None

    @property
    def usual_durations(self) -> Durations | None:
        """How long its longer runs take. One or two outliers do not count, unless there is little else."""
        total = sum(count for _, count in self.durations)
        wanted = min(3, (total + 1) // 2)
        for longest, count in sorted(self.durations, reverse=True):
            wanted -= count
            if wanted <= 0:
                return Durations(total, longest)
        return None

    def note_error(self, at: datetime | None, error: str | None) -> None:
        if at and (self.last_error_at is None or at >= self.last_error_at):
            self.last_error_at, self.last_error = at, error or self.last_error or NO_ERROR

    @property
    def has_failed(self) -> bool:
        """Whether its last error is later than its last success."""
        return is_later(self.last_error_at, self.last_success)

    @property
    def failure_streak(self) -> int:
        """Its failures in a row. A longer run that succeeds after them ends the streak, unless they have no time."""
        is_over = self.failing_since is not None and not self.has_failed and not self.unmapped
        return 0 if is_over else max(self.failures, int(self.has_failed))

    def unmet_since(self, open_starts: Sequence[datetime] = ()) -> datetime | None:
        """Returns the start of its first run since the last success."""
        unclear = self.failing_since if self.unmapped else None
        failing = (self.failing_since or self.last_error_at) if self.has_failed else unclear
        return earliest(failing, *(start for start in open_starts if is_later(start, self.last_success)))

    def as_facts(
        self, open_starts: Sequence[datetime] = (), owed: datetime | None = None, *, is_gone: bool = False
    ) -> RunHistory:
        """Sums it up for the core. `owed` is when the first run without a success was due."""
        streak = min(self.failure_streak, 1) if is_gone else self.failure_streak
        runs = [Run(outcome="running", started=start) for start in open_starts]
        runs += [Run(outcome="sent", started=self.last_start)] * bool(self.last_start)
        runs += [Run(outcome="succeeded", ended=self.last_success)] * bool(self.last_success)
        runs += [Run(outcome="running", due=owed)] * bool(owed)
        if self.last_error_at:
            first, last = self.unmet_since() if self.has_failed else None, self.last_error_at
            runs.append(Run(outcome="failed", started=first, ended=last, error=self.last_error, count=max(streak, 1)))
        runs += [Run(outcome="failed", count=streak)] * bool(streak and not self.has_failed)
        return RunHistory(
            runs=tuple(runs),
            retention=Retention(starts_since=ALWAYS, successes_since=ALWAYS, failures_since=ALWAYS),
            durations=self.usual_durations,
            usual_gap=self.pace.usual if self.pace and self.pace.is_regular else self.mean_gap,
            activity=self.activity,
            listed_in=self.listed_in,
        )


@dataclass(frozen=True, kw_only=True)
class GuardedJob:
    name: str
    cadence: Cadence | None = None
    run_id: str | None = None
    holder: str | None = None
    lease_until: datetime | None = None
    last_start: datetime | None = None

    def is_running(self, now: datetime) -> bool:
        return self.lease_until is not None and self.lease_until >= now


@dataclass(frozen=True, kw_only=True)
class RunLogSnapshot:
    now: datetime
    tables: list[str] = field(default_factory=list)
    histories: dict[str, History] = field(default_factory=dict)
    open_runs: list[OpenRun] = field(default_factory=list)  # Oldest first in each table.
    guarded: dict[str, GuardedJob] = field(default_factory=dict)
    # The tables whose times have no known zone, each with the latest of them.
    zoneless: dict[str, datetime] = field(default_factory=dict)
    read_only: list[str] = field(default_factory=list)  # The tables with `repair = false`.
    may_be_acted_on: list[str] = field(default_factory=list)  # The mapped tables that do not say.
    gaps: list[Gap] = field(default_factory=list)


def shown(id: object) -> str:
    return id.hex() if isinstance(id, bytes) else str(id)
