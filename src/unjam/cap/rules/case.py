"""An outbox together with its run log and its owner's thresholds: what every rule asks of a row."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any

from unjam.cadence import Cadence
from unjam.cap.snapshot import FLUSH_INTERVAL, MAX_ATTEMPTS, MAX_ATTEMPTS_IN_CDS_9, Lane, OutboxSnapshot, Row
from unjam.clock import format_relative
from unjam.report import MOST_IDS
from unjam.runlog.rules import limit_for
from unjam.runlog.snapshot import History, RunLogSnapshot, latest
from unjam.settings.source import Source
from unjam.text import counted

SYSTEM = "cap"
SECOND = timedelta(seconds=1)
# Whole hours first, since few zones are not.
OFFSETS = sorted(range(-12 * 60, 14 * 60 + 1, 15), key=lambda minutes: (minutes % 60 != 0, abs(minutes)))


@dataclass(frozen=True)
class Case:
    outbox: OutboxSnapshot
    log: RunLogSnapshot
    source: Source

    @property
    def now(self) -> datetime:
        return self.outbox.now

    def name(self, row: Row) -> str | None:
        """Without a task of its own a schedule goes by its event, and the run log knows `cron.export` as `export`."""
        if row.is_schedule and row.event and row.task in (None, row.event) and row.event not in self._known_names:
            others = (name for name in self._known_names if name not in self._tasks and name not in self.log.guarded)
            return next((name for name in others if row.event.endswith(f".{name}")), row.event)
        return row.name

    def key(self, row: Row) -> str | None:
        """Of its line in the job list. Two services or applications may use one name."""
        if not (row.is_schedule or row.task):
            return None
        return self.name(row) if self._namesakes[self.name(row)] == 1 and row.name else f"{self.name(row)} ({row.id})"

    def history(self, row: Row) -> History:
        return self.log.histories.get(self.name(row) or "", History())

    def grace(self, row: Row) -> timedelta:
        return self.source.grace_for(self.name(row)) + self._sweep(row)

    def limit(self, row: Row) -> timedelta:
        return limit_for(self.source, self.name(row)) + self._sweep(row)

    def since(self, row: Row) -> datetime:
        """The earliest that its present wait or run can have begun."""
        return max(row.due, self.outbox.released.get(row.id, row.due))

    def cadence(self, row: Row) -> Cadence | None:
        if isinstance(row.every, str):
            return Cadence(pattern=row.every, zone=self.source.zone_for(self.name(row)), dialect="cap")
        return None if row.every is None else Cadence(every=row.every)

    def timetable(self, row: Row) -> Cadence | None:
        """The cadence to count by."""
        cadence = self.cadence(row)
        return fitted(cadence, row.timestamp) if cadence and not (cadence.zone or cadence.zone_free) else cadence

    @property
    def assumed_attempts(self) -> int:
        return MAX_ATTEMPTS_IN_CDS_9 if self._allows_more_attempts else MAX_ATTEMPTS

    def is_dead(self, row: Row) -> bool:
        if row.is_in_flight:
            return False
        if row.attempts >= (self.source.max_attempts or self.assumed_attempts):
            return True
        # Where the limit is above CAP's default and not known, a retry that does not come shows that it is reached.
        is_guessed = self.source.max_attempts is None and self.outbox.has_task_column
        return is_guessed and row.attempts >= MAX_ATTEMPTS and self.is_late(row)

    def is_late(self, row: Row) -> bool:
        return self.now - self.since(row) > self.grace(row)

    @cached_property
    def starving(self) -> dict[Lane, list[str]]:
        """The names of what is late in each lane."""
        late = {lane: filter(self.is_late, rows) for lane, rows in self.waiting.items()}
        return {lane: list(dict.fromkeys(self.name(row) or row.id for row in rows)) for lane, rows in late.items()}

    @cached_property
    def waiting(self) -> dict[Lane, list[Row]]:
        lanes: dict[Lane, list[Row]] = {}
        for row in sorted(self.outbox.rows, key=self.since):
            if not row.is_in_flight and not self.is_dead(row):
                lanes.setdefault(row.lane, []).append(row)
        return lanes

    @cached_property
    def last_ticks(self) -> dict[Lane, tuple[datetime, str | None]]:
        """When a schedule of each lane last ended a run, and which. An interval's next tick counts from then."""
        ticks = []
        for row in (row for rows in self.waiting.values() for row in rows if row.is_schedule):
            ended = row.timestamp - row.every if isinstance(row.every, timedelta) else None
            is_put_off = ended is not None and ended > self.now + SECOND  # Its first tick has a delay of its own.
            if tick := latest(None if is_put_off else ended, row.last_attempt, self.history(row).last_success):
                ticks.append((row, tick))
        return {row.lane: (tick, self.name(row)) for row, tick in sorted(ticks, key=lambda pair: pair[1])}

    def when_noticed(self, row: Row) -> str:
        """What to expect of any write to the table."""
        start = "No write wakes the application: it notices when it next reads the table"
        sweep = "may take over an hour for a tenant" if self.outbox.tenant else "is hourly by default"
        first = next((other for other in self.waiting.get(row.lane, ()) if other.id != row.id), None)
        if first and self.is_late(first):
            return f"{start}. It is not reading it now, since {self.name(first)} is overdue, so restart it."
        if first and self.since(first) - self.now < FLUSH_INTERVAL:
            tick = format_relative(max(self.since(first), self.now), self.now)
            return f"{start}, which should be at the next tick of {self.name(first)} ({tick}). Its sweep {sweep}."
        return f"{start}: when it queues a message, at a restart, or at its sweep, which {sweep}."

    def grouped(self, rows: Iterable[Row]) -> list[list[Row]]:
        """A job on its own, messages by event; the oldest first."""
        groups: dict[object, list[Row]] = {}
        for row in sorted(rows, key=self.since):
            groups.setdefault((row.lane, self.key(row), row.name), []).append(row)
        return list(groups.values())

    def about(self, rows: list[Row]) -> dict[str, Any]:
        """The fields that say what a finding is about."""
        return {
            "source": self.source.name,
            "queue": rows[0].lane.queue,
            "job": self.name(rows[0]),
            "job_key": self.key(rows[0]),
            "scope": self.key(rows[0]) or "",
            "count": sum(row.count for row in rows),
            "ids": tuple(row.id for row in rows[:MOST_IDS]),
        }

    def subject(self, rows: list[Row]) -> str:
        """`import-orders`, or `3 sendInvoice messages`."""
        count, name = sum(row.count for row in rows), self.name(rows[0])
        if name and self.key(rows[0]):
            return name
        return counted(count, f"{name or 'unreadable'} message")

    def _sweep(self, row: Row) -> timedelta:
        """A marker has no timer: it waits for the hourly sweep."""
        return FLUSH_INTERVAL if self.outbox.holds_markers and row.event == "flush" else timedelta(0)

    @cached_property
    def _known_names(self) -> list[str]:
        return sorted({*self.log.histories, *self.source.expect}, key=lambda name: (-len(name), name))

    @cached_property
    def _tasks(self) -> set[str | None]:
        return {row.task for row in self.outbox.rows}

    @cached_property
    def _namesakes(self) -> Counter[str | None]:
        return Counter(self.name(row) for row in self.outbox.rows if row.is_schedule or row.task)

    @cached_property
    def _allows_more_attempts(self) -> bool:
        return not self.outbox.has_task_column or any(row.attempts > MAX_ATTEMPTS for row in self.outbox.rows)


@lru_cache(maxsize=4096)
def fitted(cadence: Cadence, tick: datetime) -> Cadence:
    """CAP reads a pattern in the zone of its process. The due time that it wrote shows the offset."""
    for minutes in () if cadence.problem else OFFSETS:
        shift = timedelta(minutes=minutes)
        if cadence.next_after(tick + shift - SECOND) == tick + shift:
            return replace(cadence, zone=f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}")
    return cadence
