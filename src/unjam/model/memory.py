"""What earlier scans saw of a source, and what was repaired there. The state keeps it as JSON."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from unjam.cron import Cadence
from unjam.model.report import Finding, Job, Miss

KEEP = timedelta(days=7)


class Hour(NamedTuple):
    """A job's runs in one hour. There may have been more, since a store can drop a run before any scan sees it."""

    succeeded: int = 0
    failed: int = 0
    missed: int = 0


@dataclass(frozen=True, kw_only=True)
class Remembered:
    """What earlier scans saw of one job."""

    key: str
    name: str
    queue: str | None = None
    system: str = ""
    cadence: Cadence | None = None
    changed_at: datetime | None = None  # When it was first seen with this cadence, if it had another before.
    is_scheduled: bool = False  # It had a schedule that was to go on, so it is missed if it goes.
    permanent: bool = True
    next_run: datetime | None = None  # Or the first that it missed.
    is_overdue: bool = False
    awaited: datetime | None = None
    last_start: datetime | None = None
    last_success: datetime | None = None
    kept_success: datetime | None = None  # The last that the store itself has shown.
    last_error: str | None = None
    last_error_at: datetime | None = None
    miss: Miss | None = None
    hours: dict[datetime, Hour] = field(default_factory=dict)
    gone_at: datetime | None = None  # The round that first missed it.
    wiped_with: int = 0  # How many went in that round, if they were lost and not removed.
    wipe: int = 0  # Tells apart the losses that are open at one time.

    @property
    def is_surely_missed(self) -> bool:
        return self.permanent or self.wiped_with > 0

    def as_job(self, source: str, now: datetime) -> Job:
        """Builds its line in the job list, for when the store does not show it."""
        is_late = self.is_surely_missed and self.next_run and self.next_run < now if self.gone_at else self.is_overdue
        due = self.next_run if is_late else None
        return Job(
            source=source,
            key=self.key,
            name=self.name,
            queue=self.queue,
            cadence=self.cadence,
            system=self.system,
            status="missing" if self.gone_at else "unknown",
            last_success=self.last_success,
            last_error=self.last_error,
            last_error_at=self.last_error_at,
            overdue_since=due,
            missed_runs=self.cadence.count_due(due, now) if self.cadence and due else 0,
        )


class PastRepair(NamedTuple):
    """An entry of the journal that changed something, and that was not undone. Its time is by this machine's clock."""

    at: datetime
    actor: str
    system: str
    action: str
    kind: str | None
    queue: str | None
    job: str | None
    job_key: str | None
    count: int = 1  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Memory:
    at: datetime | None = None  # The last scan that reached the store.
    generation: str = ""  # The store's. It changes when the store may have lost its data.
    findings: tuple[Finding, ...] = ()
    jobs: Mapping[str, Remembered] = field(default_factory=dict)  # By the handle of the job's key.
    retired: Set[str] = frozenset()  # Such handles too.
    repairs: Sequence[PastRepair] = ()  # Oldest first.
    keep: timedelta = KEEP  # How long what may have been removed on purpose, or cannot be checked, is shown.
