"""What Bull shows only to someone who watches: dropped adds, and whether a run's progress moves.

A scan watches for a moment, and only where that can decide something. `serve` listens from one round to the next.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from unjam.base.clock import to_ms
from unjam.base.errors import UnjamError
from unjam.schedulers.bullmq.bull.adds import Adds, Heard
from unjam.schedulers.bullmq.keys import LIVE_STATES, QueueName, run_series_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.redis.reader.suspects import Reading
from unjam.schedulers.bullmq.snapshot import Drops, QueueSnapshot
from unjam.schedulers.interface import ScanContext
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection

LOOKS, SECONDS_BETWEEN = 4, 0.4
RECENT_ADD_SECONDS = 5
MAX_SUSPECTS = 20  # Of a drop that names no id.
MAX_REMEMBERED = 1000
Run = tuple[QueueName, str, int | None]  # With its id and its start.


class Progress(Struct):
    digest: bytes
    first_seen: int
    changed: int | None = None


class Watcher:
    """Remembers dropped adds and progress from one scan to the next."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.listener: Adds | None = None
        self.drops: dict[QueueName, dict[str, Drops]] = {}
        self.since: dict[QueueName, int] = {}  # When each was first listened to.
        self.progress: dict[Run, Progress] = {}

    def close(self) -> None:
        if self.listener:
            self.listener.close()
        self.listener = None

    def watch(
        self,
        connection: Connection,
        readings: list[Reading],
        finished: dict[QueueName, list[Record]],
        now: Callable[[], int],
        scan: ScanContext,
    ) -> None:
        """Fills in each queue's drops and progress. `finished` are the finished jobs whose producer chose the id."""
        queues = {reading.queue.name: reading.queue for reading in readings}
        suspects = {name: list(self.may_block(queue, finished[name])) for name, queue in queues.items()}
        runs = {run for queue in queues.values() for run in self.long_runs(queue)}
        self.progress = {run: seen for run, seen in self.progress.items() if run in runs}
        new_runs = runs - self.progress.keys()

        def look() -> None:
            connection.run(self.read_progress(reading, runs, now()) for reading in readings if runs)
            for name, heard in (self.listener.hear(connection) if self.listener else {}).items():
                if name in queues:
                    self.count_drops(queues[name], heard, suspects[name], now())

        look()
        is_worth_listening = False
        if self.listener is None:
            doubtful = [reading for reading in readings if suspects[reading.queue.name]]
            is_added_to = connection.run(map(has_recent_add, doubtful))
            self.listen(connection, [r.queue.name for r, is_so in zip(doubtful, is_added_to, strict=True) if is_so])
            is_worth_listening = self.listener is not None
        for _ in range(LOOKS):
            if is_worth_listening or any(self.progress[run].changed is None for run in new_runs):
                scan.progress("watching Bull's queues")
                time.sleep(SECONDS_BETWEEN)
                look()
        self.listen(connection, [name for name in queues if finished[name]] if scan.watching else [])

        for reading in readings:
            name = reading.queue.name
            if finished[name]:
                self.since.setdefault(name, reading.queue.now)
            self.report(reading, finished[name], has_suspects=bool(suspects[name]))

    def listen(self, connection: Connection, queues: list[QueueName]) -> None:
        self.close()
        with suppress(UnjamError):  # The user may not subscribe, which `report` says.
            self.listener = Adds(self.source.url, connection, queues) if queues else None

    def may_block(self, queue: QueueSnapshot, finished: list[Record]) -> Iterator[Record]:
        """Yields the finished jobs that may block their ids: failed ones, and those whose name has been idle."""
        failed = {job_id for group in queue.failures for job_id in group.ids}
        last = {job.name: job.finished or 0 for job in sorted(finished, key=lambda job: job.finished or 0)}
        for job in finished:
            since = (job.finished or 0) if job.id.encode(errors="surrogateescape") in failed else last[job.name]
            if queue.now - since > to_ms(self.source.grace_for(job.name, queue.name.name)):
                yield job

    def long_runs(self, queue: QueueSnapshot) -> Iterator[Run]:
        for job, is_locked, has_progress, _ in queue.running:
            grace, limit = self.source.shortest_grace, self.source.max_runtime_for(job.name, queue.name.name)
            if is_locked and has_progress and queue.now - (job.started or 0) > to_ms(min(grace, limit or grace)):
                yield queue.name, job.id, job.started

    async def read_progress(self, reading: Reading, runs: set[Run], now: int) -> None:
        own, reader = [run for run in runs if run[0] == reading.queue.name], reading.reader
        values = await reader.read([("HGET", reader.key(job_id), "progress") for _, job_id, _ in own])
        for run, value in zip(own, values, strict=True):
            digest = blake2b(value or b"", digest_size=8).digest()
            seen = self.progress.setdefault(run, Progress(digest, now))
            if digest != seen.digest:
                seen.digest, seen.changed = digest, now
            reading.queue.events.progress_watched[run[1]] = now - seen.first_seen
            if seen.changed:
                reading.queue.events.progress[run[1]] = seen.changed

    def count_drops(self, queue: QueueSnapshot, heard: Heard, suspects: list[Record], now: int) -> None:
        counts = {job_id: count for job_id, count in heard.duplicated.items() if not run_series_of(job_id)}
        # Bull 3 names no id. Its counter also rises for a boot's repeatables, and for an id that is still to run.
        is_idle = not queue.schedules and not any(queue.counts[state] for state in LIVE_STATES)
        is_inferred = not heard.duplicated and not heard.has_other_adds and is_idle and len(suspects) <= MAX_SUSPECTS
        if is_inferred and heard.adds:
            counts = {job.id: -(-heard.adds // len(suspects)) for job in suspects}
        drops = self.drops.setdefault(queue.name, {})
        if heard.has_other_adds:
            self.drops[queue.name] = drops = {id_: each for id_, each in drops.items() if not each.is_inferred}
        for job_id, count in counts.items():
            so_far = drops.pop(job_id, Drops(0, now, now))
            drops[job_id] = replace(so_far, count=so_far.count + count, last=now, is_inferred=is_inferred)
        self.drops[queue.name] = dict(list(drops.items())[-MAX_REMEMBERED:])

    def report(self, reading: Reading, finished: list[Record], *, has_suspects: bool) -> None:
        queue, drops = reading.queue, self.drops.get(reading.queue.name, {})
        ends = {job.id: job.finished or 0 for job in finished}
        for job_id in [job_id for job_id, each in drops.items() if ends.get(job_id, 0) > each.first]:
            del drops[job_id]  # It has run since.
        unheard_until = self.since.get(queue.name, 0) - to_ms(self.source.grace_for(None, queue.name.name))
        for job_id, each in drops.items():
            # Drops that go on, and that nobody listened for at first, are taken to reach back to the end of the run.
            reaches_back = each.last > each.first and ends.get(job_id, unheard_until) < unheard_until
            queue.events.duplicates[job_id] = replace(each, first=ends[job_id]) if reaches_back else each
        for job in (job for job in finished if drops and not job.reason):
            queue.completed_ids.setdefault(job.name, {})[job.id] = ends[job.id]
        events, deadline = queue.events, to_ms(self.source.deadline_for(None, queue.name.name))
        if any(watched < deadline and run not in events.progress for run, watched in events.progress_watched.items()):
            sentence = (
                "Progress of long runs in {}: Bull stores no time with it, so `unjam serve` must watch it longer."
            )
            reading.reader.note(sentence, hides=("stuck-active",))
        if has_suspects and not drops and self.listener is None:
            sentence = "Dropped adds in {}: Bull keeps no trace of them; `unjam serve` listens (grant +psubscribe &*)."
            reading.reader.note(sentence, hides=("blocked-job-id",))


async def has_recent_add(reading: Reading) -> bool:
    """Whether a job was just added, or the server does not say. Even a dropped add touches the counter."""
    reader = reading.reader
    command = "OBJECT", "IDLETIME", reader.key("id")
    (idle,) = await reader.connection.pipeline.ask(reader.node, [command], optional=True)
    return not isinstance(idle, int) or idle <= RECENT_ADD_SECONDS
