"""What an outbox's rows mean: their names, their schedules, which are running and which are out of attempts."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import MILLISECOND, is_later
from unjam.base.grouping import grouped
from unjam.cron import Cadence, Dialect
from unjam.model.facts import NO_LAG, RunHistory
from unjam.schedulers.cap import ATTEMPTS
from unjam.schedulers.cap.snapshot import FLUSH_INTERVAL, MAX_ATTEMPTS, OLD_MAX_ATTEMPTS, OutboxSnapshot, Row, backoff
from unjam.settings.source import Source

CRON = Dialect(name="cds", day_rule="both", digits_only=True, horizon_days=1461)
SECOND = timedelta(seconds=1)
TIMER_SLACK = timedelta(minutes=1)  # More than a timer is late, or a clock is off.
TEN_ATTEMPTS_TAKE = sum(map(backoff, range(MAX_ATTEMPTS)), timedelta(0))


@dataclass(frozen=True)
class Outbox:
    snapshot: OutboxSnapshot
    source: Source

    @property
    def is_before_cds_10(self) -> bool:
        return self.snapshot.release in (8, 9)

    @property
    def hides_runs(self) -> bool:
        """Whether a running row looks like a waiting one. cds 8 and 9 only lock it, which few databases show."""
        return self.is_before_cds_10 and not self.snapshot.shows_locks

    def name(self, row: Row) -> str | None:
        """Returns the task or else the event. A schedule for `cron.export` takes the known job name `export`."""
        if row.is_schedule and row.event and row.task in (None, row.event) and row.event not in self._known_names:
            others = (name for name in self._known_names if name not in self._tasks)
            return next((name for name in others if row.event.endswith(f".{name}")), row.event)
        return row.name

    def key(self, row: Row) -> str | None:
        """Returns its key in the job list. Two services may use one name, and a row with no task changes its ID."""
        if not (row.is_schedule or row.task):
            return None
        if self._namesakes[self.name(row)] == 1 and row.name:
            return self.name(row)
        return f"{self.name(row)} ({row.id if row.task else row.content or row.id})"

    def history(self, row: Row) -> RunHistory:
        return self.snapshot.logs.get(self.name(row) or "") or RunHistory()

    def lag(self, row: Row) -> timedelta:
        """Returns how late a healthy row may start. A tenant's marker has no timer, and waits for the hourly read."""
        return FLUSH_INTERVAL if self.snapshot.holds_markers and row.event == "flush" else NO_LAG

    def cadence(self, row: Row) -> Cadence | None:
        if isinstance(row.every, str):
            return Cadence(pattern=row.every, zone=self.source.zone_for(self.name(row)), dialect=CRON)
        return None if row.every is None else Cadence(every=row.every * MILLISECOND)

    @cached_property
    def max_attempts(self) -> int:
        is_higher = any(row.attempts > MAX_ATTEMPTS for row in self.snapshot.rows)
        return self.source.option(ATTEMPTS) or (
            OLD_MAX_ATTEMPTS if is_higher or self.is_before_cds_10 else MAX_ATTEMPTS
        )

    def is_dead(self, row: Row) -> bool:
        if row.is_held:
            return False
        if self.source.option(ATTEMPTS) or self.is_before_cds_10:
            return row.attempts >= self.max_attempts
        if row.attempts >= MAX_ATTEMPTS and self.is_overdue(row):
            return True  # Whatever the limit is, a retry that does not come shows that it is reached.
        if self.snapshot.release is None and row.attempts == MAX_ATTEMPTS and row.last_attempt:
            # On cds 9 it would be tried again, unless one error has set the count to the limit.
            return row.last_attempt - row.timestamp < TEN_ATTEMPTS_TAKE - SECOND
        return row.attempts >= self.max_attempts

    def is_overdue(self, row: Row) -> bool:
        return self.snapshot.now - row.due > TIMER_SLACK + self.lag(row)

    def is_ahead(self, row: Row) -> bool:
        """Whether it is claimed and not yet due, as a boot of cds 10.0 leaves a task that it schedules again."""
        read_at = self.snapshot.read_at or self.snapshot.now
        return row.is_claimed and row.timestamp - read_at > TIMER_SLACK

    def is_moved_wedge(self, row: Row) -> bool:
        """Whether a boot moved it and left its claim. A retry is claimed at any timestamp, so it may be running."""
        return self.is_ahead(row) and not (row.attempts and row.last_attempt)

    def is_running(self, row: Row) -> bool:
        return not self.is_moved_wedge(row) if row.is_claimed else row is self.runners.get(row.lane)

    @cached_property
    def batches(self) -> dict[str, list[Row]]:
        """By lane, the due rows that a transaction holds. cds 8 and 9 lock a whole batch while any handler runs."""
        held = (r for r in self.snapshot.rows if r.is_locked and not r.is_claimed and r.due <= self.snapshot.now)
        return grouped(sorted(held, key=lambda row: (row.due, row.id)), lambda row: row.lane)

    @cached_property
    def runners(self) -> dict[str, Row]:
        """The row of each batch that is most likely to be running. The others have ended, or came due since."""
        runners = {}
        for lane, rows in self.batches.items():
            logged = [row for row in rows if is_later(self.history(row).open_since, row.due - SECOND)]
            first = [row for row in rows if row.due - rows[0].due <= SECOND]
            if not (self.snapshot.release == 8 and rows[0].attempts):  # That one fails, and blocks the rest.
                runners[lane] = max(logged or first, key=self._likely_length)
        return runners

    def _likely_length(self, row: Row) -> tuple[timedelta, timedelta]:
        """Ranks a row by the length of its logged runs, and then by its interval."""
        durations, cadence = self.history(row).durations, self.cadence(row)
        tick = cadence and cadence.next_after(row.timestamp)
        return durations.longest if durations else timedelta.max, tick - row.timestamp if tick else timedelta.max

    @cached_property
    def waiting(self) -> list[Row]:
        return [row for row in self.snapshot.rows if not (row.is_claimed or self.is_running(row) or self.is_dead(row))]

    @cached_property
    def blockers(self) -> dict[str, Row]:
        """By lane, the message that cds 8 keeps trying. It sends no other until the oldest has succeeded."""
        heads = {row.lane: row for row in sorted(self.waiting, key=lambda row: row.timestamp, reverse=True)}
        failing = (row for row in heads.values() if row.attempts and (row.is_locked or not self.is_overdue(row)))
        return {row.lane: row for row in failing if self.snapshot.release == 8}

    def last_end(self, row: Row) -> datetime | None:
        """Works out when an interval's last run ended, since the next is due one interval after that."""
        ended = row.timestamp - row.every * MILLISECOND if isinstance(row.every, int) else None
        return ended if ended and ended <= self.snapshot.now + SECOND else None

    @cached_property
    def last_ticks(self) -> dict[str, tuple[datetime, str | None]]:
        """By lane, when a schedule last ended a run, and its name."""
        ticks = []
        for row in (row for row in self.waiting if row.is_schedule):
            signs = self.last_end(row), row.last_attempt, self.history(row).last_success
            ticks += [(tick, row.lane, self.name(row)) for tick in signs if tick]
        return {lane: (tick, name) for tick, lane, name in sorted(ticks, key=lambda entry: entry[0])}

    @cached_property
    def _known_names(self) -> list[str]:
        return sorted({*self.snapshot.logs, *self.source.expect}, key=lambda name: (-len(name), name))

    @cached_property
    def _tasks(self) -> set[str | None]:
        return {row.task for row in self.snapshot.rows}

    @cached_property
    def _namesakes(self) -> Counter[str | None]:
        """How many jobs have each name. Copies of one schedule count once."""
        jobs = {(self.name(r), r.task, r.content or r.id) for r in self.snapshot.rows if r.is_schedule or r.task}
        return Counter(name for name, _, _ in jobs)
