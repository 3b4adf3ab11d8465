"""What the journal adds to a scan: which schedules and records were repaired or run once more, and when."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from unjam.base.errors import UnjamError
from unjam.base.urls import address
from unjam.model.facts import Facts, Gap
from unjam.schedulers.registry import kinds
from unjam.settings.source import Source
from unjam.state.location import may_have_state

if TYPE_CHECKING:
    from unjam.state.journal import Journal

MAX_ENTRIES = 500


def from_journal(facts: Facts[Any], system: str, source: Source, journal: "Journal | None" = None) -> dict[str, Any]:
    """The fields of the facts that the journal fills in."""
    if not (facts.schedules or facts.hides_repairs) or not (journal or may_have_state()):
        return {}
    from unjam.state.database import existing_state
    from unjam.state.journal import Journal

    try:
        if journal is None and (state := existing_state()):
            journal = Journal(state)
        if journal is None:
            return {}
        records = dict(repaired_records(facts, system, source, journal)) if facts.hides_repairs else {}
        return {
            "repaired": records,
            "repaired_schedules": dict(repaired_schedules(facts, system, source, journal)),
            "extra_run_orders": dict(extra_run_orders(facts, system, source, journal)),
        }
    except UnjamError as error:
        gap = Gap(f"What unjam has just repaired may be judged as if it had not been: {error}.")
        return {"not_checked": [*facts.not_checked, gap]}


def repaired_schedules(
    facts: Facts[Any], system: str, source: Source, journal: "Journal"
) -> Iterator[tuple[str, datetime]]:
    """Oldest first, by the store's clock, for faults that had stopped a schedule."""
    for entry in reversed(journal.latest(MAX_ENTRIES, system=system, address=source.reach)):
        kind = kinds().get(entry.kind or "")
        if entry.job_key and entry.count and not (entry.undoes or entry.undone_by) and kind and kind.status:
            yield entry.job_key, entry.at + facts.clock_lead


def extra_run_orders(
    facts: Facts[Any], system: str, source: Source, journal: "Journal"
) -> Iterator[tuple[str, datetime]]:
    """Oldest first, by the store's clock, of those that were queued and not taken back."""
    for entry in reversed(journal.latest(MAX_ENTRIES, system=system, address=source.reach, action="run-now")):
        if entry.job_key and entry.count and not entry.undone_by:
            yield entry.job_key.removesuffix(f" ({system})"), entry.at + facts.clock_lead


def repaired_records(
    facts: Facts[Any], system: str, source: Source, journal: "Journal"
) -> Iterator[tuple[str, datetime]]:
    """Oldest first, by the store's clock, for what is running or due.

    Tenants have equal ids, and a URL or a user can imply the schema, so the one that was written to counts.
    """
    due = [(w.id, w.job, w.since) for queue in facts.queues for w in queue.due]
    open_records = [*((run.id, run.job, run.started) for run in facts.runs), *due]
    if not open_records:
        return
    lead = facts.clock_lead
    ids, jobs, times = map(set, zip(*open_records, strict=True))
    for entry in reversed(journal.since(min(times) - lead, system=system)):
        if entry.kind and address(entry.url) == address(source.url) and (entry.job in jobs or ids & set(entry.ids)):
            for batch in journal.batches_of(entry.id, pending=False):
                if batch.change.archive.get("schema") == facts.schema:
                    yield from ((id, entry.at + lead) for id in batch.in_force if id in ids)
