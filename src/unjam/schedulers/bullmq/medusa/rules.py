"""Medusa's own rules, and its advice on BullMQ's findings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unjam.base.clock import to_ms
from unjam.base.text import counted, listed, non_empty
from unjam.health.places import PICK_UP_TIME
from unjam.model.facts import Expected
from unjam.model.report import Finding, Severity
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.medusa.context import MedusaContext
from unjam.schedulers.bullmq.medusa.deployment import Deployment, Generation
from unjam.schedulers.bullmq.targets import RemoveSchedule

FIXED_BY_A_RESTART = ("stuck-active", "no-worker", "pending-too-long", "scheduler-not-armed", "missing-schedule")
TIMEOUTS = (
    "Put a timeout on the call that hangs, inside the handler. A step or workflow timeout does not free the slot of "
    "an ordinary step. jobWorkerOptions.concurrency (from 2.12.2) adds slots, which helps with a slow job, but a job "
    "that hangs on every run fills them all."
)
UPGRADE = "Upgrade to Medusa 2.7 or later, where scheduled jobs have a queue that server instances do not consume."
CLEAN_UP = "Upgrade to Medusa 2.11.1 or later, which drops the schedule of a deleted job."
RESTORE = "Restart a worker that has the job's file: schedules are registered only at boot."
KEEP_IT = (
    "From 2.11.1, an instance that takes a run of a job it does not have deletes the schedule. Restart a worker after "
    "each rolling deploy, and let `medusa db:migrate` read workerMode from MEDUSA_WORKER_MODE."
)
STILL_RUNS = "Give --app-dir the release that is deployed, with its plugins installed in node_modules."
UNLIKELY_STREAK = 10


def advice(finding: Finding, context: MedusaContext, deployment: Deployment) -> Finding:
    match finding.kind:
        case "stuck-active":
            step = "If it hangs, restart the worker, with SIGKILL if necessary. Do not delete the job's lock."
            finding = replace(finding, next_step=step, lasting_fix=TIMEOUTS)
        case "no-worker":
            step = "Start an instance with workerMode worker or shared: a server runs no jobs."
            finding = replace(finding, next_step=step)
        case "scheduler-not-armed":
            step = finding.next_step and "Restart a worker: it registers every schedule again at boot."
            lasting_fix = "Do not delete or promote scheduled runs by hand, and do not let Redis evict keys."
            finding = replace(finding, next_step=step, lasting_fix=lasting_fix)
        case "orphaned-not-found" if finding.job:
            finding = not_found(finding, context, deployment)
    if finding.kind in FIXED_BY_A_RESTART and finding.next_step and not finding.caused_by:
        finding = with_cost_of_restart(finding, context, deployment)
    return finding


def not_found(finding: Finding, context: MedusaContext, deployment: Deployment) -> Finding:
    """Tells a deleted job from a run that the wrong instance took. Both fail with the same error."""
    signs = signs_that_it_exists(finding, context, deployment)
    if deployment.is_not_in_code(finding.job):
        cause, why = "deleted-job", "No file in src/jobs defines it: it was deleted or renamed."
        step, fix = "", CLEAN_UP
    elif not signs:
        cause, why = "deleted-job", "No process has run it since, so the job was probably deleted or renamed."
        step, fix = "If so, give --app-dir to have its leftover schedule removed.", CLEAN_UP
    elif deployment.shares_with_servers(context):
        cause, why = "server-instance", f"A server instance takes its runs from the shared queue: {listed(signs)}."
        step, fix = "Until you can upgrade, run every instance with workerMode shared.", UPGRADE
    else:
        cause, why = "stale-worker", f"Some worker runs code without this job: {listed(signs)}."
        step, fix = "Deploy the same code to every worker.", "Replace all workers together when jobs are added."
    evidence = {**finding.evidence, "cause": cause}
    return replace(finding, details=(*finding.details, why), evidence=evidence, next_step=step, lasting_fix=fix)


def signs_that_it_exists(finding: Finding, context: MedusaContext, deployment: Deployment) -> list[str]:
    first_lost = to_ms(finding.since) if finding.since else context.now
    successes = {member: ticks.last_run(succeeded=True) for member, ticks in context.ticks.items()}
    ran_since = {
        context.schedule_name(member) for member, run in successes.items() if run and run.finished > first_lost
    }
    signs = ["it also succeeds"] if finding.job in ran_since else []
    if finding.job in context.files:
        signs.append("its file exists")
    # A server wins about half of the ticks, so it hardly takes them all from a worker that runs other jobs.
    is_beyond_chance = not signs and ran_since and finding.count >= UNLIKELY_STREAK
    if deployment.shares_with_servers(context) and deployment.servers_on(context) and not is_beyond_chance:
        signs.append("the queue has more consumers than the event bus")
    return signs


def with_cost_of_restart(finding: Finding, context: MedusaContext, deployment: Deployment) -> Finding:
    """Adds which runs a restart drops or repeats. A boot replaces each schedule's queued tick without running it."""
    drops_waiting = deployment.generation is Generation.JOB_SCHEDULERS
    late_since = context.now - to_ms(PICK_UP_TIME)
    late = [job for job, since in context.due_jobs() if job.record.member and since < late_since]
    dropped = sorted({context.name_of(job.record) for job in late if drops_waiting or job.state == "delayed"})
    repeated = sorted({context.name_of(run.record) for run in context.queue.running})
    effects = non_empty(
        f"drops the overdue run of {listed(dropped, 10)}" if dropped else None,
        f"runs {listed(repeated, 10)} again from the start" if repeated else None,
    )
    if not effects:
        return finding
    evidence = {**finding.evidence, "restart_drops": dropped, "restart_repeats": repeated}
    return replace(finding, details=(*finding.details, f"A restart {', and '.join(effects)}."), evidence=evidence)


