"""What a round shows to be wrong: its problems, and for each cause the work that it stops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from unjam.base.clock import earliest, is_later
from unjam.base.text import counted, listed, non_empty
from unjam.model.incident import Description, Fault, Level
from unjam.model.problems import Problem, problems_in
from unjam.model.report import EMPTY, NO_STATE, UNREACHABLE, Finding, Job, worst_first
from unjam.schedulers.registry import kinds
from unjam.watch.observation import Round

MAX_NAMED = 10


def problems_of(seen: Round) -> list[Problem]:
    """Returns the round's problems, with those of the source itself. An emptied store is not reported twice."""
    source, problems = seen.view.source, problems_in(alertable_findings(seen))
    own = []
    if source.error and not (problems and source.coverage.is_empty):
        kind, what = (EMPTY, "has no jobs") if source.coverage.is_empty else (UNREACHABLE, "cannot be checked")
        loss = f"{'Not every' if source.checked else 'No'} job in {source.url} is being watched."
        own.append((kind, f"{source.name} {what}", (source.error, loss)))
    if seen.state_error:
        loss = "unjam still scans and alerts, but it records no runs, accepts no check-ins and makes no repairs."
        own.append((NO_STATE, "unjam cannot use its state", (seen.state_error, loss)))
    found = (Finding(kind=k, severity="critical", source=source.name, summary=s, details=d) for k, s, d in own)
    return [*(Problem([finding]) for finding in found), *problems]


def alertable_findings(seen: Round) -> Sequence[Finding]:
    """Returns the current faults. A victim whose cause would not be alerted becomes a cause itself."""
    takes_warnings = seen.settings.alert_on == "warning"

    def is_over(finding: Finding) -> bool:
        """Returns whether a plain job has succeeded since. Its failed records stay a warning for a day."""
        failed = finding.evidence.get("last_failed") if finding.severity == "warning" and finding.job else None
        return failed is not None and is_later(seen.last_success_of(finding), failed)

    current = (finding for finding in seen.view.report.findings if finding.needs_attention and not finding.last_seen)
    found = {finding.id: finding for finding in current if takes_warnings or not is_over(finding)}

    def is_explained(finding: Finding) -> bool:
        cause = found.get(finding.caused_by or "")
        return cause is not None and (takes_warnings or cause.severity in ("critical", finding.severity))

    return worst_first(f if not f.caused_by or is_explained(f) else replace(f, caused_by=None) for f in found.values())


def level_of(finding: Finding) -> Level:
    return "critical" if finding.severity == "critical" else "warning"


def has_status(kind: str, status: str) -> bool:
    return kind in kinds() and kinds()[kind].status == status


def faults_of(cause: Finding, victims: Sequence[Finding], seen: Round) -> Iterator[tuple[str, Fault]]:
    """Yields each fault with its key: the cause's own, then its victims', then those of the schedules that wait."""
    new_fault = partial(Fault, level=level_of(cause), appeared=seen.now)
    for finding in (cause, *victims):
        is_of_job = finding.job is not None and not finding.is_standstill
        job = seen.schedule_of(finding) if is_of_job else None
        failed = job.last_error_at if job and has_status(finding.kind, "failing") else None
        fault = new_fault(
            work=finding.work,
            kind=finding.kind,
            system=finding.system,
            queue=finding.queue,
            job=finding.job if is_of_job else None,
            job_key=finding.job_key if is_of_job else None,
            variant=job.variant if job else "",
            is_victim=finding is not cause,
            findings=() if finding.kind in (UNREACHABLE, EMPTY, NO_STATE) else (finding.id,),
            since=beginning_of(finding, job, seen),
            owed_since=(oldest_missed_due(job) or failed) if job and finding.stops_work else None,
        )
        yield finding.fault_key, fault
    for finding in (each for each in (cause, *victims) if each.job is None or each.is_standstill):
        for job in seen.view.impact.jobs_of(finding):
            if owed := oldest_missed_due(job):
                fault = new_fault(
                    work=job.key,
                    kind=finding.kind,
                    system=job.system,
                    queue=job.queue,
                    job=job.name,
                    job_key=job.key,
                    variant=job.variant,
                    is_victim=True,
                    since=job.overdue_since or owed,
                    owed_since=owed,
                )
                yield job.key, fault


def oldest_missed_due(job: Job) -> datetime | None:
    """Returns when the oldest run was due that has not succeeded."""
    failed = job.last_error_at if is_later(job.last_error_at, job.last_success) else None
    return job.owed_since or job.overdue_since or (failed if job.status == "failing" else None)


def beginning_of(finding: Finding, job: Job | None, seen: Round) -> datetime:
    """Returns when a fault began. The oldest failed record may be from long before or after that."""
    since, recorded = finding.since, seen.record_of(finding)
    if has_status(finding.kind, "failing"):
        streak = recorded.failing_since if recorded.has_failed else None
        is_bounded = (job and oldest_missed_due(job)) or (streak and recorded.last_success)
        since = streak if is_bounded else earliest(since, streak)
    return earliest(since, oldest_missed_due(job) if job and finding.stops_work else None) or seen.store_now


def description_of(problem: Problem, faults: Sequence[Fault], idle_queues: Sequence[str]) -> Description:
    """Describes a problem, with the evidence and the advice of its first cause."""
    first = problem.first
    example = [f"The first of them: {first.summary}."] if len(problem.causes) > 1 else []
    # A short alert has only the first sentence, and an error that they share says the most.
    details = [*first.details, *example] if problem.error else [*example, *first.details]
    if problem.victims:
        names = [victim.label or victim.queue or victim.kind for victim in problem.victims]
        details.append(f"{counted(len(names), 'more finding')} because of it: {listed(names, MAX_NAMED)}.")
    waiting = [fault.label or "" for fault in faults if fault.is_victim and not fault.findings]
    details += non_empty(
        f"It blocks {listed(waiting, MAX_NAMED)}." if waiting and not problem.victims else None,
        f"Also without a worker, and not late yet: {listed(idle_queues, MAX_NAMED)}." if idle_queues else None,
    )
    return Description(
        headline=problem.headline,
        size=len(problem.causes),
        details=tuple(details),
        next_step=first.next_step,
        repair=f"Repair ({first.repair.safety}): {first.repair.change}." if first.repair else "",
        lasting_fix=first.lasting_fix,
    )
