"""One cause from its beginning to its end, as `unjam serve` saw it. The state keeps these as JSON."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from unjam.base.handles import handle_of

Level = Literal["critical", "warning"]
Phase = Literal[
    "standing",
    "victim",  # Another cause explains it now.
    "continued",  # Its findings have gone, and the same work has another fault.
    "unjudged",  # The last scan could not tell.
    "unproved",  # Its findings have gone, and one of its schedules has yet to succeed.
    "quiet",  # It seems to be over.
]
Outcome = Literal["recovered", "cleared", "paused", "removed", "retired", "ignored", "unwatched"]

STATUSES: dict[Phase, str] = {
    "standing": "Open",
    "victim": "Open, explained by another cause",
    "continued": "Open, and goes on as another fault",
    "unjudged": "Open, and cannot be checked",
    "unproved": "Waiting for a successful run",
    "quiet": "Seems to be over",
}


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class OwedRun(Record, frozen=True, kw_only=True):
    """What a schedule was short of while a fault stood."""

    since: datetime | None = None  # It owes a success from then on. None if it missed no run.


class Fault(Record, frozen=True, kw_only=True):
    """One finding of an incident, or a source that cannot be checked."""

    kind: str
    level: Level  # Its worst.
    system: str = ""
    queue: str | None = None
    job: str | None = None
    job_key: str | None = None
    findings: tuple[str, ...] = ()  # Its id, then those of its victims.
    stopped: tuple[str, ...] = ()  # The names of the other jobs that it has held up.
    owed_runs: dict[str, OwedRun] = field(default_factory=dict)  # By the job's key.
    appeared: datetime  # When it was first seen, or last came back.
    gone_at: datetime | None = None  # The first of the rounds that could have shown it and did not.


class Description(Record, frozen=True, kw_only=True):
    """What was last said of it while it was at its largest."""

    headline: str
    size: int = 1  # How many of its faults stood then.
    details: tuple[str, ...] = ()
    next_step: str = ""
    repair: str = ""
    lasting_fix: str = ""


class Incident(Record, frozen=True, kw_only=True):
    id: str
    source: str
    address: str  # As the journal has it.
    description: Description
    faults: dict[str, Fault]  # By an identity that outlasts a renamed source. They are of one kind.
    began: datetime  # As far as the store shows. All times are by the watcher's clock.
    noticed: datetime
    joined_at: datetime  # When its latest fault joined it.
    is_confirmed: bool = False  # It has outlasted a blip.
    phase: Phase = "standing"
    phase_since: datetime
    standing_since: datetime | None = None  # Without a break.
    critical_since: datetime | None = None
    alert_level: Level | None = None  # Set while it has stood for long enough to be alerted.
    relapses: int = 0
    ended: datetime | None = None
    outcome: Outcome | None = None
    ending: str = ""  # What is well again, or why it is no longer watched.

    @property
    def first(self) -> Fault:
        return next(iter(self.faults.values()))

    @property
    def kind(self) -> str:
        return self.first.kind

    @property
    def level(self) -> Level:
        return "critical" if any(fault.level == "critical" for fault in self.faults.values()) else "warning"

    @property
    def status(self) -> str:
        """In words."""
        if self.outcome:
            return "No longer watched" if self.outcome == "unwatched" else self.outcome.capitalize()
        return STATUSES[self.phase]

    @property
    def jobs(self) -> list[str]:
        own = (fault.job for fault in self.faults.values() if fault.job)
        return list(dict.fromkeys((*own, *(name for fault in self.faults.values() for name in fault.stopped))))

    @property
    def queues(self) -> list[str]:
        return list(dict.fromkeys(fault.queue for fault in self.faults.values() if fault.queue))

    @property
    def findings(self) -> list[str]:
        return [finding for fault in self.faults.values() for finding in fault.findings]

    def is_about(self, job: str, queue: str | None = None) -> bool:
        return any(
            job in (fault.job, *fault.stopped) and (fault.queue == queue or not (fault.queue and queue))
            for fault in self.faults.values()
        )


class Snooze(Record, frozen=True, kw_only=True):
    entry: int = 0  # Of the journal.
    subject: str
    marks: frozenset[str]  # What it covers: ids of incidents, identities of faults, and `job_mark`s.
    reason: str
    actor: str
    at: datetime
    until: datetime


def job_mark(queue: str | None, job: str | None) -> str:
    return handle_of("job", queue, job)


def snooze_of(incident: Incident, snoozes: Iterable[Snooze]) -> Snooze | None:
    """The longest that covers it. Those of single faults or jobs must together cover all that stand."""
    snoozes = sorted(snoozes, key=lambda snooze: snooze.until, reverse=True)
    if not snoozes:
        return None
    faults = {key: fault for key, fault in incident.faults.items() if not fault.gone_at} or incident.faults
    marks = ({incident.id, key, job_mark(fault.queue, fault.job)} for key, fault in faults.items())
    covering = [next((snooze for snooze in snoozes if snooze.marks & each), None) for each in marks]
    return min(filter(None, covering), key=lambda snooze: snooze.until) if all(covering) else None
