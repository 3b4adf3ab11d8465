"""Tells which of a task's calls are ticks, and of which schedule. No event says so."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta

from unjam.base.clock import is_later, latest
from unjam.base.grouping import grouped
from unjam.cron import Cadence
from unjam.schedulers.celery.heard import Calls
from unjam.schedulers.celery.miscounts import MOST_BEATS, UNNAMED_TICKS, runs_per_tick
from unjam.schedulers.celery.snapshot import EXTRA_RUN, BeatEntry, digest
from unjam.settings.source import Source


class Ticks:
    """Matches calls to entries.

    A call with an entry's own arguments is its tick. One that is known only by its task must also come at the
    schedule's times, and the task must run at no others.
    """

    def __init__(self, source: Source, calls: dict[str, Calls]) -> None:
        self.source, self.calls = source, calls
        self.entries: dict[str, BeatEntry] = {}
        self.by_task: dict[str, list[BeatEntry]] = {}
        self._times: dict[str, list[datetime]] = {}  # Of each entry's latest calls, newest first.

    def follow(self, entries: Iterable[BeatEntry], now: datetime) -> None:
        """Takes the entries of a new scan, and forgets the calls of those that have gone or changed their times."""
        entries = [entry for entry in entries if entry.is_on and not EXTRA_RUN.search(entry.name)]
        new = {entry.key: Calls(schedule=str(entry.cadence), known_since=now) for entry in entries}
        kept = {key: calls for key, calls in self.calls.items() if key in new and new[key].schedule == calls.schedule}
        self.by_task, self.calls = grouped(entries, lambda entry: entry.task), new | kept
        self.entries = {entry.key: entry for entry in entries}
        self._times = {key: times for key, times in self._times.items() if key in kept}

    def entry_of(self, task: str, call: Callable[[], str | None], at: datetime, *, is_end: bool = False) -> str | None:
        """Notes a call, and returns the key of the entry that it is a run of.

        `call` gives its digest, or None if its arguments cannot be read. With `is_end`, only its end is known.
        """
        if not (entries := self.by_task.get(task)):
            return None
        arguments = call() if any(entry.call for entry in entries) else None
        same = [entry for entry in entries if arguments and entry.call == arguments]
        for entry in same:
            self.calls[entry.key].has_matched = True
        possible = same or [entry for entry in entries if not (arguments and entry.call)]
        if len(possible) == 1:
            self._count(possible[0], at)
        if len(same) == 1 and arguments != digest(task, (), {}):
            self._note(same[0], at).has_results = is_end
            return same[0].key
        for entry in () if same else entries:
            if entry not in possible and not self.calls[entry.key].has_matched:
                self._doubt(entry, at)  # It may be its tick, with arguments that are printed in another way.
        return self._by_time(possible, at, is_end=is_end)

    def note_task(self, task: str, at: datetime) -> None:
        """Notes a call of which only the task is known, for each entry that has that task."""
        for entry in self.by_task.get(task, ()):
            self._note(entry, at)

    def _note(self, entry: BeatEntry, at: datetime) -> Calls:
        calls = self.calls[entry.key]
        calls.last, calls.missed = latest(calls.last, at), None
        return calls

    def _count(self, entry: BeatEntry, at: datetime) -> None:
        times = self._times[entry.key] = [at, *self._times.get(entry.key, ())][: MOST_BEATS * (UNNAMED_TICKS + 1)]
        self.calls[entry.key].runs_per_tick = runs_per_tick(entry.cadence, times, UNNAMED_TICKS) if entry.cadence else 1

    def _by_time(self, entries: Sequence[BeatEntry], at: datetime, *, is_end: bool) -> str | None:
        if not (due := [entry for entry in entries if self._is_due(entry, at)]):
            for entry in entries:
                self._doubt(entry, at)
            is_run_again = len(entries) == 1 and self.calls[entries[0].key].has_failed  # By hand, after a failure.
            return entries[0].key if is_run_again else None
        entry = min(due, key=lambda each: (not self._is_on_time(each, at), self.calls[each.key].last or at))
        calls = self._note(entry, at)
        calls.has_results = is_end
        is_own = calls.has_failed or not is_later(calls.doubt_until, at)
        if not (is_end or self._is_on_time(entry, at)) and entry.cadence:
            following = entry.cadence.next_after(at) or at
            calls.doubt_until = latest(calls.doubt_until, following - self._earliness(entry, at))
        return entry.key if is_own else None

    def _doubt(self, entry: BeatEntry, at: datetime) -> None:
        """Notes a call at another time. No run counts as the entry's own until half a period after its next tick."""
        following = (entry.cadence and entry.cadence.next_after(at)) or at
        self._note(entry, at).doubt_until = following + gap_at(entry.cadence, at) / 2

    def _is_due(self, entry: BeatEntry, at: datetime) -> bool:
        """Whether a tick has been due since the last call."""
        cadence, last = entry.cadence, self.calls[entry.key].last
        if cadence is None or last is None:
            return cadence is not None
        if cadence.every:
            return at - last >= cadence.every / 2
        early = self._earliness(entry, at)
        return not is_later(cadence.next_after(last + early) or at + gap_at(cadence, at), at + early)

    def _is_on_time(self, entry: BeatEntry, at: datetime) -> bool:
        """Whether that moment is near a tick. An interval counts from beat's boot, so any moment may be."""
        if entry.cadence is None or entry.cadence.every:
            return True
        lateness = min(self.source.deadline_for(entry.name, entry.queue), gap_at(entry.cadence, at) / 4)
        return not is_later(entry.cadence.next_after(at - lateness), at + self._earliness(entry, at))

    def _earliness(self, entry: BeatEntry, at: datetime) -> timedelta:
        """How far beat's clock may be ahead of the broker's."""
        return min(self.source.grace_for(entry.name, entry.queue), gap_at(entry.cadence, at) / 4)


def gap_at(cadence: Cadence | None, moment: datetime) -> timedelta:
    """The time between the next two ticks."""
    tick = cadence.next_after(moment) if cadence else None
    following = cadence.next_after(tick) if cadence and tick else None
    return following - tick if tick and following else timedelta(0)
