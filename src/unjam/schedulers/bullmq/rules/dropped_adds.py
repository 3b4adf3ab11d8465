"""Adds that are dropped, because of a finished job's id or a deduplication key that outlived its job."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from unjam.base.clock import to_ms
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.model.report import MAX_IDS, OLD_FAILURE_AGE, SEVERITIES, Finding, Severity
from unjam.schedulers.bullmq.context import QueueContext, moment, span
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.rules import offers
from unjam.schedulers.bullmq.snapshot import Drops, StaleKey

PROOF = 3  # Fewer drops may be a late redelivery.


class Block(Struct, frozen=True):
    """A finished job whose id makes later adds be dropped."""

    record: Record
    finished: int
    has_failed: bool
    drops: Drops
    retention: int | None
    is_persistent: bool  # Enough drops, over enough time, for a producer on a timer.
    is_redelivery: bool  # Each piece of work has an id of its own, and the others run.
    is_safe_to_free: bool
    severity: Severity


def block_of(context: QueueContext, record: Record, *, has_failed: bool) -> Block | None:
    drops = context.queue.events.duplicates[record.id]
    finished, grace = record.finished or 0, context.grace(record.name)
    retention = record.kept_if_failed if has_failed else record.kept_if_completed
    is_expired = retention is not None and context.now - finished > retention
    # A flood of drops can push everything older out of the event log.
    first = finished if (context.queue.events.oldest or 0) > finished + grace else drops.first
    is_persistent = drops.count >= PROOF and drops.last - first > grace and drops.last > finished
    if not is_persistent and not (retention is not None and drops.last > finished + retention + grace):
        return None

    severity: Severity = "critical" if is_persistent and (is_expired or has_failed) else "warning"
    has_stopped = context.now - drops.last > max(to_ms(OLD_FAILURE_AGE), 2 * (drops.last - finished) // drops.count)
    is_trimmed_on_time = retention is not None and not is_expired and drops.earlier_runs > 0 and not has_failed
    is_redelivery = not has_failed and not is_expired and other_ids_run(context, record)
    if has_stopped or is_trimmed_on_time or is_redelivery:
        severity = "info"
    is_safe = severity == "critical" and is_expired and not drops.is_inferred
    return Block(record, finished, has_failed, drops, retention, is_persistent, is_redelivery, is_safe, severity)


def other_ids_run(context: QueueContext, record: Record) -> bool:
    """Whether jobs of its name have completed since, under chosen ids that drop nothing."""
    completed, duplicates = context.queue.completed_ids.get(record.name, {}), context.queue.events.duplicates
    later = (job_id for job_id, at in completed.items() if at > (record.finished or 0) and job_id not in duplicates)
    return len(list(islice(later, PROOF))) == PROOF


def blocked_ids(context: QueueContext) -> Iterator[Finding]:
    """Finds finished jobs whose ids drop adds. Records are trimmed only when another job finishes, so these stay."""
    seen = context.queue.blocking.values()
    candidates = [block_of(context, record, has_failed="failed" in states) for record, states in seen if record]
    blocks = sorted(filter(None, candidates), key=lambda b: (SEVERITIES.index(b.severity), b.finished, b.record.id))
    for name, of_job in grouped(blocks, lambda block: block.record.name).items():
        if all(block.is_redelivery for block in of_job):
            yield redeliveries(context, name, of_job)
        else:
            yield blocked(context, name, [block for block in of_job if not block.is_redelivery])


def redeliveries(context: QueueContext, name: str, blocks: list[Block]) -> Finding:
    ids, dropped = [block.record.id for block in blocks], sum(block.drops.count for block in blocks)
    return context.finding(
        "blocked-job-id",
        "info",
        job=name,
        ids=ids,
        summary=f"{name} dropped {counted(dropped, 'repeated add')}, while its other ids run",
        details=(f"That is normal: an id such as {ids[0]} stops a second delivery from running.",),
        evidence={"dropped_adds": dropped, "state": "completed"},
        lasting_fix="None, unless a timer adds this id and is meant to run it each time.",
    )


def blocked(context: QueueContext, name: str, of_job: list[Block]) -> Finding:
    worst, ids = of_job[0], [block.record.id for block in of_job]
    dropped = sum(block.drops.count for block in of_job)
    held = f"id {ids[0]} still belongs to a finished job"
    if len(ids) > 1:
        held = f"ids {listed(ids)} still belong to finished jobs"
    return context.finding(
        "blocked-job-id",
        worst.severity,
        job=name,
        ids=ids,
        since=worst.finished,
        summary=f"{name} has not run for {context.age(worst.finished)}: its adds are dropped"
        if worst.is_persistent
        else f"An add of {name} was dropped long after its record should have been removed",
        details=(
            f"{counted(dropped, 'add was', 'adds were')} dropped, the last "
            f"{context.age(max(block.drops.last for block in of_job))} ago: the {held}.",
            *why_it_stays(context, worst),
        ),
        evidence={
            "dropped_adds": dropped,
            "record_age_seconds": (context.now - worst.finished) // 1000,
            "retention_seconds": None if worst.retention is None else worst.retention / 1000,
            "state": "failed" if worst.has_failed else "completed",
            "last_dropped": moment(worst.drops.last),
            "dropped_by_id": {block.record.id: block.drops.count for block in of_job[:MAX_IDS]},
        },
        next_step=""
        if worst.is_persistent
        else "Check whether a timer adds this id. It may only be a late redelivery.",
        repair=offers.free_ids(context, [(block.record, block.is_safe_to_free) for block in of_job], worst.has_failed),
    )


def why_it_stays(context: QueueContext, block: Block) -> Iterator[str]:
    option = "removeOnFail" if block.has_failed else "removeOnComplete"
    record = f"The {'failed' if block.has_failed else 'completed'} record is {context.age(block.finished)} old"
    if block.retention is None:
        yield f"{record}, and has no {option}.age that would remove it."
        return
    yield (
        f"{record}; its {option}.age is {span(block.retention)}. That is not a TTL: "
        "records are trimmed only when another job finishes, and none can start."
    )
    yield "A run by hand helps only once: it trims the old records, and each new record blocks its id again."


def stale_dedup_keys(context: QueueContext) -> Iterator[Finding]:
    """Finds keys that outlived their jobs. One without a TTL is released only when its job finishes."""
    stale = sorted((key, owner) for key, owner in context.queue.stale_keys.items() if has_aged(context, owner))
    groups = grouped(stale, lambda entry: (entry[1].record.name if entry[1].record else None, entry[1].is_stranded))
    for (name, is_stranded), entries in groups.items():
        keys, first = [key for key, _ in entries], entries[0][1]
        ended = first.record.finished if first.record else None
        drops = [d for key in keys if (d := context.queue.events.deduplicated.get(key)) and d.last > (ended or 0)]
        fate = "is stranded" if is_stranded else f"finished {context.age(ended)} ago" if ended else "is gone"
        yield context.finding(
            "stale-dedup-key",
            "critical" if drops else "warning",
            job=name,
            scope="stranded" if is_stranded else "",
            ids=[key.owner for _, key in entries],
            since=ended,
            summary=f"Every add of {name or 'a job'} with the deduplication id {listed(keys)} is dropped",
            details=non_empty(
                f"The key has no TTL and names job {first.owner}, which {fate}.",
                f"The event log shows {counted(sum(d.count for d in drops), 'dropped add')}." if drops else None,
            ),
            evidence={"deduplication_ids": keys[:MAX_IDS], "dropped_adds": sum(d.count for d in drops)},
            next_step="Queue the stranded job again: the key is released when it finishes." if is_stranded else "",
            repair=None if is_stranded else offers.release_keys(context, dict(entries)),
        )


def has_aged(context: QueueContext, owner: StaleKey) -> bool:
    record = owner.record
    return record is None or context.now - (record.finished or record.created or 0) > context.grace(record.name)
