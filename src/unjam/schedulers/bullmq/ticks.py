"""What a queue's ticks, kept runs and events say about each of its schedules."""

from dataclasses import replace
from functools import cached_property

from unjam.base.clock import from_ms, to_ms
from unjam.base.grouping import grouped
from unjam.schedulers.bullmq.keys import MD5, due_time_in, series_of
from unjam.schedulers.bullmq.record import Record, Repeat
from unjam.schedulers.bullmq.release import LEAVES_REPLACED_TICK, is_within, release_of
from unjam.schedulers.bullmq.snapshot import ONE_STEP, Planned, Queued, QueueSnapshot, Run, Schedule

STREAK = 3


class Ticks:
    """Everything by member of `repeat`, including members that are no longer in it."""

    def __init__(self, queue: QueueSnapshot) -> None:
        self.queue = queue
        self.queued = grouped((job for job in queue.queued if job.record.member), lambda job: job.record.member or "")
        self.running = grouped((run for run in queue.running if run.record.member), lambda run: run.record.member or "")

        live = {job.record.id for job in queue.queued} | {run.record.id for run in queue.running}
        self.runs: dict[str, list[Run]] = {}  # Newest first.
        for series in queue.runs.keys() | queue.events.runs.keys():
            # A tick that was retried by hand has finished twice, or is on its way again.
            by_id = {run.id: run for run in (*reversed(queue.events.runs.get(series, ())), *queue.runs.get(series, ()))}
            real = (run for run in by_id.values() if run.id not in queue.ghosts and (run.is_kept or run.id not in live))
            self.runs.setdefault(self.member_of(series), []).extend(real)
        self.unstarted: dict[str, list[Planned]] = {}
        for series, planned in queue.events.unstarted.items():
            ran = {run.id for run in self.runs.get(self.member_of(series), ())}
            self.unstarted.setdefault(self.member_of(series), []).extend(
                t for t in planned if t.id not in ran and t.id not in live
            )
        self.tried_since = {self.member_of(series): at for series, at in queue.events.tried_since.items()}
        for runs in self.runs.values():
            runs.sort(key=lambda run: run.finished, reverse=True)

    def member_of(self, series: str) -> str:
        return self.queue.members.get(series, series)

    def live_ticks(self, member: str) -> list[Record]:
        return [job.record for job in (*self.queued.get(member, ()), *self.running.get(member, ()))]

    def armed(self, member: str) -> list[Queued]:
        """The queued ticks that have not been started, the next first."""
        unstarted = (job for job in self.queued.get(member, ()) if job.record.started is None)
        return sorted(unstarted, key=lambda job: job.due or job.record.planned or 0)

    def retried(self, member: str) -> list[Queued]:
        """The ticks that have been started and are queued again: they threw, stalled or put themselves off."""
        return [job for job in self.queued.get(member, ()) if job.record.started is not None]

    @cached_property
    def replaced(self) -> dict[str, list[Record]]:
        """The ticks that a boot replaced and whose hashes it left, the latest first. They are not meant to run."""
        if not is_within(release_of(self.queue.version), LEAVES_REPLACED_TICK):
            return {}
        unlisted = (job for job, states in self.queue.stranded.values() if job and not states and not job.started)
        left = [
            tick
            for tick in unlisted
            if (schedule := self.queue.schedules.get(series_of(tick.id) or ""))
            and not schedule.is_legacy
            and schedule.score not in (None, due_time_in(tick.id))
        ]
        return grouped(sorted(left, key=lambda tick: -due_time_in(tick.id)), lambda tick: series_of(tick.id) or "")

    def is_set_back(self, schedule: Schedule) -> bool:
        """Whether it points at an earlier tick than one that it had, which only registering it again does."""
        ticks: list[Record | Run] = [*self.replaced.get(schedule.member, ()), *self.runs.get(schedule.member, ())]
        slots = (due_time_in(tick.id) for tick in ticks if series_of(tick.id))
        return schedule.score is not None and max(slots, default=0) > schedule.score

    def is_started_again(self, job: Record) -> bool:
        """A retry by hand can wipe a tick's counts. But it was its first start that armed the tick after it."""
        armed_at = (tick.created or 0 for tick in self.live_ticks(job.member or ""))
        return job.is_started_again or any((job.created or 0) < at < (job.started or 0) - ONE_STEP for at in armed_at)

    def last_tick_options(self, member: str) -> Repeat | None:
        live = sorted(self.live_ticks(member), key=lambda tick: -(tick.created or 0))
        ticks: list[Record | Run] = [*live, *self.runs.get(member, ())]
        return next((tick.repeat for tick in ticks if tick.repeat), None)

    def repeat_of(self, schedule: Schedule) -> Repeat:
        """The definition, completed from the ticks.

        Before 5.41 only they hold a limit. Their count is the one that counts: a boot starts it again, and not `ic`.
        """
        stored, ticked = schedule.repeat, self.last_tick_options(schedule.member)
        if ticked is None:
            return stored
        # `utc: true` is in the ticks alone.
        is_same = stored.cadence and ticked.cadence and stored.cadence == replace(ticked.cadence, zone=None)
        return Repeat(
            cadence=ticked.cadence if is_same or stored.is_ambiguous or not stored.cadence else stored.cadence,
            limit=stored.limit or ticked.limit,
            count=ticked.count or stored.count,
            end=stored.end or (ticked.end if schedule.is_legacy else None),
        )

    def has_lost_definition(self, schedule: Schedule) -> bool:
        """A job scheduler arms its next tick from its hash. A legacy repeatable does without, and on 4 has none."""
        is_undefined = not schedule.job_name and schedule.repeat.cadence is None and not MD5.fullmatch(schedule.member)
        options = self.last_tick_options(schedule.member) if is_undefined else None
        return options is not None and not options.has_key and schedule.member not in self.queue.members.values()

    def has_ended(self, schedule: Schedule) -> bool:
        """For a schedule with no tick to come: whether that is as its owner asked."""
        repeat = self.repeat_of(schedule)
        if repeat.limit and (repeat.count or 0) >= repeat.limit and not self.awaits_tick(schedule):
            return True
        if repeat.end is None:
            return False
        after = max(self.queue.now, schedule.score or 0) if self.has_run(schedule) else self.queue.now
        upcoming = repeat.cadence and repeat.cadence.next_after(from_ms(after))
        return repeat.end <= self.queue.now or bool(upcoming and to_ms(upcoming) > repeat.end)

    def deduplicates_itself(self, member: str) -> bool:
        """Whether a deduplication id in its template made a running tick drop the next one."""
        has_id = any(run.dedup_id for run in self.runs.get(member, ())[:1])
        return has_id or member in map(self.member_of, self.queue.events.self_deduplicated)

    def awaits_tick(self, schedule: Schedule) -> bool:
        """Whether the store shows that the tick which the schedule points at was never started."""
        if schedule.score is None or self.has_run(schedule):
            return False
        is_lost = any(due_time_in(tick.id) == schedule.score for tick in self.unstarted.get(schedule.member, ()))
        return is_lost or any(run.is_kept and run.succeeded for run in self.runs.get(schedule.member, ()))

    def has_lost_tick(self, member: str) -> bool:
        """Whether the event log shows a newest tick that was never started or removed."""
        return any(tick.replaced is None for tick in self.unstarted.get(member, ()))

    def has_run(self, schedule: Schedule) -> bool:
        """Whether the tick that the schedule points at has finished."""
        return any(due_time_in(run.id) == schedule.score for run in self.runs.get(schedule.member, ()))

    def last_run(self, member: str, *, succeeded: bool) -> Run | None:
        return next((run for run in self.runs.get(member, ()) if run.succeeded == succeeded), None)

    def latest_run(self, member: str) -> Run | None:
        """Its newest finished run, unless later ones may have come and gone without a trace."""
        run, armed = next(iter(self.runs.get(member, ())), None), self.armed(member)
        if run is None or not armed or self.is_logged_since(run.finished):
            return run
        tick = armed[0].record
        cadence = tick.repeat.cadence if tick.repeat else None
        following = cadence.next_after(from_ms(run.finished)) if cadence else None
        is_next = (tick.created or 0) <= run.finished or (following is not None and to_ms(following) > self.queue.now)
        return run if is_next or self.successes_kept_since(member) else None

    def is_logged_since(self, moment: int) -> bool:
        events = self.queue.events
        return events.oldest is not None and events.oldest <= moment

    def successes_kept_since(self, member: str) -> Run | None:
        """Its newest kept success. Records are trimmed oldest first, so any later success would be kept too."""
        if any(tick.removes_itself for tick in self.live_ticks(member)):
            return None
        return next((run for run in self.runs.get(member, ()) if run.succeeded and run.is_kept), None)

    def failure_streak(self, member: str) -> int:
        run = self.latest_run(member)
        return 0 if run is None or run.succeeded else STREAK if self.keeps_failing(member) else 1

    def keeps_failing(self, member: str) -> bool:
        """Whether the last three runs failed. Successes may leave no record, so the ticks' numbers must be unbroken."""
        runs = self.runs.get(member, [])[:STREAK]
        if len(runs) < STREAK or any(run.succeeded for run in runs):
            return False
        if self.is_logged_since(runs[-1].finished):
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
            return min(job.record.planned or due_time_in(job.record.id), self.queue.now)
        return enqueued
