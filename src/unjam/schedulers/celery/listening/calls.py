"""Tells which of a task's calls are ticks, and of which schedule. No event says so."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import is_later, latest
from unjam.base.grouping import grouped
from unjam.cron import Cadence
from unjam.schedulers.celery.heard import Calls
from unjam.schedulers.celery.snapshot import Entry, digest, original_name
from unjam.settings.source import Source

QUIET_PERIODS = 1.5  # After a call at another time.


class Ticks:
    """A call with an entry's own arguments is its tick. One that is known only by its task must also come at the
    schedule's times, and the task must run at no others."""

    def __init__(self, source: Source, calls: Mapping[str, Calls]) -> None:
        self.source, self.calls = source, dict(calls)
        self.by_task: dict[str, list[Entry]] = {}

    def follow(self, entries: Iterable[Entry], now: datetime) -> None:
        entries = [entry for entry in entries if entry.is_on and original_name(entry.name) == entry.name]
        self.by_task, known = grouped(entries, lambda entry: entry.task), self.calls
        self.calls = {entry.key: Calls(schedule=str(entry.cadence), known_since=now) for entry in entries}
        self.calls |= {
            key: known[key] for key, new in self.calls.items() if key in known and known[key].schedule == new.schedule
        }

    def entry_of(self, task: str, call: Callable[[], str | None], at: datetime, *, is_end: bool = False) -> str | None:
        """Takes note of a call, and gives the key of the entry that it is a run of.

        `call` gives its digest, or None if its arguments cannot be read. With `is_end`, only its end is known.
        """
        if not (entries := self.by_task.get(task)):
            return None
        arguments = call() if any(entry.call for entry in entries) else None
        same = [entry for entry in entries if arguments and entry.call == arguments]
        for entry in same:
            self.note(entry.key, has_matched=True)
        if len(same) == 1 and arguments != digest(task, (), {}):
            self.note(same[0].key, last=latest(self.calls[same[0].key].last, at), missed=None, has_results=is_end)
            return same[0].key
        possible = same or [entry for entry in entries if not (arguments and entry.call)]
        for entry in (each for each in entries if each not in possible and not self.calls[each.key].has_matched):
            if not same:  # It may be its tick, with arguments that are printed in another way.
                self._doubt(entry, at)
        return self._by_time(possible, at, is_end=is_end)

    def counted(self, task: str, at: datetime) -> None:
        """Takes note of calls that only a worker's count shows."""
        for entry in self.by_task.get(task, ()):
            self.note(entry.key, last=at, missed=None)

    def note(self, key: str, **fields: object) -> None:
        if key in self.calls:
            self.calls[key] = replace(self.calls[key], **fields)

    def _by_time(self, entries: Sequence[Entry], at: datetime, *, is_end: bool) -> str | None:
        due = [entry for entry in entries if self._is_due(entry, at)]
        if not due:
            for entry in entries:
                self._doubt(entry, at)
            # Someone runs a job again that has failed.
            return next(
                (entry.key for entry in entries if len(entries) == 1 and self.calls[entry.key].has_failed), None
            )
        entry = min(due, key=lambda each: (not self._is_on_time(each, at), self.calls[each.key].last or at))
        calls = self.calls[entry.key]
        self.note(entry.key, last=latest(calls.last, at), missed=None, has_results=is_end)
        if not (is_end or self._is_on_time(entry, at)) and entry.cadence:
            following = entry.cadence.next_after(at) or at
            self.note(entry.key, doubt_until=latest(calls.doubt_until, following - self._earliness(entry, at)))
        return entry.key if calls.has_failed or not is_later(calls.doubt_until, at) else None

    def _doubt(self, entry: Entry, at: datetime) -> None:
        cadence = entry.cadence
        quiet = (cadence and cadence.next_after(at)) or at
        quiet = quiet + (QUIET_PERIODS - 1) * gap_at(cadence, at) if cadence else at
        self.note(entry.key, last=latest(self.calls[entry.key].last, at), missed=None, doubt_until=quiet)

    def _is_due(self, entry: Entry, at: datetime) -> bool:
        """Whether a tick has been due since the last call."""
        cadence, last = entry.cadence, self.calls[entry.key].last
        if cadence is None or last is None:
            return cadence is not None
        if cadence.every:
            return at - last >= cadence.every / 2
        early = self._earliness(entry, at)
        return not is_later(cadence.next_after(last + early) or at + gap_at(cadence, at), at + early)

    def _is_on_time(self, entry: Entry, at: datetime) -> bool:
        """An interval keeps the phase of beat's boot, so any time may be its own."""
        if entry.cadence is None or entry.cadence.every:
            return True
        lateness = min(self.source.deadline_for(entry.name, entry.queue), gap_at(entry.cadence, at) / 4)
        return not is_later(entry.cadence.next_after(at - lateness), at + self._earliness(entry, at))

    def _earliness(self, entry: Entry, at: datetime) -> timedelta:
        """How far beat's clock may be ahead of the broker's."""
        gap = gap_at(entry.cadence, at) if entry.cadence else timedelta(0)
        return min(self.source.grace_for(entry.name, entry.queue), gap / 4)


def gap_at(cadence: Cadence, moment: datetime) -> timedelta:
    """Between the next two ticks."""
    tick = cadence.next_after(moment)
    following = tick and cadence.next_after(tick)
    return following - tick if tick and following else timedelta(0)
