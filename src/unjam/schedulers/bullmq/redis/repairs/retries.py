"""Running failed jobs again."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest

from unjam.model.repair import FailedJob
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.failures import WAITS_FOR_CHILDREN, Group, group_of, retry_group, risk_of_retry
from unjam.schedulers.bullmq.keys import series_of
from unjam.schedulers.bullmq.record import Record, options_from, parse_int
from unjam.schedulers.bullmq.redis.repairs.queue import Argument, Queue, flat, listing
from unjam.schedulers.bullmq.redis.repairs.unqueued import TIMES, unqueued_among
from unjam.schedulers.bullmq.redis.repairs.write import Batch, Item, Write
from unjam.schedulers.bullmq.release import release_of, why_untested
from unjam.stores.redis.connection import raw, text

# From these releases on, BullMQ's own retry makes a parent wait for the child again, and keeps a job's priority.
REJOINS_PARENT, KEEPS_PRIORITY = (5, 58, 2), (6, 3, 15)
CLEARED = (b"finishedOn", b"processedOn", b"failedReason")
STARTS = ("processedOn", "ats", "attemptsMade")  # A job that has none of them never reached a handler.
ATTEMPTS = (b"timestamp", b"atm", b"ats", b"attemptsMade")  # A start or a new add changes one of them.


class Retry(Write):
    script, undo_script = "retry", "unretry"
    more_commands = ("SADD @ v", "SCARD @")

    def arguments(self, item: Item) -> list[Argument]:
        place = [item["score"], item["priority"], int(item["is_lifo"]), int(item.get("ends_only", False))]
        return [*place, *listing(item["attempts"]), *flat(item["cleared"]), *listing(item["outcome"])]

    def was_applied(self, about: str, item: Item) -> bool:
        return bool(parse_int(self.queue.ask("ZSCORE", "failed", raw(about))) != item["score"])


def failed_jobs(queue: Queue, context: QueueContext, since: int) -> Iterator[FailedJob]:
    """Yields the jobs that had failed when it was called, oldest first."""
    told_apart = {failures.group for failures in context.queue.failures}
    untested = why_untested(context.queue.version)

    @lru_cache(maxsize=1024)
    def key_of(group: Group) -> str:
        return retry_group(group.kind, group if group in told_apart else None)

    newest = queue.ask("ZREVRANGE", "failed", 0, 0, "WITHSCORES")
    for page in queue.failures(since, newest[1]) if newest else ():
        keys = [queue.base + job_id for job_id in page]
        heads = queue.read_each("HMGET", keys, "name", "failedReason", "timestamp", "rjk", "gid", *STARTS)
        children = queue.read(("EXISTS", key + b":dependencies", key + b":unsuccessful") for key in keys)
        for (raw_id, score), head, waits in zip(page.items(), heads, children, strict=True):
            if not head or not any(head):
                continue
            name, reason, created, member, pro_group, *starts = head
            job_id = text(raw_id)
            group = group_of(job_id, name, reason)
            record = Record(job_id, text((name or b"")[:400]), member=text(member) if member else series_of(job_id))
            obstacle = "it is in a group of BullMQ Pro" if pro_group else WAITS_FOR_CHILDREN if waits else None
            was_started = any(map(parse_int, starts))
            yield FailedJob(
                job_id,
                parse_int(score) or 0,
                context.name_of(record),
                key_of(group),
                (reason or b"")[:4000].decode(errors="replace"),
                obstacle=obstacle if created else "its data is gone",
                risk=untested or risk_of_retry(group, is_tick=bool(record.member), was_started=was_started),
            )


def jobs_to_retry(queue: Queue, target: targets.RetryJobs) -> Iterator[Batch]:
    release = release_of(text(queue.ask("HGET", "meta", "version") or b""))
    asked = (b"priority", b"opts", b"parentKey", *CLEARED, *ATTEMPTS)
    rows = queue.read(("HMGET", queue.key(job_id), *asked) for job_id in target.failed_at)
    jobs = {id_: dict(zip_longest(asked, row or ())) for id_, row in zip(target.failed_at, rows, strict=True)}
    # Only an add over its record can have queued a failed job, and that leaves its timestamp after its failure.
    doubtful = {id_ for id_, job in jobs.items() if (parse_int(job[b"timestamp"]) or 0) > target.failed_at[id_]}
    times = {id_: [jobs[id_][raw(name)] for name in TIMES] for id_ in doubtful if jobs[id_][b"failedReason"]}
    doubtful -= unqueued_among(queue, times, min(target.failed_at.values()))
    batch: Batch = {}
    for job_id, job in jobs.items():
        parent = job[b"parentKey"]
        batch[job_id] = {
            "score": target.failed_at[job_id],
            "priority": parse_int(job[b"priority"]) or 0 if release >= KEEPS_PRIORITY else 0,
            "is_lifo": b"lifo" in (job[b"opts"] or b"") and bool((options_from(job[b"opts"]) or {}).get("lifo")),
            "attempts": [job[name] or b"" for name in ATTEMPTS],
            "cleared": {name: job[name] for name in CLEARED if job[name] is not None},
            "outcome": outcome_in(queue, parent, queue.key(job_id), release) if parent else [],
            "ends_only": job_id not in doubtful,
        }
    yield batch


def outcome_in(queue: Queue, parent: bytes, child: bytes, release: tuple[int, ...]) -> list[bytes]:
    """Returns where the parent has noted the child's failure, and the note. The retry takes it back.

    A queue that only flows add to names no release. There `:unsuccessful` shows a recent one.
    """
    if release and release < REJOINS_PARENT:
        return []
    when, reason = queue.read([("ZSCORE", parent + b":unsuccessful", child), ("HGET", parent + b":failed", child)])
    if when is not None:
        return [b":unsuccessful", when]
    return [b":failed", reason] if release and reason is not None else []
