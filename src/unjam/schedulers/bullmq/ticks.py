"""What a queue's ticks, kept runs and events say about each of its schedules."""

from dataclasses import replace

from unjam.base.clock import from_ms, to_ms
from unjam.schedulers.bullmq.keys import MD5, due_time_in, series_of
from unjam.schedulers.bullmq.record import Record, Repeat
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot, Run, Running, Schedule

STREAK = 3


class Ticks:
    """Everything by member of `repeat`, including members that are no longer in it."""

    def __init__(self, queue: QueueSnapshot) -> None:
        self.queue = queue
        self.queued: dict[str, list[Queued]] = {}
        self.running: dict[str, list[Running]] = {}
        for job in queue.queued:
            if job.record.member:
                self.queued.setdefault(job.record.member, []).append(job)
        for run in queue.running:
            if run.record.member:
                self.running.setdefault(run.record.member, []).append(run)

        live = {job.record.id for job in queue.queued} | {run.record.id for run in queue.running}
        self.runs: dict[str, list[Run]] = {}  # Newest first.
        for series in queue.runs.keys() | queue.events.runs.keys():
            # A tick that was retried by hand has finished twice, or is on its way again.
            by_id = {run.id: run for run in (*reversed(queue.events.runs.get(series, ())), *queue.runs.get(series, ()))}
            real = (run for run in by_id.values() if run.id not in queue.ghosts and (run.is_kept or run.id not in live))
            self.runs.setdefault(self.member_of(series), []).extend(real)
        for runs in self.runs.values():
            runs.sort(key=lambda run: run.finished, reverse=True)

    def member_of(self, series: str) -> str:
        return self.queue.members.get(series, series)

    def live_ticks(self, member: str) -> list[Record]:
        return [job.record for job in (*self.queued.get(member, ()), *self.running.get(member, ()))]

    def last_tick_options(self, member: str) -> Repeat | None:
        ticks: list[Record | Run] = [*self.live_ticks(member), *self.runs.get(member, ())]
        return next((tick.repeat for tick in ticks if tick.repeat), None)

    def repeat_of(self, schedule: Schedule) -> Repeat:
        """The definition, completed from the ticks: a legacy limit is only there."""
        stored, ticked = schedule.repeat, self.last_tick_options(schedule.member) or Repeat()
        if schedule.is_legacy:
            stored = replace(stored, limit=ticked.limit, count=ticked.count, end=stored.end or ticked.end)
        # `utc: true` is in the ticks alone.
        is_same = stored.cadence and ticked.cadence and stored.cadence == replace(ticked.cadence, zone=None)
        return replace(stored, cadence=ticked.cadence) if is_same or not stored.cadence else stored

    def has_lost_definition(self, schedule: Schedule) -> bool:
        """A job scheduler arms its next tick from its hash. A legacy repeatable does without, and on 4 has none."""
        is_undefined = not schedule.job_name and schedule.repeat.cadence is None and not MD5.fullmatch(schedule.member)
        options = self.last_tick_options(schedule.member) if is_undefined else None
        return options is not None and not options.has_key and schedule.member not in self.queue.members.values()

    def has_ended(self, schedule: Schedule) -> bool:
        """For a schedule with no tick to come: whether that is as its owner asked."""
        repeat = self.repeat_of(schedule)
        if repeat.limit and (repeat.count or 0) >= repeat.limit:
            return True
        if repeat.end is None:
            return False
        after = max(self.queue.now, schedule.score or 0) if self.has_run(schedule) else self.queue.now
        upcoming = repeat.cadence and repeat.cadence.next_after(from_ms(after))
        return repeat.end <= self.queue.now or bool(upcoming and to_ms(upcoming) > repeat.end)

    def has_run(self, schedule: Schedule) -> bool:
        """Whether the tick that the schedule points at has finished."""
        return any(due_time_in(run.id) == schedule.score for run in self.runs.get(schedule.member, ()))

    def last_run(self, member: str, *, succeeded: bool) -> Run | None:
        return next((run for run in self.runs.get(member, ()) if run.succeeded == succeeded), None)

    def failure_streak(self, member: str) -> int:
        runs = self.runs.get(member)
        return 0 if not runs or runs[0].succeeded else STREAK if self.keeps_failing(member) else 1

    def keeps_failing(self, member: str) -> bool:
        """Whether the last three runs failed. Successes may leave no record, so the ticks' numbers must be unbroken."""
        runs = self.runs.get(member, [])[:STREAK]
        if len(runs) < STREAK or any(run.succeeded for run in runs):
            return False
        oldest_event = self.queue.events.oldest
        if oldest_event is not None and oldest_event <= runs[-1].finished:
            return True  # A success in between would have left an event.
        ticks: list[Record | Run] = [*runs, *self.live_ticks(member)]
        numbers = sorted({tick.repeat.count for tick in ticks if tick.repeat and tick.repeat.count})
        return len(numbers) >= STREAK and numbers[-1] - numbers[0] == len(numbers) - 1

    def due_time(self, job: Queued) -> int | None:
        """Since when a queued job could have run, where the queue knows better than the job's own fields."""
        if job.due is not None:
            return job.due
        enqueued = self.queue.events.enqueued.get(job.record.id)
        if enqueued is None and series_of(job.record.id) and not job.record.started:
            return min(due_time_in(job.record.id), self.queue.now)
        return enqueued
