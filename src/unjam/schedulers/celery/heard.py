"""What the listener notes beside the runs, and the schedules of beat's default file, which no store shows."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.base.stored import decoded
from unjam.cron import Cadence
from unjam.health.pace import first_owed
from unjam.model.facts import NO_LAG, ActiveRun, Fact
from unjam.model.record import LONGEST_SILENCE, Hearing
from unjam.schedulers.celery.crontab import FIELDS, BadCrontab, cadence_of
from unjam.schedulers.celery.snapshot import DEFAULT_QUEUE, IN_FILE, BeatEntry, Snapshot
from unjam.settings.source import Source


class Calls(Struct, kw_only=True, omit_defaults=True):
    """What has been heard of one entry's task."""

    schedule: str  # Its cadence in words. If that changes, all this is forgotten.
    known_since: datetime
    last: datetime | None = None  # When a worker last received what may have been its tick.
    doubt_until: datetime | None = None  # Its task has run at other times, so until then no run is known to be its own.
    missed: datetime | None = None  # A tick that surely did not come. It stays missed while nobody listens.
    runs_per_tick: int = 1
    has_matched: bool = False  # A call has had its arguments, so one that has others is not its tick.
    has_failed: bool = False
    has_results: bool = False  # Its last run was known by its result alone.

    def due(self, cadence: Cadence | None, since: datetime | None) -> datetime | None:
        """The first tick that would have been heard, if all have been `since` then."""
        since = since and max(since, self.known_since)
        return self.missed or (first_owed(cadence, self.last, None, since) if cadence else None)


class Notes(Fact, frozen=True, kw_only=True):
    asked: list[BeatEntry] = field(default_factory=list)  # Of what the workers answer: only task, schedule and zone.
    calls: dict[str, Calls] = field(default_factory=dict)  # By an entry's key.
    since: datetime | None = None  # Every start of a task since then was noticed.
    unfinished: dict[str, tuple[str, str]] = field(default_factory=dict)  # By the id of a run: its task and its entry.
    running: list[ActiveRun] = field(default_factory=list)
    workers_without_events: tuple[str, ...] = ()


def declared_entries(source: Source, stored: list[BeatEntry], listed: Mapping[str, Set[str]]) -> Iterator[BeatEntry]:
    """The jobs with a schedule in the settings, as tasks. `listed` has the jobs of the source's other schedulers."""
    taken = {name for entry in stored for name in (entry.name, entry.task)}.union(*listed.values())
    for name in source.jobs:
        if (cadence := source.cadence_for(name)) and name not in taken and (not listed or "." in name):
            if len(fields := tuple((cadence.pattern or "").split())) == len(FIELDS):
                with suppress(BadCrontab):  # In Celery a day of the month and a weekday must both match.
                    cadence = cadence_of(fields, cadence.zone)
            yield BeatEntry(name=name, task=name, prefix=IN_FILE, cadence=cadence, lag=NO_LAG, is_declared=True)


def with_asked(entries: Sequence[BeatEntry], asked: Sequence[BeatEntry]) -> list[BeatEntry]:
    """Adds the entries that only the workers know. A scheduler that stores entries copies `beat_schedule` there."""
    known = {entry.task for entry in entries}
    return [*entries, *(entry for entry in asked if entry.task not in known)]


def with_hearing(snapshot: Snapshot, hearing: Hearing, source: Source) -> Snapshot:
    notes, now = decoded(hearing.notes or "{}", Notes), snapshot.now
    is_current = hearing.is_current(now)
    since, until = (notes.since, hearing.until or now) if is_current else (None, now)
    asked = notes.asked if snapshot.may_ask and (not source.queues or DEFAULT_QUEUE in source.queues) else []

    def as_heard(entry: BeatEntry) -> BeatEntry:
        if (calls := notes.calls.get(entry.key)) is None:
            return entry
        entry = replace(entry, runs_per_tick=calls.runs_per_tick if is_current else 1)
        if not entry.is_in_file:
            return entry
        with_results = hearing.since.get(entry.key) if calls.has_results and is_current else None
        return replace(
            entry,
            due=calls.due(entry.cadence, since),
            last_sent=calls.last,
            heard_since=since and max(since, calls.known_since),
            result_due=first_owed(entry.cadence, calls.last, None, with_results) if entry.cadence else None,
            lag=min(max(now - until, NO_LAG), LONGEST_SILENCE),
            is_in_doubt=is_later(calls.doubt_until, now),
        )

    heard = replace(snapshot, entries=list(map(as_heard, with_asked(snapshot.entries, asked))))
    if is_current:
        heard.running, heard.workers_without_events = notes.running, notes.workers_without_events
    return heard
