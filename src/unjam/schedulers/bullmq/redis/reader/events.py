"""Digests the events stream: the only trace of dropped adds, of progress, and of runs whose records are not kept."""

from unjam.base.text import excerpt
from unjam.schedulers.bullmq.keys import TICK_PREFIX, V4_MARKER, run_series_of, series_of
from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.reader.queue_reader import PAGE_BYTES, PageSizer, QueueReader
from unjam.schedulers.bullmq.snapshot import ONE_STEP, Drops, Events, Planned, QueueSnapshot, Run, count_run
from unjam.stores.redis.connection import pairs, raw, text
from unjam.stores.redis.pipeline import Command, ErrorReply

MAX_EVENTS = 50_000
MEGABYTE = 1024 * 1024
MAX_MEGABYTES = 64
LIGHT_STREAM_BYTES = 2 * MEGABYTE
UNEVENNESS = 16  # How much heavier than the average a stretch of events is taken to be.
RUNS_EACH = 3
UNSTARTED_EACH = 20
LAST_STARTED = 20


class Digest:
    """Takes events newest first."""

    def __init__(self, queue: QueueSnapshot, deadline: int) -> None:
        self.now, self.events, self.deadline_began = queue.now, queue.events, queue.now - deadline
        self.last_started: set[str] = set()
        self.started_ticks: set[str] = set()
        self.tick_dues: dict[str, int] = {}
        self.next_added: dict[str, tuple[str, int]] = {}  # By series: the tick that was added after the event at hand.
        self.has_succeeded = False
        self.running = {run.record.id for run in queue.running}
        self.queued = {job.record.id for job in queue.queued}
        self.finishes: dict[str, int] = {}  # Seen so far, for ids with drops.
        self.freed_by_hand: set[str] = set()
        self.last_deduplicated: tuple[int, bytes] | None = None

    def add(self, at: int, fields: dict[bytes, bytes]) -> None:
        events, event, job_id = self.events, fields.get(b"event"), text(fields.get(b"jobId", b""))
        events.oldest = at
        if event in (b"removed", b"cleaned") and not events.last_failure:
            events.has_removals = True
        match event:
            case b"active":
                events.last_start = events.last_start or at
                events.left += at >= self.deadline_began
                if len(self.last_started) < LAST_STARTED:
                    self.last_started.add(job_id)
                if job_id.startswith(TICK_PREFIX):
                    self.started_ticks.add(job_id)
            case b"resumed":
                events.last_start = events.last_start or at
            case b"waiting":
                events.arrived += at >= self.deadline_began
                if job_id in self.queued:
                    events.enqueued.setdefault(job_id, at)
                elif job_id in self.last_started:
                    events.newest_taken = events.newest_taken or at
            case b"delayed" if job_id.startswith(TICK_PREFIX):
                self.tick_dues.setdefault(job_id, parse_int(fields.get(b"delay")) or at)
            case b"added" if series := series_of(job_id):
                self.add_tick(at, job_id, series)
            case b"progress" if job_id in self.running:
                events.progress.setdefault(job_id, at)
            case b"paused":
                events.paused_at = events.paused_at or at
            case b"completed" | b"failed":
                self.add_finish(at, job_id, fields)
            case b"removed" if series := run_series_of(job_id):
                events.removed.setdefault(job_id, at)
                if series not in self.next_added or self.next_added[series][1] > at + ONE_STEP:
                    events.unscheduled.setdefault(series, []).append(at)
            case b"removed" if job_id in events.duplicates:
                self.freed_by_hand.add(job_id)
            # Registering a schedule again also collides with its tick, and that is harmless.
            case b"duplicated" if job_id not in self.finishes and not run_series_of(job_id):
                count_drop(events.duplicates, job_id, at)
            case b"deduplicated":
                events.self_deduplicated.update(filter(None, [series_of(job_id)]))
                self.last_deduplicated = at, fields.get(b"deduplicationId", b"")
                count_drop(events.deduplicated, text(self.last_deduplicated[1]), at)
            # BullMQ 5 sends this one just before `deduplicated`, for the same add.
            case b"debounced" if self.last_deduplicated is None:
                count_drop(events.deduplicated, text(fields.get(b"debounceId", b"")), at)
            case b"debounced":
                self.last_deduplicated = None

    def add_tick(self, at: int, tick_id: str, series: str) -> None:
        """A boot replaces a schedule's queued tick and leaves no event for the old one, only one for the new."""
        later_id, later_at = self.next_added.get(series, ("", None))
        due = self.tick_dues.pop(tick_id, at)
        if tick_id == later_id:
            return
        self.next_added[series] = tick_id, at
        if tick_id not in self.started_ticks and tick_id not in self.queued:
            unstarted = self.events.unstarted.setdefault(series, [])
            replaced = self.events.removed.get(tick_id, later_at)
            if len(unstarted) < UNSTARTED_EACH and (replaced is None or replaced >= due):
                unstarted.append(Planned(tick_id, due, replaced))

    def add_finish(self, at: int, job_id: str, fields: dict[bytes, bytes]) -> None:
        events, succeeded = self.events, fields[b"event"] == b"completed"
        events.last_finish = events.last_finish or at
        self.has_succeeded |= succeeded
        if job_id.startswith(TICK_PREFIX):
            self.started_ticks.add(job_id)
        elif not self.has_succeeded:
            events.failure_streak, events.failing_since = events.failure_streak + 1, at
            events.last_failure = events.last_failure or Run(job_id, at, False, reason_in(fields), is_kept=False)
        if job_id in events.duplicates:
            self.finishes[job_id] = self.finishes.get(job_id, 0) + 1
            if job_id not in self.freed_by_hand:
                events.duplicates[job_id].earlier_runs = self.finishes[job_id] - 1
        elif series := run_series_of(job_id):
            count_run(events.activity, series, job_id, succeeded, self.now)
            runs = events.runs.setdefault(series, [])
            if len(runs) < RUNS_EACH or (succeeded and not any(run.succeeded for run in runs)):
                runs.append(Run(job_id, at, succeeded, None if succeeded else reason_in(fields), is_kept=False))


