"""The rows that a mapping's queries give. Each field is a result column of that name."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from unjam.model.facts import NO_LAG, Fact, Gap, Liveness


class ScheduleRow(Fact, frozen=True, kw_only=True):
    key: str
    name: str | None = None
    queue: str | None = None
    cron: str | None = None
    every: timedelta | None = None
    timezone: str | None = None
    next_due: datetime | None = None
    last_tick: datetime | None = None  # When it was last queued. That does not show that it started.
    known_since: datetime | None = None  # When it was made or changed. No earlier tick was due.
    paused: bool = False
    ended: bool = False
    problem: str | None = None  # Why it will not fire.
    blocked: bool = False  # Its next tick waits until an earlier one has run.
    unanswered: bool | None = None  # Its last tick was sent, and is not among the runs. By default the times tell.
    in_queue: int | None = None  # The length of a queue that holds each of its sent ticks that has no run yet.
    keeps: Literal["outcomes", "failures", "nothing"] | None = None
    kept_since: datetime | None = None  # Earlier runs may have been deleted.


class RunRow(Fact, frozen=True, kw_only=True):
    schedule: str
    id: str | None = None
    due: datetime
    started: datetime | None = None
    ended: datetime | None = None
    outcome: Literal["running", "retrying", "succeeded", "failed"]
    error: str | None = None
    owner: Literal["alive", "dead"] | None = None


class WaitingRow(Fact, frozen=True, kw_only=True):
    schedule: str | None = None
    queue: str | None = None
    due: datetime
    count: int = 1


class DispatcherRow(Fact, frozen=True, kw_only=True):
    last_seen: datetime | None = None
    every: timedelta | None = None  # Without it, silence does not show that it is down.
    started: datetime | None = None


ROWS: dict[str, type[Fact]] = {
    "schedules": ScheduleRow,
    "runs": RunRow,
    "waiting": WaitingRow,
    "dispatchers": DispatcherRow,
}


class Heartbeat(NamedTuple):
    """What the dispatchers' rows show together."""

    liveness: Liveness
    last: datetime | None = None
    every: timedelta = NO_LAG


class Installation(Fact, frozen=True, kw_only=True):
    """What was read in one schema."""

    prefix: str  # Of its schedules' and queues' keys.
    now: datetime
    schedules: list[ScheduleRow]
    runs: dict[str, list[RunRow]]  # By schedule, newest first. A schedule whose runs were not read is left out.
    streaks: dict[str, int]  # By schedule: its failures since its last success.
    waiting: list[WaitingRow]
    dispatchers: list[DispatcherRow] | None  # None without that query.
    unreadable: set[str]  # The schedules with a value that cannot be read.
    cut_off: set[str]  # The schedules whose runs are beyond the limit of rows.
    gaps: list[Gap]
