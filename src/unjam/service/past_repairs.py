"""What the journal remembers of records that keep their first due time through any repair."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from unjam.base.errors import UnjamError
from unjam.base.urls import address
from unjam.model.facts import Facts, Gap
from unjam.settings.source import Source


def repaired_records(facts: Facts[Any], system: str, source: Source) -> dict[str, Any]:
    """The fields of the facts that the journal adds to."""
    try:
        return {"repaired": dict(repairs_of(facts, system, source))}
    except UnjamError as error:
        gap = Gap(f"A row that unjam has just repaired may look stuck or overdue: {error}.")
        return {"not_checked": [*facts.not_checked, gap]}


def repairs_of(facts: Facts[Any], system: str, source: Source) -> Iterator[tuple[str, datetime]]:
    """Oldest first, by the store's clock, for what is running or due.

    Tenants have equal ids, and a URL or a user can imply the schema, so the one that was written to counts.
    """
    due = [(w.id, w.job, w.since) for queue in facts.queues for w in queue.due]
    open_records = [*((run.id, run.job, run.started) for run in facts.runs), *due]
    if not open_records:
        return
    from unjam.state.database import existing_state
    from unjam.state.journal import Journal

    if (state := existing_state()) is None:
        return
    journal, lead = Journal(state), facts.clock_lead
    ids, jobs, times = map(set, zip(*open_records, strict=True))
    for entry in reversed(journal.since(min(times) - lead, system=system)):
        if entry.kind and address(entry.url) == address(source.url) and (entry.job in jobs or ids & set(entry.ids)):
            for batch in journal.batches_of(entry.id, pending=False):
                if batch.change.archive.get("schema") == facts.schema:
                    yield from ((id, entry.at + lead) for id in batch.in_force if id in ids)
