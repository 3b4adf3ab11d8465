"""Tells apart the Medusa applications of one Redis, and finds the release of each from the keys that it writes."""

from enum import Enum
from functools import cached_property

from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.schedulers.bullmq.failures import kind_of_failure
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.medusa.app_source import AppSource
from unjam.schedulers.bullmq.medusa.context import JOB_QUEUE, WORKFLOW_QUEUE, MedusaContext
from unjam.schedulers.bullmq.snapshot import StoreSnapshot

EVENT_BUS = QueueName("RedisEventBusService", "events-queue")
CLEANER = "workflows-cleaner"
Queues = list[MedusaContext]


class Generation(Enum):
    SHARED_QUEUE = "2.6.0 or older"
    SPLIT_QUEUES = "2.6.1 to 2.8.4"
    CLEANER = "2.8.5 to 2.21"
    CLEANER_OR_LATER = "2.8.5 or later"
    JOB_SCHEDULERS = "2.23 or later"
    UNKNOWN = "of an unknown release"


class Deployment:
    """One Medusa application, with its queues and, if it was given, its code."""

    def __init__(self, store: StoreSnapshot, contexts: Queues, app: AppSource | None, *, is_narrowed: bool) -> None:
        self.store, self.contexts, self.app = store, contexts, app
        self.is_narrowed = is_narrowed  # Some of its queues may have been left out.
        self.doubt = ""  # Why the code that was given is not compared with it.
        self.files = app.files if app else {}
        self.by_key: dict[str | None, MedusaContext] = {context.queue.name.base: context for context in contexts}
        for context in contexts:
            context.files = self.files

    def is_not_in_code(self, job: str | None) -> bool:
        """Whether the code surely lacks a job. A file that could not be read may define any."""
        return self.app is not None and not self.app.unreadable and job not in self.files

    def exists(self, name: str) -> bool:
        return any(QueueName(context.queue.name.prefix, name) in self.store.names for context in self.contexts)

    @cached_property
    def generation(self) -> Generation:
        # A dashboard writes its own version too, so that counts only where no schedule tells.
        legacy = [each.schedule.is_legacy for context in self.contexts for each in context.job_schedules.values()]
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

    @cached_property
    def may_hide_errors(self) -> bool:
        """Whether it may be older than 2.7, where a handler that throws is recorded as completed.

        Releases from 2.6.1 to 2.8.4 write the same keys. Only a kept run with a handler's error tells them apart.
        """
        if self.generation not in (Generation.SPLIT_QUEUES, Generation.UNKNOWN):
            return self.generation is Generation.SHARED_QUEUE
        runs = (run for context in self.current for of_job in context.queue.runs.values() for run in of_job)
        return not any(run.repeat and run.reason and kind_of_failure(run.reason) == "exhausted-retries" for run in runs)

    def successor_of(self, context: MedusaContext) -> QueueName | None:
        """Returns the queue that took over this one's scheduled jobs in 2.6.1, unless that upgrade was rolled back."""
        successor = QueueName(context.queue.name.prefix, f"{context.queue.name.name}-jobs")
        is_rolled_back = self.store.server.workers_of(successor) == [] and bool(self.worker_instances)
        return successor if successor in self.store.names and not is_rolled_back else None

    @property
    def current(self) -> list[MedusaContext]:
        """The queues in which workers register their jobs today."""
        return [context for context in self.contexts if not self.successor_of(context)]

    @property
    def worker_instances(self) -> int | None:
        """How many instances run jobs, or None if connections cannot be seen. Only those consume events."""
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
        if self.may_hide_errors:
            gaps.append("Errors in Medusa jobs: before 2.7 a handler that throws is recorded as completed.")
        elif self.app is None:
            gaps.append(
                "Deleted Medusa jobs: from 2.11.1 one looks healthy until due, and then its schedule disappears."
            )
        if self.doubt:
            gaps.append(self.doubt)
        elif self.app is None and self.contexts and not any(context.job_schedules for context in self.contexts):
            gaps.append("Medusa has no scheduled job at all: give --app-dir to tell whether it should have.")
        elif self.app is None:
            gaps.append("Medusa jobs that were never registered: give --app-dir to compare Redis with src/jobs.")
        elif self.app.unreadable:
            gaps += [*self.app.unreadable, "Leftover schedules: the name of some job could not be read from its file."]
        return gaps


def deployments(
    store: StoreSnapshot, contexts: Queues, code: AppSource | None, *, is_narrowed: bool
) -> list[Deployment]:
    """Groups Medusa's queues by application. The code goes to the one that it fits best, or stands alone."""
    applications = by_application(contexts)
    fitting = best_fits(applications, code) if code else []
    found = []
    for queues in [*applications, []] if code and not fitting else applications:
        is_its_code = fitting == [queues] or not queues
        found.append(Deployment(store, queues, code if is_its_code else None, is_narrowed=is_narrowed))
        if len(fitting) > 1 and queues in fitting:
            names = listed([str(each[-1].queue.name) for each in fitting])
            found[
                -1
            ].doubt = f"Medusa's jobs: --app-dir fits {names} equally well. Choose one with --queue or --prefix."
    return found


def by_application(contexts: Queues) -> list[Queues]:
    """Pairs each queue of jobs with its queue of workflows, after which it is named unless one was renamed."""
    groups = grouped(contexts, lambda each: (each.queue.name.prefix, each.queue.name.name.removesuffix("-jobs")))
    for (prefix, name), queues in list(groups.items()):
        is_bare = all(each.queue.name.name == WORKFLOW_QUEUE and not each.job_names for each in queues)
        if is_bare and (renamed := next((key for key in groups if key[0] == prefix and key[1] != name), None)):
            groups[renamed][:0] = groups.pop((prefix, name))
    return list(groups.values())


def best_fits(applications: list[Queues], code: AppSource) -> list[Queues]:
    """Returns the applications that the code fits best: by its configured queue, then by the jobs in common."""

    def fit(queues: Queues) -> int:
        return len(code.files.keys() & {name for context in queues for name in context.job_names})

    def may_be_it(queues: Queues) -> bool:
        return code.job_queue is None or any(context.queue.name.name == code.job_queue for context in queues)

    # Before 2.6.1 there is no queue of jobs, and before 2.11.1 the option may be in the wrong place to count.
    candidates = [queues for queues in applications if may_be_it(queues)] or [q for q in applications if fit(q)]
    best = max(map(fit, candidates), default=0)
    return [queues for queues in candidates if fit(queues) == best]
