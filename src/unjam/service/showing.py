"""`unjam show`: scans, and gives one job or finding in full."""

from collections.abc import Sequence
from dataclasses import replace

from unjam.base.errors import UnjamError
from unjam.base.text import Progress, did_you_mean, listed, no_progress
from unjam.health.causes import with_its_causes
from unjam.model.detail import Shown
from unjam.model.report import Finding, Job, Report, worst_first
from unjam.service.details import detail_of
from unjam.service.impact import Impact
from unjam.service.session import open_sessions, scan_sessions
from unjam.settings.source import Source


def show(sources: Sequence[Source], wanted: str, progress: Progress = no_progress) -> Shown:
    """Scans and gives the finding with this id, or the job with this name or key. It must match exactly one."""
    with open_sessions(sources) as sessions:
        report = scan_sessions(sessions, progress)
        impacts = {name: Impact(part_of(report, name)) for name in sessions}
        finding = next((finding for finding in report.findings if finding.id == wanted), None)
        job = job_about(finding, impacts[finding.source]) if finding else job_named(wanted, impacts, report)
        detail = detail_of(job, impacts[job.source], sessions[job.source]) if job else None
    own = [finding] if finding else detail.findings if detail else ()
    return Shown(
        report=report, finding=finding, findings=related(own, report, with_victims=bool(finding)), detail=detail
    )


def part_of(report: Report, source: str) -> Report:
    jobs, findings = (j for j in report.jobs if j.source == source), (f for f in report.findings if f.source == source)
    return replace(report, jobs=tuple(jobs), findings=tuple(findings))


def job_about(finding: Finding, impact: Impact) -> Job | None:
    """Gives a finding's job, or None if it is about a whole queue or store."""
    jobs = (job for job in (*impact.report.jobs, *impact.unscheduled) if job.name == finding.job)
    return next((job for job in jobs if finding in impact.findings_of(job)), None)


def job_named(name: str, impacts: dict[str, Impact], report: Report) -> Job:
    jobs = [job for impact in impacts.values() for job in (*impact.report.jobs, *impact.unscheduled)]
    matches = [job for job in jobs if job.key == name] or [job for job in jobs if job.name == name]
    if len(matches) == 1:
        return matches[0]
    if len(sources := list(dict.fromkeys(job.source for job in matches))) > 1:
        raise UnjamError(f"{name} is in several sources, {listed(sources, 10)}: give one of them after it")
    if matches:
        raise UnjamError(f"several jobs are named {name}: give one of {listed([job.key for job in matches], 10, 'or')}")
    if errors := [f"{source.name}: {source.error}" for source in report.sources if source.error]:
        raise UnjamError(f"{name} was not found, and not everything could be checked: {'; '.join(errors)}")
    hint = did_you_mean(name, (job.name for job in jobs))
    raise UnjamError(
        f"no finding has the id {name}, and no job with a schedule or a finding has that name; "
        f"{hint}`unjam scan` lists them"
    )


def related(own: Sequence[Finding], report: Report, *, with_victims: bool) -> tuple[Finding, ...]:
    """Adds the causes of these findings, and the causes of those."""
    by_id = {finding.id: finding for finding in report.findings}
    found = {finding.id: finding for finding in own}
    victims = [finding for finding in report.findings if with_victims and finding.caused_by in found]
    found |= {id: by_id[id] for finding in own for id in with_its_causes(finding.id, by_id)}
    return worst_first([*found.values(), *victims])
