"""Reviews BullMQ's verdict with what is known of Medusa, and adds the faults that only Medusa has."""

from collections.abc import Iterator
from dataclasses import replace

from unjam.bullmq.rules import Verdict
from unjam.medusa.rules.advice import for_medusa
from unjam.medusa.rules.deployment import Deployment
from unjam.medusa.rules.schedules import leftover_schedules, missing_schedules, nothing_registered
from unjam.report import Finding, Job
from unjam.settings.source import Source


def review(verdict: Verdict, deployment: Deployment, source: Source) -> Verdict:
    leftovers = list(leftover_schedules(deployment))
    missing = list(missing_schedules(deployment, source))
    wholesale = list(nothing_registered(deployment))
    findings = [*verdict.findings, *leftovers, *wholesale]
    culprits = {leftover.job: leftover for leftover in leftovers}
    for _, finding in missing:
        cause = culprits.get(finding.job) or next(iter(wholesale), None)
        findings.append(replace(finding, caused_by=cause.id) if cause else finding)

    cases = {(case.queue.name.prefix, case.queue.name.name): case for case in deployment.cases}
    reviewed: list[Finding] = []
    for finding in findings:
        case = cases.get((finding.evidence.get("prefix", ""), finding.queue or ""))
        if case is None:
            reviewed.append(finding)
        # A schedule that has died in the old queue is where it should be.
        elif not (finding.kind == "scheduler-not-armed" and deployment.successor_of(case)):
            reviewed.append(under_leftover(for_medusa(finding, case, deployment), culprits))

    jobs = [reviewed_job(job, deployment) for job in (*verdict.jobs, *(job for job, _ in missing))]
    checked = [f"Medusa {deployment.generation.value}"] if deployment.cases else []
    return Verdict(
        jobs=jobs,
        findings=reviewed,
        checked=[*verdict.checked, *checked],
        not_checked=[*verdict.not_checked, *deployment.blind_spots(), *changed_in_code(jobs, deployment)],
    )


def under_leftover(finding: Finding, leftovers: dict[str | None, Finding]) -> Finding:
    cause = leftovers.get(finding.job)
    if cause is None or cause.queue != finding.queue:
        return finding
    if finding.kind == "scheduler-not-armed":
        return replace(finding, caused_by=cause.id, repair=None)
    return replace(finding, caused_by=cause.id) if finding.kind == "orphaned-not-found" else finding


def reviewed_job(job: Job, deployment: Deployment) -> Job:
    case = next((case for case in deployment.cases if job.key.startswith(case.queue.name.base)), None)
    if case and deployment.successor_of(case):
        # Its ticks complete without running anything, and it is meant to disappear.
        return replace(job, status="ended", last_success=None, activity={}, permanent=False, can_run_now=False)
    file = deployment.files.get(job.name) if case or job.queue is None else None
    return replace(job, file=file.path) if file else job


def changed_in_code(jobs: list[Job], deployment: Deployment) -> Iterator[str]:
    for job in jobs:
        cadence = deployment.files[job.name].cadence if job.file else None
        if cadence and job.cadence and (cadence.pattern, cadence.every) != (job.cadence.pattern, job.cadence.every):
            yield f"{job.name} is judged by its schedule in Redis, {job.schedule}; {job.file} says {cadence}."
