"""One source as one round saw it."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import latest
from unjam.model.facts import Run
from unjam.model.incident import Fault, Snooze
from unjam.model.memory import PastRepair
from unjam.model.record import NOTHING_RECORDED, Recorded
from unjam.model.report import Finding, Job, Report, SourceReport
from unjam.service.impact import Impact
from unjam.settings.serve import ServeSettings


@dataclass(frozen=True, kw_only=True)
class Round:
    report: Report
    store: str
    address: str
    settings: ServeSettings
    now: datetime
    store_ahead_by: timedelta = timedelta(0)
    retired: Set[str] = frozenset()  # Handles of job keys.
    repairs: Sequence[PastRepair] = ()  # Oldest first.
    snoozes: Sequence[Snooze] = ()
    state_error: str | None = None  # Why unjam cannot use its state.
    runs_since: Callable[[Job, datetime], Sequence[Run]] = lambda job, moment: ()  # The recorded ones, oldest first.
    stacks_of: Callable[[Job], Mapping[str, tuple[str, ...]]] = lambda job: {}  # By `without_identifiers`.

    @property
    def source(self) -> SourceReport:
        return self.report.sources[0]

    @property
    def store_now(self) -> datetime:
        return self.now + self.store_ahead_by

    @cached_property
    def impact(self) -> Impact:
        return Impact(self.report)

    def has_lasted(self, since: datetime | None, delay: timedelta | None = None) -> bool:
        """For the alert delay, unless another is given. One round is never enough."""
        delay = self.settings.alert_delay if delay is None else delay
        return since is not None and self.now > since and self.now - since >= delay

    def record_of(self, about: Fault | Finding) -> Recorded:
        """Of its schedule, or of its plain job."""
        job = self.impact.schedules.get(about.job_key or "")
        return job.recorded if job else self.source.plain_jobs.get((about.queue, about.job or ""), NOTHING_RECORDED)

    def last_success_of(self, about: Fault | Finding) -> datetime | None:
        """Of its job or, if it names none, of any in its queue."""
        job = self.impact.schedules.get(about.job_key or "")
        return job.last_success if job else self._successes.get((about.queue, about.job))

    def was_repaired(self, fault: Fault) -> bool:
        at = self._repaired.get((fault.kind, fault.queue, fault.job_key or fault.job))
        return at is not None and at >= fault.appeared

    @cached_property
    def _repaired(self) -> dict[object, datetime]:
        return {(each.kind, each.queue, each.job_key or each.job): each.at for each in self.repairs if each.kind}

    @cached_property
    def _successes(self) -> dict[object, datetime | None]:
        known = [(queue, name, each.last_success) for (queue, name), each in self.source.plain_jobs.items()]
        known += [(job.queue, job.name, job.last_success) for job in self.report.jobs]
        successes: dict[object, datetime | None] = {}
        for queue, name, at in known:
            for key in ((queue, name), (queue, None)):
                successes[key] = latest(successes.get(key), at)
        return successes
