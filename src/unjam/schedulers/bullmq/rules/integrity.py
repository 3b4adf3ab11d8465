"""Lists and hashes that no longer agree."""

from collections.abc import Iterator

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.model.report import MAX_IDS, Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import LIVE_STATES
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.rules import offers
from unjam.schedulers.bullmq.snapshot import Child, Parent

MAX_NAMES = 10
OWN_IDS = "Give the children of each flow ids of their own, or none: a job can have only one parent."
KEEP_CHILDREN = (
    "Remove a flow's jobs only through the library, do not let the store evict them, and do not use one child id in "
    "two flows."
)


def dangling_ids(context: QueueContext) -> Iterator[Finding]:
    dangling, name = context.queue.dangling, context.queue.name
    ids, states = sorted(dangling), sorted({state for states in dangling.values() for state in states})
    if hashes_under := context.queue.hashes_under:
        yield context.finding(
            "split-key-prefix",
            "critical",
            ids=ids,
            summary=f"Jobs of {name.name} run and can never finish: a key prefix splits the queue",
            details=(f"Its lists are under {name.base} and the hashes of their ids under {hashes_under}.",),
            evidence={"lists_under": name.base, "hashes_under": hashes_under},
            next_step="Stop the queue's workers, so that no job runs twice. Do not delete its keys.",
        )
    elif dangling:
        will_run = any(state in LIVE_STATES for state in states)
        effect = "A worker would call the handler with no name and no data." if will_run else "The counts are wrong."
        yield context.finding(
            "dangling-reference",
            "warning",
            ids=ids,
            summary=f"{name} lists {counted(len(ids), 'id whose job is', 'ids whose jobs are')} gone",
            details=(f"No hash is left for {listed(ids)} in {listed(states)}. {effect}",),
            evidence={"states": states},
            repair=offers.remove_ids(context),
        )


def stranded_jobs(context: QueueContext) -> Iterator[Finding]:
    replaced = {tick.id for ticks in context.ticks.values() for tick in ticks.replaced}
    jobs = [(job, bool(states)) for job, states in context.queue.stranded.values() if job and job.id not in replaced]
    jobs = [(job, in_paused) for job, in_paused in jobs if context.now - last_touched(job) > context.grace(job.name)]
    jobs.sort(key=lambda entry: (entry[0].created, entry[0].id))
    is_merged = len({context.name_of(job) for job, _ in jobs}) > MAX_NAMES
    groups = grouped(jobs, lambda entry: (None if is_merged else context.name_of(entry[0]), entry[1]))
    for (name, in_paused), entries in groups.items():
        records = [record for record, _ in entries]
        begun = sum(record.started is not None for record in records)
        subject = counted(len(records), "job") + (f" of {name}" if name else "")
        yield context.finding(
            "stranded-job",
            "critical",
            job=name,
            scope="paused" if in_paused else "",
            ids=[record.id for record in records],
            since=records[0].created,
            summary=f"{subject} will never run, the oldest added {context.age(records[0].created or 0)} ago",
            details=(
                "They are in the paused list of a queue that is not paused, which no worker reads."
                if in_paused
                else "The hashes are there, and no list or set of the queue refers to them.",
            ),
            evidence={"in_paused_list": in_paused, "started_before": begun},
            repair=offers.requeue_stranded(context, records, name, in_paused=in_paused),
        )


def last_touched(record: Record) -> int:
    return max(record.created or 0, record.started or 0)


def stuck_parents(context: QueueContext) -> Iterator[Finding]:
    """Finds parents that will never run. Only the success of its last child releases a parent."""
    parents = [parent for parent in context.queue.parents if context.now - stuck_since(parent) > context.grace()]
    parents.sort(key=stuck_since)
    is_merged = len({parent.record.name for parent in parents}) > MAX_NAMES
    for name, of_job in grouped(parents, lambda parent: None if is_merged else parent.record.name).items():
        oldest = of_job[0]
        fates = [f"{child.key}, which {fate_of(child)}" for child in oldest.children]
        step, lasting_fix = advice_for(oldest.children)
        yield context.finding(
            "parent-never-ready",
            "critical",
            job=name,
            ids=[parent.record.id for parent in of_job],
            since=stuck_since(oldest),
            summary=f"{name or 'A flow'} has waited {context.age(stuck_since(oldest))} for a child that cannot finish"
            + (f" ({len(of_job):,} parents)" if len(of_job) > 1 else ""),
            details=(f"Job {oldest.record.id} waits for {listed(fates, 2) or 'children, and has none left'}.",),
            evidence={"children": [child.key for child in oldest.children[:MAX_IDS]]},
            next_step=step,
            lasting_fix=lasting_fix,
        )


def advice_for(children: tuple[Child, ...]) -> tuple[str, str]:
    """Returns the next step and the lasting fix. For a failed child, the kind's own lasting fix applies."""
    if any(child.other_parent for child in children):
        return "Add the flow again with child ids of its own, and remove this parent.", OWN_IDS
    if not any(child.record for child in children):
        return "Add the flow again, and remove this parent.", KEEP_CHILDREN
    step = "Retry or requeue the child. Do not remove it: the parent would run without its result."
    has_failed = any(child.record and child.record.reason and not child.is_stranded for child in children)
    return step, "" if has_failed else KEEP_CHILDREN


def stuck_since(parent: Parent) -> int:
    ends = ((child.record.finished or 0) if child.record else 0 for child in parent.children)
    return max(parent.since, min(ends, default=0))


def fate_of(child: Child) -> str:
    if child.record is None:
        return "is gone"
    if child.other_parent:
        return f"belongs to another flow that added the same id, and releases only {child.other_parent}"
    if child.is_stranded:
        return "is stranded"
    return f"failed ({child.record.reason})" if child.record.reason else "has finished without releasing it"
