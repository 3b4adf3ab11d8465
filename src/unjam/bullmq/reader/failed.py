"""Counts every failed job into its group, reading two fields of each and keeping none."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from unjam.bullmq.failures import Group, group_of
from unjam.bullmq.keys import RUN_PREFIXES, run_series_of
from unjam.bullmq.reader.access import Access, Pace
from unjam.bullmq.reader.completed import count_run
from unjam.bullmq.reader.live import take_note_of
from unjam.bullmq.record import whole
from unjam.bullmq.snapshot import FailureGroup, Failures, QueueSnapshot, Run
from unjam.redis.link import text
from unjam.redis.pipeline import ErrorReply, Request
from unjam.report import MOST_IDS

MOST_PLAIN_GROUPS = 50
MOST_GROUPS_EACH_SCHEDULE = 5
MOST_TICK_GROUPS = 20_000
RUNS_EACH = 3


@dataclass(frozen=True)
class Counted:
    """An earlier count, which holds while the set has only grown at its new end."""

    failures: Failures
    size: int
    newest_id: bytes
    newest_score: bytes


class Tally:
    """Takes failures newest first."""

    def __init__(self, now: int) -> None:
        self.now, self.failures = now, Failures()
        self.groups_of: Counter[str | None] = Counter()

    def group_for(self, group: Group) -> FailureGroup:
        groups = self.failures.groups
        if group not in groups:
            most = MOST_GROUPS_EACH_SCHEDULE if group.series else MOST_PLAIN_GROUPS
            if self.groups_of.get(group.series, 0) >= most or (group.series and len(groups) >= MOST_TICK_GROUPS):
                return self.failures.others.setdefault(group.kind, FailureGroup())
            self.groups_of[group.series] += 1
            groups[group] = FailureGroup()
        return groups[group]

    def add_page(self, ids: list[bytes], rows: list[list[bytes | None]]) -> None:
        # Most of a page is alike to the letter, so only the first of each sort is normalised.
        alike: dict[tuple[bytes | None, bytes | None], FailureGroup] = {}
        for job_id, (name, reason) in zip(ids, rows, strict=True):
            if job_id.startswith(RUN_PREFIXES) and (series := run_series_of(text(job_id))):
                name = job_id.rpartition(b":")[0] if name or reason else None
                if series in self.groups_of or len(self.groups_of) < MOST_TICK_GROUPS:
                    count_run(self.failures.activity, series, text(job_id), False, self.now)
            group = alike.get((name, reason))
            if group is None:
                if name is None and reason is None:
                    continue
                group = alike[name, reason] = self.group_for(group_of(text(job_id), name, reason))
            group.count += 1
            group.oldest_id = job_id
            if group.count <= MOST_IDS:
                group.ids.append(job_id)

    def add_older(self, older: Failures) -> None:
        merges = [(self.group_for(group), old) for group, old in older.groups.items()]
        merges += [(self.failures.others.setdefault(kind, FailureGroup()), old) for kind, old in older.others.items()]
        for group, old in merges:
            group.count += old.count
            group.ids, group.oldest_id = (group.ids + old.ids)[:MOST_IDS], old.oldest_id
        self.failures.activity += older.activity


async def read_failed(
    access: Access, queue: QueueSnapshot, earlier: Counted | None, progress: Callable[[str], None]
) -> Counted | None:
    if not queue.counts["failed"]:
        return None
    key = access.key("failed")
    size, newest, rank, score = await access.read(
        [
            ("ZCARD", key),
            ("ZREVRANGE", key, 0, 0, "WITHSCORES"),
            ("ZREVRANK", key, earlier.newest_id if earlier else b""),
            ("ZSCORE", key, earlier.newest_id if earlier else b""),
        ]
    )
    if earlier and (score != earlier.newest_score or size - (rank or 0) != earlier.size):
        earlier = None

    tally = Tally(queue.now)
    counted = await count_failures(access, tally, size, earlier.newest_id if earlier else None, progress)
    if earlier:
        tally.add_older(earlier.failures)
    queue.failures = tally.failures
    if tally.failures.others:
        access.note(
            f"Failures in {{}}: the newest {MOST_PLAIN_GROUPS} reasons, and {MOST_GROUPS_EACH_SCHEDULE} for each "
            "schedule, are told apart; the rest are counted together."
        )
    await read_examples(access, queue)
    total = counted + (earlier.size if earlier else 0)
    return Counted(tally.failures, size, *newest) if newest and total == size else None


async def count_failures(
    access: Access, tally: Tally, size: int, known_from: bytes | None, progress: Callable[[str], None]
) -> int:
    """Stops at `known_from`, but for the ids that the census needs. Gives how many it read."""
    pace, counted, has_reached_known = Pace(access, 8), 0, False
    behind: tuple[list[bytes], Request] | None = None

    async def take(ids: list[bytes], request: Request) -> None:
        rows = await request
        pace.learn(request, len(ids))
        if request.errors:
            for place, row in enumerate(rows):
                if isinstance(row, ErrorReply):
                    access.note_wrong_type(access.base + ids[place])
                    rows[place] = [None, None]
        tally.add_page(ids, rows)
        progress(f"reading failed jobs of {access.name}, {counted:,} of {size:,}")

    async for ids in access.pages("failed", size, pace):
        keys = access.count_in(ids)
        if has_reached_known:
            pace.size = access.link.pipeline.page
            continue
        if has_reached_known := known_from in ids:
            ids = ids[: ids.index(known_from or b"")]
        # This page is asked for before the last one is counted, so that the server is never idle.
        ahead = ids, access.ask_of_each("HMGET", keys[: len(ids)], "name", "failedReason")
        counted += len(ids)
        if behind:
            await take(*behind)
        behind = ahead
        if has_reached_known and not access.listed:
            break
    if behind:
        await take(*behind)
    return counted


async def read_examples(access: Access, queue: QueueSnapshot) -> None:
    groups = [*queue.failures.groups.values(), *queue.failures.others.values()]
    wanted = [(group, [text(job_id) for job_id in group.ids[:RUNS_EACH]]) for group in groups]
    records = await access.records(job_id for _, ids in wanted for job_id in ids)
    oldest = await access.read([("ZSCORE", access.key("failed"), group.oldest_id) for group in groups])
    for (group, ids), since in zip(wanted, oldest, strict=True):
        examples = [records[job_id] for job_id in ids if job_id in records]
        group.newest, group.since = next(iter(examples), None), whole(since)
        for record in examples:
            take_note_of(record, queue)
            queue.last_finish = max(queue.last_finish or 0, record.finished or 0)
            if record.finished and (series := run_series_of(record.id)):
                run = Run(record.id, record.finished, False, record.reason, record.repeat)
                queue.runs.setdefault(series, []).append(run)
