"""A source as the board shows it, and the verdict at the top."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Self

from unjam.base.clock import to_ms
from unjam.base.handles import handle_of
from unjam.base.text import counted, without_identifiers
from unjam.health.verdict import Tone, Verdict, verdict_on
from unjam.model.detail import Error, JobDetail
from unjam.model.incident import Incident
from unjam.model.memory import KEEP, PastRepair
from unjam.model.problems import Problem, error_of, problems_in
from unjam.model.record import NOTHING_RECORDED
from unjam.model.recording import HOUR_MS
from unjam.model.report import MISSING, Finding, Job, Report, SourceReport, merged, plain_key
from unjam.schedulers.registry import kinds
from unjam.service.details import detail_of
from unjam.service.impact import Impact
from unjam.service.showing import job_about, related
from unjam.watch.observation import View
from unjam.watch.rounds import SourceWatch

MAX_DETAILS = 50


@dataclass(frozen=True)
class SourceView:
    """A source as one request sees it."""

    watch: SourceWatch
    view: View
    incidents: Sequence[Incident]  # The open ones.
    is_late: bool
    clock: datetime  # This machine's.

    @classmethod
    def of(cls, watch: SourceWatch, now: datetime) -> Self:
        return cls(watch, watch.view, watch.keeper.open, watch.is_late(now), now)

    @property
    def name(self) -> str:
        return self.view.source.name

    @property
    def report(self) -> Report:
        """The last scan's report, or an error if the next scan is overdue."""
        if not self.is_late:
            return self.view.report
        source = self.view.source
        overdue = SourceReport(name=source.name, url=source.url, error="its scan is overdue")
        return replace(self.view.report, sources=(overdue,))

    @property
    def now(self) -> datetime:
        """The time by the store's clock."""
        return self.clock + self.view.store_ahead_by

    @property
    def is_current(self) -> bool:
        return self.view.source.coverage.was_read and not self.is_late

    @property
    def trouble(self) -> str | None:
        """Why it cannot be called healthy, whatever its findings."""
        source = self.view.source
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
        """Whether it is only there for the checks that pings may create."""
        return self.watch.source.takes_check_ins and not self.view.report.jobs and not self.is_unread

    @cached_property
    def tone(self) -> Tone:
        if self.trouble:
            return "critical" if self.is_unread else "unknown"
        tone = self.view.verdict.tone
        return "warning" if self.open_critical and tone in ("ok", "unknown") else tone

    @property
    def outage(self) -> Incident | None:
        """The open incident about the source itself."""
        return next((each for each in self.incidents if each.is_confirmed and each.kind not in kinds()), None)

    @property
    def impact(self) -> Impact:
        return self.view.impact

    @cached_property
    def at_risk(self) -> dict[str, tuple[Job, PastRepair]]:
        """By key, the plain jobs whose repair will not last, until each has had more runs than its repair allowed."""
        relapsing = {name for name, kind in kinds().items() if kind.relapse}
        recent = (each for each in self.view.memory.repairs if each.kind in relapsing and self.clock - each.at < KEEP)
        repairs = {(each.queue, each.job): each for each in recent if each.job and not each.job_key}
        jobs = {}
        for (queue, name), repair in repairs.items():
            recorded = self.view.source.plain_jobs.get((queue, name), NOTHING_RECORDED)
            runs = sum(totals.runs for hour, totals in recorded.hours.items() if hour > to_ms(repair.at) // HOUR_MS)
            if runs <= repair.count and not self.impact.job_with(key := plain_key(queue, name)):
                job = Job(source=self.name, queue=queue, name=name, key=key, system=repair.system, status="unproved")
                jobs[key] = replace(job, last_success=recorded.last_success), repair
        return jobs

    @property
    def jobs(self) -> list[Job]:
        """The jobs with a schedule, those with a finding, and those whose repair will not last."""
        return [*self.view.report.jobs, *self.impact.unscheduled, *(job for job, _ in self.at_risk.values())]

    @property
    def open_critical(self) -> int:
        return sum(incident.is_confirmed and incident.level == "critical" for incident in self.incidents)

    def incident_of(self, finding: Finding) -> Incident | None:
        """Returns its open incident. There is none for an `info`, or before a round has ended with the finding."""
        return self._incidents_by_finding.get(finding.id)

    @cached_property
    def _incidents_by_finding(self) -> dict[str, Incident]:
        ranked = sorted(self.incidents, key=lambda incident: incident.phase == "standing")
        faults = ((incident, fault) for incident in ranked for fault in incident.faults.values() if not fault.is_closed)
        return {finding_id: incident for incident, fault in faults for finding_id in fault.findings}

    def detail_of(self, job: Job) -> JobDetail:
        """Returns a job in full. That is kept until the next scan, so an open page costs the store one read a round."""
        if (detail := self.view.details.get(job.key)) is None:
            if len(self.view.details) >= MAX_DETAILS:
                self.view.details.clear()
            detail = self.view.details[job.key] = detail_of(job, self.impact, self.watch.session)
        return detail

    def error_behind(self, finding: Finding) -> Error | None:
        """Returns the error that the finding quotes, if its stack trace is kept."""
        quoted = without_identifiers(error_of(finding) or "")
        job = job_about(finding, self.impact) if quoted else None
        errors = self.detail_of(job).errors if job else []
        return next((e for e in errors if e.stack and without_identifiers(e.message) == quoted), None)

    def can_retry(self, finding: Finding) -> bool:
        is_kept = self.is_current and finding.retry_group is not None
        return is_kept and self.watch.session.scheduler(finding.system).can_retry

    def held_up_by(self, problem: Problem) -> list[Job]:
        """Returns the jobs that a fault of a whole queue or store stops, without those that have a finding in it."""
        told = {finding.job_key for finding in (problem.first, *problem.victims)}
        return [] if problem.causes[1:] else [job for job in self.impact.jobs_of(problem.first) if job.key not in told]

    def problem_of(self, finding: Finding) -> Problem:
        problems = (each for each in self.view.problems if any(finding is cause for cause in each.causes))
        return next(problems, Problem([finding]))

    def repairable_with(self, finding: Finding) -> list[Finding]:
        """Returns the findings of its problem that have the same sort of repair."""
        action = finding.repair.action if finding.repair else None
        return [each for each in self.problem_of(finding).causes if each.repair and each.repair.action == action]

    def problems_about(self, job: Job) -> list[Problem]:
        """Returns a job's findings, under their causes."""
        return problems_in(related(self.impact.findings_of(job), self.view.report, with_victims=False))


def job_handle(job: Job) -> str:
    return handle_of(job.source, job.key)


def current_verdict(sources: Sequence[SourceView]) -> Verdict:
    """Returns the verdict on the last findings of each source, and on whether it can be read now."""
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
    """Returns the slug of its button."""
    if finding.repair:
        return finding.repair.action
    return "retire" if finding.kind == MISSING else None
