"""What the state adds to a scan: what `unjam serve` has seen, and what has been repaired."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from unjam.base.address import address_of
from unjam.base.clock import is_later, utcnow
from unjam.base.errors import UnjamError
from unjam.health.declared import Declared
from unjam.health.memory import Past
from unjam.health.rules import Rules
from unjam.model.facts import NO_LAG, Facts
from unjam.model.memory import KEEP, Memory, PastRepair
from unjam.model.record import CHECK_INS, LONGEST_SILENCE, NO_RECORD, Heard, Hearing
from unjam.schedulers.interface import Scheduler
from unjam.schedulers.registry import kinds
from unjam.service.record import SourceRecord
from unjam.settings.source import Source
from unjam.state.location import may_have_state

if TYPE_CHECKING:
    from unjam.state.journal import Journal

MAX_ENTRIES = 500


class Recall:
    """The past for one scan. Without a `memory` or a `record` it takes those that a watcher has stored."""

    def __init__(
        self, source: Source, journal: "Journal | None", memory: Memory | None, record: SourceRecord | None
    ) -> None:
        self.source, self.memory, self.record = source, memory or Memory(), record
        self.problem = ""  # Why the state cannot be read.
        self._journal: Journal | None = None
        self._check_ins = NO_RECORD
        self._hearings: list[Hearing] = []
        with self._noting_errors():
            if journal := journal or existing_journal():
                self.memory = with_repairs(memory or stored_memory(source, journal), source, journal)
                self._journal, self.record = journal, record or stored_record(source, journal)
            if self.record and (source.takes_check_ins or source.check_ins):
                self._check_ins = self.record.of_check_ins()

    @property
    def notes(self) -> list[str]:
        recent = (each for each in self._hearings if each.problem and is_later(each.at, utcnow() - 4 * LONGEST_SILENCE))
        return [
            *([f"unjam could not read what it has seen or repaired before: {self.problem}."] if self.problem else ()),
            *(f"Runs between scans: {hearing.problem}." for hearing in recent),
        ]

    def past(self, system: str, scheduler: Scheduler[Any, Any], facts: Facts[Any], lead: timedelta) -> Past:
        """Gives one scheduler's past. `lead` is how far its store's clock is ahead."""
        record, journal = NO_RECORD, self._journal
        with self._noting_errors():
            record = self.record.after_read(system, scheduler, facts) if self.record else record
        self._hearings += [record.hearing] if record.hearing else []
        return replace(
            Past.of(self.memory, system, kinds(), lead),
            records=dict(repaired_records(facts, system, scheduler.source, journal, lead)) if journal else {},
            record=record,
            told_elsewhere=self._checked_in(self.source.check_ins),
        )

    def heard_by_name(self, rules: Iterable[Rules[Any]], now: datetime) -> dict[str, Heard]:
        """Gives the runs of jobs that only the settings know. A listener counts only once it has heard of the job."""
        heard = {
            name: each.past.record.heard(name, name, now, self.source.grace_for(name))
            for each in rules
            for name in self.source.jobs
            if each.past.record.hearing and name in each.past.record.jobs
        }
        return heard | self._checked_in(self.source.check_ins)

    def checks(self) -> Declared:
        """Gives the checks in the settings, and those that pings have made."""
        source, record, jobs = self.source, self.record, self._check_ins.jobs
        created = (slug for slug, check in jobs.items() if isinstance(slug, str) and check.is_created)
        slugs = list(dict.fromkeys((*source.jobs, *created)))
        untimed = (slug for slug in slugs if slug in jobs and not source.cadence_for(slug))
        paces = {slug: pace for slug in untimed if record and (pace := record.pace_of(jobs[slug]))}
        told = self._checked_in({slug: slug for slug in slugs})
        past = replace(Past.of(self.memory, CHECK_INS, kinds(), NO_LAG), told_elsewhere=told)
        return Declared(slugs, (), source, utcnow(), past, paces)

    def _checked_in(self, slugs: Mapping[str, str]) -> dict[str, Heard]:
        """Gives the check-ins of each job."""
        now, grace_for = utcnow(), self.source.grace_for
        return {job: self._check_ins.heard(slug, None, now, grace_for(job)) for job, slug in slugs.items()}

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except UnjamError as error:
            self.problem = str(error)


def existing_journal() -> "Journal | None":
    """Opens the journal if there is a state. Without one, it imports no SQL library."""
    if not may_have_state():
        return None
    from unjam.state.database import existing_state
    from unjam.state.journal import Journal

    state = existing_state()
    return Journal(state) if state else None


def stored_memory(source: Source, journal: "Journal") -> Memory:
    """Reads the memory that a watcher of this source has stored, unless it is too old."""
    from unjam.state.history import History
    from unjam.state.stores import watched_handle

    handle = watched_handle(journal.engine, source)
    memory = History(journal.engine, handle).memory() if handle else Memory()
    return memory if is_later(memory.at, utcnow() - KEEP) else Memory()


def stored_record(source: Source, journal: "Journal") -> SourceRecord | None:
    from unjam.state.runs import has_record
    from unjam.state.stores import watched_handle

    handle = watched_handle(journal.engine, source) if has_record(journal.engine) else None
    return SourceRecord(journal.engine, handle) if handle else None


def with_repairs(memory: Memory, source: Source, journal: "Journal") -> Memory:
    """Adds past repairs. Extra runs and undos are read separately, so that other repairs cannot push them out."""
    wanted: list[dict[str, Any]] = [{}, {"action": "run-now"}, {"action": "undo"}]
    entries = {e.id: e for only in wanted for e in journal.latest(MAX_ENTRIES, address=source.reach, **only)}
    made = (e for _, e in sorted(entries.items()) if e.count and e.system and not e.undone_by)
    return replace(memory, repairs=[PastRepair(*(getattr(e, name) for name in PastRepair._fields)) for e in made])


def repaired_records(
    facts: Facts[Any], system: str, source: Source, journal: "Journal", lead: timedelta
) -> Iterator[tuple[str, datetime]]:
    """Yields when each running or due record was repaired, oldest first, by the store's clock.

    Tenants have equal ids, and a URL or a user can imply the schema, so the one that was written to counts.
    """
    due = [(w.id, w.job, w.since) for place in facts.places for w in place.due]
    open_records = [*((run.id, run.job, run.started) for run in facts.runs), *due]
    open_records += [(s.key, s.name, s.next_due) for s in facts.schedules if s.next_due and s.next_due <= facts.now]
    if not (open_records and facts.hides_repairs):
        return
    ids, jobs, times = map(set, zip(*open_records, strict=True))
    database = address_of(source.url).without_schema
    for entry in reversed(journal.since(min(times) - lead, system=system)):
        is_related = entry.kind and (entry.job in jobs or ids & set(entry.ids))
        if is_related and address_of(entry.url).without_schema == database:
            for batch in journal.batches_of(entry.id, pending=False):
                if batch.change.archive.get("schema") == facts.schema:
                    yield from ((id, entry.at + lead) for id in batch.in_force if id in ids)
