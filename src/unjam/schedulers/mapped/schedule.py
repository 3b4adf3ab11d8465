"""Turns the rows of one mapped schedule into facts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from unjam.base.clock import earliest, is_later, latest
from unjam.cron import Cadence
from unjam.health.owed import CLOCK_CHANGE
from unjam.health.pace import CLOCK_SKEW, SHORTEST_NIGHT
from unjam.model.facts import NO_LAG, ActiveRun, DueWork, FailureGroup, Run, RunHistory, Schedule, Stop
from unjam.model.report import MAX_IDS, OLD_FAILURE_AGE
from unjam.schedulers.mapped.history import history_of
from unjam.schedulers.mapped.snapshot import Heartbeat, Installation, RunRow, ScheduleRow, WaitingRow
from unjam.schedulers.mapped.ticks import first_tick_after, timetable_of

SAME_TICK = timedelta(seconds=2)  # The schedule's row and the run's row are not written at the same moment.
RETIRED_AFTER = timedelta(days=8)  # For a job whose times are not known. Its row may stay after it is removed.
CUT_OFF = "Delete old runs that never ended: there were too many rows to read its runs."


@dataclass(frozen=True, kw_only=True)
class MappedSchedule:
    """The rows of one schedule, and the facts that follow from them."""

    read: Installation
    row: ScheduleRow
    cadence: Cadence
    lag: timedelta
    waiting: Sequence[WaitingRow]  # Includes work that waits for a later time.
    log: RunHistory | None  # The run log of its name.
    is_logged_twice: bool  # One of `run_tables` is a table of its mapping.
    heartbeat: Heartbeat

    @property
    def runs(self) -> Sequence[RunRow]:
        return self.read.runs.get(self.row.key, ())

    @cached_property
    def keeps(self) -> str:
        return (self.row.keeps or "outcomes") if self.row.key in self.read.runs else "nothing"

    @cached_property
    def proving_log(self) -> RunHistory | None:
        """The run log of its name, if the scheduler's own tables keep no outcomes. It could be another job's log."""
        return None if self.keeps == "outcomes" else self.log

    @cached_property
    def last_tick(self) -> datetime | None:
        return latest(self.row.last_tick, *(run.due for run in self.runs[:1]))

    @cached_property
    def timetable(self) -> Cadence:
        is_stored = bool(self.row.cron) and self.cadence.pattern == self.row.cron
        return timetable_of(self.cadence, self.row.next_due, self.last_tick) if is_stored else self.cadence

    @cached_property
    def next_tick(self) -> datetime | None:
        """The time at which the scheduler must queue its next run."""
        row, last = self.row, self.last_tick
        if row.next_due is None:
            return first_tick_after(self.timetable, last, latest(row.known_since, None if last else row.kept_since))
        # An old due time is not a delay while it catches up, just after it is resumed, or just after a run has ended.
        signs = (last, row.known_since, *(run.ended for run in self.runs[:1]))
        due = max([row.next_due, *(sign for sign in signs if sign and sign <= self.read.now)])
        if self.heartbeat.liveness == "dead" and last:  # Another process may still move the due time on.
            return earliest(due, first_tick_after(self.timetable, last, self.heartbeat.last))
        return due

    @property
    def late_tick(self) -> DueWork | None:
        """The tick that is due, and waits for nothing but the scheduler."""
        tick, schedule = self.next_tick, self.schedule
        if not tick or tick > self.read.now or self.row.blocked or schedule.stop or not schedule.is_read:
            return None
        if any(run.outcome == "running" and run.due >= tick - SAME_TICK for run in self.runs[:1]):
            return None  # Some schedulers move the due time on only when the run ends.
        return DueWork(id=schedule.key, job=schedule.name, schedule=schedule.key, since=tick, lag=self.lag)

    @cached_property
    def history(self) -> RunHistory:
        row, now = self.row, self.read.now
        if log := self.proving_log:
            return self._with_sent_tick(log, log.last_sign, is_kept=True)
        history = history_of(row, self.runs, self.read.streaks.get(row.key, 0), self.keeps)
        if row.unanswered or row.last_tick or self._has_moved_past_a_tick():
            newest = self.runs[0].due if self.runs else None
            history = self._with_sent_tick(history, newest, is_kept=self.keeps == "outcomes")
        is_untimed = row.next_due is None and self.timetable.next_after(now) is None
        if is_untimed and not is_later(latest(history.last_sign, row.last_tick), now - RETIRED_AFTER):
            return replace(history, runs=tuple(replace(run, due=None, count=1) for run in history.runs[:1]))
        return history

    @cached_property
    def previous_tick(self) -> datetime | None:
        """The tick before its next due time."""
        return self.row.next_due and self.timetable.tick_before(self.row.next_due)

    def _has_moved_past_a_tick(self) -> bool:
        """Tells whether its next due time shows that a tick was sent. It does not for a schedule newer than that."""
        row = self.row
        if row.unanswered is not None or self.keeps == "nothing" or not row.next_due:
            return False
        return not is_later(row.known_since, self.previous_tick) if row.known_since else bool(self.runs)

    def _with_sent_tick(self, history: RunHistory, newest: datetime | None, *, is_kept: bool) -> RunHistory:
        """Adds the last tick that was sent, if it came after the `newest` run. `is_kept` if a success would show."""
        sent, now = self.row.last_tick or self.previous_tick, self.read.now
        is_at_work = self.waiting or any(run.outcome == "running" for run in history.runs)
        if is_at_work or not sent or sent > now + CLOCK_SKEW or not is_later(sent - SAME_TICK, newest):
            return history
        due = self._first_tick_without_run(sent, newest)
        is_owed = is_kept and due <= now and not is_later(self.row.kept_since, sent)
        return replace(history, runs=(*history.runs, Run(outcome="sent", due=due if is_owed else None, started=sent)))

    def _first_tick_without_run(self, sent: datetime, newest: datetime | None) -> datetime:
        """Returns the oldest tick that was surely sent after the `newest` run. `sent` is the last one."""
        row = self.row
        if not row.last_tick and row.next_due and row.next_due - sent >= SHORTEST_NIGHT:
            return sent + CLOCK_CHANGE  # Nothing shows that earlier ticks were sent, and the clocks may have changed.
        changed = None if is_later(row.known_since, sent) else row.known_since
        first = first_tick_after(self.timetable, newest, latest(changed, row.kept_since))
        if row.in_queue:  # Any earlier ticks were never sent, as during a pause.
            first = latest(first, self.timetable.tick_before(sent, row.in_queue - 1))
        return earliest(first, row.last_tick) or sent

    @property
    def stop(self) -> Stop | None:
        if self.row.problem:
            return Stop(state="broken", kind="scheduler-not-armed", since=self.next_tick)
        return Stop(state="paused") if self.row.paused else Stop(state="ended") if self.row.ended else None

    @cached_property
    def schedule(self) -> Schedule:
        row, now, history, timetable, stop = self.row, self.read.now, self.history, self.timetable, self.stop
        tick, waiting = None if stop else self.next_tick, earliest(*(w.due for w in self.waiting if w.due <= now))
        first = (timetable.next_after(row.known_since) or tick) if row.known_since else None
        return Schedule(
            key=self.read.prefix + row.key,
            name=row.name or row.key,
            queue=self.read.prefix + (row.queue or ""),
            cadence=self.cadence,
            timetable=None if timetable == self.cadence else timetable,
            next_due=None if stop else earliest(tick, waiting),
            upcoming=timetable.next_after(now) if tick and tick <= now and timetable.pattern else None,
            stop=stop,
            history=history,
            lag=NO_LAG if waiting else self.lag,
            is_read=row.key not in self.read.unreadable,
            is_new=not (history.runs or row.last_tick or waiting) and is_later(first, now - self.lag),
            uses_log=bool(self.proving_log or (self.is_logged_twice and self.log)),
            doubt=CUT_OFF if row.key in self.read.cut_off else "",
            is_permanent=False,
            may_be_running=any(run.outcome == ("running" if self.proving_log else "sent") for run in history.runs),
        )

    def active_runs(self) -> Iterator[ActiveRun]:
        """Yields its running runs. One that a later success has overtaken is only a record, unless its owner lives."""
        schedule, is_overtaken = self.schedule, False
        for run in () if self.row.paused else self.runs:
            is_overtaken = is_overtaken or run.outcome == "succeeded"
            started, is_left_over = run.started or run.due, is_overtaken and run.owner != "alive"
            is_in_log_or_old = schedule.uses_log or self.read.now - started > OLD_FAILURE_AGE
            if run.outcome == "running" and not (is_left_over and is_in_log_or_old):
                yield ActiveRun(
                    id=run.id or self.row.key,
                    job=schedule.name,
                    schedule=schedule.key,
                    queue=schedule.queue,
                    started=started,
                    due=run.due,
                    is_retry=bool(run.error or run.ended),
                    owner=run.owner or "unknown",
                    holds="record" if is_left_over else "schedule" if self.row.blocked else "slot",
                    durations=self.history.durations,
                )

    def failures(self) -> Iterator[FailureGroup]:
        """Yields the failures since its last success as one group, unless it is paused."""
        schedule, success = self.schedule, self.history.last_success
        failed = [run for run in self.history.failures if run.outcome == "failed" and is_later(run.ended, success)]
        if failed and failed[0].ended and not (schedule.stop and schedule.stop.state == "paused"):
            yield FailureGroup(
                key=schedule.key,
                job=schedule.name,
                schedule=schedule.key,
                queue=schedule.queue,
                count=sum(run.count for run in failed),
                ids=tuple(run.id for run in failed[:MAX_IDS] if run.id),
                since=failed[-1].ended,
                last=failed[0].ended,
                reason=failed[0].error,
            )
