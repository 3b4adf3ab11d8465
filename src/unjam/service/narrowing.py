"""`scan --job`: the part of a report that concerns some jobs."""

from collections.abc import Sequence
from dataclasses import replace

from unjam.base.errors import UnjamError
from unjam.base.text import did_you_mean
from unjam.health.causes import with_its_causes
from unjam.model.report import Report
from unjam.schedulers.registry import kinds


def about_jobs(report: Report, names: Sequence[str]) -> Report:
    """Keeps these jobs, their findings and whatever stops their queues. An unknown name is an error."""
    known = {job.name for job in report.jobs} | {f.job for f in (*report.findings, *report.hidden) if f.job}
    if (unknown := [name for name in names if name not in known]) and report.exit_status != 2:
        hint = did_you_mean(unknown[0], known)
        raise UnjamError(f"no job with a schedule or a finding is named {unknown[0]}; {hint}`unjam scan` lists them")

    jobs = tuple(job for job in report.jobs if job.name in names)
    places = {(job.source, queue) for job in jobs for queue in (job.queue, None)}
    own = (
        f
        for f in report.findings
        if f.job in names or set(f.schedules) & set(names) or (kinds()[f.kind].halts and (f.source, f.queue) in places)
    )
    by_id = {finding.id: finding for finding in report.findings}
    wanted = {each for finding in own for each in with_its_causes(finding.id, by_id)}
    return replace(report, jobs=jobs, findings=tuple(f for f in report.findings if f.id in wanted))
