"""What an outbox's rows mean: their names, their schedules, and which are out of attempts."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import MILLISECOND
from unjam.cron import Cadence, Dialect
from unjam.model.facts import NO_LAG, RunHistory
from unjam.schedulers.cap import ATTEMPTS
from unjam.schedulers.cap.snapshot import FLUSH_INTERVAL, MAX_ATTEMPTS, MAX_ATTEMPTS_IN_CDS_9, OutboxSnapshot, Row
from unjam.settings.source import Source

CRON = Dialect(name="cds", day_rule="both", digits_only=True, horizon_days=1461)
SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Outbox:
    snapshot: OutboxSnapshot
    source: Source

    def name(self, row: Row) -> str | None:
        """Without a task of its own a schedule goes by its event, and the run log knows `cron.export` as `export`."""
        if row.is_schedule and row.event and row.task in (None, row.event) and row.event not in self._known_names:
            others = (name for name in self._known_names if name not in self._tasks)
            return next((name for name in others if row.event.endswith(f".{name}")), row.event)
        return row.name

    def key(self, row: Row) -> str | None:
        """Of its line in the job list. Two services or applications may use one name."""
        if not (row.is_schedule or row.task):
            return None
        return self.name(row) if self._namesakes[self.name(row)] == 1 and row.name else f"{self.name(row)} ({row.id})"

    def history(self, row: Row) -> RunHistory:
        return self.snapshot.logs.get(self.name(row) or "") or RunHistory()

    def lag(self, row: Row) -> timedelta:
        """A marker has no timer: it waits for the hourly sweep."""
        return FLUSH_INTERVAL if self.snapshot.holds_markers and row.event == "flush" else NO_LAG

    def cadence(self, row: Row) -> Cadence | None:
        if isinstance(row.every, str):
            return Cadence(pattern=row.every, zone=self.source.zone_for(self.name(row)), dialect=CRON)
        return None if row.every is None else Cadence(every=row.every * MILLISECOND)

    @cached_property
    def max_attempts(self) -> int:
        is_cds_9 = not self.snapshot.has_task_column or any(row.attempts > MAX_ATTEMPTS for row in self.snapshot.rows)
        return self.source.option(ATTEMPTS) or (MAX_ATTEMPTS_IN_CDS_9 if is_cds_9 else MAX_ATTEMPTS)

    def is_dead(self, row: Row) -> bool:
        # Where the limit is above CAP's default and not known, a retry that does not come shows that it is reached.
        is_guessed = self.source.option(ATTEMPTS) is None and self.snapshot.has_task_column
        is_given_up = is_guessed and row.attempts >= MAX_ATTEMPTS and self.is_late(row, row.due)
        return not row.is_in_flight and (row.attempts >= self.max_attempts or is_given_up)

    def is_late(self, row: Row, since: datetime) -> bool:
        return self.snapshot.now - since > self.source.grace_for(self.name(row)) + self.lag(row)

    @cached_property
    def waiting(self) -> list[Row]:
        return [row for row in self.snapshot.rows if not row.is_in_flight and not self.is_dead(row)]

    @cached_property
    def last_ticks(self) -> dict[str, tuple[datetime, str | None]]:
        """When a schedule of each lane last ended a run, and which. An interval's next tick counts from then."""
        ticks = []
        for row in (row for row in self.waiting if row.is_schedule):
            ended = row.timestamp - row.every * MILLISECOND if isinstance(row.every, int) else None
            is_put_off = ended is not None and ended > self.snapshot.now + SECOND  # Its first tick has its own delay.
            signs = None if is_put_off else ended, row.last_attempt, self.history(row).last_success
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
        return Counter(self.name(row) for row in self.snapshot.rows if row.is_schedule or row.task)
