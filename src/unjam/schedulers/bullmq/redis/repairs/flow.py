"""Getting work to flow: queueing jobs again, waking workers, resuming, and lifting a cap."""

from collections.abc import Iterator

from unjam.base.grouping import pages
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.redis.repairs.queue import PAGE, Queue
from unjam.schedulers.bullmq.redis.repairs.write import Batch, Item, Write


class Requeue(Write):
    script, undo_script = "requeue", "unqueue"

    def was_applied(self, about: str, item: Item) -> bool:
        origin, processed_on = item
        has_run = (self.queue.ask("HGET", about, "processedOn") or b"").decode() != processed_on
        has_moved = list(self.queue.places(about)) != ([origin] if origin else [])
        return has_run or has_moved or not self.queue.ask("EXISTS", about)


class Wake(Write):
    script = "wake_workers"

    def was_applied(self, about: str, item: Item) -> bool:
        return False  # A worker takes the marker at once, so it leaves no trace, and no harm.


class Resume(Write):
    script, undo_script = "resume", "pause"

    def was_applied(self, about: str, item: Item) -> bool:
        return not self.queue.ask("HEXISTS", "meta", "paused")


class LiftCap(Write):
    script, undo_script = "lift_cap", "restore_cap"

    def was_applied(self, about: str, item: Item) -> bool:
        return bool(self.queue.ask("HGET", "meta", "concurrency") != item[0])


def lost_jobs(queue: Queue, target: targets.Requeue) -> Iterator[Batch]:
    # Those from `active` each go to the front, so the oldest must go last.
    ordered = list(reversed(target.processed_on) if target.origin == "active" else target.processed_on)
    for ids in pages(ordered, PAGE):
        yield {job_id: [target.origin or "", str(target.processed_on[job_id] or "")] for job_id in ids}


def sleeping_queue(queue: Queue, target: targets.WakeWorkers) -> Iterator[Batch]:
    yield {str(target.queue): []}


def paused_queue(queue: Queue, target: targets.Resume) -> Iterator[Batch]:
    yield {str(target.queue): [next((state for state in ("paused", "wait") if queue.ask("EXISTS", state)), "")]}


def capped_queue(queue: Queue, target: targets.LiftCap) -> Iterator[Batch]:
    yield {str(target.queue): [queue.ask("HGET", "meta", "concurrency") or b""]}
