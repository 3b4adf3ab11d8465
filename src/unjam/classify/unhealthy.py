"""Lists every unhealthy job of a queue, where a scan reports only groups. The scan's findings confirm each kind."""

from collections.abc import Callable, Sequence

from unjam.health import queues
from unjam.model.report import Finding
from unjam.schedulers.bullmq.classifier import classify_job
from unjam.schedulers.bullmq.failures import kind_of_failure
from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import State, due_time_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.stores.redis.connection import Connection, raw, text

HALTS = ("pending-too-long", *queues.HALTS)
HUNG = ("stuck-active", "abandoned-active")
QUEUED: tuple[State, ...] = ("wait", "paused", "prioritized", "delayed")


def find_unhealthy(
    connection: Connection,
    queue: QueueSnapshot,
    findings: Sequence[Finding],
    timeout: int,
    tell: Callable[[Record, str], None],
) -> None:
    """Calls `tell` with each unhealthy job. `findings` are from a scan with `timeout` as both of its thresholds."""
    reader = QueueReader(connection, queue.name, Gaps())

    async def failed() -> None:
        async for page in reader.pages("failed", queue.counts["failed"]):
            async for record in reader.each_record(map(text, page)):
                tell(record, kind_of_failure(record.reason or ""))

    async def overdue(state: State) -> None:
        async for page in reader.pages(state, queue.counts[state]):
            due = await due_times(reader, [text(job_id) for job_id in page], state)
            async for record in reader.each_record(due):
                # A job that has only just become due, as a parent does, has not waited since it was made.
                since = due[record.id] or queue.events.enqueued.get(record.id)
                if classify_job(record.as_job(state, since), queue.now, timeout) != "healthy":
                    tell(record, "pending-too-long")

    connection.run([failed()])
    for record in hung(queue, [finding for finding in findings if finding.kind in HUNG], timeout):
        tell(record, "stuck-active")
    if any(finding.kind in HALTS for finding in findings):
        for state in QUEUED:
            connection.run([overdue(state)])


async def due_times(reader: QueueReader, ids: list[str], state: State) -> dict[str, int | None]:
    if state != "delayed":
        return dict.fromkeys(ids)
    scores = await reader.read([("ZSCORE", reader.key(state), raw(job_id)) for job_id in ids])
    return {job_id: due_time_of(score) for job_id, score in zip(ids, scores, strict=True) if score}


def hung(queue: QueueSnapshot, findings: Sequence[Finding], timeout: int) -> list[Record]:
    named = {job_id for finding in findings for job_id in finding.ids}
    has_unnamed = any(finding.count > len(finding.ids) for finding in findings)

    def is_silent(record: Record) -> bool:
        is_old = classify_job(record.as_job("active"), queue.now, timeout) == "stuck-active"
        return is_old and queue.now - queue.events.progress.get(record.id, 0) > timeout

    return [job.record for job in queue.running if job.record.id in named or (has_unnamed and is_silent(job.record))]
