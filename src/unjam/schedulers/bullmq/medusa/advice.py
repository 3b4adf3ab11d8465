"""What BullMQ's findings mean in a Medusa application."""

from dataclasses import replace

from unjam.base.clock import to_ms
from unjam.base.text import listed, non_empty
from unjam.health.places import PICK_UP_TIME
from unjam.model.report import Finding
from unjam.schedulers.bullmq.due import due_jobs
from unjam.schedulers.bullmq.medusa.context import MedusaContext
from unjam.schedulers.bullmq.medusa.deployment import Deployment, Generation

CURED_BY_A_BOOT = ("stuck-active", "no-worker", "pending-too-long", "scheduler-not-armed", "missing-schedule")
TIMEOUTS = (
    "Put a timeout on the call that hangs, inside the handler. A step or workflow timeout does not free the slot of "
    "an ordinary step."
)
MORE_SLOTS = (
    "jobWorkerOptions.concurrency (from 2.12.2) adds slots, which helps with a slow job; a job that hangs on every "
    "tick fills them all."
)
UPGRADE = "Upgrade to Medusa 2.7 or later, where scheduled jobs have a queue that server instances do not consume."
CLEAN_UP = "Upgrade to Medusa 2.11.1 or later, which drops the schedule of a deleted job."
UNLIKELY_STREAK = 10


def for_medusa(finding: Finding, context: MedusaContext, deployment: Deployment) -> Finding:
    match finding.kind:
        case "stuck-active":
            finding = replace(
                finding,
                next_step="If it does hang, restart the worker; it may take SIGKILL. Do not delete the tick's lock.",
                lasting_fix=f"{TIMEOUTS} {MORE_SLOTS}",
            )
        case "no-worker":
            finding = replace(
                finding, next_step="Start an instance with workerMode worker or shared: a server runs no jobs."
            )
        case "scheduler-not-armed":
            finding = replace(
                finding,
                next_step=finding.next_step and "Restart a worker: it registers every schedule again at boot.",
                lasting_fix="Do not delete or promote ticks by hand, and do not let Redis evict keys.",
            )
        case "orphaned-not-found" if finding.job:
            finding = not_found(finding, context, deployment)
    if finding.kind in CURED_BY_A_BOOT and finding.next_step and not finding.caused_by:
        finding = with_cost_of_restart(finding, context, deployment)
    return finding


def not_found(finding: Finding, context: MedusaContext, deployment: Deployment) -> Finding:
    """A stolen tick and a deleted job fail with the same words."""
    signs = signs_that_it_exists(finding, context, deployment)
    if deployment.is_not_in_code(finding.job):
        cause, why = "deleted-job", "No file in src/jobs defines it: it was deleted or renamed."
        step, fix = "", CLEAN_UP
    elif not signs:
        cause, why = "deleted-job", "No process has run it since, so the job was probably deleted or renamed."
        step, fix = "If so, give --app-dir to have its leftover schedule removed.", CLEAN_UP
    elif deployment.shares_with_servers(context):
        cause, why = "server-instance", f"A server instance steals its ticks from the shared queue: {listed(signs)}."
        step, fix = "Until you can upgrade, run every instance with workerMode shared.", UPGRADE
    else:
        cause, why = "stale-worker", f"Some worker runs code without this job: {listed(signs)}."
        step, fix = "Deploy the same code to every worker.", "Replace all workers together when jobs are added."
    evidence = {**finding.evidence, "cause": cause}
    return replace(finding, details=(*finding.details, why), evidence=evidence, next_step=step, lasting_fix=fix)


def signs_that_it_exists(finding: Finding, context: MedusaContext, deployment: Deployment) -> list[str]:
    first_lost = to_ms(finding.since) if finding.since else context.now
    successes = {
        context.schedule_name(member): context.ticks.last_run(member, succeeded=True) for member in context.ticks.runs
    }
    ran_since = {name for name, run in successes.items() if run and run.finished > first_lost}
    signs = ["it also succeeds"] if finding.job in ran_since else []
    if finding.job in context.files:
        signs.append("its file exists")
    # A server wins about half of the ticks, so it hardly takes them all from a worker that runs other jobs.
    is_beyond_chance = not signs and ran_since and finding.count >= UNLIKELY_STREAK
    if deployment.shares_with_servers(context) and deployment.servers_on(context) and not is_beyond_chance:
        signs.append("the queue has more consumers than the event bus")
    return signs


def with_cost_of_restart(finding: Finding, context: MedusaContext, deployment: Deployment) -> Finding:
    """A boot registers every schedule anew, which replaces its queued tick without running it."""
    drops_waiting = deployment.generation is Generation.JOB_SCHEDULERS
    late = [job for job, since in due_jobs(context) if job.record.member and context.now - since > to_ms(PICK_UP_TIME)]
    dropped = sorted({context.name_of(job.record) for job in late if drops_waiting or job.state == "delayed"})
    repeated = sorted({context.name_of(run.record) for run in context.queue.running})
    effects = non_empty(
        f"drops the overdue tick of {listed(dropped, 10)} without running it" if dropped else None,
        f"runs {listed(repeated, 10)} again from the start" if repeated else None,
    )
    if not effects:
        return finding
    return replace(
        finding,
        details=(*finding.details, f"A restart {', and '.join(effects)}."),
        evidence={**finding.evidence, "restart_drops": dropped, "restart_repeats": repeated},
    )
