"""What the rules hand to the repairs, as `Repair.target`. Each names what was seen; the write checks it again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from unjam.schedulers.bullmq.arming import Arming
from unjam.schedulers.bullmq.keys import QueueName, State


@dataclass(frozen=True, kw_only=True)
class Target:
    queue: QueueName
    # False when no worker of this queue can be waiting on the `marker` key, which BullMQ 4 does not have.
    uses_marker: bool = True


@dataclass(frozen=True, kw_only=True)
class FreeIds(Target):
    """blocked-job-id: remove these finished records."""

    finished_on: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class RemoveFailures(Target):
    """orphaned-not-found, exhausted-retries: remove a group of failed records, which may be millions.

    They are the members of `failed` that finished no later than `until` and for which
    `failures.group_of` gives one of `groups` or, if that is None, gives `kind` and none of `excluded`.
    """

    kind: str
    until: int
    groups: frozenset[tuple[str, str, str | None, str]] | None
    excluded: frozenset[tuple[str, str, str | None, str]] = frozenset()

    def includes(self, group: tuple[str, str, str | None, str]) -> bool:
        return group in self.groups if self.groups is not None else group[0] == self.kind and group not in self.excluded


@dataclass(frozen=True, kw_only=True)
class ReleaseDedupKeys(Target):
    """stale-dedup-key: delete `de:<key>` while it has no TTL and names that finished or missing job."""

    owners: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Rearm(Target):
    """scheduler-not-armed: arm the next future tick of a job scheduler."""

    member: str
    definition: Mapping[str, str]  # As in its `Chain`.
    arming: Arming


@dataclass(frozen=True, kw_only=True)
class RemoveDanglingIds(Target):
    states: dict[str, tuple[State, ...]]


@dataclass(frozen=True, kw_only=True)
class WakeWorkers(Target):
    """pending-too-long."""


@dataclass(frozen=True, kw_only=True)
class Requeue(Target):
    """abandoned-active (from `active`) and stranded-job (from the orphaned `paused` list, or from no state)."""

    origin: Literal["active", "paused"] | None
    processed_on: dict[str, int | None]  # Oldest first.


@dataclass(frozen=True, kw_only=True)
class Resume(Target):
    """queue-paused."""


@dataclass(frozen=True, kw_only=True)
class LiftCap(Target):
    """concurrency-zero."""


@dataclass(frozen=True, kw_only=True)
class RemoveSchedule(Target):
    """leftover-schedule: remove the member, its definition and its queued ticks."""

    member: str


@dataclass(frozen=True, kw_only=True)
class ExtraRun(Target):
    """run-now: one plain job from the schedule's stored template or, without one, from a kept tick."""

    member: str
    kept_ticks: tuple[str, ...]  # Newest first.


@dataclass(frozen=True, kw_only=True)
class RetryJobs(Target):
    """retry: queue these failed jobs again."""

    failed_at: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class RearmFromTick(Target):
    """scheduler-not-armed on Bull, where only the ticks hold a schedule's data."""

    member: str
    score: int | None
    zone: str | None  # The stored one, else the configured one.
    kept_ticks: tuple[str, ...]  # Newest first.
