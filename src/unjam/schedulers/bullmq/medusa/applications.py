"""Tells apart the Medusa applications of one Redis, and which of them the given code belongs to."""

from collections.abc import Sequence

from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.schedulers.bullmq.medusa.app_source import AppSource
from unjam.schedulers.bullmq.medusa.context import WORKFLOW_QUEUE, MedusaContext
from unjam.schedulers.bullmq.medusa.deployment import Deployment
from unjam.schedulers.bullmq.snapshot import StoreSnapshot

Queues = list[MedusaContext]


def deployments(
    store: StoreSnapshot, contexts: Sequence[MedusaContext], code: AppSource | None, *, is_narrowed: bool
) -> list[Deployment]:
    applications = by_application(contexts)
    fitting = best_fits(applications, code) if code else []
    found = []
    for queues in applications:
        is_its_code = len(fitting) == 1 and fitting[0] is queues
        doubt = None
        if len(fitting) > 1 and any(queues is each for each in fitting):
            names = listed([str(each[-1].queue.name) for each in fitting])
            doubt = f"Medusa's jobs: --app-dir fits {names} equally well. Choose one with --queue or --prefix."
        found.append(Deployment(store, queues, code if is_its_code else None, is_narrowed, doubt))
        for context in queues:
            context.files = found[-1].files
    return [*found, Deployment(store, [], code, is_narrowed)] if code and not fitting else found


def by_application(contexts: Sequence[MedusaContext]) -> list[Queues]:
    """A queue of jobs is named after its queue of workflows, unless one of the two was renamed."""
    groups = grouped(contexts, lambda each: (each.queue.name.prefix, each.queue.name.name.removesuffix("-jobs")))
    for (prefix, name), queues in list(groups.items()):
        is_bare = all(each.queue.name.name == WORKFLOW_QUEUE and not each.job_names for each in queues)
        if is_bare and (renamed := next((key for key in groups if key[0] == prefix and key[1] != name), None)):
            groups[renamed][:0] = groups.pop((prefix, name))
    return list(groups.values())


def best_fits(applications: list[Queues], code: AppSource) -> list[Queues]:
    """By the queue that its configuration names, and then by the jobs that they have in common."""

    def fit(queues: Queues) -> int:
        return len(code.files.keys() & {name for context in queues for name in context.job_names})

    def may_be_it(queues: Queues) -> bool:
        return code.job_queue is None or any(context.queue.name.name == code.job_queue for context in queues)

    # Before 2.6.1 there is no queue of jobs, and before 2.11.1 the option may be in the wrong place to count.
    candidates = [queues for queues in applications if may_be_it(queues)] or [q for q in applications if fit(q)]
    best = max(map(fit, candidates), default=0)
    return [queues for queues in candidates if fit(queues) == best]
