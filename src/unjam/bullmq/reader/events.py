"""Digests the events stream: the only trace of dropped adds, of progress, and of runs whose records are not kept."""

from unjam.bullmq.keys import run_series_of
from unjam.bullmq.reader.access import PAGE_BYTES, Access, Pace
from unjam.bullmq.reader.completed import count_run
from unjam.bullmq.snapshot import Drops, Events, QueueSnapshot, Run
from unjam.redis.link import pairs, text
from unjam.redis.pipeline import ErrorReply
from unjam.text import excerpt

MOST_EVENTS = 50_000
MEGABYTE = 1024 * 1024
MOST_MEGABYTES = 64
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


async def pace_for_events(access: Access) -> Pace:
    """An event carries a job's return value or progress, of any size, and large ones may lie behind small ones."""
    key = access.key("events")
    asked = [("MEMORY", "USAGE", key, "SAMPLES", 0), ("XLEN", key)]
    size, length = await access.link.pipeline.ask(access.node, asked, optional=True)
    if not (isinstance(size, int) and isinstance(length, int) and length):
        return Pace(access, 2)
    if size <= LIGHT_STREAM_BYTES:
        return Pace(access, access.link.pipeline.page)
    return Pace(access, 2, most=max(1, PAGE_BYTES * length // (size * UNEVENNESS)))


async def read_events(access: Access, queue: QueueSnapshot) -> Events:
    digest, pace, read, read_bytes, before = Digest(queue), await pace_for_events(access), 0, 0, "+"
    while True:
        wanted = pace.size
        request = access.ask([("XREVRANGE", access.key("events"), before, "-", "COUNT", wanted)])
        (entries,) = await request
        if isinstance(entries, ErrorReply):
            access.note_wrong_type(access.key("events"))
            break
        pace.learn(request, len(entries))
        for entry_id, fields in entries:
            digest.add(int(entry_id.partition(b"-")[0]), pairs(fields))
        read, read_bytes = read + len(entries), read_bytes + request.reply_bytes
        if len(entries) < wanted:
            break
        if read >= MOST_EVENTS or read_bytes >= MOST_MEGABYTES * MEGABYTE:
            access.note(f"Events of {{}}: only the newest {MOST_EVENTS:,}, or {MOST_MEGABYTES} MB of them, were read.")
            break
        ms, sequence = map(int, entries[-1][0].split(b"-"))
        before = f"{ms}-{sequence - 1}" if sequence else str(ms - 1)  # Redis 5 has no exclusive ranges.
    return digest.events


async def read_latest_start(access: Access, queue: QueueSnapshot) -> None:
    """A worker that had just connected, or whose rate limit had just run out, has started something by now."""
    (entries,) = await access.read([("XRANGE", access.key("events"), queue.now, "+", "COUNT", 10)])
    for entry_id, fields in entries or ():
        if pairs(fields).get(b"event") == b"active":
            queue.events.last_start = int(entry_id.partition(b"-")[0])
