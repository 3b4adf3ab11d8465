"""What the listener notes beside the runs, and the schedules of beat's default file, which no store shows."""

from collections.abc import Iterator, Sequence, Set
from datetime import datetime

from msgspec import field
from msgspec.structs import replace

from unjam.base.clock import is_later, latest
from unjam.base.stored import decoded
from unjam.cron import Cadence
from unjam.health.pace import first_owed
from unjam.model.facts import NO_LAG, Fact
from unjam.model.record import LONGEST_SILENCE, Hearing
from unjam.schedulers.celery.crontab import FIELDS, BadCrontab, cadence_of
from unjam.schedulers.celery.snapshot import DEFAULT_QUEUE, IN_FILE, Beat, Entry, Running, Snapshot
from unjam.settings.source import Source


class Calls(Fact, frozen=True, kw_only=True):
    """What has been heard of one entry's task."""

    schedule: str  # Its cadence in words. With another, all this begins anew.
    known_since: datetime
    last: datetime | None = None  # When a worker last received what may have been its tick.
    doubt_until: datetime | None = None  # Its task has run at other times, so until then no run is known to be its own.
    missed: datetime | None = None  # A tick that surely did not come. It stays missed across a hole.
    has_matched: bool = False  # A call has had its arguments, so one that has others is not its tick.
    has_failed: bool = False
    has_results: bool = False  # Its last run was known by its result alone.

    def due(self, cadence: Cadence | None, since: datetime | None) -> datetime | None:
        """The first tick that would have been heard, if all have been `since` then."""
        since = since and max(since, self.known_since)
        return self.missed or (first_owed(cadence, self.last, None, since) if cadence else None)


class Notes(Fact, frozen=True, kw_only=True):
    asked: list[Entry] = field(default_factory=list)  # Of what the workers answer: only task, schedule and zone.
    calls: dict[str, Calls] = field(default_factory=dict)  # By an entry's key.
    since: datetime | None = None  # No task has started unnoticed since then.
    unfinished: dict[str, tuple[str, str]] = field(default_factory=dict)  # By the id of a run: its task and its entry.
    running: list[Running] = field(default_factory=list)
    deaf: tuple[str, ...] = ()  # The workers that start tasks and send no events.


def declared_entries(source: Source, stored: Sequence[Entry], others: Set[str] | None) -> Iterator[Entry]:
    """The jobs with a schedule in the settings, as tasks. `others` are those of other schedulers, if any."""
    taken = {name for entry in stored for name in (entry.name, entry.task)} | set(others or ())
    for name in source.jobs:
        if (cadence := source.cadence_for(name)) and name not in taken and (others is None or "." in name):
            yield Entry(
                name=name, task=name, prefix=IN_FILE, cadence=as_beat_reads(cadence), lag=NO_LAG, is_declared=True
            )


def as_beat_reads(cadence: Cadence) -> Cadence:
    """In Celery a day of the month and a weekday must both match."""
    fields = tuple((cadence.pattern or "").split())
    try:
        return cadence_of(fields, cadence.zone) if len(fields) == len(FIELDS) else cadence
    except BadCrontab:
        return cadence


def with_asked(entries: Sequence[Entry], asked: Sequence[Entry]) -> list[Entry]:
    """A scheduler that stores its entries copies `beat_schedule` there."""
    known = {entry.task for entry in entries}
    return [*entries, *(entry for entry in asked if entry.task not in known)]


def with_hearing(snapshot: Snapshot, hearing: Hearing, source: Source) -> Snapshot:
    notes, now = decoded(hearing.notes or "{}", Notes), snapshot.now
    is_current = hearing.is_current(now)
    since, until = (notes.since, hearing.until or now) if is_current else (None, now)
    asked = notes.asked if snapshot.may_ask and (not source.queues or DEFAULT_QUEUE in source.queues) else []

    def as_heard(entry: Entry) -> Entry:
        if not entry.is_in_file or (calls := notes.calls.get(entry.key)) is None:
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

    entries = list(map(as_heard, with_asked(snapshot.entries, asked)))
    beats = [beat for beat in snapshot.beats if beat.prefix != IN_FILE]
    return replace(
        snapshot,
        entries=entries,
        beats=[*beats, *file_beat(entries)],
        running=notes.running if is_current else [],
        deaf=notes.deaf if is_current else None,
    )


def file_beat(entries: Sequence[Entry]) -> list[Beat]:
    """None without such entries. A call that may be the application's own is no sign of beat."""
    own = [entry for entry in entries if entry.is_in_file]
    return [Beat(prefix=IN_FILE, last_sent=latest(*(e.last_sent for e in own if not e.is_in_doubt)))] if own else []
