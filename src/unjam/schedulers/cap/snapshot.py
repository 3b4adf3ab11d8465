"""What the outbox says at one moment. Nothing here holds a message's data."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from unjam.base.handles import handle_of
from unjam.model.facts import RunHistory

# CAP's defaults, which the database does not store.
MAX_ATTEMPTS, OLD_MAX_ATTEMPTS = 10, 20  # On cds 10, and before.
FLUSH_INTERVAL = timedelta(hours=1)
LONGEST_BACKOFF_AT = 19
DEFAULT_TARGET = "queue"
# An extra run has no task, so its ID says what it is: it starts with this, and ends with the `mark` of its schedule.
EXTRA_RUN_PREFIX = "756e6a61"


def backoff(attempts: int) -> timedelta:
    """Returns how long CAP waits after that many failures."""
    return timedelta(seconds=1480 if attempts >= LONGEST_BACKOFF_AT else 1.5 ** max(attempts, 0) - 1)


def lane_of(target: str | None, appid: str | None) -> str:
    """Names a row's queue. An instance runs one batch of a lane at a time. The default lane has no name."""
    return "/".join(filter(None, (appid, None if target == DEFAULT_TARGET else target)))


@dataclass(frozen=True, kw_only=True)
class Row:
    """One row or, in a large table, a group of waiting rows that are alike, with the times of its oldest."""

    id: str
    timestamp: datetime  # Its first due time, which claims and retries leave as it is.
    lane: str = ""
    task: str | None = None
    event: str | None = None
    every: str | int | None = None  # A cron pattern, or milliseconds.
    content: str | None = None  # Of a schedule: a digest of its lane, service, event, data and `every`.
    writer: int | None = None  # The major release that wrote it, where that shows.
    is_readable: bool = True
    attempts: int = 0
    last_attempt: datetime | None = None
    last_error: str | None = None
    is_claimed: bool = False
    is_locked: bool = False  # By a live transaction, which is how cds 8 and 9 hold a batch while it runs.
    held_after: datetime | None = None  # When an earlier scan did not yet find this claim or lock.
    is_group: bool = False
    count: int = 1

    @property
    def name(self) -> str | None:
        return self.task or self.event

    @property
    def mark(self) -> str:
        return handle_of(self.lane, self.task, self.event)[:8]

    @property
    def is_schedule(self) -> bool:
        return self.every is not None

    @property
    def is_held(self) -> bool:
        return self.is_claimed or self.is_locked

    @property
    def attempt(self) -> tuple[str, datetime]:
        """What tells this attempt from the row's others."""
        return self.id, self.last_attempt or self.timestamp

    @property
    def first_due(self) -> datetime:
        """When it was first due. A boot may have moved the timestamp of a row that was failing."""
        return min(self.timestamp, self.last_attempt) if self.attempts and self.last_attempt else self.timestamp

    @property
    def due(self) -> datetime:
        return max(self.timestamp, self.last_attempt + backoff(self.attempts)) if self.last_attempt else self.timestamp


@dataclass(frozen=True, kw_only=True)
class OutboxSnapshot:
    now: datetime
    rows: list[Row]  # Schedules, named tasks, and messages that are running, late or out of attempts.
    is_complete: bool = True  # Whether every schedule is among them.
    read_at: datetime | None = None  # Just after the claims were read.
    release: int | None = None  # The major release of cds, where the table or a row shows it.
    shows_locks: bool = True
    tenant: str | None = None
    holds_markers: bool = False  # It is the provider's table of a multitenant application.
    # For each lane that was seen to move during the scan, the latest due time among the messages that left it.
    fronts: dict[str, datetime] = field(default_factory=dict)
    extra_runs: list[str] = field(default_factory=list)  # The IDs of those that have not been started.
    logs: dict[str, RunHistory] = field(default_factory=dict)

    def following(self, earlier: "OutboxSnapshot | None") -> "OutboxSnapshot":
        """Dates the claims by an earlier scan. The table stores no time for them, so a late one looks old at once."""
        if earlier is None or not earlier.is_complete:
            return self
        known = {row.attempt: row.held_after for row in earlier.rows if row.is_held}
        rows = [replace(r, held_after=known.get(r.attempt, earlier.now)) if r.is_held else r for r in self.rows]
        return replace(self, rows=rows)
