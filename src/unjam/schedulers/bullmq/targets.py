"""What the rules hand to the repairs, as `Repair.target`. Each names what was seen; the write checks it again."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from unjam.schedulers.bullmq.arming import Arming
from unjam.schedulers.bullmq.keys import QueueName, State


class Target(Struct, frozen=True, kw_only=True):
    queue: QueueName
    # False when no worker of this queue can be waiting on the `marker` key, which BullMQ 4 does not have.
    uses_marker: bool = True


class FreeIds(Target, frozen=True):
    """blocked-job-id: remove these finished records."""

    finished_on: dict[str, int]


class RemoveFailures(Target, frozen=True):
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


class ReleaseDedupKeys(Target, frozen=True):
    """stale-dedup-key: delete `de:<key>` while it has no TTL and names that finished or missing job."""

    owners: dict[str, str]


class Rearm(Target, frozen=True):
    """scheduler-not-armed: arm the next future tick of a job scheduler."""

    member: str
    definition: Mapping[str, str]  # As in its `Chain`.
    arming: Arming


class RemoveDanglingIds(Target, frozen=True):
    states: dict[str, tuple[State, ...]]


class WakeWorkers(Target, frozen=True):
    """pending-too-long: tell the workers to look at the queue."""


class Requeue(Target, frozen=True):
    """abandoned-active (from `active`) and stranded-job (from the orphaned `paused` list, or from no state)."""

    origin: Literal["active", "paused"] | None
    processed_on: dict[str, int | None]  # Oldest first.


class Resume(Target, frozen=True):
    """queue-paused: resume the queue."""


class LiftCap(Target, frozen=True):
    """concurrency-zero: remove the global concurrency."""


class RemoveSchedule(Target, frozen=True):
    """leftover-schedule: remove the member, its definition and its queued ticks."""

    member: str


class ExtraRun(Target, frozen=True):
    """run-now: one plain job from the schedule's stored template or, without one, from a kept tick."""

    member: str
    kept_ticks: tuple[str, ...]  # Newest first.


class RetryJobs(Target, frozen=True):
    """retry: queue these failed jobs again."""

    failed_at: Mapping[str, int]


class RearmFromTick(Target, frozen=True):
    """scheduler-not-armed on Bull, where only the ticks hold a schedule's data."""

    member: str
    score: int | None
    zone: str | None  # The stored one, else the configured one.
    kept_ticks: tuple[str, ...]  # Newest first.
