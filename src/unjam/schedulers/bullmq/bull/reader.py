"""Reads Bull's queues with BullMQ's reader, and adds what Bull keeps elsewhere."""

from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from itertools import compress
from typing import Any, cast

from msgspec.structs import replace

from unjam.health.failures import STOPPED_QUEUE_STREAK
from unjam.schedulers.bullmq.bull.members import UNNAMED, possible_series, possible_ticks, schedule_from
from unjam.schedulers.bullmq.bull.watching import Watcher
from unjam.schedulers.bullmq.failures import STALLED
from unjam.schedulers.bullmq.keys import due_time_of, series_of
from unjam.schedulers.bullmq.record import Record, parse_int
from unjam.schedulers.bullmq.redis.reader import Reader
from unjam.schedulers.bullmq.redis.reader.discovery import Libraries
from unjam.schedulers.bullmq.redis.reader.live import NEXT_IN_LINE
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.suspects import Reading
from unjam.schedulers.bullmq.snapshot import Events, Queued, QueueSnapshot, Server, Worker
from unjam.schedulers.interface import ScanContext
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.pipeline import Command


class BullQueueReader(QueueReader):
    logs_moves = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.members: dict[str, str] = {}  # By series.
        self.names: dict[str, str] = {}  # Of jobs, by member, as their ticks say.
        self.finished_with_own_id: dict[str, Record] = {}

    def job_name(self, stored: str) -> str:
        return self.name.name if stored == UNNAMED else stored

    def possible_ticks(self, member: str, due: int | None) -> list[str]:
        return possible_ticks(member, due)

    def pause_check(self) -> Command:
        return "EXISTS", self.key("meta-paused")

    async def read_layout(self, queue: QueueSnapshot) -> None:
        self.members = queue.members
        queue.is_paused = bool((await self.read([self.pause_check()]))[0])
        # Whatever a BullMQ dashboard has written to `meta`, Bull does not obey it.
        queue.version, queue.concurrency, queue.limited_for = None, None, 0
        for member, listed in queue.schedules.items():
            if listed.is_legacy and (schedule := schedule_from(member, listed.score)):
                queue.schedules[member] = schedule
                queue.members |= dict.fromkeys(possible_series(member), member)

    async def each_record(self, ids: Iterable[str], base: bytes | None = None) -> AsyncIterator[Record]:
        async for record in super().each_record(ids, base):
            if record.finished is None and (record.reason or "").startswith(STALLED):  # Bull 3 stores only its score.
                (score,) = await self.read([("ZSCORE", self.key("failed"), raw(record.id))])
                record = replace(record, finished=parse_int(score))
            if record.member in self.members:  # Before 3.26 a tick does not name its member.
                record = replace(record, member=self.members[record.member])
            if record.name == UNNAMED:
                record = replace(record, name=self.job_name(record.name))
            if record.member and record.name:
                self.names[record.member] = record.name
            if record.finished and record.has_own_id:
                self.finished_with_own_id[record.id] = record
            yield record


class BullReader(Reader):
    queue_reader = BullQueueReader

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.source)

    def own_bases(self, libraries: Libraries) -> set[str]:
        return libraries.bull

    async def read_queue(self, reader: QueueReader, server: Server, scan: ScanContext) -> Reading | None:
        if reading := await super().read_queue(reader, server, scan):
            reading.queue.events = Events()  # A dashboard may have begun a log, in which Bull's runs are missing.
            reading.queue.workers = workers_of(reading, server, can_see=self.libraries.subscribed is not None)
            await read_limited(reader, reading.queue, self.grace)
            await read_failure_streak(reader, reading.queue)
        return reading

    def look_again(self, connection: Connection, readings: list[Reading], scan: ScanContext) -> None:
        readers = [(cast(BullQueueReader, reading.reader), reading.queue) for reading in readings]
        finished = {queue.name: list(reader.finished_with_own_id.values()) for reader, queue in readers}
        self.watcher.watch(connection, readings, finished, self.store.server.now, scan)
        super().look_again(connection, readings, scan)
        connection.run(read_what_was_emptied(reader, queue) for reader, queue in readers)
        for reader, queue in readers:
            for member, schedule in queue.schedules.items():
                name = reader.names.get(member, reader.job_name(schedule.name))
                if schedule.is_legacy and name != schedule.name:
                    queue.schedules[member] = replace(schedule, name=name, job_name=name)


