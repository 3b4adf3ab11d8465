"""Schedules that should be there and are not, and the other way round."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unjam.bullmq.classifier import NOT_FOUND
from unjam.bullmq.keys import due_time_in
from unjam.bullmq.rules.case import SYSTEM, moment
from unjam.bullmq.rules.jobs import job_row
from unjam.bullmq.snapshot import Run
from unjam.bullmq.targets import RemoveSchedule
from unjam.clock import from_ms, to_ms
from unjam.medusa.app_source import JobFile
from unjam.medusa.rules.case import JOB_PREFIX, MEMBER_PREFIX, MedusaCase
from unjam.medusa.rules.deployment import CLEANER, Deployment
from unjam.report import OLD_NEWS, Finding, Job, Severity
from unjam.settings.source import Source
from unjam.text import counted

RESTORE = "Restart a worker that has the job's file: schedules are registered only at boot."
KEEP_IT = (
    "From 2.11.1 any instance that takes a tick of a job it does not have deletes the schedule. Restart a worker after "
    "each rolling deploy, and let `medusa db:migrate` read workerMode from MEDUSA_WORKER_MODE."
)


def leftover_schedules(deployment: Deployment) -> Iterator[Finding]:
    intact = {name for case in deployment.current for name in case.job_schedules}
    gone = ": that is gone already." if deployment.current else "."
    for case in deployment.cases:
        successor = deployment.successor_of(case)
        for name, schedule in case.job_schedules.items():
            if successor and case.ticks.live_ticks(schedule.member):
                yield leftover(
                    case,
                    schedule.member,
                    "critical",
                    summary=f"{name} is still scheduled in the queue from before 2.6.1",
                    details=(
                        f"Its ticks there complete without running, and delete its schedule in {successor.name}"
                        + (": that will happen when it is next due." if name in intact else gone),
                    ),
                    next_step="Remove the old queue's schedules, then restart the worker; a restart alone is no cure.",
                    own_lasting_fix="Upgrade to Medusa 2.7 or later, which clears the old queue at every boot.",
                )
            elif not successor and deployment.is_not_in_code(name):
                yield leftover(
                    case,
                    schedule.member,
                    "info" if case.has_ended(schedule) else "warning",
                    summary=f"{name} is scheduled, and no file in src/jobs defines it",
                    details=(
                        "It was deleted or renamed, or it belongs to a plugin or to another release of the code.",
                    ),
                )


def leftover(case: MedusaCase, member: str, severity: Severity, **wording: Any) -> Finding:
    name = case.schedule_name(member)
    repair = case.repair(
        "remove-schedule",
        "confirm",
        f"Remove the schedule of {name} from {case.queue.name}",
        "Its queued tick is dropped. If the job does exist, it does not run until a worker boots and adds it again.",
        RemoveSchedule,
        member=member,
    )
    evidence = {"schedule": str(case.cadence_of(member) or "unknown")}
    return case.finding(
        "leftover-schedule",
        severity,
        job=name,
        member=member,
        ids=[member],
        evidence=evidence,
        repair=repair,
        **wording,
    )


def missing_schedules(deployment: Deployment, source: Source) -> Iterator[tuple[Job, Finding]]:
    """Jobs that ran, or that the code defines, and have no schedule."""
    current, files = deployment.current, deployment.files
    known = {name for case in current for name in case.job_schedules}
    for case in current:
        for member, runs in case.ticks.runs.items():
            name = case.schedule_name(member)
            is_deleted = deployment.is_not_in_code(name) or was_deleted(runs, files.get(name))
            last = case.ticks.last_tick_options(member)
            if last and last.limit and (last.count or 0) >= last.limit:
                known.add(name)  # It had no run left.
            if member.startswith(MEMBER_PREFIX + JOB_PREFIX) and name not in known and not is_deleted:
                known.add(name)
                if runs and runs[0].finished < case.now and not case.ticks.queued.get(member):
                    yield vanished(case, member, runs[0], files.get(name))
    if current or not deployment.is_narrowed:
        home = current[0] if current else None
        yield from (unregistered(home, source, file) for name, file in files.items() if name not in known)


def was_deleted(runs: list[Run], file: JobFile | None) -> bool:
    return file is None and bool(runs) and NOT_FOUND.search(runs[0].reason or "") is not None


def vanished(case: MedusaCase, member: str, last: Run, file: JobFile | None) -> tuple[Job, Finding]:
    name, cadence = case.schedule_name(member), case.cadence_of(member)
    following = cadence.next_after(from_ms(due_time_in(last.id))) if cadence else None
    due = to_ms(following) if following and to_ms(following) <= case.now else None
    missed = case.runs_due_since(member, due) if due else 0
    finding = case.finding(
        "missing-schedule",
        "critical" if file or case.now - last.finished <= to_ms(OLD_NEWS) else "warning",
        job=name,
        member=member,
        ids=[member],
        since=last.finished,
        summary=f"{name} has lost its schedule" + (f": {counted(missed, 'run')} missed" if missed else ""),
        details=(
            f"Its last tick was {case.age(last.finished)} ago. "
            + (f"{file.path} defines it." if file else "A job that was deleted on purpose leaves the same trace."),
        ),
        evidence={"known_from": "source" if file else "kept ticks", "last_tick": last.id},
        next_step=RESTORE,
        own_lasting_fix=KEEP_IT,
    )
    return job_row(case, member, status="missing", overdue_since=moment(due), missed_runs=missed), finding


def unregistered(home: MedusaCase | None, source: Source, file: JobFile) -> tuple[Job, Finding]:
    queue, key = (home.queue.name.name, home.key_of(MEMBER_PREFIX + JOB_PREFIX + file.name)) if home else (None, None)
    finding = Finding(
        kind="missing-schedule",
        severity="critical",
        source=source.name,
        queue=queue,
        job=file.name,
        job_key=key or file.name,
        scope=f"{home.queue.name.prefix} " if home else "",
        summary=f"{file.name} is in the code and has no schedule",
        details=(f"{file.path} defines it. No worker has booted with that file, or its schedule was lost since.",),
        evidence={"known_from": "source"},
        next_step=RESTORE,
        own_lasting_fix=KEEP_IT,
    )
    job = Job(source=source.name, queue=queue, name=file.name, key=key or file.name, system=SYSTEM, status="missing")
    return replace(job, cadence=file.cadence, missed_runs=None), finding


def nothing_registered(deployment: Deployment) -> Iterator[Finding]:
    """With no schedule at all nothing is ever late, so an emptied Redis or an absent worker would pass for healthy."""
    if deployment.is_narrowed or not deployment.cases or any(case.queue.schedules for case in deployment.cases):
        return
    case = max(deployment.cases, key=lambda case: case.queue.name.name)  # The job queue, if there is one.
    cleaner = next((queue for queue in deployment.store.queues if queue.name.name == CLEANER), None)
    if (case.queue.workers and not case.queue.has_meta) or (cleaner and cleaner.workers and not cleaner.schedules):
        yield case.finding(
            "missing-schedule",
            "critical",
            summary="Medusa's workers are connected and every schedule is gone",
            details=("The keys that they wrote at boot are gone too, so Redis was emptied or replaced under them.",),
            evidence={"known_from": "workers"},
            next_step="Restart a worker: schedules are registered only at boot.",
            own_lasting_fix="Turn on persistence, and do not share this Redis database with a cache that is flushed.",
        )
    # The cleaner's schedule is no sign of a worker: `medusa db:migrate` registers it too.
    elif deployment.worker_instances == 0 and (not case.queue.workers or deployment.servers_on(case)):
        yield case.finding(
            "no-worker",
            "warning",
            scope="never",
            summary="No Medusa worker is connected, and none has registered a schedule",
            details=("Server instances never register scheduled jobs, and do not run them.",),
            next_step="Start an instance with workerMode worker or shared.",
        )
