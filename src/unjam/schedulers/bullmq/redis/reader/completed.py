"""Reads completed jobs: each schedule's latest successes, and how long runs usually take."""

from collections import Counter

from unjam.schedulers.bullmq.keys import run_series_of
from unjam.schedulers.bullmq.redis.reader.live import runs_among
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Run, count_run, take_note_of
from unjam.stores.redis.connection import text

NEWEST = 100
NEWEST_IF_IT_MATTERS = 1000
TICKS_EACH = 2
TICKS_EACH_IF_SLOW = 100
MAX_FORMER_SCHEDULES = 1000
SLOW_MS = 60_000


async def read_completed(reader: QueueReader, queue: QueueSnapshot, *, watching: bool) -> None:
    """Adds the newest successes to the snapshot. It reads more if a job runs long, or `repeat` may be ignored."""
    slow = [run.record for run in queue.running if queue.now - (run.record.started or queue.now) > SLOW_MS]
    slow_series = {run_series_of(record.id) for record in slow}
    depth = NEWEST_IF_IT_MATTERS if slow or queue.may_ignore_repeat else NEWEST
    most_series = len(queue.schedules) + MAX_FORMER_SCHEDULES
    newest: list[str] = []
    ticks: list[str] = []
    taken: Counter[str] = Counter()
    seen = 0

    def needed(page: list[bytes]) -> list[bytes]:
        return page if seen < NEWEST_IF_IT_MATTERS else runs_among(page)

    async for page in reader.replay.pages("completed", reader.pages("completed", queue.counts["completed"]), needed):
        seen += len(page)
        reader.count_in(page)
        newest += map(text, page[: depth - len(newest)])
        for tick_id in map(text, runs_among(page)):
            series = run_series_of(tick_id)
            if series and (series in taken or series in queue.schedules or len(taken) < most_series):
                if watching:
                    count_run(queue.activity, series, tick_id, True, queue.now)
                if taken[series] < (TICKS_EACH_IF_SLOW if series in slow_series else TICKS_EACH):
                    taken[series] += 1
                    ticks.append(tick_id)
    if queue.counts["completed"] > len({*newest, *ticks}):
        reader.note(
            f"Completed jobs in {{}}: run times and ignored repeat options are from the newest {depth:,}, "
            "and from each schedule's latest."
        )

    async for record in reader.each_record([*newest, *ticks]):
        take_note_of(record, queue)
        if record.finished is None:
            continue
        queue.last_finish = max(queue.last_finish or 0, record.finished)
        if record.started is not None and slow:
            count, longest = queue.durations.get(record.schedule or record.name, (0, 0))
            queue.durations[record.schedule or record.name] = count + 1, max(longest, record.finished - record.started)
        if record.created is None:
            queue.ghosts.add(record.id)
        elif series := run_series_of(record.id):
            queue.runs.setdefault(series, []).append(Run.of(record, succeeded=True))
        elif queue.events.duplicates and not record.id.isdecimal():
            queue.completed_ids.setdefault(record.name, {})[record.id] = record.finished
