"""A store's snapshot as facts for the core."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce

from unjam.base.clock import MILLISECOND, from_ms
from unjam.base.text import counted
from unjam.model.facts import ActiveRun, DueWork, Durations, Facts, Flow, Queue
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.due import due_jobs, total_due
from unjam.schedulers.bullmq.failure_groups import failure_groups
from unjam.schedulers.bullmq.medusa.app_source import AppSource
from unjam.schedulers.bullmq.medusa.applications import deployments
from unjam.schedulers.bullmq.medusa.context import MedusaContext, holds_medusa_jobs
from unjam.schedulers.bullmq.medusa.deployment import Deployment
from unjam.schedulers.bullmq.medusa.facts import with_medusa
from unjam.schedulers.bullmq.schedule_facts import schedules_of
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, StoreSnapshot
from unjam.settings.source import Source

SHORTEST_FLOW = timedelta(seconds=5)
PARKING = re.compile(
    r"dlq|dlx|dead(?!line)|(?<![a-z])park|poison|quarantin|undeliver|reject|graveyard|(?<![a-z])(?:fail(?:ed|ures?)|errors?|dl)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Application:
    """What BullMQ's own rules go by."""

    store: StoreSnapshot
    code: AppSource | None = None  # A Medusa application's jobs.

    def contexts(self, source: Source, layout: type[QueueContext] = QueueContext) -> list[QueueContext]:
        def context_of(queue: QueueSnapshot) -> QueueContext:
            is_medusa = layout is QueueContext and holds_medusa_jobs(queue)
            return (MedusaContext if is_medusa else layout)(queue, self.store.server, source)

        return list(map(context_of, self.store.queues))

    def deployments(self, contexts: Iterable[QueueContext], source: Source) -> list[Deployment]:
        """Also gives each Medusa queue the files of its jobs."""
        medusa = [context for context in contexts if isinstance(context, MedusaContext)]
        is_narrowed = bool(source.queues or source.prefixes) or self.store.is_partial
        return deployments(self.store, medusa, self.code, is_narrowed=is_narrowed)


def facts_of(application: Application, source: Source, layout: type[QueueContext] = QueueContext) -> Facts[Application]:
    store, contexts = application.store, application.contexts(source, layout)
    medusas = application.deployments(contexts, source)
    facts = Facts(
        now=from_ms(store.now),
        checked=[counted(len(contexts), f"{layout.library} queue")],
        schedules=[schedule for context in contexts for schedule in schedules_of(context)],
        runs=[run for context in contexts for run in runs_of(context)],
        queues=[queue_of(context) for context in contexts],
        failures=[group.facts for context in contexts for group in failure_groups(context)],
        memory=store.server.memory,
        write_refusal=store.server.write_refusal,
        not_checked=store.gaps,
        extra=application,
    )
    return reduce(with_medusa, medusas, facts)


def runs_of(context: QueueContext) -> Iterator[ActiveRun]:
    queue = context.queue
    for record, is_locked, has_progress, _ in queue.running:
        count, longest = queue.durations.get(record.schedule or record.name, (0, 0))
        yield ActiveRun(
            id=record.id,
            job=context.name_of(record),
            schedule=context.key_of(record.schedule),
            queue=queue.name.base,
            started=from_ms(record.started or (None if is_locked else record.created) or queue.now),
            due=moment(min(record.planned, record.started or record.planned)) if record.planned else None,
            is_retry=context.ticks.is_started_again(record),
            owner="alive" if is_locked else "dead",
            last_progress=moment(queue.events.progress.get(record.id)),
            progress_seen_since=moment(queue.events.oldest) if has_progress else None,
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
            schedule=context.key_of(job.record.member),
            since=from_ms(since),
            may_be_overtaken=job.state == "prioritized" or (job.state == "wait" and has_lifo),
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
        newest_taken=moment(newest_taken(context)),
        flow=flow_of(context),
        was_never_worked=is_for_parking(context),
        failure_streak=queue.events.failure_streak,
        failing_since=moment(queue.events.failing_since),
        recovery_in=None if check_in is None else check_in * MILLISECOND,
    )


def newest_taken(context: QueueContext) -> int | None:
    queue = context.queue
    is_moving = context.now - queue.last_moved <= context.grace()
    running = (run.record.planned or 0 for run in queue.running if not run.record.is_started_again)
    return (max(queue.events.newest_taken or 0, *running, 0) or None) if is_moving else None


def flow_of(context: QueueContext) -> Flow | None:
    events, deadline = context.queue.events, context.source.deadline_for(None, context.queue.name.name)
    span = min((context.now - (events.oldest or context.now)) * MILLISECOND, deadline)
    return Flow(events.arrived, events.left, span) if span >= min(SHORTEST_FLOW, deadline / 2) else None


def is_for_parking(context: QueueContext) -> bool:
    """Its name says that jobs are put aside in it, and nothing has ever been started there."""
    queue = context.queue
    return not queue.has_been_worked and PARKING.search(queue.name.name) is not None


def lacks_worker(context: QueueContext) -> bool:
    queue = context.queue
    if queue.workers != [] or any(run.is_locked for run in queue.running):
        return False
    # Workers on a cluster, and those that may not name themselves, are unlisted. Their stalled check gives them away,
    # but it outlives a worker too, so it counts only where there is another reason for the silence.
    return queue.stalled_check_in is None or not (context.server.is_cluster or queue.limited_for)
