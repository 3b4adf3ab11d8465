"""What Medusa adds to BullMQ's facts."""

from collections.abc import Iterator

from msgspec.structs import replace

from unjam.base.clock import from_ms, to_ms
from unjam.model.facts import Expected, Extra, Facts, Gap, RunHistory, Schedule, Stop
from unjam.model.report import OLD_FAILURE_AGE
from unjam.schedulers.bullmq.classifier import NOT_FOUND
from unjam.schedulers.bullmq.keys import QueueName, due_time_in
from unjam.schedulers.bullmq.medusa.app_source import JobFile
from unjam.schedulers.bullmq.medusa.context import JOB_MEMBER, MedusaContext
from unjam.schedulers.bullmq.medusa.deployment import CLEANER, Deployment
from unjam.schedulers.bullmq.schedule_facts import schedule_of
from unjam.schedulers.bullmq.snapshot import Run

HIDDEN_ERRORS = (
    "Upgrade to Medusa 2.8.5 or later, or have the job check in. Before 2.7 a job that throws is recorded as "
    "completed, and up to 2.8.4 Redis does not show the release."
)


def with_medusa(facts: Facts[Extra], deployment: Deployment) -> Facts[Extra]:
    schedules = [as_medusa_job(schedule, deployment) for schedule in facts.schedules]
    stops = dict(nothing_registered(deployment))
    gaps = [*deployment.blind_spots(), *changed_in_code(schedules, deployment)]
    return replace(
        facts,
        checked=[*facts.checked, f"Medusa {deployment.generation.value}"] if deployment.contexts else facts.checked,
        schedules=schedules,
        queues=[replace(queue, stop=stops[queue.key]) if queue.key in stops else queue for queue in facts.queues],
        expected=[*facts.expected, *expected_jobs(deployment)],
        not_checked=[*facts.not_checked, *map(Gap, gaps)],
    )


def as_medusa_job(schedule: Schedule, deployment: Deployment) -> Schedule:
    if not (context := deployment.by_key.get(schedule.queue)):
        return schedule
    if deployment.successor_of(context):
        # Its ticks complete without running anything, and it is meant to disappear.
        history = RunHistory(runs=tuple(schedule.history.failures))
        return replace(schedule, stop=Stop(state="ended"), history=history, is_permanent=False, can_run_now=False)
    if deployment.may_hide_errors and not context.source.accepts_start(schedule.name, context.queue.name.name):
        schedule = replace(schedule, doubt=schedule.doubt or HIDDEN_ERRORS)
    file = deployment.files.get(schedule.name)
    return replace(schedule, file=file.path) if file else schedule


def nothing_registered(deployment: Deployment) -> Iterator[tuple[str, Stop]]:
    """Finds an emptied Redis, or a worker that never started. With no schedule, nothing would ever be late."""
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
    for job in (job for job in schedules if job.file and job.queue in deployment.by_key):
        coded, stored = deployment.files[job.name].cadence, job.cadence
        if coded and stored and (coded.pattern, coded.every) != (stored.pattern, stored.every):
            yield f"{job.name} is judged by its schedule in Redis, {stored}; {job.file} says {coded}."


def expected_jobs(deployment: Deployment) -> Iterator[Expected]:
    """Yields the jobs that ran, or that the code defines, and have no schedule."""
    current, files = deployment.current, deployment.files
    known = {name for context in current for name in context.job_schedules}
    for context in current:
        for ticks in [ticks for ticks in context.ticks.values() if ticks.runs and ticks.member.startswith(JOB_MEMBER)]:
            name, last, repeat = context.schedule_name(ticks.member), ticks.runs[0], ticks.last_options
            is_deleted = deployment.is_not_in_code(name) or (name not in files and NOT_FOUND.search(last.reason or ""))
            has_ended = repeat and repeat.limit and (repeat.count or 0) >= repeat.limit
            if not (name in known or is_deleted or has_ended or ticks.queued) and last.finished < context.now:
                yield vanished(context, ticks.member, last, files.get(name))
            known.add(name)
    if deployment.app and (current or not deployment.is_narrowed):
        queue = current[0].queue.name.base if current else None
        for name, file in {file.name: file for file in deployment.app.jobs if file.name not in known}.items():
            key = f"{queue}{JOB_MEMBER}{name}" if queue else name
            schedule = Schedule(key=key, name=name, queue=queue, cadence=file.cadence, file=file.path)
            yield Expected(schedule=schedule, known_from="source")


def vanished(context: MedusaContext, member: str, last: Run, file: JobFile | None) -> Expected:
    cadence = context.cadence_of(member)
    following = cadence.next_after(from_ms(due_time_in(last.id))) if cadence else None
    return Expected(
        schedule=schedule_of(context, member, next_due=following, file=file.path if file else None),
        known_from="source" if file else "kept ticks",
        certainty="sure" if file or context.now - last.finished <= to_ms(OLD_FAILURE_AGE) else "likely",
        since=from_ms(last.finished),
    )
