"""What the run logs of one database say at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from unjam.cadence import Cadence
from unjam.report import Tally

INTERRUPTED = "interrupted by restart"


@dataclass(frozen=True, kw_only=True)
class OpenRun:
    """A row that says RUNNING."""

    table: str
    id: str | int | bytes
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
    def last_sign(self) -> datetime | None:
        return latest(self.last_start, self.last_success, self.last_error_at)

    @property
    def is_failing(self) -> bool:
        return self.last_error_at is not None and (self.last_success is None or self.last_error_at > self.last_success)

    @property
    def usual_duration(self) -> timedelta | None:
        """How long its longer runs take. One or two freaks do not count, unless there is little else."""
        wanted = min(3, (sum(count for _, count in self.durations) + 1) // 2)
        for longest, count in sorted(self.durations, reverse=True):
            wanted -= count
            if wanted <= 0:
                return longest
        return None

    @property
    def usual_gap(self) -> timedelta | None:
        if self.runs < 2 or self.first_start is None or self.last_start is None:
            return None
        return (self.last_start - self.first_start) / (self.runs - 1)

    def note_error(self, at: datetime | None, error: str | None) -> None:
        if at and (self.last_error_at is None or at >= self.last_error_at):
            self.last_error_at, self.last_error = at, error or self.last_error or "failed, with no error recorded"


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
    tables: Sequence[str] = ()
    is_beside_an_outbox: bool = False  # Which may hold the schedules of its jobs.
    histories: Mapping[str, History] = field(default_factory=dict)
    open_runs: Sequence[OpenRun] = ()  # Oldest first in each table.
    guarded: Mapping[str, GuardedJob] = field(default_factory=dict)
    not_checked: Sequence[str] = ()


def shown(id: object) -> str:
    return id.hex() if isinstance(id, bytes) else str(id)


def latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)
