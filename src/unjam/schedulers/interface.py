"""What a scheduler declares, and what it implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from threading import Event
from typing import Any, Generic, TypeVar

from unjam.base.errors import Refused
from unjam.base.text import Progress, no_progress
from unjam.health.rules import Rules
from unjam.model.detail import JobQuery
from unjam.model.facts import Extra, Facts, Run, RunHistory
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import Hearing
from unjam.model.repair import Change, FailedJob, Repair, Result
from unjam.settings.source import Source
from unjam.settings.table import Option
from unjam.stores import StoreKind

Store = TypeVar("Store")


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What is known of a scheduler without importing its code."""

    name: str  # The journal keeps it.
    title: str
    store: StoreKind
    # What shows that it is in a store: endings of table names in lower case, or keys as `start*` or `*ending`.
    # `*.ending` counts in every schema of the database, and so does `*.a+b`: whole names that stand in one schema.
    signs: tuple[str, ...]
    # If its application spans two stores: its signs in the other kind. It then gets a dict of them, by kind.
    other_signs: tuple[str, ...] = ()
    # The keys that stand only beside its queues. Where Redis lacks them, its other databases are looked into.
    queue_signs: tuple[str, ...] = ()
    looks_for: str = ""  # Those signs in words, for a store that has none.
    is_always_read: bool = False  # It may be there without a sign. Otherwise only one of its options says so.
    options: tuple[Option[Any], ...] = ()
    kinds: Path | None = None
    scheduler: str  # Its `Scheduler`, as `module:Class`.
    arguments: tuple[object, ...] = ()  # That class gets them after the source and the store.

    def signs_in(self, kind: StoreKind) -> tuple[str, ...]:
        return self.signs if kind == self.store else self.other_signs


@dataclass(frozen=True, kw_only=True)
class ScanContext:
    progress: Progress = no_progress
    # A watcher's round: histories carry their `activity`, and what is large and unchanged need not be read again.
    watching: bool = False
    logs: Mapping[str, RunHistory] = field(default_factory=dict)  # What the source's run logs show, by job.
    listed: Mapping[str, Set[str]] = field(default_factory=dict)  # The names of the jobs of the schedulers before it.
    answering: frozenset[StoreKind] = frozenset()  # For one that spans stores: those that can be read now.


class Listener(ABC, Generic[Extra]):
    """Hears runs between scans, on connections of its own. It is built without connecting, and has one thread."""

    @abstractmethod
    def follow(self, facts: Facts[Extra], heard: HeardRuns) -> None:
        """Learns from a scan what there is to listen to."""

    @abstractmethod
    def listen(self, heard: HeardRuns, hurry: Event) -> None:
        """Connects if it must, and adds all that has happened. It waits for up to a second, unless `hurry` is set."""

    @abstractmethod
    def hearing(self) -> Hearing:
        """Says since when it has heard every run, once the runs so far are stored."""

    @abstractmethod
    def close(self) -> None:
        """Disconnects, as after an error. It may be asked to listen again."""


class Scheduler(ABC, Generic[Store, Extra]):
    """Reads and repairs one scheduler's store. It is built without connecting, and used by one thread at a time.

    Every failure is an `UnjamError` whose message shows no password. `Refused` promises that nothing was written;
    after any other error from `apply`, the write may or may not have happened, and `was_applied` decides.
    """

    rules: type[Rules[Extra]] = Rules
    can_retry = False  # Whether it has `failed_jobs` and `retries`.
    can_listen = False  # Whether it has a `listener`.

    def __init__(self, source: Source, store: Store) -> None:
        self.source, self.store = source, store

    @abstractmethod
    def read(self, context: ScanContext) -> Facts[Extra] | None:
        """Reads the facts, and never writes. None if it is not there; `NothingFound` if something only resembles it."""

    def absence(self) -> str:
        """Says more than `looks_for` does, when the store holds no scheduler at all."""
        return ""

    def past_runs(self, facts: Facts[Extra], job: JobQuery) -> Iterable[Run]:
        """A job's latest `MAX_RUNS` or so, in any order. Without any, its page shows what the facts tell.

        It never writes. It opens a connection of its own, since a watcher's next scan may be using the shared one.
        """
        return ()

    def listener(self, notes: str) -> Listener[Extra]:
        """Builds its listener. `notes` are those of the last `Hearing` that was stored, or empty."""
        raise Refused("this scheduler cannot be listened to between scans")

    def with_hearing(self, facts: Facts[Extra], hearing: Hearing) -> Facts[Extra]:
        """Adds to the facts what only its listener knows, apart from the runs."""
        return facts

    def changes(self, repair: Repair) -> Iterator[Change]:
        """Reads what the repair would change, in small batches. Each is applied before the next is asked for."""
        raise Refused("this scheduler has no repairs")

    def failed_jobs(self, rules: Rules[Extra], queue: str, since: datetime | None) -> Iterator[FailedJob]:
        """Reads a queue's failed jobs, oldest first. It is asked about the queues of the facts' `failures`.

        `rules` are those of the last scan. Several of these iterators may be read in turns.
        """
        raise Refused("this scheduler cannot retry failed jobs")

    def retries(self, rules: Rules[Extra], queue: str, failed_at: Mapping[str, int]) -> Iterator[Change]:
        """Like `changes`, for running some of those jobs again. It gets up to 250 ids, each with its `failed_at`."""
        raise Refused("this scheduler cannot retry failed jobs")

    def apply(self, change: Change) -> Result:
        """Writes, re-checking the precondition inside the write."""
        raise Refused("this scheduler has no repairs")

    def was_applied(self, change: Change) -> Result:
        """Tells from the store whether a change that was cut short was made."""
        raise Refused("this scheduler has no repairs")

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        """Puts back these ids of a change that was made."""
        raise Refused("this scheduler has no repairs")

    def holds_data_of(self, change: Change) -> bool:
        """Whether this store surely continues the one that the change was made on, whose address was another."""
        return False

    def close(self) -> None:
        """Closes whatever it holds open."""
