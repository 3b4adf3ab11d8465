"""What the outbox says at one moment. Nothing here holds a message's data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

# CAP's defaults, which the database does not store.
MAX_ATTEMPTS, MAX_ATTEMPTS_IN_CDS_9 = 10, 20
FLUSH_INTERVAL = timedelta(hours=1)
LONGEST_BACKOFF_AT = 19
DEFAULT_TARGET = "queue"


def backoff(attempts: int) -> timedelta:
    """How long CAP waits after that many failures."""
    return timedelta(seconds=1480 if attempts >= LONGEST_BACKOFF_AT else 1.5 ** max(attempts, 0) - 1)


class Lane(NamedTuple):
    """An instance runs one batch of a lane at a time, so one slow handler holds up the rest of it."""

    target: str | None = DEFAULT_TARGET
    appid: str | None = None

    @property
    def queue(self) -> str | None:
        """None for the one that nearly everything is in."""
        target = None if self.target == DEFAULT_TARGET else self.target
        return "/".join(filter(None, (self.appid, target))) or None


@dataclass(frozen=True, kw_only=True)
class Row:
    """One row or, in a large table, a pile of waiting rows that are alike, with the times of its oldest."""

    id: str
    timestamp: datetime  # Its first due time, which claims and retries leave as it is.
    lane: Lane = field(default_factory=Lane)
    task: str | None = None
    event: str | None = None
    every: str | timedelta | None = None
    is_readable: bool = True
    attempts: int = 0
    last_attempt: datetime | None = None
    last_error: str | None = None
    is_claimed: bool = False
    is_locked: bool = False  # By a live transaction, which is how cds 9 holds a row while it runs.
    is_pile: bool = False
    count: int = 1

    @property
    def name(self) -> str | None:
        return self.task or self.event

    @property
    def is_schedule(self) -> bool:
        return self.every is not None

    @property
    def is_in_flight(self) -> bool:
        return self.is_claimed or self.is_locked

    @property
    def due(self) -> datetime:
        retry = self.last_attempt + backoff(self.attempts) if self.last_attempt else self.timestamp
        return max(self.timestamp, retry)


@dataclass(frozen=True, kw_only=True)
class OutboxSnapshot:
    now: datetime
    clock_lead: timedelta = timedelta(0)  # Of the database's clock over this machine's, by which the journal is kept.
    schema: str | None = None
    rows: Sequence[Row] = ()  # Schedules, named tasks, and messages that are in flight, late or out of attempts.
    is_complete: bool = True  # Whether every schedule is among them.
    has_task_column: bool = True  # It came with cds 9.6.
    tenant: str | None = None
    holds_markers: bool = False  # It is the provider's table of a multitenant application.
    # For each lane that was seen to move during the scan, the latest due time among the messages that left it.
    fronts: Mapping[Lane, datetime] = field(default_factory=dict)
    released: Mapping[str, datetime] = field(default_factory=dict)  # When unjam last unwedged or revived a row.
    not_checked: Sequence[str] = ()
