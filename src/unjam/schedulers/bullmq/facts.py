"""A store's snapshot as facts for the core."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from unjam.base.clock import MILLISECOND, from_ms
from unjam.base.text import counted
from unjam.model.facts import ActiveRun, DueWork, Durations, Facts, Flow, Queue, Stop
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.failure_groups import failure_groups
from unjam.schedulers.bullmq.medusa.app_source import AppSource
from unjam.schedulers.bullmq.medusa.context import MedusaContext, holds_medusa_jobs
from unjam.schedulers.bullmq.medusa.deployment import Deployment, deployments
from unjam.schedulers.bullmq.medusa.facts import with_medusa
from unjam.schedulers.bullmq.schedule_facts import schedules_of
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot, StoreSnapshot
from unjam.settings.source import Source


@dataclass(frozen=True)
class Application:
    """The input of BullMQ's own rules."""

    store: StoreSnapshot
    code: AppSource | None = None  # A Medusa application's jobs.

    def contexts(self, source: Source, layout: type[QueueContext]) -> tuple[list[QueueContext], list[Deployment]]:
        """Returns a context for each queue, and the Medusa applications that some of them belong to."""
        contexts = []
        for queue in self.store.queues:
            is_medusa = layout is QueueContext and holds_medusa_jobs(queue)
            contexts.append((MedusaContext if is_medusa else layout)(queue, self.store.server, source))
        medusa = [context for context in contexts if isinstance(context, MedusaContext)]
        is_narrowed = bool(source.queues or source.prefixes) or self.store.is_partial
        return contexts, deployments(self.store, medusa, self.code, is_narrowed=is_narrowed)


def facts_of(application: Application, source: Source, layout: type[QueueContext] = QueueContext) -> Facts[Application]:
    store, (contexts, medusas) = application.store, application.contexts(source, layout)
    facts = Facts(
        now=from_ms(store.now),
        checked=[counted(len(contexts), f"{layout.library} queue")],
        schedules=[schedule for context in contexts for schedule in schedules_of(context)],
        runs=[run for context in contexts for run in runs_of(context)],
        queues=[queue_of(context) for context in contexts],
        failures=[group for context in contexts for group in failure_groups(context)],
        not_checked=store.gaps,
        extra=application,
    )
    return reduce(with_medusa, medusas, facts)


def runs_of(context: QueueContext) -> Iterator[ActiveRun]:
    queue = context.queue
    check_in = None if queue.workers == [] else queue.stalled_check_in
    for record, is_locked, has_progress, _ in queue.running:
        count, longest = queue.durations.get(record.schedule or record.name, (0, 0))
        watched = queue.events.progress_watched.get(record.id)
        seen_since = queue.events.oldest if watched is None else queue.now - watched
        yield ActiveRun(
            id=record.id,
            job=context.name_of(record),
            schedule=context.key_of(record.schedule),
            queue=queue.name.base,
            started=from_ms(record.started or (None if is_locked else record.created) or queue.now),
            due=moment(min(record.planned, record.started or record.planned)) if record.planned else None,
            is_retry=context.ticks[record.member or ""].is_started_again(record),
            owner="alive" if is_locked else "dead",
            holds="queue" if queue.is_full else "slot",
            recovery_in=None if check_in is None else check_in * MILLISECOND,
            last_progress=moment(queue.events.progress.get(record.id)),
            progress_seen_since=moment(seen_since) if has_progress else None,
            durations=Durations(count, longest * MILLISECOND) if count else None,
            usual_limit=context.tick_limit if record.schedule else None,
        )


def queue_of(context: QueueContext) -> Queue:
    queue = context.queue
    has_lifo = any(record.is_lifo for record in queue.live_records)
    due = [
        DueWork(
            id=job.record.id,
            job=context.name_of(job.record),
            schedule=schedule_owing(job, context),
            since=from_ms(since),
            may_be_overtaken=job.state == "prioritized" or (job.state == "wait" and has_lifo),
        )
        for job, since in context.due_jobs()
    ]
    events, running = queue.events, (run.record for run in queue.running)
    taken = max([events.newest_taken or 0, *(job.planned or 0 for job in running if not job.is_started_again)])
    span = (queue.now - max(events.oldest or queue.now, events.counted_since)) * MILLISECOND
    ready = queue.counts["wait"] + queue.counts["prioritized"] + (queue.counts["paused"] if queue.is_paused else 0)
    return Queue(
        key=queue.name.base,
        name=queue.name.name,
        seen_at=from_ms(queue.now),
        due=due,
        unread=max(0, ready + queue.overdue_delayed - len(due)),
        front=moment(taken or None),
        stop=hold_of(queue),
        has_no_worker=lacks_worker(context),
        last_moved=moment(queue.last_moved or None),
        flow=Flow(events.arrived, events.left, span),
    )


def schedule_owing(job: Queued, context: QueueContext) -> str | None:
    """Returns the key of the schedule that is late while this job waits."""
    member = job.record.member
    return None if member and context.ticks[member].is_redundant(job) else context.key_of(member)


def hold_of(queue: QueueSnapshot) -> Stop | None:
    if queue.is_paused:
        return Stop(state="paused", kind="queue-paused", since=moment(queue.events.paused_at))
    if queue.concurrency is not None and queue.concurrency <= 0:
        return Stop(state="paused", kind="concurrency-zero")
    until = from_ms(queue.now + queue.limited_for)
    return Stop(state="paused", kind="rate-limited-too-long", until=until) if queue.limited_for else None


def lacks_worker(context: QueueContext) -> bool:
    queue = context.queue
    if queue.workers != [] or any(run.is_locked for run in queue.running):
        return False
    # Workers on a cluster, and those that may not name themselves, are unlisted. Their stalled check shows them,
    # but it outlives a worker too, so it counts only where there is another reason for the silence.
    return queue.stalled_check_in is None or not (context.server.is_cluster or queue.limited_for)
