"""The interface between the front ends and a scheduler's store. `registry.py` lists those that implement it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from unjam.report import Finding, Job, Repair


def say_nothing(activity: str) -> None:
    """The progress callback of a look that nobody watches."""


@dataclass(frozen=True, kw_only=True)
class Examination:
    now: datetime  # By the store's clock, where it has one and shows it.
    checked: Sequence[str]
    jobs: Sequence[Job] = ()  # One with the key of an earlier system's job replaces it.
    findings: Sequence[Finding] = ()
    offers: Sequence[Finding] = ()
    not_checked: Sequence[str] = ()
    is_partial: bool = False  # Some schedules could not be read, so one that is not among the jobs may still exist.
    snapshot: Any = None  # For the systems that are registered after this one.


@dataclass(frozen=True, kw_only=True)
class Look:
    progress: Callable[[str], None] = say_nothing
    # A watcher's round: jobs carry their `activity`, and what is large and unchanged need not be read again.
    watching: bool = False
    earlier: Mapping[str, Examination] = field(default_factory=dict)  # Of the same store, by system.


@dataclass(frozen=True)
class Change:
    """One atomic write. It is journalled before it is made, so it must describe itself to a later process."""

    ids: tuple[str, ...]  # The records that it touches.
    # The precondition and all that undo needs, in MessagePack's types; `"reversible": False` if there is no undo.
    archive: dict[str, Any]


@dataclass(frozen=True)
class Result:
    made: tuple[str, ...] = ()
    left: Mapping[str, str] = field(default_factory=dict)  # For each id that was not touched, the reason.


class System(Protocol):
    """Built from a `Source`, without connecting. Used by one thread at a time; reconnects after an error.

    Every failure is an `UnjamError` whose message shows no password. `Refused` promises that nothing was written;
    after any other error from `make`, the write may or may not have happened, and `settle` decides.
    """

    def examine(self, look: Look) -> Examination:
        """Reads and judges; never writes. Raises `NothingFound` if the store has nothing of this system."""

    def extra_run(self, job: Job) -> Repair:
        """The repair that runs a job of the last examination once more, or `Refused`."""

    def changes(self, repair: Repair) -> Iterator[Change]:
        """Reads what the repair would change, in small batches. Each is made before the next is asked for."""

    def make(self, change: Change) -> Result:
        """Writes, re-checking the precondition inside the write."""

    def settle(self, change: Change) -> Result:
        """Tells from the store whether a change that was cut short was made."""

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        """Puts back these ids of a change that was made."""

    def close(self) -> None: ...
