"""Schedules that should be there and are not, and the other way round."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unjam.base.clock import to_ms
from unjam.base.text import counted
from unjam.model.facts import Expected
from unjam.model.report import Finding, Severity
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.medusa.context import MedusaContext
from unjam.schedulers.bullmq.medusa.deployment import Deployment
from unjam.schedulers.bullmq.targets import RemoveSchedule

RESTORE = "Restart a worker that has the job's file: schedules are registered only at boot."
KEEP_IT = (
    "From 2.11.1 any instance that takes a tick of a job it does not have deletes the schedule. Restart a worker after "
    "each rolling deploy, and let `medusa db:migrate` read workerMode from MEDUSA_WORKER_MODE."
)
STILL_RUNS = "Give --app-dir the release that is deployed, with its plugins installed in node_modules."


def leftover_schedules(deployment: Deployment) -> Iterator[Finding]:
    intact = {name for context in deployment.current for name in context.job_schedules}
    gone = ": that is gone already." if deployment.current else "."
    for context in deployment.contexts:
        successor = deployment.successor_of(context)
        for name, schedule in context.job_schedules.items():
            if successor and context.ticks.live_ticks(schedule.member):
                yield leftover(
                    context,
                    schedule.member,
                    "critical",
                    summary=f"{name} is still scheduled in the queue from before 2.6.1",
                    details=(
                        f"Its ticks there complete without running, and delete its schedule in {successor.name}"
                        + (": that will happen when it is next due." if name in intact else gone),
                    ),
                    next_step="Remove the old queue's schedules, then restart the worker; a restart alone is no cure.",
                    lasting_fix="Upgrade to Medusa 2.7 or later, which clears the old queue at every boot.",
                )
            elif not successor and deployment.is_not_in_code(name):
                finding = leftover(
                    context,
                    schedule.member,
                    "info" if context.has_ended(schedule) else "warning",
                    summary=f"{name} is scheduled, and no file in src/jobs or in an installed plugin defines it",
                    details=("It was deleted or renamed, or it belongs to another release of the code.",),
                )
                is_failing = context.ticks.failure_streak(schedule.member) > 0
                yield finding if is_failing else replace(finding, job_key=None, lasting_fix=STILL_RUNS)


def leftover(context: MedusaContext, member: str, severity: Severity, **wording: Any) -> Finding:
    name = context.schedule_name(member)
    repair = context.repair(
        "remove-schedule",
        "confirm",
        f"Remove the schedule of {name} from {context.queue.name}",
        "Its queued tick is dropped. If the job does exist, it does not run until a worker boots and adds it again.",
        RemoveSchedule,
        member=member,
    )
    evidence = {"schedule": str(context.cadence_of(member) or "unknown")}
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
    member = context.member_in(expected.schedule.key)
    return context.advised(
        finding,
        evidence={"last_tick": context.ticks.runs[member][0].id},
        ids=(member,),
        summary=f"{name} has lost its schedule" + (f": {counted(missed, 'run')} missed" if missed else ""),
        details=(
            f"Its last tick was {context.age(to_ms(expected.since))} ago. "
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
        details=("The keys that they wrote at boot are gone too, so Redis was emptied or replaced under them.",),
        next_step="Restart a worker: schedules are registered only at boot.",
        lasting_fix="Turn on persistence, and do not share this Redis database with a cache that is flushed.",
    )
