"""Which jobs a finding is about, and the other way round."""

from functools import cached_property

from unjam.base.grouping import grouped
from unjam.model.incident import Fault
from unjam.model.report import Finding, Job, Report
from unjam.schedulers.registry import kinds


class Impact:
    """Of one source's report. Each answer takes time only for what it gives."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._by_key = {job.key: job for job in report.jobs}
        self._by_name = grouped(report.jobs, lambda job: (job.queue, job.name))
        self._late = grouped((job for job in report.jobs if job.overdue_since), lambda job: job.queue)

    def jobs_of(self, finding: Finding, *, with_waiting: bool = True) -> list[Job]:
        """Its own schedule or, where it stops a whole queue or store, those that wait there."""
        if finding.job_key:
            return [self._by_key[finding.job_key]] if finding.job_key in self._by_key else []
        if finding.kind not in kinds() or not kinds()[finding.kind].halts:
            return []
        if finding.queue is None:
            everywhere = (job for jobs in self._late.values() for job in jobs)
            return list(everywhere) if with_waiting and finding.needs_attention else []
        named = (job for name in finding.schedules for job in self._by_name.get((finding.queue, name), ()))
        waiting = self._late.get(finding.queue, ()) if with_waiting else ()
        return list({job.key: job for job in (*named, *waiting)}.values())

    @cached_property
    def unscheduled(self) -> list[Job]:
        """A line for each job that has a finding and no schedule."""
        jobs: dict[str, Job] = {}
        for f in self.report.findings:
            if f.job and f.job_key not in self._by_key and (f.queue, f.job) not in self._by_name:
                status = (kinds()[f.kind].status or "failing") if f.needs_attention else "ok"
                job = Job(source=f.source, queue=f.queue, name=f.job, key=plain_key(f), system=f.system, status=status)
                jobs.setdefault(job.key, job)
        return list(jobs.values())

    def is_unscheduled(self, job: Job) -> bool:
        return job.key not in self._by_key

    def findings_of(self, job: Job) -> list[Finding]:
        """Worst first. They include the earlier failures of a job of that name, and what stops its queue."""
        return self._findings.get(job.key, [])

    @cached_property
    def _findings(self) -> dict[str, list[Finding]]:
        about: dict[str, list[Finding]] = {}
        for finding in self.report.findings:
            jobs = self.jobs_of(finding) or self._by_name.get((finding.queue, finding.job or ""), [])[:1]
            for key in [job.key for job in jobs] or [plain_key(finding)]:
                about.setdefault(key, []).append(finding)
        return about


def plain_key(finding: Finding | Fault) -> str:
    return f"{finding.job} in {finding.queue}" if finding.queue else str(finding.job)