def leftover_schedules(deployment: Deployment) -> Iterator[Finding]:
    intact = {name for context in deployment.current for name in context.job_schedules}
    gone = ": that is gone already." if deployment.current else "."
    for context in deployment.contexts:
        successor = deployment.successor_of(context)
        for name, ticks in context.job_schedules.items():
            if successor and ticks.live:
                yield leftover(
                    context,
                    ticks.member,
                    "critical",
                    summary=f"{name} is still scheduled in the queue from before 2.6.1",
                    details=(
                        f"Its runs there call no handler, and delete its schedule in {successor.name}"
                        + (": that will happen when it is next due." if name in intact else gone),
                    ),
                    next_step="Remove the old queue's schedules first, and then restart the worker.",
                    lasting_fix="Upgrade to Medusa 2.7 or later, which clears the old queue at every boot.",
                )
            elif not successor and deployment.is_not_in_code(name):
                finding = leftover(
                    context,
                    ticks.member,
                    "info" if context.has_ended(ticks) else "warning",
                    summary=f"{name} is scheduled, and no file in src/jobs or in an installed plugin defines it",
                    details=("It was deleted or renamed, or it belongs to another release of the code.",),
                )
                yield finding if ticks.failure_streak else replace(finding, job_key=None, lasting_fix=STILL_RUNS)


def leftover(context: MedusaContext, member: str, severity: Severity, **wording: Any) -> Finding:
    name = context.schedule_name(member)
    repair = context.repair(
        "remove-schedule",
        "confirm",
        f"Remove the schedule of {name} from {context.queue.name}",
        "Its queued run is dropped. If the job does exist, it does not run until a worker boots and adds it again.",
        RemoveSchedule,
        member=member,
    )
    evidence = {"schedule": context.cadence_text(member)}
    return context.finding(
        "leftover-schedule",
        severity,
        job=name,
        member=member,
        ids=[member],
        evidence=evidence,
        repair=repair,
        **wording,
    )


def missing(context: QueueContext | None, finding: Finding, expected: Expected, missed: int | None) -> Finding:
    name, file = expected.schedule.name, expected.schedule.file
    finding = replace(finding, next_step=RESTORE, lasting_fix=KEEP_IT)
    if context is None or expected.since is None:
        detail = f"{file} defines it. No worker has booted with that file, or its schedule was lost since."
        finding = replace(finding, summary=f"{name} is in the code and has no schedule", details=(detail,))
        return context.advised(finding) if context else finding
    ticks = context.ticks_of(expected.schedule.key)
    return context.advised(
        finding,
        evidence={"last_tick": ticks.runs[0].id},
        ids=(ticks.member,),
        summary=f"{name} has lost its schedule" + (f": {counted(missed, 'run')} missed" if missed else ""),
        details=(
            f"Its last run was {context.age(to_ms(expected.since))} ago. "
            + (f"{file} defines it." if file else "A job that was deleted on purpose leaves the same trace."),
        ),
    )


def nothing_registered(context: QueueContext, finding: Finding) -> Finding:
    if finding.kind == "no-worker":
        return context.advised(
            finding,
            "never",
            {"nothing_registered": True},
            summary="No Medusa worker is connected, and none has registered a schedule",
            details=("Server instances never register scheduled jobs, and do not run them.",),
        )
    return context.advised(
        finding,
        evidence={"known_from": "workers", "nothing_registered": True},
        summary="Medusa's workers are connected and every schedule is gone",
        details=("The keys that they wrote at boot are gone too, so Redis was emptied or replaced while they ran.",),
        next_step="Restart a worker: schedules are registered only at boot.",
        lasting_fix="Turn on persistence, and do not share this Redis database with a cache that is flushed.",
    )