def workers_of(reading: Reading, server: Server, *, can_see: bool) -> list[Worker] | None:
    """Returns a queue's workers. A connection's name proves none, since Bull 3 names a producer's connections too."""
    fetching = [worker for worker in reading.queue.workers or () if worker.command == "brpoplpush"]
    if fetching or reading.queue.has_bull_worker:
        return fetching or [Worker(server.database, 0, "subscribe")]
    if not can_see:
        reading.reader.note("Workers of {}: Bull's show by their subscription (grant +pubsub|channels, on a master).")
    return [] if can_see else None


async def read_limited(reader: QueueReader, queue: QueueSnapshot, grace: int) -> None:
    """Counts the jobs that the limiter has postponed as waiting. In `delayed` they look as if they were not due."""
    (page,) = await reader.read([("HSCAN", reader.key("limiter:index"), 0, "COUNT", NEXT_IN_LINE)])
    if not page or not page[1]:
        return
    ticks = [job.record.id for job in queue.queued if job.due and job.record.member]
    marks = await reader.read([("HEXISTS", reader.key("limiter:index"), raw(tick)) for tick in ticks])
    records = await reader.records([*map(text, page[1][: 2 * NEXT_IN_LINE : 2]), *compress(ticks, marks)])
    scores = await reader.read([("ZSCORE", reader.key("delayed"), raw(job_id)) for job_id in records])
    dues = {job_id: due_time_of(score) for job_id, score in zip(records, scores, strict=True) if score}
    postponed = {job_id: due for job_id, due in dues.items() if due > queue.now}
    if postponed and not any(job.due and queue.now - job.due > grace for job in queue.queued):
        queue.limited_for = max(postponed.values()) - queue.now
        queue.queued = [job for job in queue.queued if job.record.id not in postponed]
        queue.queued += [Queued(records[job_id], "wait") for job_id in postponed]


async def read_failure_streak(reader: QueueReader, queue: QueueSnapshot) -> None:
    """Counts the jobs that have failed since the last success, where successes are kept."""
    newest = [group.newest for group in queue.failures if group.newest and not group.newest.schedule]
    if queue.counts["failed"] < STOPPED_QUEUE_STREAK or not newest or any(job.removes_itself for job in newest):
        return
    (success,) = await reader.read([("ZRANGE", reader.key("completed"), -1, -1, "WITHSCORES")])
    since = reader.key("failed"), b"(" + (success[1] if success else b"0"), "+inf"
    count, first = await reader.read([("ZCOUNT", *since), ("ZRANGEBYSCORE", *since, "WITHSCORES", "LIMIT", 0, 1)])
    if first:
        queue.events.failure_streak, queue.events.failing_since = count, parse_int(first[1])


async def read_what_was_emptied(reader: QueueReader, queue: QueueSnapshot) -> None:
    """Finds the delayed jobs that empty() unlisted. Their hashes stay, but they are discarded, not stranded."""
    ticks = {tick: member for member in queue.unarmed for tick in possible_ticks(member, queue.schedules[member].score)}
    async for tick in reader.each_record(ticks):
        if tick.created and not tick.started:
            queue.unlisted_ticks[ticks[tick.id]] = tick.id
    delayed = [id_ for id_, (job, states) in queue.stranded.items() if job and not job.started and not states]
    delays = await reader.read([("HGET", reader.key(job_id), "delay") for job_id in delayed])
    for job_id, delay in zip(delayed, delays, strict=True):
        if parse_int(delay) or job_id in ticks:
            del queue.stranded[job_id]
            if not series_of(job_id):
                reader.note("Delayed jobs that {} no longer lists: empty() leaves them so, and so does an eviction.")
