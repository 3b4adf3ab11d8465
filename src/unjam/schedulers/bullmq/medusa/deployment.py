"""One Medusa application, and its release, from the traces that each generation leaves."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.medusa.app_source import AppSource, JobFile
from unjam.schedulers.bullmq.medusa.context import JOB_QUEUE, WORKFLOW_QUEUE, MedusaContext
from unjam.schedulers.bullmq.snapshot import StoreSnapshot

EVENT_BUS = QueueName("RedisEventBusService", "events-queue")
CLEANER = "workflows-cleaner"


class Generation(Enum):
    SHARED_QUEUE = "2.6.0 or older"
    SPLIT_QUEUES = "2.6.1 to 2.8.4"
    CLEANER = "2.8.5 to 2.21"
    CLEANER_OR_LATER = "2.8.5 or later"
    JOB_SCHEDULERS = "2.23 or later"
    UNKNOWN = "of an unknown release"


@dataclass(frozen=True)
class Deployment:
    store: StoreSnapshot
    contexts: list[MedusaContext]
    app: AppSource | None
    is_narrowed: bool  # Some of its queues may have been left out.
    doubt: str | None = None  # Why the code that was given is not compared with it.

    @cached_property
    def files(self) -> dict[str, JobFile]:
        return self.app.files if self.app else {}

    @cached_property
    def by_key(self) -> dict[str | None, MedusaContext]:
        return {context.queue.name.base: context for context in self.contexts}

    def is_not_in_code(self, job: str | None) -> bool:
        """For certain: a file that could not be read may define any job."""
        return self.app is not None and not self.app.unreadable and job not in self.files

    def exists(self, name: str) -> bool:
        return any(QueueName(context.queue.name.prefix, name) in self.store.names for context in self.contexts)

    @cached_property
    def generation(self) -> Generation:
        # A dashboard writes its own version too, so that counts only where no schedule tells.
        legacy = [schedule.is_legacy for context in self.contexts for schedule in context.job_schedules.values()]
        if not all(legacy) or (not legacy and any(context.queue.version for context in self.contexts)):
            return Generation.JOB_SCHEDULERS
        if self.exists(CLEANER):
            # An emptied Redis keeps neither a schedule nor a version that would tell.
            is_emptied = not legacy and not any(context.queue.has_meta for context in self.contexts)
            return Generation.CLEANER_OR_LATER if is_emptied else Generation.CLEANER
        if self.exists(JOB_QUEUE) or any(self.successor_of(context) for context in self.contexts):
            return Generation.SPLIT_QUEUES
        is_shared = any(
            context.queue.name.name == WORKFLOW_QUEUE and context.queue.schedules for context in self.contexts
        )
        return Generation.SHARED_QUEUE if is_shared else Generation.UNKNOWN

    def successor_of(self, context: MedusaContext) -> QueueName | None:
        """The queue that took over this one's scheduled jobs in 2.6.1, unless that upgrade was rolled back."""
        successor = QueueName(context.queue.name.prefix, f"{context.queue.name.name}-jobs")
        is_rolled_back = self.store.server.workers_of(successor) == [] and bool(self.worker_instances)
        return successor if successor in self.store.names and not is_rolled_back else None

    @property
    def current(self) -> list[MedusaContext]:
        """The queues in which workers register their jobs today."""
        return [context for context in self.contexts if not self.successor_of(context)]

    @property
    def worker_instances(self) -> int | None:
        """Only worker and shared instances consume events. None if connections cannot be seen."""
        workers = self.store.server.workers_of(EVENT_BUS)
        return None if workers is None else len(workers)

    def shares_with_servers(self, context: MedusaContext) -> bool:
        """Whether the queue's ticks date from when server instances consumed them too."""
        return self.generation in (Generation.SHARED_QUEUE, Generation.UNKNOWN) or bool(self.successor_of(context))

    def servers_on(self, context: MedusaContext) -> int:
        """How many consumers of the queue are server instances."""
        if EVENT_BUS not in self.store.names:
            return 0
        return max(0, (context.worker_count or 0) - (self.worker_instances or 0))

    def blind_spots(self) -> list[str]:
        gaps = ["Medusa subscribers: one that throws leaves no failed job."]
        if self.generation in (Generation.SHARED_QUEUE, Generation.SPLIT_QUEUES, Generation.UNKNOWN):
            gaps.append("Errors in Medusa jobs: before 2.7 a handler that throws is recorded as completed.")
        elif self.app is None:
            gaps.append("Deleted Medusa jobs: from 2.11.1 one looks healthy until due, and then its schedule vanishes.")
        if self.doubt:
            gaps.append(self.doubt)
        elif self.app is None and self.contexts and not any(context.job_schedules for context in self.contexts):
            gaps.append("Medusa has no scheduled job at all: give --app-dir to tell whether it should have.")
        elif self.app is None:
            gaps.append("Medusa jobs that were never registered: give --app-dir to compare Redis with src/jobs.")
        elif self.app.unreadable:
            gaps += [*self.app.unreadable, "Leftover schedules: the name of some job could not be read from its file."]
        return gaps
