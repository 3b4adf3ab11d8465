"""What a queue shows of each of its schedules: the jobs that it queues (its ticks), their runs and their events."""

from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from unjam.base.clock import from_ms, to_ms
from unjam.schedulers.bullmq.keys import MD5, due_time_in, series_of
from unjam.schedulers.bullmq.record import Record, Repeat
from unjam.schedulers.bullmq.release import LEAVES_REPLACED_TICK, is_within, release_of
from unjam.schedulers.bullmq.snapshot import ONE_STEP, Planned, Queued, QueueSnapshot, Run, Running, Schedule

STREAK = 3


class Ticks:
    """The ticks of one member of `repeat`. The member may have been removed since."""

    def __init__(self, queue: QueueSnapshot, member: str) -> None:
        self.queue, self.member = queue, member
        self.schedule = queue.schedules.get(member) or Schedule(member, None, member)
        self.queued: list[Queued] = []
        self.running: list[Running] = []
        self.runs: list[Run] = []  # The finished ones, newest first.
        self.unstarted: list[Planned] = []
        self.unlisted: list[Record] = []  # Those that were never started and are in no list.
        self.tried_since: int | None = None
        self.has_dropped_an_add = False

    @cached_property
    def live(self) -> list[Record]:
        return [job.record for job in self.queued] + [run.record for run in self.running]

    @cached_property
    def last_pick_up(self) -> int:
        """When a worker last took a tick, as the tick that this armed shows. 0 if there is none."""
        return max((tick.created or 0 for tick in self.live if not tick.is_from_a_boot), default=0)

    @cached_property
    def armed(self) -> list[Queued]:
        """The queued ticks that are still to start, the next first."""
        unstarted = (job for job in self.queued if job.record.started is None and not self.is_redundant(job))
        return sorted(unstarted, key=lambda job: job.due or job.record.planned or 0)

    def is_redundant(self, job: Queued) -> bool:
        """Whether a tick looks unstarted and ready, although it is no longer owed."""
        return not (job.due or job.record.started) and self.is_superseded(job.record)

    def is_superseded(self, tick: Record) -> bool:
        """Whether a live tick is no longer owed: it or a later one has succeeded, or may have without a trace.

        A retry by hand brings such a tick back, and wipes its outcome.
        """
        if not (series_of(tick.id) and tick.planned):
            return False
        success = self.succeeded_tick
        if success and due_time_in(tick.id) <= due_time_in(success.id) and (tick.created or 0) <= success.finished:
            return True
        is_retried = tick.awaits_retry or bool(tick.started and not tick.stalls and self.is_started_again(tick))
        return is_retried and not tick.reason and not self.shows_all_after(tick.id, tick.planned)

    @cached_property
    def succeeded_tick(self) -> Run | None:
        """Its last success that was no extra run."""
        return next((run for run in self.runs if run.succeeded and series_of(run.id)), None)

    @property
    def retried(self) -> list[Queued]:
        """The ticks that were started and are queued again: they threw, stalled or delayed themselves."""
        return [job for job in self.queued if job.record.started is not None]

    @property
    def replaced(self) -> list[Record]:
        """The ticks that a boot replaced and whose hashes it left, the latest first. They are not meant to run."""
        if self.schedule.is_legacy or not is_within(release_of(self.queue.version), LEAVES_REPLACED_TICK):
            return []
        left = (tick for tick in self.unlisted if self.schedule.score not in (None, due_time_in(tick.id)))
        return sorted(left, key=lambda tick: -due_time_in(tick.id))

    @property
    def copyable(self) -> tuple[str, ...]:
        """The ids of the ticks whose data a new job could copy, newest first."""
        live = [tick.id for tick in self.live if tick.created]
        finished = [run.id for run in self.runs if run.is_kept and run.repeat]
        return tuple(filter(None, (*live, self.queue.unlisted_ticks.get(self.member), *finished)))

    @cached_property
    def newest(self) -> Record | Run | None:
        """The last made of its ticks that have repeat options. Ticks finish in any order, and clocks may differ."""

        def newness(tick: Record | Run) -> tuple[bool, int, int]:
            due = due_time_in(tick.id) if series_of(tick.id) else 0
            return due >= (self.schedule.score or 0), tick.created or 0, due

        ticks: list[Record | Run] = [*self.live, *self.runs]
        return max((tick for tick in ticks if tick.repeat), key=newness, default=None)

    @property
    def last_options(self) -> Repeat | None:
        return self.newest.repeat if self.newest else None

    @property
    def highest_count(self) -> int:
        """The highest number that the tick which the schedule points at can have, by the newest known one."""
        tick, score = self.newest, self.schedule.score
        if not (tick and tick.repeat):
            return 0
        count, cadence = tick.repeat.count or 1, tick.repeat.cadence
        if not (cadence and score and series_of(tick.id) and due_time_in(tick.id) < score):
            return count
        return count - 1 + (cadence.count_due(from_ms(due_time_in(tick.id)), from_ms(score)) or 1)

    @cached_property
    def repeat(self) -> Repeat:
        """The definition, completed from the ticks.

        Before 5.41 only they hold a limit. The limit applies to their count, which a boot resets, and not to `ic`.
        That stands in where the latest ticks have left no record, as far as they can have come.
        """
        stored, ticked = self.schedule.repeat, self.last_options
        if ticked is None:
            return stored
        # `utc: true` is in the ticks alone.
        is_same = stored.cadence and ticked.cadence and stored.cadence == replace(ticked.cadence, zone=None)
        counted = min(self.highest_count, stored.count or 0) if stored.limit else 0
        return Repeat(
            cadence=ticked.cadence if is_same or stored.is_ambiguous or not stored.cadence else stored.cadence,
            limit=stored.limit or ticked.limit,
            count=max(ticked.count or 0, counted) or stored.count,
            end=stored.end or (ticked.end if self.schedule.is_legacy else None),
        )

    @property
    def has_run(self) -> bool:
        """Whether the tick that the schedule points at has finished."""
        return any(due_time_in(run.id) == self.schedule.score for run in self.runs)

    @property
    def awaited(self) -> Planned | None:
        """The tick that the schedule points at, if the event log shows that it never started."""
        return next((tick for tick in self.unstarted if due_time_in(tick.id) == self.schedule.score), None)

    @property
    def awaits_tick(self) -> bool:
        """Whether events or kept runs show that the tick which the schedule points at never started."""
        if self.schedule.score is None or self.has_run:
            return False
        return bool(self.awaited) or any(run.is_kept and run.succeeded for run in self.runs)

    @property
    def has_no_run_left(self) -> bool:
        """Whether its limit or its end date allows no further tick."""
        repeat, now = self.repeat, self.queue.now
        if repeat.limit and (repeat.count or 0) >= repeat.limit and not self.awaits_tick:
            return True
        if repeat.end is None:
            return False
        after = max(now, self.schedule.score or 0) if self.has_run else now
        upcoming = repeat.cadence and repeat.cadence.next_after(from_ms(after))
        return repeat.end <= now or bool(upcoming and to_ms(upcoming) > repeat.end)

    @property
    def may_have_reached_limit(self) -> bool:
        """Whether it may have ended by a limit that only the missing record of its last tick would show."""
        stored, ticked = self.schedule.repeat, self.last_options
        if not self.schedule.is_legacy and (stored.count or stored.limit):
            return False
        if ticked is None:
            return True
        return bool(ticked.limit and not (self.live or self.awaits_tick) and self.highest_count >= ticked.limit)

    @property
    def lacks_last_record(self) -> bool:
        """Whether no record was read of the tick that it points at. Earlier ones that ended later may be in its way."""
        score = self.schedule.score
        return score is not None and not any(run.is_kept and due_time_in(run.id) == score for run in self.runs)

    @property
    def has_lost_definition(self) -> bool:
        """Whether a job scheduler's hash is gone, from which it arms each tick. A legacy repeatable needs none."""
        if self.schedule.job_name or self.schedule.repeat.cadence or MD5.fullmatch(self.member):
            return False
        options = self.last_options
        return options is not None and not options.has_key and self.member not in self.queue.members.values()

    @property
    def deduplicates_itself(self) -> bool:
        """Whether a deduplication id in its template made a running tick drop the next one."""
        return self.has_dropped_an_add or any(run.dedup_id for run in self.runs[:1])

    @property
    def is_set_back(self) -> bool:
        """Whether it points at an earlier tick than one that it had, which only registering it again does."""
        ticks: list[Record | Run] = [*self.replaced, *self.runs]
        slots = (due_time_in(tick.id) for tick in ticks if series_of(tick.id))
        return self.schedule.score is not None and max(slots, default=0) > self.schedule.score

    def is_started_again(self, job: Record) -> bool:
        """Whether a job was started before. A retry by hand wipes its counts, but its first start armed a tick."""
        armed_at = (tick.created or 0 for tick in self.live if not tick.is_from_a_boot)
        return job.is_started_again or any((job.created or 0) < at < (job.started or 0) - ONE_STEP for at in armed_at)

    def last_run(self, *, succeeded: bool) -> Run | None:
        return next((run for run in self.runs if run.succeeded == succeeded), None)

    @cached_property
    def kept_success(self) -> Run | None:
        """Its newest kept success. Records are trimmed oldest first, so any later success would be kept too."""
        if any(tick.removes_itself for tick in self.live):
            return None
        return next((run for run in self.runs if run.succeeded and run.is_kept), None)

    @cached_property
    def latest_run(self) -> Run | None:
        """Its newest finished run, unless a later one may have left no trace."""
        run = next(iter(self.runs), None)
        if run is None or not self.armed or self.queue.events.reach_back_to(run.finished):
            return run
        tick = self.armed[0].record
        following = tick.cadence.next_after(from_ms(run.finished)) if tick.cadence else None
        is_next = (tick.created or 0) <= run.finished or (following is not None and to_ms(following) > self.queue.now)
        return run if is_next or self.kept_success else None

    @cached_property
    def latest_failures(self) -> list[Run]:
        """Its latest runs, as far back as they have surely all failed. A success in between may have left no record."""
        failures = list(takewhile(lambda run: not run.succeeded, self.runs if self.latest_run else ()))
        return failures[:1] + [run for run in failures[1:] if self.shows_all_after(run.id, run.finished)]

    def shows_all_after(self, tick_id: str, moment: int) -> bool:
        """Whether every success since this tick, and this time, would be known."""
        return bool(self.kept_success) or self.queue.events.reach_back_to(moment) or tick_id in self.unbroken

    @cached_property
    def unbroken(self) -> set[str]:
        """The ids of its latest ticks, as far back as none is missing between them."""
        ticks: list[Record | Run] = [*self.runs, *self.live]
        numbered = {tick.id: tick for tick in ticks if tick.repeat and series_of(tick.id)}
        chain: list[Record | Run] = []
        for tick_id in sorted(numbered, key=due_time_in, reverse=True):
            if chain and not follows(chain[-1], numbered[tick_id]):
                break
            chain.append(numbered[tick_id])
        return {tick.id for tick in chain}

    @property
    def failure_streak(self) -> int:
        """How many of its latest runs have surely failed: 0, 1 or `STREAK`."""
        return STREAK if self.keeps_failing else min(len(self.latest_failures), 1)

    @property
    def keeps_failing(self) -> bool:
        return len(self.latest_failures) >= STREAK


