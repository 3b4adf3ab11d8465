"""What a scan says: every schedule's health and every finding. `Report.to_json` is the contract."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from unjam.base.clock import format_moment
from unjam.base.grouping import grouped
from unjam.base.text import with_variant
from unjam.cron import Cadence
from unjam.model.facts import Fact, Tally
from unjam.model.kinds import JobStatus
from unjam.model.record import NOTHING_RECORDED, Recorded
from unjam.model.repair import Repair

if TYPE_CHECKING:
    from unjam.model.incident import Fault

Severity = Literal["critical", "warning", "info"]
Proof = Literal["success", "start", "not-due", "none"]  # What the store shows of a schedule's last due run.

MISSED, MISSING, PAUSED = "missed-run", "missing-schedule", "schedule-paused"
NO_WORKER, PENDING = "no-worker", "pending-too-long"
# The faults of a source itself and of unjam's state, which are no kinds of finding.
UNREACHABLE, EMPTY, NO_STATE = "unreachable", "empty", "state-unusable"

SCHEMA = 1
MAX_IDS = 20
FIX_THE_ERROR = "Fix the cause of this error."  # The next step of a finding that shows one.
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")
OLD_FAILURE_AGE = timedelta(days=1)

FINDING_FIELDS = (
    "id", "kind", "severity", "source", "queue", "job", "count", "ids", "since", "summary", "evidence", "caused_by",
    "advice", "repair", "schedules", "last_seen",
)  # fmt: skip
JOB_FIELDS = (
    "source", "queue", "name", "schedule", "status", "last_success", "last_error", "last_error_at", "next_run",
    "missed_runs", "timezone", "file", "proof", "to_prove",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    severity: Severity
    source: str
    system: str = ""  # The scheduler that found it, and that makes its repair.
    queue: str | None = None
    queue_key: str | None = None
    job: str | None = None
    count: int = 1
    ids: tuple[str, ...] = ()  # At most MAX_IDS.
    since: datetime | None = None
    summary: str  # What stopped, on one line.
    details: tuple[str, ...] = ()  # The evidence in sentences.
    evidence: Mapping[str, Any] = field(default_factory=dict)
    caused_by: str | None = None
    next_step: str = ""  # What to do now, beyond running the repair.
    lasting_fix: str = ""  # Left empty by a rule, it is the catalogue's.
    repair: Repair | None = None
    retry_group: str | None = None  # Set if `unjam retry` can run its failed jobs again: their `FailedJob.group`.
    schedules: tuple[str, ...] = ()  # The names of those that it holds up.
    last_seen: datetime | None = None  # Set if it is from an earlier scan, and this one could not tell.
    job_key: str | None = None  # The `Job.key` of the schedule that this is about.
    scope: str = ""  # Tells apart findings with the same kind, queue and job. It must not vary between scans.
    variant: str = ""  # That of its job.
    is_hazard: bool = False  # It leaves work running.

    @property
    def identity(self) -> tuple[str | None, ...]:
        return self.source, self.kind, self.queue, self.job, self.scope

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(repr(self.identity).encode()).hexdigest()[:8]

    @property
    def label(self) -> str | None:
        return self.job and with_variant(self.job, self.variant)

    @property
    def is_standstill(self) -> bool:
        """Whether it says that nobody works on its queue, whichever job it names."""
        return self.kind in (NO_WORKER, PENDING)

    @property
    def stops_work(self) -> bool:
        """Whether it stops work. A hazard does so once it is why a schedule is past its deadline."""
        return not self.is_hazard or bool(self.schedules)

    @property
    def work(self) -> str:
        """What it is about: the `Job.key` of a schedule or a plain job, a queue, or the whole source."""
        if self.job is not None and not self.is_standstill:
            return self.job_key or plain_key(self.queue, self.job)
        return f"queue {self.queue}" if self.queue else "source"

    @property
    def fault_key(self) -> str:
        """Identifies its fault. Unlike its id, this survives a renamed source, a new error or another kind."""
        if self.is_standstill:
            return f"{self.work} {self.queue_key}"
        if self.job is None:
            return f"{self.work} {self.kind} {self.scope}"
        return self.work if self.stops_work else f"{self.work} {self.kind}"

    @property
    def advice(self) -> str:
        retry = f"Once the cause is fixed, `unjam retry --finding {self.id}` runs the failed jobs again."
        now = " ".join(filter(None, (self.next_step, self.retry_group and retry)))
        return f"{now} Lasting fix: {self.lasting_fix}" if now else self.lasting_fix

    @property
    def needs_attention(self) -> bool:
        return self.severity != "info"


def plain_key(queue: str | None, job: str) -> str:
    """Gives the `Job.key` of a job without a schedule."""
    return f"{job} in {queue}" if queue else job


def add_by_id(finding: Finding, by_id: dict[str, Finding]) -> Finding:
    """Adds a finding, and returns it as it was added: with another id, if a different finding has its own.

    Ids are short, so among thousands of findings two may share one.
    """
    while by_id.get(finding.id, finding).identity != finding.identity:
        finding = replace(finding, scope=f"{finding.scope}#")
    by_id[finding.id] = finding
    return finding


def keyed_by_id(findings: Iterable[Finding]) -> dict[str, Finding]:
    """Keys findings by id. Of those that are the same finding, the last is kept."""
    by_id: dict[str, Finding] = {}
    for finding in findings:
        add_by_id(finding, by_id)
    return by_id


class Miss(Fact, frozen=True, kw_only=True):
    """What a schedule has failed at or missed since its last success."""

    since: datetime | None = None  # When the oldest of those runs was due.
    has_failed: bool = False  # If only in an attempt.
    failures: int = 0  # At least this many runs have failed permanently.
    kind: str | None = None  # Of the finding about them.
    is_past_deadline: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    source: str
    queue: str | None = None
    name: str
    key: str  # Unique in its source, and the same in every scan.
    variant: str = ""  # What tells it from the others of its name in its queue, if there are any.
    system: str = ""
    cadence: Cadence | None = None
    status: JobStatus = "ok"
    last_start: datetime | None = None
    last_success: datetime | None = None
    kept_success: datetime | None = None  # The last that the store itself has shown.
    last_error: str | None = None
    last_error_at: datetime | None = None
    next_run: datetime | None = None
    awaited: datetime | None = None  # Its next run, unless a fault keeps that from starting.
    overdue_since: datetime | None = None  # When the first missed run was due.
    miss: Miss | None = None
    deadline_at: datetime | None = None  # When that miss becomes a finding.
    proof: Proof = "none"
    to_prove: str | None = None  # If nothing shows a fault and nothing a success: the step that would.
    extra_runs: int = 0  # Queued by hand, and still waiting.
    is_ignored: bool = False  # What is wrong with it is hidden by the configuration.
    missed_runs: int | None = 0  # None when the schedule cannot be read.
    file: str | None = None
    activity: Mapping[datetime, Tally] = field(default_factory=dict, repr=False)  # The last day's runs, by hour.
    # Whether a schedule that disappears was surely not meant to: false where removing one is a routine call.
    permanent: bool = True
    is_declared: bool = False
    can_run_now: bool = False
    recorded: Recorded = field(default=NOTHING_RECORDED, repr=False)
    heard_since: datetime | None = None  # Every run since then is recorded.

    @property
    def label(self) -> str:
        return with_variant(self.name, self.variant)

    @property
    def schedule(self) -> str | None:
        return (self.cadence.pattern or str(self.cadence)) if self.cadence else None

    @property
    def is_healthy(self) -> bool:
        """Whether nothing shows a fault."""
        return self.status in ("ok", "running", "waiting", "unproved", "paused", "ended")

    @property
    def shown_status(self) -> JobStatus:
        """Its status for counts and colours, where a run that is under way proves nothing."""
        return "unproved" if self.to_prove else self.status

    @property
    def owed_since(self) -> datetime | None:
        return self.miss.since if self.miss else None

    @property
    def timezone(self) -> str | None:
        return self.cadence.zone if self.cadence else None


def key_with_system(key: str, system: str) -> str:
    """Gives the `Job.key` of a schedule whose own key another scheduler of its source has too."""
    return f"{key} ({system})"


def key_without_system(job_key: str, system: str) -> str:
    return job_key.removesuffix(key_with_system("", system))


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What a scan could judge. A fault that it could not have seen has not gone."""

    was_read: bool = False  # The source answered, though the part of some scheduler may have failed.
    is_empty: bool = False  # It holds no queue or table.
    failed: frozenset[str] = frozenset()  # The schedulers that could not be read.
    partial: frozenset[str] = frozenset()  # Those, and the ones that may have more schedules than were read.
    kinds: frozenset[str] = frozenset()  # Faults of these kinds may be there unseen.
    queues: frozenset[str] = field(default=frozenset(), repr=False)  # Those that were read.
    schedules: Mapping[str, bool] = field(default_factory=dict, repr=False)  # By key: whether it was read in full.

    def has_all_of(self, system: str = "") -> bool:
        """Whether it has every schedule of that scheduler, or of the source."""
        return self.was_read and not (system in self.partial if system else self.partial)

    def covers(self, fault: "Finding | Fault") -> bool:
        if self.is_empty:  # It may have lost everything, which cures nothing.
            return fault.kind in (UNREACHABLE, EMPTY, MISSING)
        if not self.was_read or fault.kind in self.kinds or not self.schedules.get(fault.job_key or "", True):
            return False
        if self.has_all_of(fault.system) or fault.kind in (UNREACHABLE, EMPTY):
            return True
        if fault.system in self.failed:
            return False
        if fault.job_key:
            return fault.job_key in self.schedules
        return fault.queue in self.queues if fault.queue else not (self.failed or fault.job)