def reason_in(fields: dict[bytes, bytes]) -> str:
    return excerpt(fields.get(b"failedReason", b"")[:4000].decode(errors="replace"))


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


async def read_events(reader: QueueReader, queue: QueueSnapshot, deadline: int) -> Events:
    digest, sizer, read, read_bytes, before = Digest(queue, deadline), await sizer_for_events(reader), 0, 0, "+"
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
            digest.events.is_whole = False
            break
        ms, sequence = map(int, entries[-1][0].split(b"-"))
        before = f"{ms}-{sequence - 1}" if sequence else str(ms - 1)  # Redis 5 has no exclusive ranges.
    return digest.events


async def read_latest_start(reader: QueueReader, queue: QueueSnapshot) -> None:
    """A worker that had just connected, or whose rate limit had just run out, has started something by now.

    Where no event or record is kept, only the moving line shows that.
    """
    commands: list[Command] = [("XRANGE", reader.key("events"), queue.now, "+", "COUNT", 10)]
    for state, head in queue.heads.items():
        line = ("LRANGE", reader.key(state), -1, -1) if state == "wait" else ("ZRANGE", reader.key(state), 0, 0)
        commands += line, ("HMGET", reader.key(head), "timestamp", "processedOn")
    entries, *replies = await reader.read(commands)
    for entry_id, fields in entries or ():
        if pairs(fields).get(b"event") == b"active":
            queue.events.last_start = int(entry_id.partition(b"-")[0])
    for head, first, times in zip(queue.heads.values(), replies[::2], replies[1::2], strict=True):
        created, started = times or (True, None)
        if first != [raw(head)] and (started or not created) and not V4_MARKER.fullmatch(head):
            queue.events.last_start = queue.now