def follows(tick: Record | Run, earlier: Record | Run) -> bool:
    """Whether no tick ran between two: none was due in between, or a pick-up of the earlier one armed the other.

    Numbers alone do not tell. A boot begins at 1 again, and on Bull a late second attempt gives a number twice.
    """
    if not (tick.repeat and earlier.repeat):
        return False
    next_due = earlier.repeat.cadence and earlier.repeat.cadence.next_after(from_ms(due_time_in(earlier.id)))
    if next_due and tick.created and tick.created < to_ms(next_due):
        return True
    number = tick.repeat.count or 1
    has_next_number = number > 1 and earlier.repeat.count in (number - 1, number)
    return has_next_number and (not earlier.finished or (tick.created or 0) <= earlier.finished + ONE_STEP)


def wiped_successes(queue: QueueSnapshot) -> dict[str, list[Run]]:
    """Returns, by series, the successes that a retry by hand has wiped. Each counts as ended when it was due."""
    runs: dict[str, list[Run]] = {}
    for tick in queue.live_records:
        if (retried := queue.events.redone.get(tick.id)) and tick.planned and (series := series_of(tick.id)):
            ended = min(tick.planned, retried)  # It may have been promoted.
            runs.setdefault(series, []).append(Run(tick.id, ended, succeeded=True, is_kept=False))
    return runs


