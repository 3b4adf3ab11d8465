"""How BullMQ names things in Redis."""

import re
from hashlib import md5
from typing import Literal

from msgspec import Struct

from unjam.base.clock import LATEST_MS

State = Literal["waiting-children", "delayed", "prioritized", "paused", "wait", "active", "completed", "failed"]

# In the order in which a job passes through them, so that a reader who follows it cannot be overtaken.
LIVE_STATES: tuple[State, ...] = ("waiting-children", "delayed", "prioritized", "paused", "wait", "active")
STATES: tuple[State, ...] = (*LIVE_STATES, "completed", "failed")
LISTS: tuple[State, ...] = ("paused", "wait", "active")

DELAY_SCALE = 4096  # A score in `delayed` is the due time times this, plus a tie-breaker.
TICK_PREFIX = "repeat:"
EXTRA_RUN_PREFIX = "run-now:"  # unjam's own: a plain job whose id says which schedule it is a run of.
RUN_PREFIXES = (TICK_PREFIX.encode(), EXTRA_RUN_PREFIX.encode())
CHILDREN_KEYS = (":dependencies", ":processed", ":failed", ":unsuccessful")
SIDE_KEYS = (":lock", ":logs", *CHILDREN_KEYS)
MD5 = re.compile(r"[0-9a-f]{32}")  # The member of a legacy repeatable that was given no key.
# Bull's member for an interval has no field for a zone, so it has one fewer than any of BullMQ's.
BULL_INTERVAL = re.compile(r"(?P<name>.*):[^:]*:(?P<endDate>\d*):(?P<every>\d+)")
V4_MARKER = re.compile(r"0:\d+")


class QueueName(Struct, frozen=True, order=True):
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


def series_of(job_id: str, prefix: str = TICK_PREFIX) -> str | None:
    """Returns what the ticks of one schedule share: the middle of `repeat:<series>:<due ms>`. None for a plain job.

    It is the schedule's member of `repeat`, except on BullMQ 4, where only a tick's `rjk` field names that.
    """
    series, _, due = job_id.removeprefix(prefix).rpartition(":")
    return series if job_id.startswith(prefix) and series and due.isdecimal() else None


def run_series_of(job_id: str) -> str | None:
    """Returns the series of a tick or of an extra run."""
    return series_of(job_id) or series_of(job_id, EXTRA_RUN_PREFIX)


def possible_ticks(member: str, due: int | None) -> list[str]:
    """Returns the ids that a schedule's tick for that time may have.

    A member of BullMQ 4's form, `name:jobId:endDate:tz:cadence`, is hashed with its name and its job id. Both may hold
    colons, so there is an id for each colon at which the name may end.
    """
    head = member.rsplit(":", 3)[0] if member.count(":") > 3 else ""
    ends = [colon.start() for colon in re.finditer(":", head)]
    hashed = [digest(head[:end] + head[end + 1 :] + digest(member)) for end in ends]
    return [f"{TICK_PREFIX}{series}:{due}" for series in (member, *hashed)]


def digest(words: str) -> str:
    return md5(words.encode(errors="surrogateescape"), usedforsecurity=False).hexdigest()


def is_bulls_interval(member: str) -> bool:
    """Whether only Bull could have written a member. BullMQ's end in `:jobId:endDate:tz:every`."""
    return BULL_INTERVAL.fullmatch(member) is not None and not re.fullmatch(r".*:.*:\d*::\d+", member)


def due_time_of(score: bytes) -> int:
    """Returns the time of a score in `delayed`, which a delay of Infinity makes infinite."""
    return int(min(max(float(score) / DELAY_SCALE, 0), LATEST_MS))


def due_time_in(tick_id: str) -> int:
    return int(tick_id.rpartition(":")[2][:18])
