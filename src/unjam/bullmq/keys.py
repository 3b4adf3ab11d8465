"""How BullMQ names things in Redis."""

import re
from dataclasses import dataclass
from typing import Literal

State = Literal["waiting-children", "delayed", "prioritized", "paused", "wait", "active", "completed", "failed"]

# In the order in which a job passes through them, so that a reader who follows it cannot be overtaken.
LIVE_STATES: tuple[State, ...] = ("waiting-children", "delayed", "prioritized", "paused", "wait", "active")
STATES: tuple[State, ...] = (*LIVE_STATES, "completed", "failed")
LISTS: tuple[State, ...] = ("paused", "wait", "active")

DELAY_SCALE = 4096  # A score in `delayed` is the due time times this, plus a tie-breaker.
TICK_PREFIX = "repeat:"
SIDE_KEYS = (":lock", ":logs", ":dependencies", ":processed", ":failed", ":unsuccessful")
V4_MARKER = re.compile(r"0:\d+")


@dataclass(frozen=True, order=True)
class QueueName:
    prefix: str
    name: str

    @property
    def base(self) -> str:
        """What every key of the queue starts with."""
        return f"{self.prefix}:{self.name}:"

    @property
    def has_hash_tag(self) -> bool:
        """Whether all its keys fall in one slot of a cluster."""
        return re.match(r"[^{]*\{[^}]+\}", self.base) is not None

    def __str__(self) -> str:
        return self.name if self.prefix == "bull" else f"{self.prefix}:{self.name}"


def series_of(job_id: str) -> str | None:
    """What the ticks of one schedule share: the middle of `repeat:<series>:<due ms>`. None for a plain job.

    It is the schedule's member of `repeat`, except on BullMQ 4, where only a tick's `rjk` field names that.
    """
    series, _, due = job_id.removeprefix(TICK_PREFIX).rpartition(":")
    return series if job_id.startswith(TICK_PREFIX) and series and due.isdecimal() else None


def due_time_in(tick_id: str) -> int:
    return int(tick_id.rpartition(":")[2][:18])
