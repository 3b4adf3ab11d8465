"""Successes: each schedule's latest, and how long runs usually take."""

from collections import Counter

from unjam.bullmq.keys import RUN_PREFIXES, due_time_in, run_series_of
from unjam.bullmq.reader.access import Access
from unjam.bullmq.reader.live import take_note_of
from unjam.bullmq.snapshot import HOUR, Activity, QueueSnapshot, Run
from unjam.redis.link import text

NEWEST = 100
NEWEST_IF_IT_MATTERS = 1000
TICKS_EACH = 2
TICKS_EACH_IF_SLOW = 100
MOST_FORMER_SCHEDULES = 1000
SLOW_MS = 60_000


def count_run(activity: Activity, series: str, tick_id: str, succeeded: bool, now: int) -> None:
    hour = min(due_time_in(tick_id), now) // HOUR
    if hour >= now // HOUR - 24:
        activity[series, hour, succeeded] += 1


async def read_completed(access: Access, queue: QueueSnapshot, *, watching: bool) -> None:
    """More is read where a learned limit matters, or where an ignored `repeat` option may be among them."""
    slow = [run.record for run in queue.running if queue.now - (run.record.started or queue.now) > SLOW_MS]
    slow_series = {run_series_of(record.id) for record in slow}
    depth = NEWEST_IF_IT_MATTERS if slow or queue.may_ignore_repeat else NEWEST
    most_series = len(queue.schedules) + MOST_FORMER_SCHEDULES
    newest: list[str] = []
    ticks: list[str] = []
    taken: Counter[str] = Counter()

    async for page in access.pages("completed", queue.counts["completed"]):
        access.count_in(page)
        newest += map(text, page[: depth - len(newest)])
        for tick_id in [text(job_id) for job_id in page if job_id.startswith(RUN_PREFIXES)]:
            series = run_series_of(tick_id)
            if series and (series in taken or series in queue.schedules or len(taken) < most_series):
                if watching:
                    count_run(queue.activity, series, tick_id, True, queue.now)
                if taken[series] < (TICKS_EACH_IF_SLOW if series in slow_series else TICKS_EACH):
                    taken[series] += 1
                    ticks.append(tick_id)
    if queue.counts["completed"] > len({*newest, *ticks}):
        access.note(
            f"Completed jobs in {{}}: run times and ignored repeat options are from the newest {depth:,}, "
            "and from each schedule's latest."
        )

    async for record in access.each_record([*newest, *ticks]):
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
            queue.runs.setdefault(series, []).append(Run(record.id, record.finished, True, repeat=record.repeat))
