"""One problem from its beginning to its end, as `unjam serve` saw it. The state keeps these as JSON."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from unjam.base.grouping import grouped
from unjam.base.text import with_variant
from unjam.model.facts import Fact
from unjam.model.record import RecordedError

Level = Literal["critical", "warning"]
Phase = Literal[
    "standing",
    "victim",  # Another cause explains it now.
    "unjudged",  # The last scan could not tell.
    "unproved",  # Its findings have gone, and one of its schedules has yet to succeed.
    "quiet",  # It seems to be over.
]
Outcome = Literal["recovered", "cleared", "paused", "removed", "retired", "ignored", "unwatched"]

STATUSES: dict[Phase, str] = {
    "standing": "Open",
    "victim": "Open, explained by another cause",
    "unjudged": "Open, and cannot be checked",
    "unproved": "Waiting for a successful run",
    "quiet": "Seems to be over",
}


class Fault(Fact, frozen=True, kw_only=True):
    """What is wrong with one piece of work. Its times are by the store's clock, but for those of rounds."""

    work: str  # As `Finding.work`.
    kind: str
    level: Level  # Its worst.
    system: str = ""
    queue: str | None = None
    job: str | None = None
    job_key: str | None = None
    variant: str = ""
    is_victim: bool = False  # It has only ever been held up by another fault.
    findings: tuple[str, ...] = ()  # Their ids, the latest first.
    errors: dict[str, RecordedError] = field(default_factory=dict)  # By `without_identifiers`, with no stack traces.
    since: datetime
    owed_since: datetime | None = None  # It needs a success from then on. None if it has missed no run.
    appeared: datetime  # The round that first saw it, or saw it come back.
    is_repaired: bool = False  # Since then.
    gone_at: datetime | None = None  # The first of the rounds that could have shown it and did not.
    outcome: Outcome | None = None
    ended: datetime | None = None
    settled_at: datetime | None = None  # The round that first gave it an outcome.
    is_closed: bool = False  # Its outcome has lasted, or another incident has taken it over.

    @property
    def label(self) -> str | None:
        return self.job and with_variant(self.job, self.variant)


class Description(Fact, frozen=True, kw_only=True):
    headline: str
    size: int = 1  # How many causes stood.
    details: tuple[str, ...] = ()
    next_step: str = ""
    repair: str = ""
    lasting_fix: str = ""


class Incident(Fact, frozen=True, kw_only=True):
    id: str
    source: str
    address: str  # As the journal has it.
    description: Description  # The latest or, once it has ended, the largest.
    largest: Description | None = None  # If it has shrunk.
    faults: dict[str, Fault]  # By `Finding.fault_key`.
    stacks: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Of the errors that have been looked up.
    began: datetime  # As far as the runs show. All times are by the watcher's clock.
    noticed: datetime
    joined_at: datetime  # When its latest cause joined it.
    idle_queues: frozenset[str] = frozenset()  # If it is about a lost worker: those that have had none since.
    down: frozenset[str] = frozenset()  # The work that an alert would be about, when it last stood.
    is_confirmed: bool = False  # It has outlasted a blip.
    phase: Phase = "standing"
    phase_since: datetime
    standing_since: datetime | None = None  # Without a break.
    critical_since: datetime | None = None
    alert_level: Level | None = None  # Set while it has stood for long enough to be alerted.
    was_due: bool = False  # It has had an `alert_level`.
    relapses: int = 0
    ended: datetime | None = None
    outcome: Outcome | None = None
    ending: str = ""  # What has recovered, or why it is no longer watched.

    @property
    def causes(self) -> list[Fault]:
        return [fault for fault in self.faults.values() if not fault.is_victim] or list(self.faults.values())

    @property
    def first(self) -> Fault:
        """The worst of its causes, and one that is still open if any is."""
        return min(self.causes, key=lambda fault: (fault.level, fault.gone_at is not None))

    @property
    def kind(self) -> str:
        return self.first.kind

    @property
    def level(self) -> Level:
        return "critical" if any(fault.level == "critical" for fault in self.faults.values()) else "warning"

    @property
    def is_repaired(self) -> bool:
        """Whether nothing is left but to wait for its jobs, which may be past their deadline until then."""
        if self.phase == "standing":
            return {fault.is_repaired for fault in self.causes if not fault.gone_at} == {True}
        return self.phase in ("unproved", "quiet") and any(fault.is_repaired for fault in self.faults.values())

    @property
    def is_waiting(self) -> bool:
        return not self.ended and (self.is_repaired or self.phase in ("unproved", "quiet"))

    @property
    def status(self) -> str:
        """Its state in words."""
        if self.outcome:
            return "No longer watched" if self.outcome == "unwatched" else self.outcome.capitalize()
        is_awaited = self.is_repaired and self.phase != "quiet"
        return "Repaired, and waiting for a successful run" if is_awaited else STATUSES[self.phase]

    @property
    def jobs(self) -> list[str]:
        return list(dict.fromkeys(fault.job for fault in (*self.causes, *self.faults.values()) if fault.job))

    @property
    def queues(self) -> list[str]:
        return list(dict.fromkeys(fault.queue for fault in self.causes if fault.queue))

    @property
    def subjects(self) -> list[str]:
        """What its causes are about, in words."""
        return list(dict.fromkeys(fault.label or fault.queue or self.source for fault in self.causes))

    @property
    def findings(self) -> list[str]:
        faults = self.first, *self.causes, *self.faults.values()
        return list(dict.fromkeys(finding for fault in faults for finding in fault.findings))

    @property
    def open_work(self) -> frozenset[str]:
        return frozenset(fault.work for fault in self.faults.values() if not fault.is_closed)

    @property
    def errors(self) -> list[RecordedError]:
        """The errors of all its jobs together, the latest first."""
        pairs = (pair for fault in self.faults.values() for pair in fault.errors.items())
        errors = []
        for key, alike in grouped(pairs, lambda pair: pair[0]).items():
            each = [error for _, error in alike]
            runs, first = sum(error.runs for error in each), min(error.first for error in each)
            newest = max(each, key=lambda error: error.last)
            errors.append(replace(newest, runs=runs, first=first, stack=self.stacks.get(key, ())))
        return sorted(errors, key=lambda error: error.last, reverse=True)

    def is_about(self, job: str, queue: str | None = None) -> bool:
        return any(
            job == fault.job and (fault.queue == queue or not (fault.queue and queue)) for fault in self.faults.values()
        )


class Snooze(Fact, frozen=True, kw_only=True):
    entry: int = 0  # Of the journal.
    subject: str
    work: frozenset[str]  # What its dialog named.
    incident: str = ""  # If it is about one. It then ends with that.
    reason: str
    actor: str
    at: datetime
    until: datetime

    def covers(self, work: str, incident: Incident) -> bool:
        return work in self.work and self.incident in ("", incident.id)


def snooze_of(incident: Incident, snoozes: Iterable[Snooze]) -> Snooze | None:
    """Finds the longest snooze that covers it. Those of single jobs must together cover its causes and victims."""
    snoozes = sorted(snoozes, key=lambda snooze: snooze.until, reverse=True)
    if not snoozes:
        return None
    faults = [fault for fault in incident.causes if not fault.gone_at] or incident.causes
    if not any(snooze.incident == incident.id for snooze in snoozes):
        faults += [fault for fault in incident.faults.values() if fault.is_victim and fault.job and not fault.gone_at]
    covering = [next((each for each in snoozes if each.covers(fault.work, incident)), None) for fault in faults]
    return min(filter(None, covering), key=lambda snooze: snooze.until) if all(covering) else None
