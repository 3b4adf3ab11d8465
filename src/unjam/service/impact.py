"""Which jobs a finding is about, and the other way round."""

from dataclasses import replace
from functools import cached_property

from unjam.base.grouping import grouped
from unjam.model.record import NOTHING_RECORDED
from unjam.model.report import Finding, Job, Report, plain_key
from unjam.schedulers.registry import kinds


class Impact:
    """An index of one source's report."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.schedules = {job.key: job for job in report.jobs}  # By key.
        self._by_name = grouped(report.jobs, lambda job: (job.queue, job.name))
        self.plain_jobs = {source.name: source.plain_jobs for source in report.sources}
        self._late = grouped((job for job in report.jobs if job.overdue_since), lambda job: job.queue)

    def job_with(self, key: str) -> Job | None:
        return self.schedules.get(key) or next((job for job in self.unscheduled if job.key == key), None)

    def jobs_of(self, finding: Finding) -> list[Job]:
        """Gives the finding's own schedule or, if it stops a whole queue or store, those that wait there."""
        if finding.job_key:
            return [self.schedules[finding.job_key]] if finding.job_key in self.schedules else []
        if finding.kind not in kinds() or not kinds()[finding.kind].halts:
            return []
        if finding.queue is None:
            everywhere = (job for jobs in self._late.values() for job in jobs)
            return list(everywhere) if finding.needs_attention else []
        named = (job for name in finding.schedules for job in self._by_name.get((finding.queue, name), ()))
        is_of_a_part = finding.kind == "queue-paused" and finding.schedules  # Quartz pauses groups.
        waiting = () if is_of_a_part else self._late.get(finding.queue, ())
        return list({job.key: job for job in (*named, *waiting)}.values())

    def listed_in(self, finding: Finding) -> list[Job]:
        """Gives the schedules among the ids of a hazard, such as two that run the same job."""
        ids = finding.ids if finding.is_hazard and not finding.job_key else ()
        keys = (f"{finding.queue_key}{each}" for each in ids)
        return [self.schedules[key] for key in keys if key in self.schedules]

    @cached_property
    def unscheduled(self) -> list[Job]:
        """A line for each job that has a finding and no schedule."""
        jobs: dict[str, Job] = {}
        for f in self.report.findings:
            if f.job and f.job_key not in self.schedules and (f.queue, f.job) not in self._by_name:
                status = (kinds()[f.kind].status or "failing") if f.needs_attention and not self.listed_in(f) else "ok"
                job = Job(source=f.source, queue=f.queue, name=f.job, key=plain_key(f.queue, f.job), system=f.system)
                recorded = self.plain_jobs.get(f.source, {}).get((f.queue, f.job), NOTHING_RECORDED)
                jobs.setdefault(job.key, replace(job, status=status, last_success=recorded.last_success))
        return list(jobs.values())

    def is_unscheduled(self, job: Job) -> bool:
        return job.key not in self.schedules

    def findings_of(self, job: Job) -> list[Finding]:
        """Gives a job's findings, worst first, with earlier failures under its name and what stops its queue."""
        return self._findings.get(job.key, [])

    @cached_property
    def _findings(self) -> dict[str, list[Finding]]:
        about: dict[str, list[Finding]] = {}
        for finding in self.report.findings:
            same_name = self._by_name.get((finding.queue, finding.job or ""), [])
            keys = [job.key for job in self.jobs_of(finding) or same_name[:1]] or [
                plain_key(finding.queue, finding.job or "")
            ]
            for key in dict.fromkeys((*keys, *(job.key for job in self.listed_in(finding)))):
                about.setdefault(key, []).append(finding)
        return about
