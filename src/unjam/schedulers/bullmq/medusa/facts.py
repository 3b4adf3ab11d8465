"""What Medusa adds to BullMQ's facts."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from unjam.base.clock import from_ms, to_ms
from unjam.model.facts import Expected, Facts, Gap, RunHistory, Schedule, Stop
from unjam.model.report import OLD_NEWS
from unjam.schedulers.bullmq.classifier import NOT_FOUND
from unjam.schedulers.bullmq.keys import QueueName, due_time_in
from unjam.schedulers.bullmq.medusa.app_source import JobFile
from unjam.schedulers.bullmq.medusa.context import JOB_PREFIX, MEMBER_PREFIX, MedusaContext
from unjam.schedulers.bullmq.medusa.deployment import CLEANER, Deployment
from unjam.schedulers.bullmq.schedule_facts import schedule_of
from unjam.schedulers.bullmq.snapshot import Run

Extra = TypeVar("Extra")


def with_medusa(facts: Facts[Extra], deployment: Deployment) -> Facts[Extra]:
    schedules = [as_medusa_job(schedule, deployment) for schedule in facts.schedules]
    stops = dict(nothing_registered(deployment))
    gaps = [
        *deployment.blind_spots(),
        *changed_in_code([s for s in schedules if s.queue in deployment.by_key], deployment),
    ]
    return replace(
        facts,
        checked=[*facts.checked, f"Medusa {deployment.generation.value}"] if deployment.contexts else facts.checked,
        schedules=schedules,
        queues=[replace(queue, stop=stops[queue.key]) if queue.key in stops else queue for queue in facts.queues],
        expected=[*facts.expected, *expected_jobs(deployment)],
        not_checked=[*facts.not_checked, *map(Gap, gaps)],
    )


def as_medusa_job(schedule: Schedule, deployment: Deployment) -> Schedule:
    context = deployment.by_key.get(schedule.queue)
    if context and deployment.successor_of(context):
        # Its ticks complete without running anything, and it is meant to disappear.
        history = RunHistory(runs=tuple(schedule.history.failures))
        return replace(schedule, stop=Stop(state="ended"), history=history, is_permanent=False, can_run_now=False)
    file = deployment.files.get(schedule.name) if context else None
    return replace(schedule, file=file.path) if file else schedule


def nothing_registered(deployment: Deployment) -> Iterator[tuple[str, Stop]]:
    """With no schedule at all nothing is ever late, so an emptied Redis or an absent worker would pass for healthy."""
    if deployment.is_narrowed or not deployment.contexts or any(each.queue.schedules for each in deployment.contexts):
        return
    context = max(deployment.contexts, key=lambda context: context.queue.name.name)  # The job queue, if there is one.
    queue, cleaner_name = context.queue, QueueName(context.queue.name.prefix, CLEANER)
    cleaner = next((each for each in deployment.store.queues if each.name == cleaner_name), None)
    if (queue.workers and not queue.has_meta) or (cleaner and cleaner.workers and not cleaner.schedules):
        yield queue.name.base, Stop(state="broken", kind="missing-schedule")
    # The cleaner's schedule is no sign of a worker: `medusa db:migrate` registers it too.
    elif deployment.worker_instances == 0 and (not queue.workers or deployment.servers_on(context)):
        yield queue.name.base, Stop(state="broken", kind="no-worker", is_sure=False)


def changed_in_code(schedules: list[Schedule], deployment: Deployment) -> Iterator[str]:
    for job in schedules:
        coded, stored = deployment.files[job.name].cadence if job.file else None, job.cadence
        if coded and stored and (coded.pattern, coded.every) != (stored.pattern, stored.every):
            yield f"{job.name} is judged by its schedule in Redis, {stored}; {job.file} says {coded}."


def expected_jobs(deployment: Deployment) -> Iterator[Expected]:
    """Jobs that ran, or that the code defines, and have no schedule."""
    current, files = deployment.current, deployment.files
    known = {name for context in current for name in context.job_schedules}
    for context in current:
        for member, runs in context.ticks.runs.items():
            name = context.schedule_name(member)
            is_deleted = deployment.is_not_in_code(name) or was_deleted(runs, files.get(name))
            last = context.ticks.last_tick_options(member)
            if last and last.limit and (last.count or 0) >= last.limit:
                known.add(name)  # It had no run left.
            if member.startswith(MEMBER_PREFIX + JOB_PREFIX) and name not in known and not is_deleted:
                known.add(name)
                if runs and runs[0].finished < context.now and not context.ticks.queued.get(member):
                    yield vanished(context, member, runs[0], files.get(name))
    if current or not deployment.is_narrowed:
        queue = current[0].queue.name.base if current else None
        for name, file in {file.name: file for file in deployment.app.jobs}.items() if deployment.app else ():
            if name not in known:
                key = f"{queue}{MEMBER_PREFIX}{JOB_PREFIX}{name}" if queue else name
                schedule = Schedule(key=key, name=name, queue=queue, cadence=file.cadence, file=file.path)
                yield Expected(schedule=schedule, known_from="source")


def was_deleted(runs: list[Run], file: JobFile | None) -> bool:
    return file is None and bool(runs) and NOT_FOUND.search(runs[0].reason or "") is not None


def vanished(context: MedusaContext, member: str, last: Run, file: JobFile | None) -> Expected:
    cadence = context.cadence_of(member)
    following = cadence.next_after(from_ms(due_time_in(last.id))) if cadence else None
    return Expected(
        schedule=schedule_of(context, member, next_due=following, file=file.path if file else None),
        known_from="source" if file else "kept ticks",
        certainty="sure" if file or context.now - last.finished <= to_ms(OLD_NEWS) else "likely",
        since=from_ms(last.finished),
    )
