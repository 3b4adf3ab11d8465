"""What the board says at the top: the verdict, each source, and the findings with their victims."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Self

from unjam.base.handles import handle_of
from unjam.base.text import counted
from unjam.board.plain_jobs import jobs_at_risk
from unjam.health.verdict import Tone, Verdict, verdict_on
from unjam.model.incident import Incident
from unjam.model.memory import PastRepair
from unjam.model.problems import Problem, problems_in
from unjam.model.report import MISSING, Finding, Job, Report, SourceReport, merged
from unjam.schedulers.registry import kinds
from unjam.service.impact import Impact
from unjam.service.showing import related
from unjam.watch.rounds import SourceWatch, View


@dataclass(frozen=True)
class SourceView:
    """A source as one request sees it."""

    watch: SourceWatch
    view: View
    is_late: bool
    clock: datetime  # This machine's.

    @classmethod
    def of(cls, watch: SourceWatch, now: datetime) -> Self:
        return cls(watch, watch.view, watch.is_late(now), now)

    @property
    def name(self) -> str:
        return self.view.report.sources[0].name

    @property
    def report(self) -> Report:
        """The last round's, unless the next should have ended by now."""
        if not self.is_late:
            return self.view.report
        source = self.view.report.sources[0]
        overdue = SourceReport(name=source.name, url=source.url, error="its scan is overdue")
        return replace(self.view.report, sources=(overdue,))

    @property
    def now(self) -> datetime:
        """By the store's clock."""
        return self.clock + self.view.store_ahead_by

    @property
    def is_current(self) -> bool:
        return self.view.is_reachable and not self.is_late

    @property
    def trouble(self) -> str | None:
        """Why it cannot be called healthy, whatever its findings."""
        source = self.view.report.sources[0]
        if self.is_late:
            return "Scan overdue"
        if self.view.at is None:
            return "Scanning"
        if not source.error:
            return None
        return "Nothing found" if source.coverage.is_empty else "Partly checked" if source.checked else "Unreachable"

    @property
    def is_unread(self) -> bool:
        return self.trouble not in (None, "Scanning")

    @property
    def is_spare(self) -> bool:
        """It is only there for the checks that pings may yet create."""
        return self.watch.source.takes_check_ins and not self.view.report.jobs and not self.is_unread

    @cached_property
    def tone(self) -> Tone:
        if self.trouble:
            return "critical" if self.is_unread else "unknown"
        tone = self.view.verdict.tone
        return "warning" if self.open_critical and tone in ("ok", "unknown") else tone

    @property
    def outage(self) -> Incident | None:
        """The open incident that is about the source itself, and so of no kind of finding."""
        return next((each for each in self.view.incidents if each.is_confirmed and each.kind not in kinds()), None)

    @property
    def impact(self) -> Impact:
        return self.view.impact

    @cached_property
    def at_risk(self) -> dict[str, tuple[Job, PastRepair]]:
        """By key."""
        return {job.key: (job, repair) for job, repair in jobs_at_risk(self.view, self.clock)}

    @property
    def jobs(self) -> list[Job]:
        """Those with a schedule, those with a finding, and those whose repair will not last."""
        return [*self.view.report.jobs, *self.impact.unscheduled, *(job for job, _ in self.at_risk.values())]

    @property
    def open_critical(self) -> int:
        return sum(incident.is_confirmed and incident.level == "critical" for incident in self.view.incidents)

    def can_retry(self, finding: Finding) -> bool:
        is_kept = self.is_current and finding.retry_group is not None
        return is_kept and self.watch.session.scheduler(finding.system).can_retry

    def held_up_by(self, problem: Problem) -> list[Job]:
        """The jobs that a fault of a whole queue or store stops, and that have no finding in its problem."""
        told = {finding.job_key for finding in (problem.first, *problem.victims)}
        return [] if problem.causes[1:] else [job for job in self.impact.jobs_of(problem.first) if job.key not in told]

    def problem_of(self, finding: Finding) -> Problem:
        problems = (each for each in self.view.problems if any(finding is cause for cause in each.causes))
        return next(problems, Problem([finding]))

    def repairable_with(self, finding: Finding) -> list[Finding]:
        """Those of its problem that have the same sort of repair."""
        action = finding.repair.action if finding.repair else None
        return [each for each in self.problem_of(finding).causes if each.repair and each.repair.action == action]

    def problems_about(self, job: Job) -> list[Problem]:
        """Its findings, under their causes."""
        return problems_in(related(self.impact.findings_of(job), self.view.report, with_victims=False))


def job_handle(job: Job) -> str:
    return handle_of(job.source, job.key)


def current_verdict(sources: Sequence[SourceView]) -> Verdict:
    """On the last findings of each source, and on whether it can be read now."""
    scanned = [source for source in sources if source.trouble != "Scanning"]
    reports = [source.report for source in scanned]
    verdict = verdict_on(merged(reports)) if reports else Verdict("ok", "")
    if verdict.tone not in ("ok", "unknown"):
        return verdict
    if waiting := sum(source.open_critical for source in sources):
        return Verdict("warning", f"{counted(waiting, 'critical incident is', 'critical incidents are')} still open")
    return Verdict("unknown", "Waiting for the first scan") if len(scanned) < len(sources) else verdict


def badge_of(finding: Finding) -> str:
    is_past = finding.kind == "exhausted-retries" and (finding.is_hazard or not finding.needs_attention)
    return "Failed earlier" if is_past else kinds()[finding.kind].badge


def action_on(finding: Finding) -> str | None:
    """The slug of its button."""
    if finding.repair:
        return finding.repair.action
    return "retire" if finding.kind == MISSING else None
