"""Digests the events stream: the only trace of dropped adds, of progress, and of runs whose records are not kept."""

from unjam.base.text import excerpt
from unjam.schedulers.bullmq.keys import run_series_of
from unjam.schedulers.bullmq.redis.reader.queue_reader import PAGE_BYTES, PageSizer, QueueReader
from unjam.schedulers.bullmq.snapshot import Drops, Events, QueueSnapshot, Run, count_run
from unjam.stores.redis.connection import pairs, text
from unjam.stores.redis.pipeline import ErrorReply

MAX_EVENTS = 50_000
MEGABYTE = 1024 * 1024
MAX_MEGABYTES = 64
LIGHT_STREAM_BYTES = 2 * MEGABYTE
UNEVENNESS = 16  # How much heavier than the average a stretch of events is taken to be.
RUNS_EACH = 3


class Digest:
    """Takes events newest first."""

    def __init__(self, queue: QueueSnapshot) -> None:
        self.now, self.events = queue.now, Events()
        self.running = {run.record.id for run in queue.running}
        self.queued = {job.record.id for job in queue.queued}
        self.finishes: dict[str, int] = {}  # Seen so far, for ids with drops.
        self.freed_by_hand: set[str] = set()
        self.last_deduplicated: tuple[int, bytes] | None = None

    def add(self, at: int, fields: dict[bytes, bytes]) -> None:
        events, event, job_id = self.events, fields.get(b"event"), text(fields.get(b"jobId", b""))
        events.oldest = at
        match event:
            case b"active" | b"resumed":
                events.last_start = events.last_start or at
            case b"waiting" if job_id in self.queued:
                events.enqueued.setdefault(job_id, at)
            case b"progress" if job_id in self.running:
                events.progress.setdefault(job_id, at)
            case b"paused":
                events.paused_at = events.paused_at or at
            case b"completed" | b"failed":
                self.add_finish(at, job_id, fields)
            case b"removed" if run_series_of(job_id):
                events.removed.add(job_id)
            case b"removed" if job_id in events.duplicates:
                self.freed_by_hand.add(job_id)
            # Registering a schedule again also collides with its tick, and that is harmless.
            case b"duplicated" if job_id not in self.finishes and not run_series_of(job_id):
                count_drop(events.duplicates, job_id, at)
            case b"deduplicated":
                self.last_deduplicated = at, fields.get(b"deduplicationId", b"")
                count_drop(events.deduplicated, text(self.last_deduplicated[1]), at)
            # BullMQ 5 sends this one just before `deduplicated`, for the same add.
            case b"debounced" if self.last_deduplicated is None:
                count_drop(events.deduplicated, text(fields.get(b"debounceId", b"")), at)
            case b"debounced":
                self.last_deduplicated = None

    def add_finish(self, at: int, job_id: str, fields: dict[bytes, bytes]) -> None:
        events, succeeded = self.events, fields[b"event"] == b"completed"
        events.last_finish = events.last_finish or at
        if job_id in events.duplicates:
            self.finishes[job_id] = self.finishes.get(job_id, 0) + 1
            if job_id not in self.freed_by_hand:
                events.duplicates[job_id].earlier_runs = self.finishes[job_id] - 1
        elif series := run_series_of(job_id):
            count_run(events.activity, series, job_id, succeeded, self.now)
            runs = events.runs.setdefault(series, [])
            if len(runs) < RUNS_EACH or (succeeded and not any(run.succeeded for run in runs)):
                reason = (
                    None if succeeded else excerpt(fields.get(b"failedReason", b"")[:4000].decode(errors="replace"))
                )
                runs.append(Run(job_id, at, succeeded, reason, is_kept=False))


def count_drop(drops: dict[str, Drops], name: str, at: int) -> None:
    entry = drops.setdefault(name, Drops(0, at, at))
    entry.count, entry.first = entry.count + 1, at


async def sizer_for_events(reader: QueueReader) -> PageSizer:
    """An event carries a job's return value or progress, of any size, and large ones may lie behind small ones."""
    key = reader.key("events")
    asked = [("MEMORY", "USAGE", key, "SAMPLES", 0), ("XLEN", key)]
    size, length = await reader.connection.pipeline.ask(reader.node, asked, optional=True)
    if not (isinstance(size, int) and isinstance(length, int) and length):
        return PageSizer(reader, 2)
    if size <= LIGHT_STREAM_BYTES:
        return PageSizer(reader, reader.connection.pipeline.page)
    return PageSizer(reader, 2, most=max(1, PAGE_BYTES * length // (size * UNEVENNESS)))


async def read_events(reader: QueueReader, queue: QueueSnapshot) -> Events:
    digest, sizer, read, read_bytes, before = Digest(queue), await sizer_for_events(reader), 0, 0, "+"
    while True:
        wanted = sizer.size
        request = reader.ask([("XREVRANGE", reader.key("events"), before, "-", "COUNT", wanted)])
        (entries,) = await request
        if isinstance(entries, ErrorReply):
            reader.note_wrong_type(reader.key("events"))
            break
        sizer.learn(request, len(entries))
        for entry_id, fields in entries:
            digest.add(int(entry_id.partition(b"-")[0]), pairs(fields))
        read, read_bytes = read + len(entries), read_bytes + request.reply_bytes
        if len(entries) < wanted:
            break
        if read >= MAX_EVENTS or read_bytes >= MAX_MEGABYTES * MEGABYTE:
            reader.note(f"Events of {{}}: only the newest {MAX_EVENTS:,}, or {MAX_MEGABYTES} MB of them, were read.")
            break
        ms, sequence = map(int, entries[-1][0].split(b"-"))
        before = f"{ms}-{sequence - 1}" if sequence else str(ms - 1)  # Redis 5 has no exclusive ranges.
    return digest.events


async def read_latest_start(reader: QueueReader, queue: QueueSnapshot) -> None:
    """A worker that had just connected, or whose rate limit had just run out, has started something by now."""
    (entries,) = await reader.read([("XRANGE", reader.key("events"), queue.now, "+", "COUNT", 10)])
    for entry_id, fields in entries or ():
        if pairs(fields).get(b"event") == b"active":
            queue.events.last_start = int(entry_id.partition(b"-")[0])
