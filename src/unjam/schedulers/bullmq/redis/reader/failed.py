"""Counts every failed job into its group, reading two fields of each and keeping none."""

from dataclasses import dataclass

from unjam.base.text import Progress
from unjam.schedulers.bullmq.failure_counter import MAX_TICK_GROUPS, PAST_THE_LIMIT, RUNS_EACH, FailureCounter
from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.reader.queue_reader import PageSizer, QueueReader
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.stores.redis.connection import text
from unjam.stores.redis.pipeline import Command, ErrorReply, Request


@dataclass(frozen=True)
class Counted:
    """An earlier count. It is valid while the set has only gained newer jobs."""

    failures: FailureCounter
    size: int
    newest_id: bytes
    newest_score: bytes


async def read_failed(
    reader: QueueReader, queue: QueueSnapshot, earlier: Counted | None, progress: Progress
) -> Counted | None:
    if not queue.counts["failed"]:
        return None
    key, known = reader.key("failed"), earlier.newest_id if earlier else b""
    ends: list[Command] = [("ZCARD", key), ("ZREVRANGE", key, 0, 0, "WITHSCORES")]
    size, newest, rank, score = await reader.read([*ends, ("ZREVRANK", key, known), ("ZSCORE", key, known)])
    if earlier and (score != earlier.newest_score or size - (rank or 0) != earlier.size):
        earlier = None

    tally = FailureCounter(queue.now)
    counted = await count_failures(reader, tally, size, earlier.newest_id if earlier else None, progress)
    if earlier:
        tally.add_older(earlier.failures)
    queue.failures, queue.failure_activity = list(tally.groups.values()), tally.activity
    queue.is_incomplete = len(tally.groups) >= MAX_TICK_GROUPS
    if any(failures.group is None for failures in queue.failures):
        reader.note(PAST_THE_LIMIT)
    await read_examples(reader, queue)
    total = counted + (earlier.size if earlier else 0)
    return Counted(tally, size, *newest) if newest and total == size else None


async def count_failures(
    reader: QueueReader, tally: FailureCounter, size: int, known_from: bytes | None, progress: Progress
) -> int:
    """Counts the jobs that are newer than `known_from`, and returns how many. Of older ones it reads only ids."""
    sizer, counted, has_reached_known = PageSizer(reader, 8), 0, False
    behind: tuple[list[bytes], Request] | None = None

    async def take(ids: list[bytes], request: Request) -> None:
        rows = await request
        sizer.learn(request, len(ids))
        if request.errors:
            for place, row in enumerate(rows):
                if isinstance(row, ErrorReply):
                    reader.note_wrong_type(reader.base + ids[place])
                    rows[place] = [None, None]
        tally.add_page(ids, rows)
        progress(f"reading failed jobs of {reader.name}, {counted:,} of {size:,}")

    async for ids in reader.pages("failed", size, sizer):
        keys = reader.count_in(ids)
        if has_reached_known:
            sizer.size = reader.pipeline.page
            continue
        if has_reached_known := known_from in ids:
            ids = ids[: ids.index(known_from or b"")]
        # This page is asked for before the last one is counted, so that the server is never idle.
        ahead = ids, reader.pipeline.ask_of_each(reader.node, "HMGET", keys[: len(ids)], "name", "failedReason")
        counted += len(ids)
        if behind:
            await take(*behind)
        behind = ahead
        if has_reached_known and not reader.listed:
            break
    if behind:
        await take(*behind)
    return counted


async def read_examples(reader: QueueReader, queue: QueueSnapshot) -> None:
    groups = queue.failures
    wanted = [(group, [text(job_id) for job_id in group.ids[:RUNS_EACH]]) for group in groups]
    records = await reader.records(job_id for _, ids in wanted for job_id in ids)
    oldest = await reader.read([("ZSCORE", reader.key("failed"), group.oldest_id) for group in groups])
    for (group, ids), since in zip(wanted, oldest, strict=True):
        examples = [records[job_id] for job_id in ids if job_id in records]
        group.newest, group.since = next(iter(examples), None), parse_int(since)
        for record in examples:
            queue.add_finished(record, succeeded=False)
