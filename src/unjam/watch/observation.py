"""One source as one round saw it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import latest
from unjam.health.verdict import Verdict, verdict_on
from unjam.model.detail import JobDetail
from unjam.model.facts import Run
from unjam.model.incident import Fault, Snooze
from unjam.model.memory import Memory
from unjam.model.problems import Problem, problems_in
from unjam.model.record import NOTHING_RECORDED, Recorded
from unjam.model.report import Finding, Job, Report, SourceReport
from unjam.service.impact import Impact
from unjam.settings.serve import ServeSettings


@dataclass(frozen=True, kw_only=True)
class View:
    """A source's last scan. It is replaced whole, so any thread may read it."""

    report: Report
    memory: Memory
    at: datetime | None = None  # When it ended, by this machine's clock.
    took: timedelta = timedelta(0)
    store_ahead_by: timedelta = timedelta(0)
    details: dict[str, JobDetail] = field(default_factory=dict)  # By key, of the jobs whose pages were opened.

    @property
    def source(self) -> SourceReport:
        return self.report.sources[0]

    @cached_property
    def impact(self) -> Impact:
        return Impact(self.report)

    @cached_property
    def problems(self) -> list[Problem]:
        return problems_in(self.report.findings)

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_on(self.report)


@dataclass(frozen=True, kw_only=True)
class Round:
    """All that a review of incidents decides by."""

    view: View
    store: str
    address: str
    settings: ServeSettings
    now: datetime
    snoozes: Sequence[Snooze] = ()
    state_error: str | None = None  # Why unjam cannot use its state.
    runs_since: Callable[[Job, datetime], Sequence[Run]] = lambda job, moment: ()  # The recorded ones, oldest first.
    stacks_of: Callable[[Job], Mapping[str, tuple[str, ...]]] = lambda job: {}  # By `without_identifiers`.

    @property
    def store_now(self) -> datetime:
        return self.now + self.view.store_ahead_by

    def schedule_of(self, about: Fault | Finding) -> Job | None:
        return self.view.impact.schedules.get(about.job_key or "")

    def has_lasted(self, since: datetime | None, delay: timedelta | None = None) -> bool:
        """Returns whether that was at least `delay` ago, by default the alert delay. One round is never enough."""
        delay = self.settings.alert_delay if delay is None else delay
        return since is not None and self.now > since and self.now - since >= delay

    def record_of(self, about: Fault | Finding) -> Recorded:
        """Returns the record of its schedule, or of its plain job."""
        job = self.schedule_of(about)
        plain = about.queue, about.job or ""
        return job.recorded if job else self.view.source.plain_jobs.get(plain, NOTHING_RECORDED)

    def last_success_of(self, about: Fault | Finding) -> datetime | None:
        """Returns the last success of its job or, if it names none, of any job in its queue."""
        job = self.schedule_of(about)
        return job.last_success if job else self._successes.get((about.queue, about.job))

    def was_repaired(self, fault: Fault) -> bool:
        at = self._repaired.get((fault.kind, fault.queue, fault.job_key or fault.job))
        return at is not None and at >= fault.appeared

    @cached_property
    def _repaired(self) -> dict[object, datetime]:
        return {(r.kind, r.queue, r.job_key or r.job): r.at for r in self.view.memory.repairs if r.kind}

    @cached_property
    def _successes(self) -> dict[object, datetime | None]:
        known = [(queue, name, each.last_success) for (queue, name), each in self.view.source.plain_jobs.items()]
        known += [(job.queue, job.name, job.last_success) for job in self.view.report.jobs]
        successes: dict[object, datetime | None] = {}
        for queue, name, at in known:
            for key in ((queue, name), (queue, None)):
                successes[key] = latest(successes.get(key), at)
        return successes
