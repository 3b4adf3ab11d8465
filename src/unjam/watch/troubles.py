"""What one round shows that may be an incident: its findings above `info`, and a source that cannot be checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from unjam.base.clock import is_later
from unjam.base.handles import handle_of
from unjam.base.text import counted, listed, non_empty
from unjam.model.incident import Description, Level
from unjam.model.problems import Problem, problems_in
from unjam.model.report import EMPTY, UNREACHABLE, Finding, FindingGroup, Job, Report, worst_first
from unjam.schedulers.registry import kinds
from unjam.service.impact import Impact
from unjam.settings.serve import ServeSettings

MAX_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class Trouble:
    finding: Finding
    victims: Sequence[Finding] = ()
    jobs: Sequence[Job] = ()  # The schedules that it and its victims are about, or hold up.
    problem: Problem | None = None  # None for a victim.

    @property
    def level(self) -> Level:
        return "critical" if self.finding.severity == "critical" else "warning"

    @property
    def stopped(self) -> list[str]:
        """The names of the jobs that it holds up, other than its own."""
        names = *(victim.job for victim in self.victims), *(job.name for job in self.jobs)
        return [name for name in dict.fromkeys(names) if name and name != self.finding.job]


def identity_of(finding: Finding, store: str) -> str:
    """Unlike its id, this outlasts a renamed source, a new error message, and memory taking over from the scan."""
    if finding.kind in (UNREACHABLE, EMPTY):
        return handle_of(store, finding.kind)
    if finding.job_key:
        return handle_of(store, finding.kind, finding.job_key)
    return handle_of(store, finding.kind, finding.queue, finding.job, finding.scope)


def troubles_in(report: Report, store: str, settings: ServeSettings) -> dict[str, Trouble]:
    """By identity. Of several with one identity, the worst cause stands for all."""
    impact, problems = Impact(report), problems_in(pressing(report, settings))
    if report.sources[0].error and not (problems and report.sources[0].coverage.is_empty):
        problems.insert(0, Problem([FindingGroup(fault_of_source(report), [])]))
    troubles: dict[str, Trouble] = {}
    places: set[object] = set()

    def jobs_of(finding: Finding, *, is_own: bool) -> list[Job]:
        """What waits in a queue goes to the first finding of each kind there, or each would list them all."""
        place = finding.kind, finding.queue, finding.job_key, is_own
        jobs = impact.jobs_of(finding, with_waiting=place not in places)
        places.add(place)
        return jobs

    for problem in problems:
        for cause, victims in problem.groups:
            jobs = {job.key: job for finding in (cause, *victims) for job in jobs_of(finding, is_own=finding is cause)}
            trouble = Trouble(finding=cause, victims=victims, jobs=list(jobs.values()), problem=problem)
            troubles.setdefault(identity_of(cause, store), trouble)
    for victim in (victim for problem in problems for victim in problem.victims):
        troubles.setdefault(identity_of(victim, store), Trouble(finding=victim, jobs=jobs_of(victim, is_own=True)))
    return troubles


def pressing(report: Report, settings: ServeSettings) -> Sequence[Finding]:
    """The findings that count. A victim whose cause would not be alerted with it stands for itself."""
    takes_warnings = settings.alert_on == "warning"
    successes = {(job.queue, job.name): job.last_success for job in report.jobs}

    def is_over(finding: Finding) -> bool:
        """Failed records stay a warning for a day after their schedule has succeeded again."""
        failed, success = finding.evidence.get("last_failed"), successes.get((finding.queue, finding.job or ""))
        return finding.severity == "warning" and failed is not None and is_later(success, failed)

    found = {
        f.id: f for f in report.findings if f.needs_attention and not f.last_seen and (takes_warnings or not is_over(f))
    }

    def is_explained(finding: Finding) -> bool:
        cause = found.get(finding.caused_by or "")
        return cause is not None and (takes_warnings or cause.severity in ("critical", finding.severity))

    return worst_first(f if not f.caused_by or is_explained(f) else replace(f, caused_by=None) for f in found.values())


def fault_of_source(report: Report) -> Finding:
    source = report.sources[0]
    kind, what = (EMPTY, "holds no jobs") if source.coverage.is_empty else (UNREACHABLE, "cannot be checked")
    details = non_empty(
        source.error, f"{'Not every' if source.checked else 'No'} job in {source.url} is being watched."
    )
    return Finding(kind=kind, severity="critical", source=source.name, summary=f"{source.name} {what}", details=details)


def description_of(troubles: Sequence[Trouble]) -> Description:
    """Of the faults of one incident. The evidence and the advice are those of the first."""
    first = troubles[0].finding
    is_mixed = any(
        each.problem is not troubles[0].problem or (each.problem and each.problem.is_mixed) for each in troubles
    )
    problem = Problem([FindingGroup(each.finding, list(each.victims)) for each in troubles], is_mixed)
    return Description(
        headline=problem.headline,
        size=len(troubles),
        details=tuple(details_of(problem, troubles)),
        next_step=first.next_step,
        repair=f"Repair ({first.repair.safety}): {first.repair.change}." if first.repair else "",
        lasting_fix=first.lasting_fix,
    )


def details_of(problem: Problem, troubles: Sequence[Trouble]) -> Iterator[str]:
    first = problem.first
    example = [f"The first of them: {first.summary}."] if len(troubles) > 1 else []
    # A short alert has only the first sentence, and an error that they share says the most.
    yield from (*first.details, *example) if problem.error else (*example, *first.details)
    if problem.victims:
        names = [victim.job or victim.queue or victim.kind for victim in problem.victims]
        yield f"{counted(len(names), 'more finding')} because of it: {listed(names, MAX_NAMED)}."
    if first.kind in kinds() and kinds()[first.kind].halts:
        names = list(dict.fromkeys(job.name for trouble in troubles for job in trouble.jobs))
        yield from non_empty(f"It holds up {listed(names, MAX_NAMED)}." if names else None)
