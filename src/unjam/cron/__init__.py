"""When a schedule fires: a cron pattern in a time zone, or an interval."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from unjam.base.clock import EPOCH, format_duration, format_interval
from unjam.cron.dialects import CRONTAB, DIALECTS, Dialect
from unjam.cron.pattern import Unreadable
from unjam.cron.syntax import read_pattern
from unjam.cron.timetable import Timetable
from unjam.cron.zones import read_zone

__all__ = ["CRONTAB", "DIALECTS", "Cadence", "Dialect"]


@dataclass(frozen=True)
class Cadence:
    """A cron pattern or an interval. No zone means UTC. No method raises: if `problem` is set, they return None."""

    pattern: str | None = None
    every: timedelta | None = None
    zone: str | None = None
    dialect: Dialect | None = None  # A pattern needs one.
    is_learned: bool = False  # From the times of its runs.

    def __post_init__(self) -> None:
        if self.pattern and self.dialect is None:
            raise TypeError("a cron pattern needs its scheduler's dialect")

    def __str__(self) -> str:
        if self.pattern:
            return self._with_zone(self.pattern)
        if self.every is None:
            return "unknown"
        return (
            f"about every {format_duration(self.every)}" if self.is_learned else f"every {format_interval(self.every)}"
        )

    @property
    def problem(self) -> str | None:
        """Why the pattern, the zone or the interval cannot be read."""
        return self._reading if isinstance(self._reading, str) else None

    @property
    def is_no_cron(self) -> bool:
        """Whether its pattern is in some other notation, such as an RRULE."""
        return bool(self.problem) and not 5 <= len((self.pattern or "").split()) <= 6

    @property
    def zone_free(self) -> bool:
        """Whether it fires at the same moments in every time zone."""
        if isinstance(self._reading, Timetable):
            return self._reading.pattern.same_in_every_zone
        return isinstance(self._reading, timedelta)

    def next_after(self, moment: datetime) -> datetime | None:
        """The first tick later than `moment`. An interval has no phase of its own, so it counts from `moment`."""
        try:
            if isinstance(self._reading, Timetable):
                tick = self._reading.next_after(_whole_seconds(moment))
                return None if tick is None else EPOCH + timedelta(seconds=tick)
            return (moment + self._reading).astimezone(UTC) if isinstance(self._reading, timedelta) else None
        except OverflowError:  # at the ends of the calendar, where only a corrupt timestamp leads
            return None

    def tick_before(self, moment: datetime, steps: int = 1) -> datetime | None:
        """The last tick earlier than `moment`, or the one that many `steps` back. An interval counts from `moment`."""
        if not steps:
            return moment
        try:
            if isinstance(self._reading, Timetable):
                tick = self._reading.back_from(_whole_seconds(moment - timedelta.resolution), steps)
                return None if tick is None else EPOCH + timedelta(seconds=tick)
            return moment - steps * self._reading if isinstance(self._reading, timedelta) else None
        except OverflowError:
            return None

    def unless_started_early(self, tick: datetime, start: datetime, most: timedelta) -> datetime:
        """Returns `tick`, or the next one if the run that began at `start` was already its run.

        A scheduler whose clock is ahead of the store's starts a pattern's tick up to `most` before it is due.
        """
        following = self.next_after(tick) if self.pattern else None
        return following if following and tick - start < min(most, (following - tick) / 2) else tick

    def count_due(self, first: datetime, until: datetime) -> int | None:
        """Counts the tick at `first`, on the pattern or not, and all later ones up to and including `until`."""
        if isinstance(self._reading, str):
            return None
        if first > until:
            return 0
        if isinstance(self._reading, timedelta):
            return 1 + (until - first) // self._reading
        try:
            return 1 + self._reading.count(_whole_seconds(first), _whole_seconds(until))
        except OverflowError:
            return None

    def in_words(self) -> str:
        """Describes it, as in "at 03:00 on Monday (Europe/Berlin)". What cannot be described is given as it is."""
        from unjam.cron.words import describe

        words = describe(self._reading.pattern) if isinstance(self._reading, Timetable) else None
        return self._with_zone(words) if words else str(self)

    def _with_zone(self, text: str) -> str:
        return f"{text} ({self.zone})" if self.zone else text

    @cached_property
    def _reading(self) -> Timetable | timedelta | str:
        if self.pattern and self.dialect:
            try:
                return Timetable(read_pattern(self.pattern, self.dialect), read_zone(self.zone))
            except Unreadable as error:
                return str(error)
        if self.every is None:
            return "neither a cron pattern nor an interval is known"
        return self.every if self.every > timedelta(0) else "the schedule's interval is not above zero"


def _whole_seconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(seconds=1)
