"""Reviews BullMQ's findings with what is known of Medusa."""

from dataclasses import replace

from unjam.model.report import Finding
from unjam.schedulers.bullmq.medusa.advice import for_medusa
from unjam.schedulers.bullmq.medusa.deployment import Deployment


def review(findings: list[Finding], deployment: Deployment) -> list[Finding]:
    own = [finding for finding in findings if finding.queue_key in deployment.by_key]
    leftovers = {finding.job: finding for finding in own if finding.kind == "leftover-schedule"}
    wholesale = next((f for f in own if f.evidence.get("nothing_registered")), None)
    reviewed: list[Finding] = []
    for finding in findings:
        context = deployment.by_key.get(finding.queue_key)
        is_its_loss = finding.kind == "missing-schedule" and finding.job and (context or not finding.queue_key)
        if is_its_loss and (cause := leftovers.get(finding.job) or wholesale):
            finding = replace(finding, caused_by=cause.id)
        if context is None:
            reviewed.append(finding)
        # A schedule that has died in the old queue is where it should be.
        elif not (finding.kind == "scheduler-not-armed" and deployment.successor_of(context)):
            reviewed.append(under_leftover(for_medusa(finding, context, deployment), leftovers))
    return reviewed


def under_leftover(finding: Finding, leftovers: dict[str | None, Finding]) -> Finding:
    cause = leftovers.get(finding.job)
    if cause is None or cause.queue != finding.queue:
        return finding
    if finding.kind == "scheduler-not-armed":
        return replace(finding, caused_by=cause.id, repair=None)
    return replace(finding, caused_by=cause.id) if finding.kind == "orphaned-not-found" else finding
