"""What unjam's journal remembers of outbox rows, which keep their first due time through any repair."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from unjam.cap.snapshot import OutboxSnapshot, Row
from unjam.errors import UnjamError
from unjam.state.location import may_have_state
from unjam.urls import address


def with_releases(outbox: OutboxSnapshot, url: str) -> OutboxSnapshot:
    due = [row for row in outbox.rows if row.due <= outbox.now]
    try:
        made = dict(releases_of(due, url, outbox.schema, outbox.clock_lead)) if due and may_have_state() else {}
    except UnjamError as error:
        note = f"A row that unjam has just released may look wedged or overdue: {error}."
        return replace(outbox, not_checked=[*outbox.not_checked, note])
    return replace(outbox, released={row.id: min(made[row.id], outbox.now) for row in due if row.id in made})


def releases_of(rows: Sequence[Row], url: str, schema: str | None, lead: timedelta) -> Iterator[tuple[str, datetime]]:
    """Oldest first. Tenants have equal IDs, and a URL or a user can imply the schema, so the one written to counts."""
    from unjam.state.database import existing_state
    from unjam.state.journal import Journal

    if (state := existing_state()) is None:
        return
    journal, names = Journal(state), {name for row in rows for name in (row.id, row.task, row.event)}
    for entry in reversed(journal.since(min(row.due for row in rows) - lead, system="cap")):
        is_release = entry.kind in ("outbox-wedge", "dead-letter") and address(entry.url) == address(url)
        if is_release and names & {entry.job, *entry.ids}:
            for batch in journal.batches_of(entry.id, pending=False):
                if batch.change.archive["schema"] == schema:
                    yield from ((id, entry.at + lead) for id in batch.in_force)
