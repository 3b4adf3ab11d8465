"""Sums up a queue's events: the only trace of dropped adds, of progress, and of runs whose records are not kept."""

from unjam.base.text import excerpt
from unjam.model.detail import MAX_RUNS
from unjam.schedulers.bullmq.keys import TICK_PREFIX, run_series_of, series_of
from unjam.schedulers.bullmq.record import exact, parse_int
from unjam.schedulers.bullmq.snapshot import ONE_STEP, Drops, Planned, QueueSnapshot, Run, count_run

MAX_EVENTS = 50_000
UNSTARTED_EACH = 20
LAST_STARTED = 20


class Digest:
    """Sums up events in the queue's `Events`. It takes them newest first."""

    def __init__(self, queue: QueueSnapshot, deadline: int) -> None:
        self.now, self.events = queue.now, queue.events
        self.events.counted_since = queue.now - deadline
        self.last_started: set[str] = set()
        self.started_ticks: set[str] = set()
        self.awaiting_start: dict[str, tuple[list[Run], int]] = {}  # Where each run is whose end has been seen.
        self.tick_dues: dict[str, int] = {}
        self.next_added: dict[str, tuple[str, int]] = {}  # By series: the tick that was added after the event at hand.
        self.has_succeeded = False
        self.running = {run.record.id for run in queue.running}
        self.queued = {job.record.id for job in queue.queued}
        self.finishes: dict[str, int] = {}  # Seen so far, for ids with drops.
        self.freed_by_hand: set[str] = set()
        self.expects_debounced = False

    def add(self, at: int, fields: dict[bytes, bytes]) -> None:
        events, event, job_id = self.events, fields.get(b"event"), exact(fields.get(b"jobId")) or ""
        events.oldest = at
        if event in (b"removed", b"cleaned") and not events.last_failure:
            events.has_removals = True
        match event:
            case b"active":
                events.last_start = events.last_start or at
                events.left += at >= events.counted_since
                if len(self.last_started) < LAST_STARTED:
                    self.last_started.add(job_id)
                if place := self.awaiting_start.pop(job_id, None):
                    runs, index = place
                    runs[index] = runs[index]._replace(started=at)
                if series := series_of(job_id):
                    self.started_ticks.add(job_id)
                    if not any(run.succeeded for run in events.runs.get(series, ())):
                        events.tried_since[series] = at
            case b"resumed":
                events.last_start = events.last_start or at
            case b"waiting":
                events.arrived += at >= events.counted_since
                if fields.get(b"prev") == b"completed" and job_id.startswith(TICK_PREFIX):
                    events.redone[job_id] = at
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
                count_drop(events.deduplicated, exact(fields.get(b"deduplicationId")) or "", at)
                self.expects_debounced = True
            # BullMQ 5 sends this one just before `deduplicated`, for the same add.
            case b"debounced" if self.expects_debounced:
                self.expects_debounced = False
            case b"debounced":
                count_drop(events.deduplicated, exact(fields.get(b"debounceId")) or "", at)

    def add_tick(self, at: int, tick_id: str, series: str) -> None:
        """Notes a tick that was added and never started. A boot that replaces a tick logs only the new one."""
        later_id, later_at = self.next_added.get(series, ("", None))
        due = self.tick_dues.pop(tick_id, at)
        if tick_id == later_id:
            if tick_id in self.queued and tick_id not in self.started_ticks and due <= self.now:
                self.events.enqueued[tick_id] = due  # The boot has put the same tick back, as if it were new.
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
            if len(runs) < MAX_RUNS or (succeeded and not any(run.succeeded for run in runs)):
                self.awaiting_start[job_id] = runs, len(runs)
                runs.append(Run(job_id, at, succeeded, None if succeeded else reason_in(fields), is_kept=False))


def reason_in(fields: dict[bytes, bytes]) -> str:
    return excerpt(fields.get(b"failedReason", b"")[:4000].decode(errors="replace"))


def count_drop(drops: dict[str, Drops], name: str, at: int) -> None:
    entry = drops.setdefault(name, Drops(0, at, at))
    entry.count, entry.first = entry.count + 1, at
