"""What the run logs of one database say at one moment."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import is_later
from unjam.cron import Cadence
from unjam.model.facts import Durations, RunHistory, Tally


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

    runs: int = 0
    first_start: datetime | None = None
    last_start: datetime | None = None
    last_success: datetime | None = None
    last_error: str | None = None
    last_error_at: datetime | None = None
    # Successful runs in classes of similar duration: the longest of each class, and how many it holds.
    durations: list[tuple[timedelta, int]] = field(default_factory=list)
    activity: dict[datetime, Tally] = field(default_factory=dict)
    listed_in: str | None = None  # The last-run table that says it should exist.

    @property
    def usual_duration(self) -> timedelta | None:
        """How long its longer runs take. One or two freaks do not count, unless there is little else."""
        wanted = min(3, (sum(count for _, count in self.durations) + 1) // 2)
        for longest, count in sorted(self.durations, reverse=True):
            wanted -= count
            if wanted <= 0:
                return longest
        return None

    def note_error(self, at: datetime | None, error: str | None) -> None:
        if at and (self.last_error_at is None or at >= self.last_error_at):
            self.last_error_at, self.last_error = at, error or self.last_error or "failed, with no error recorded"

    def as_facts(self, open_since: datetime | None) -> RunHistory:
        usual, span = self.usual_duration, self.first_start and self.last_start and self.last_start - self.first_start
        return RunHistory(
            keeps="outcomes",
            last_start=self.last_start,
            open_since=open_since,
            last_success=self.last_success,
            last_error=self.last_error,
            last_error_at=self.last_error_at,
            failure_streak=int(is_later(self.last_error_at, self.last_success)),
            durations=None if usual is None else Durations(sum(count for _, count in self.durations), usual),
            usual_gap=span / (self.runs - 1) if span and self.runs > 1 else None,
            activity=self.activity,
            is_logged=True,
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
    not_checked: list[str] = field(default_factory=list)


def shown(id: object) -> str:
    return id.hex() if isinstance(id, bytes) else str(id)