@dataclass(frozen=True, kw_only=True)
class SourceReport:
    name: str
    url: str  # Masked.
    error: str | None = None  # Why it could not be checked, or not all of it.
    not_checked: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()  # What was found there: "4 queues", the names of tables.
    now: datetime | None = None  # The store's clock, which ages are counted by.
    coverage: Coverage = field(default_factory=Coverage)
    idle_queues: frozenset[str] = field(default=frozenset(), repr=False)  # Those that surely have no worker.
    # By queue and name.
    plain_jobs: Mapping[tuple[str | None, str], Recorded] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Report:
    scanned_at: datetime
    sources: tuple[SourceReport, ...]
    jobs: tuple[Job, ...] = ()
    findings: tuple[Finding, ...] = ()  # Worst first, victims after their cause.
    # Not faults, so never shown: repairs that someone may order by kind and job, such as closing a young run.
    optional_repairs: tuple[Finding, ...] = field(default=(), repr=False)
    hidden: tuple[Finding, ...] = field(default=(), repr=False)  # By [[ignore]].
    notes: tuple[str, ...] = ()  # About the configuration.

    @property
    def exit_status(self) -> int:
        if any(source.error for source in self.sources):
            return 2
        return int(any(finding.needs_attention for finding in self.findings))

    @property
    def unproved(self) -> list[Job]:
        return [job for job in self.jobs if job.to_prove and not job.is_ignored]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "scanned_at": format_moment(self.scanned_at),
            "sources": [pick(source, ("name", "url", "error", "not_checked", "checked")) for source in self.sources],
            "jobs": [pick(job, JOB_FIELDS) for job in self.jobs],
            "findings": [pick(finding, (*FINDING_FIELDS, "details")) for finding in self.findings],
            "notes": list(self.notes),
        }


