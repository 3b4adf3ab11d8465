"""Removing finished records, dangling ids and stale deduplication keys."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from unjam.base.grouping import pages
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.failures import group_of
from unjam.schedulers.bullmq.keys import RUN_PREFIXES, V4_MARKER, State
from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.repairs.queue import DONE, PAGE, Argument, Queue, listing
from unjam.schedulers.bullmq.redis.repairs.records import (
    Record,
    as_arguments,
    bulk_has_changed,
    plain_content,
    read_records,
)
from unjam.schedulers.bullmq.redis.repairs.write import Batch, Item, Write
from unjam.stores.redis.connection import raw, text

FINISHED: tuple[State, ...] = ("completed", "failed")
FAILURES_IN_A_BATCH, REMOVED_AT_ONCE = 1000, 100


class RemoveRecord(Write):
    script, undo_script = "remove_record", "restore_record"

    def arguments(self, item: Record) -> list[Argument]:
        return as_arguments(item)

    def undo_arguments(self, item: Record) -> list[Argument]:
        return as_arguments(item, in_full=True)

    def apply_in_bulk(self, items: Batch) -> tuple[str, ...]:
        plain = [
            (record["id"], record["states"]["failed"], len(record["fields"]), content)
            for record in items.values()
            if not isinstance(record, str) and (content := plain_content(record))
        ]
        groups = list(pages(plain, REMOVED_AT_ONCE))
        steps = [("", [word for column in zip(*group, strict=True) for word in listing(column)]) for group in groups]
        replies = self.queue.run("remove_failures", steps, at_once=1)
        removed = (group for group, reply in zip(groups, replies, strict=True) if reply == DONE)
        return tuple(text(row[0]) for group in removed for row in group)

    def obstacle(self, about: str, item: Record) -> str | None:
        return "it has changed since it was read" if bulk_has_changed(self.queue, item) else None

    def was_applied(self, about: str, item: Record) -> bool:
        if not item["fields"]:
            return not self.queue.places(about, list(item["states"]))
        key = self.queue.key(about)
        exists, created = self.queue.read([("EXISTS", key), ("HGET", key, "timestamp")])
        return not exists or created != item["fields"].get(b"timestamp")


class ReleaseDedupKey(Write):
    script, undo_script = "release_dedup_key", "restore_dedup_key"

    def arguments(self, item: Item) -> list[Argument]:
        owner, *parked = item
        return [owner, *listing(parked)]

    def was_applied(self, about: str, item: Item) -> bool:
        return bool(self.queue.ask("GET", f"de:{about}") != item[0])


def blocking_records(queue: Queue, target: targets.FreeIds) -> Iterator[Batch]:
    def judged(record: Record) -> Item:
        if not record["fields"]:
            return "it is no longer a finished job"
        times = map(parse_int, (record["fields"].get(b"finishedOn"), *record["states"].values()))
        return record if target.finished_on[text(record["id"])] in times else "it has run again since"

    for ids in pages(list(target.finished_on), PAGE):
        for records in read_records(queue, {job_id: queue.places(job_id, FINISHED) for job_id in ids}):
            yield {text(record["id"]): judged(record) for record in records}


def failed_records(queue: Queue, target: targets.RemoveFailures) -> Iterator[Batch]:
    @lru_cache(maxsize=1024)
    def is_meant(run_id: str, name: bytes | None, reason: bytes | None) -> bool:
        """Whether the failure is in the target. `run_id` is empty for a plain job, whose id does not matter."""
        return target.includes(group_of(run_id, name, reason))

    def is_still_meant(record: Record) -> bool:
        fields, run_id = record["fields"], text(record["id"]) if record["id"].startswith(RUN_PREFIXES) else ""
        return bool(fields) and is_meant(run_id, fields.get(b"name"), fields.get(b"failedReason"))

    def meant() -> Iterator[tuple[str, dict[State, bytes]]]:
        for page in queue.failures("-inf", target.until):
            heads = queue.read_each("HMGET", [queue.base + job_id for job_id in page], "name", "failedReason")
            for job_id, head in zip(page, heads, strict=True):
                if head and is_meant(text(job_id) if job_id.startswith(RUN_PREFIXES) else "", *head):
                    yield text(job_id), {"failed": page[job_id]}

    rest = meant()
    while places := dict(islice(rest, FAILURES_IN_A_BATCH)):
        for records in read_records(queue, places):
            yield {text(record["id"]): record for record in records if is_still_meant(record)}


def dangling_ids(queue: Queue, target: targets.RemoveDanglingIds) -> Iterator[Batch]:
    def judged(record: Record) -> Item:
        if record["fields"]:
            return "it has a job again"
        return record if record["states"] else "it is already gone"

    for ids in pages([job_id for job_id in target.states if not V4_MARKER.fullmatch(job_id)], PAGE):
        for records in read_records(queue, {job_id: queue.places(job_id, target.states[job_id]) for job_id in ids}):
            yield {text(record["id"]): judged(record) for record in records}


def dedup_keys(queue: Queue, target: targets.ReleaseDedupKeys) -> Iterator[Batch]:
    for keys in pages(list(target.owners), PAGE):
        parked = queue.read_each("HGETALL", [queue.key(f"dn:{key}") for key in keys])
        yield {key: [raw(target.owners[key]), *(fields or ())] for key, fields in zip(keys, parked, strict=True)}
