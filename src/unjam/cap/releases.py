"""What unjam's journal remembers of outbox rows, which keep their first due time through any repair."""

from dataclasses import replace
from datetime import timedelta

from unjam.cap.snapshot import OutboxSnapshot
from unjam.errors import UnjamError
from unjam.settings.source import Source
from unjam.state.location import may_have_state


def with_releases(outbox: OutboxSnapshot, source: Source, clock_lead: timedelta) -> OutboxSnapshot:
    """`clock_lead` is how far the database's clock is ahead of this machine's, by which the journal is kept."""
    try:
        if not any(row.due <= outbox.now for row in outbox.rows) or not may_have_state():
            return outbox
        from unjam.state.database import existing_state
        from unjam.state.journal import Journal

        if (state := existing_state()) is None:
            return outbox
        repairs = [Journal(state).last_repaired(source.address, kind) for kind in ("outbox-wedge", "dead-letter")]
    except UnjamError as error:
        note = f"A row that unjam has just released may look wedged or overdue: {error}."
        return replace(outbox, not_checked=[*outbox.not_checked, note])
    times = {row.id: [repaired[row.id] for repaired in repairs if row.id in repaired] for row in outbox.rows}
    return replace(outbox, released={id: min(max(at) + clock_lead, outbox.now) for id, at in times.items() if at})