def pick(record: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: jsonable(getattr(record, name)) for name in names}


def jsonable(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case datetime():
            return format_moment(value)
        case timedelta():
            return value.total_seconds()
        case Repair():
            return pick(value, ("action", "safety"))
        case Mapping():
            return {key: jsonable(item) for key, item in value.items()}
        case tuple() | list():
            return [jsonable(item) for item in value]
    return value


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Orders causes by severity, with hazards last and then by age, and puts each one's victims right after it."""
    ranked = sorted(
        findings, key=lambda f: (SEVERITIES.index(f.severity), f.is_hazard, f.since is None, f.since, f.job or "", f.id)
    )
    known = {finding.id for finding in ranked}
    victims = grouped(ranked, lambda finding: finding.caused_by if finding.caused_by in known else None)

    def with_victims(cause: str | None) -> Iterable[Finding]:
        for finding in victims.pop(cause, []):
            yield finding
            yield from with_victims(finding.id)

    return tuple(with_victims(None))


def victims_by_cause(findings: Iterable[Finding]) -> list[tuple[Finding, list[Finding]]]:
    """Pairs each cause with its victims. `findings` are in the order of `worst_first`."""
    causes: list[tuple[Finding, list[Finding]]] = []
    for finding in findings:
        if finding.caused_by and causes:
            causes[-1][1].append(finding)
        else:
            causes.append((finding, []))
    return causes


def merged(reports: Iterable[Report]) -> Report:
    """Joins the reports on several sources into one."""
    parts = list(reports)
    return Report(
        scanned_at=max(part.scanned_at for part in parts),
        sources=tuple(source for part in parts for source in part.sources),
        jobs=tuple(job for part in parts for job in part.jobs),
        findings=worst_first(finding for part in parts for finding in part.findings),
        optional_repairs=tuple(repair for part in parts for repair in part.optional_repairs),
        hidden=tuple(finding for part in parts for finding in part.hidden),
    )
