"""The writes to a BullMQ queue."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from unjam.base.errors import Refused, UnjamError
from unjam.model.repair import Change, FailedJob, Result
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.redis.repairs import fingerprint, flow, removals, retries, schedules
from unjam.schedulers.bullmq.redis.repairs.queue import AGAIN, DONE, Queue, Steps
from unjam.schedulers.bullmq.redis.repairs.scripts import COMMANDS, FOLDER
from unjam.schedulers.bullmq.redis.repairs.write import Batch, Write
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, raw
from unjam.stores.redis.pipeline import Denied

Read = Callable[[Queue, Any], Iterator[Batch]]
# For each target: what reads its items, and what writes them.
REPAIRS: dict[type[targets.Target], tuple[Read, type[Write]]] = {
    targets.FreeIds: (removals.blocking_records, removals.RemoveRecord),
    targets.RemoveFailures: (removals.failed_records, removals.RemoveRecord),
    targets.RemoveDanglingIds: (removals.dangling_ids, removals.RemoveRecord),
    targets.ReleaseDedupKeys: (removals.dedup_keys, removals.ReleaseDedupKey),
    targets.Requeue: (flow.lost_jobs, flow.Requeue),
    targets.WakeWorkers: (flow.sleeping_queue, flow.Wake),
    targets.Resume: (flow.paused_queue, flow.Resume),
    targets.LiftCap: (flow.capped_queue, flow.LiftCap),
    targets.Rearm: (schedules.next_tick, schedules.Rearm),
    targets.RemoveSchedule: (schedules.whole_schedule, schedules.RemoveSchedule),
    targets.ExtraRun: (schedules.extra_run, schedules.AddRun),
    targets.RetryJobs: (retries.jobs_to_retry, retries.Retry),
}


class Repairs:
    """Makes and undoes the repairs of one source, on a connection of its own."""

    scripts, commands, repairs = FOLDER, COMMANDS, REPAIRS

    def __init__(self, source: Source) -> None:
        self._url = source.url
        self._connection: Connection | None = None
        self._proofs: defaultdict[bytes, dict[bytes, object]] = defaultdict(dict)
        self._added: tuple[object, fingerprint.IdsAddedSince] | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def failed_jobs(self, context: QueueContext, since: int) -> Iterator[FailedJob]:
        self._proofs.clear()
        about = {"queue": raw(context.queue.name.base), "uses_marker": context.uses_marker}
        with self._reaching(about, probe=True) as queue:
            yield from retries.failed_jobs(queue, context, since)

    def changes(self, target: targets.Target) -> Iterator[Change]:
        read, write = self.repairs[type(target)]
        about = {"queue": raw(target.queue.base), "uses_marker": target.uses_marker, "write": write.script}
        with self._reaching(about, probe=True) as queue:
            queue.check_access((*self.commands, *write.more_commands))
            about |= {"witness": fingerprint.fingerprint_of(queue), "reversible": write.undo_script is not None}
            may_be_many = isinstance(target, targets.RemoveFailures)
            for batch in filter(None, self._read_ahead(queue, read, target) if may_be_many else read(queue, target)):
                yield Change(tuple(batch), about | {"items": list(batch.values())})

    def apply(self, change: Change) -> Result:
        with self._reaching(change.archive) as queue:
            write, items = self._write_of(queue, change), items_of(change)
            in_bulk = write.apply_in_bulk(items)
            for about in in_bulk:
                del items[about]
            obstacles = {i: item if isinstance(item, str) else write.obstacle(i, item) for i, item in items.items()}
            steps = [(about, write.arguments(item)) for about, item in items.items() if not obstacles[about]]
            rest = run(queue, write.script, steps, {about: why for about, why in obstacles.items() if why})
            return Result(in_bulk + rest.applied, rest.skipped)

    def was_applied(self, change: Change) -> Result:
        with self._reaching(change.archive, probe=True) as queue:
            write = self._write_of(queue, change)
            tried = {about: item for about, item in items_of(change).items() if not isinstance(item, str)}
            return Result(tuple(about for about, item in tried.items() if write.was_applied(about, item)))

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        with self._reaching(change.archive, probe=True) as queue:
            write, items = self._write_of(queue, change), items_of(change)
            if write.undo_script is None:
                raise Refused("it changed nothing that can be put back")
            queue.check_access((*self.commands, *write.more_commands))
            if not fingerprint.is_the_same_queue(queue, write.fingerprint):
                raise Refused("this is another store, or it was emptied: the queue's earlier events are missing")
            used = self._used_again(write, items, ids) if isinstance(write, removals.RemoveRecord) else {}
            steps = [(i, write.undo_arguments(items[i])) for i in reversed(ids) if i not in used]
            return run(queue, write.undo_script, steps, used)

    def _read_ahead(self, queue: Queue, read: Read, target: targets.Target) -> Iterator[Batch]:
        """Reads each batch in a thread while the one before it is written, so that unjam and Redis work at once."""
        with Connection(self._url) as connection, ThreadPoolExecutor(1) as thread:
            batches = read(replace(queue, connection=connection), target)
            upcoming = thread.submit(lambda: next(batches, None))
            while (batch := upcoming.result()) is not None:
                upcoming = thread.submit(lambda: next(batches, None))
                yield batch

    def _write_of(self, queue: Queue, change: Change) -> Write:
        writes = {write.script: write for _, write in self.repairs.values()}
        return writes[change.archive["write"]](queue, change.archive["witness"])

    def holds_data_of(self, change: Change) -> bool:
        with self._reaching(change.archive, probe=True) as queue:
            return fingerprint.continues(queue, change.archive["witness"])

    def _used_again(self, write: Write, items: Batch, ids: Sequence[str]) -> dict[str, str]:
        """Returns the ids that a newer job has used. If that job is gone, the old record would block the id again."""
        about = (write.queue.base, write.fingerprint)
        if self._added is None or self._added[0] != about:  # Kept, so that many batches read the stream once.
            self._added = about, fingerprint.IdsAddedSince(write.fingerprint)
        added = self._added[1].read(write.queue)
        return {i: "its id has been used again" for i in ids if i in added and write.was_applied(i, items[i])}

    @contextmanager
    def _reaching(self, about: dict[str, Any], *, probe: bool = False) -> Iterator[Queue]:
        """Gives the queue. With `probe`, it first replaces a connection that has died while idle."""
        base, queue = about["queue"], None
        try:
            if probe and self._connection:
                try:
                    self._connection.call(("PING",), near=base + b"meta", optional=True)
                except UnjamError:
                    self.close()
            self._connection = self._connection or Connection(self._url)
            yield (queue := Queue(self._connection, base, about["uses_marker"], self.scripts, self._proofs[base]))
        except GeneratorExit:
            raise
        except BaseException as error:
            self.close()
            if isinstance(error, Denied | Refused):  # A refusal promises that nothing was written.
                raise (UnjamError if queue and queue.has_written else Refused)(str(error)) from None
            raise


def items_of(change: Change) -> Batch:
    return dict(zip(change.ids, change.archive["items"], strict=True))


def run(queue: Queue, script: str, steps: Steps, left_alone: dict[str, str]) -> Result:
    replies = [AGAIN]
    while replies == [AGAIN]:
        replies = queue.run(script, steps)
    told = {about: reply for (about, _), reply in zip(steps, replies, strict=True)}
    return Result(
        applied=tuple(about for about, reply in told.items() if reply == DONE),
        skipped=left_alone | {about: reply for about, reply in told.items() if reply != DONE},
    )
