"""What the state adds to a scan: what `unjam serve` has seen, and what has been repaired."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from unjam.base.address import address_of
from unjam.base.clock import is_later, utcnow
from unjam.model.facts import Facts
from unjam.model.memory import KEEP, Memory, PastRepair
from unjam.settings.source import Source
from unjam.state.location import may_have_state

if TYPE_CHECKING:
    from unjam.state.journal import Journal

MAX_ENTRIES = 500


def existing_journal() -> "Journal | None":
    """Creates no state, and imports no SQL library where there is none."""
    if not may_have_state():
        return None
    from unjam.state.database import existing_state
    from unjam.state.journal import Journal

    state = existing_state()
    return Journal(state) if state else None


def stored_memory(source: Source, journal: "Journal") -> Memory:
    """What a watcher of this source has left, unless that was too long ago to say anything of today."""
    from unjam.state.history import History
    from unjam.state.stores import watched_handle

    handle = watched_handle(journal.engine, source)
    memory = History(journal.engine, handle).memory() if handle else Memory()
    return memory if is_later(memory.at, utcnow() - KEEP) else Memory()


def with_repairs(memory: Memory, source: Source, journal: "Journal") -> Memory:
    """Extra runs and undos are asked for by themselves, so that many other repairs do not push them out."""
    wanted: list[dict[str, Any]] = [{}, {"action": "run-now"}, {"action": "undo"}]
    entries = {e.id: e for only in wanted for e in journal.latest(MAX_ENTRIES, address=source.reach, **only)}
    made = (e for _, e in sorted(entries.items()) if e.count and e.system and not e.undone_by)
    return replace(memory, repairs=[PastRepair(*(getattr(e, name) for name in PastRepair._fields)) for e in made])


def repaired_records(
    facts: Facts[Any], system: str, source: Source, journal: "Journal", lead: timedelta
) -> Iterator[tuple[str, datetime]]:
    """Oldest first, by the store's clock, for what is running or due.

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
