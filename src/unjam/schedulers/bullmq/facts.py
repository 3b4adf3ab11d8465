"""A store's snapshot as facts for the core."""

from collections.abc import Iterator
from dataclasses import dataclass

from unjam.base.clock import MILLISECOND, from_ms
from unjam.base.text import counted
from unjam.model.facts import ActiveRun, DueWork, Durations, Facts, Gap, Queue
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.due import due_jobs, total_due
from unjam.schedulers.bullmq.failure_groups import failure_groups
from unjam.schedulers.bullmq.medusa.app_source import AppSource
from unjam.schedulers.bullmq.medusa.context import MedusaContext, holds_medusa_jobs
from unjam.schedulers.bullmq.medusa.deployment import Deployment
from unjam.schedulers.bullmq.medusa.facts import with_medusa
from unjam.schedulers.bullmq.schedule_facts import schedules_of
from unjam.schedulers.bullmq.snapshot import StoreSnapshot
from unjam.settings.source import Source


@dataclass(frozen=True)
class Application:
    """What BullMQ's own rules go by."""

    store: StoreSnapshot
    code: AppSource | None = None  # A Medusa application's jobs.

    def contexts(self, source: Source) -> list[QueueContext]:
        files, server = {file.name: file for file in self.code.jobs} if self.code else {}, self.store.server
        return [
            MedusaContext(queue, server, source, files)
            if holds_medusa_jobs(queue)
            else QueueContext(queue, server, source)
            for queue in self.store.queues
        ]

    def deployment(self, contexts: list[QueueContext], source: Source) -> Deployment | None:
        medusa = [context for context in contexts if isinstance(context, MedusaContext)]
        is_narrowed = bool(source.queues or source.prefixes) or self.store.is_partial
        return Deployment(self.store, medusa, self.code, is_narrowed) if medusa or self.code else None


def facts_of(application: Application, source: Source) -> Facts[Application]:
    store, contexts = application.store, application.contexts(source)
    facts = Facts(
        now=from_ms(store.now),
        checked=[counted(len(contexts), "BullMQ queue")],
        schedules=[schedule for context in contexts for schedule in schedules_of(context)],
        runs=[run for context in contexts for run in runs_of(context)],
        queues=[queue_of(context) for context in contexts],
        failures=[group.facts for context in contexts for group in failure_groups(context)],
        memory=store.server.memory,
        not_checked=[Gap(sentence, hides_schedules=store.is_partial) for sentence in store.not_checked],
        extra=application,
    )
    deployment = application.deployment(contexts, source)
    return with_medusa(facts, deployment) if deployment else facts


def runs_of(context: QueueContext) -> Iterator[ActiveRun]:
    queue = context.queue
    for record, is_locked, has_progress in queue.running:
        count, longest = queue.durations.get(record.schedule or record.name, (0, 0))
        yield ActiveRun(
            id=record.id,
            job=context.name_of(record),
            schedule=context.key_of(record.schedule),
            queue=queue.name.base,
            started=from_ms(record.started or (None if is_locked else record.created) or queue.now),
            owner="alive" if is_locked else "dead",
            last_progress=moment(queue.events.progress.get(record.id)),
            progress_seen_since=moment(queue.events.oldest) if has_progress else None,
            durations=Durations(count, longest * MILLISECOND) if count else None,
            usual_limit=context.tick_limit if record.schedule else None,
        )


def queue_of(context: QueueContext) -> Queue:
    queue = context.queue
    due = [
        DueWork(
            id=job.record.id,
            job=context.name_of(job.record),
            schedule=context.key_of(job.record.member),
            since=from_ms(since),
        )
        for job, since in due_jobs(context)
    ]
    is_capped = queue.concurrency is not None and queue.concurrency <= 0
    check_in = None if queue.workers == [] else queue.stalled_check_in
    return Queue(
        key=queue.name.base,
        name=queue.name.name,
        seen_at=from_ms(queue.now),
        due=due,
        unread=max(0, total_due(queue) - len(due)),
        has_no_worker=lacks_worker(context),
        hold="paused" if queue.is_paused else "capped" if is_capped else "limited" if queue.limited_for else None,
        held_since=moment(queue.events.paused_at) if queue.is_paused else None,
        held_until=from_ms(queue.now + queue.limited_for) if queue.limited_for else None,
        last_moved=moment(queue.last_moved or None),
        is_full=queue.concurrency is not None and len(queue.running) >= queue.concurrency,
        recovery_in=None if check_in is None else check_in * MILLISECOND,
    )


def lacks_worker(context: QueueContext) -> bool:
    queue = context.queue
    if queue.workers != [] or any(run.is_locked for run in queue.running):
        return False
    # Workers on a cluster, and those that may not name themselves, are unlisted. Their stalled check gives them away,
    # but it outlives a worker too, so it counts only where there is another reason for the silence.
    return queue.stalled_check_in is None or not (context.server.is_cluster or queue.limited_for)
