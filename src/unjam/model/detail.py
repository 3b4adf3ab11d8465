"""One job in full: what `unjam show` prints and the job's page draws. `Shown.to_json` is the contract."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from unjam.base.clock import format_moment, format_runtime
from unjam.base.text import counted
from unjam.model.facts import Fact, Run
from unjam.model.record import Totals
from unjam.model.report import FINDING_FIELDS, JOB_FIELDS, SCHEMA, Finding, Job, Report, pick

MAX_RUNS = 50


class JobQuery(Fact, frozen=True, kw_only=True):
    """Whose runs a scheduler is asked for, in the terms of its own facts."""

    name: str
    schedule: str | None = None  # A `Schedule.key`. None for a plain job, which goes by its name.
    queue: str | None = None  # A `Queue.key`.
    failed_ids: tuple[str, ...] = ()  # Those that its findings name, which may be older than its recent runs.


class Work(NamedTuple):
    """A run that is under way, or work that could start."""

    id: str
    job: str | None
    state: Literal["running", "abandoned", "waiting"]
    since: datetime
    size: int = 1


class Error(NamedTuple):
    """The runs that failed in one way."""

    message: str
    runs: int
    last: datetime | None
    stack: tuple[str, ...]  # The newest that is kept.


class Period(NamedTuple):
    start: datetime
    totals: Totals


class Trend(Fact, frozen=True, kw_only=True):
    """A job's recorded runs over the kept time."""

    since: datetime
    complete_since: datetime | None  # Before then, runs may have come while nobody listened.
    total: Totals
    unit: str  # Of each period: an hour or a day.
    periods: tuple[Period, ...]  # Those with runs, oldest first.

    @property
    def in_words(self) -> str:
        total, mean = self.total, self.total.mean_duration
        took = f" A success takes {format_runtime(mean)} on average." if mean is not None else ""
        return f"{total.succeeded:,} of {counted(total.runs, 'run')} succeeded ({percent(total.success_rate)}).{took}"

    def to_json(self) -> dict[str, Any]:
        fields = ("succeeded", "failed", "success_rate", "mean_duration", "longest_duration")
        periods = [{"start": format_moment(start), **pick(totals, fields)} for start, totals in self.periods]
        return {**pick(self, ("since", "complete_since", "unit")), **pick(self.total, fields), "periods": periods}


def percent(share: float | None) -> str:
    """Formats a share, rounded down so that one failure never reads as 100%."""
    return "" if share is None else f"{int(share * 1000) / 10:g}%"


@dataclass(frozen=True, kw_only=True)
class JobDetail:
    job: Job
    now: datetime  # By the store's clock.
    findings: tuple[Finding, ...] = ()  # Worst first, with what stops its queue.
    next_runs: tuple[datetime, ...] = ()
    current: tuple[Work, ...] = ()  # Its own.
    ahead: tuple[Work, ...] = ()  # Of other jobs, while it has work that waits.
    queue_notes: tuple[str, ...] = ()  # What else decides when its work starts.
    runs: tuple[Run, ...] = ()  # Newest first.
    left_out: tuple[str, ...] = ()  # Which runs the list lacks.
    errors: tuple[Error, ...] = ()  # Newest first.
    trend: Trend | None = None
    not_checked: tuple[str, ...] = ()

    @property
    def usual_duration(self) -> timedelta | None:
        """The median of its listed successes. A failure may come at once, or only at a timeout."""
        durations = [run.duration for run in self.runs if run.outcome == "succeeded" and run.duration is not None]
        return sorted(durations)[len(durations) // 2] if durations else None

    def to_json(self) -> dict[str, Any]:
        run_fields = ("id", "outcome", "started", "ended", "duration", "attempts", "error", "is_extra")
        return {
            **pick(self.job, (*JOB_FIELDS, "key", "extra_runs")),
            **pick(self, ("next_runs", "queue_notes", "not_checked", "left_out", "usual_duration")),
            "trend": self.trend and self.trend.to_json(),
            "current": [pick(work, Work._fields) for work in self.current],
            "ahead": [pick(work, Work._fields) for work in self.ahead],
            "runs": [pick(run, run_fields) for run in self.runs],
            "errors": [pick(error, Error._fields) for error in self.errors],
        }


class Shown(Fact, frozen=True, kw_only=True):
    """A job with its findings, or a finding with its cause, its victims and, if it is about one, its job."""

    report: Report  # Of the whole scan.
    finding: Finding | None = None  # The one that was asked for.
    findings: tuple[Finding, ...]
    detail: JobDetail | None

    @property
    def exit_status(self) -> int:
        own = self.finding.source if self.finding else self.detail and self.detail.job.source
        if any(source.error for source in self.report.sources if source.name == own):
            return 2
        return int(any(finding.needs_attention for finding in self.findings))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "scanned_at": format_moment(self.report.scanned_at),
            "sources": [pick(source, ("name", "url", "error")) for source in self.report.sources],
            "finding": self.finding and self.finding.id,
            "job": self.detail and self.detail.to_json(),
            "findings": [pick(finding, (*FINDING_FIELDS, "details")) for finding in self.findings],
        }