class QueueTicks(dict[str, Ticks]):
    """The ticks of a queue, by member. A member of which nothing is known gives empty ones."""

    def __init__(self, queue: QueueSnapshot) -> None:
        self.queue, events = queue, queue.events
        for job in queue.queued:
            if job.record.member:
                self[job.record.member].queued.append(job)
        for run in queue.running:
            if run.record.member:
                self[run.record.member].running.append(run)
        live = {record.id for record in queue.live_records}
        wiped = wiped_successes(queue)
        for series in queue.runs.keys() | events.runs.keys() | wiped.keys():
            # A tick that was retried by hand has finished twice, or is queued again.
            logged = (*wiped.get(series, ()), *reversed(events.runs.get(series, ())))
            by_id = {run.id: run for run in (*logged, *queue.runs.get(series, ()))}
            runs = self.of_series(series).runs
            known = (run for run in by_id.values() if run.is_kept or run.succeeded or run.id not in live)
            runs += (run for run in known if run.id not in queue.ghosts)
            runs.sort(key=lambda run: (run.finished, due_time_in(run.id)), reverse=True)
        for series, planned in events.unstarted.items():
            ran = {run.id for run in self.of_series(series).runs}
            self.of_series(series).unstarted += (tick for tick in planned if tick.id not in ran and tick.id not in live)
        for series, at in events.tried_since.items():
            self.of_series(series).tried_since = at
        for series in events.self_deduplicated:
            self.of_series(series).has_dropped_an_add = True
        for record, states in queue.stranded.values():
            if record and not (states or record.started) and (member := series_of(record.id)):
                self[member].unlisted.append(record)

    def __missing__(self, member: str) -> Ticks:
        return self.setdefault(member, Ticks(self.queue, member))

    def of_series(self, series: str) -> Ticks:
        return self[self.queue.member_of(series)]
