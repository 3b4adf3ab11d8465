"""The audit trail."""

from collections.abc import Sequence

from unjam.base.clock import format_moment
from unjam.base.text import listed
from unjam.state.entry import JournalEntry
from unjam.terminal.output import paragraph, say


def print_log(entries: Sequence[JournalEntry]) -> None:
    indent = max(len(str(entry.id)) for entry in entries) + 2
    for entry in entries:
        style = "green" if entry.is_applied else "red" if entry.is_error else "yellow"
        when = f"{format_moment(entry.at)}  {entry.action}  "
        say((str(entry.id).ljust(indent), "bold"), when, (entry.outcome, style), f"  by {entry.actor}")
        place = {"source": entry.source, "queue": entry.queue, "job": entry.job, "kind": entry.kind}
        paragraph("  ".join(f"{name} {value}" for name, value in place.items() if value), indent, style="dim")
        paragraph(" ".join(f"{part.rstrip('.')}." for part in (entry.change, entry.detail) if part), indent)
        if entry.count:
            paragraph(f"Changed {changed(entry)}. {undoing(entry)}" if entry.system else undoing(entry), indent)
        say()


def changed(entry: JournalEntry) -> str:
    shown = entry.ids[:3]
    return listed(shown) if entry.count <= len(shown) else f"{', '.join(shown)} and {entry.count - len(shown):,} more"


def undoing(entry: JournalEntry) -> str:
    if entry.undone_by:
        return f"Undone by entry {entry.undone_by}."
    if entry.is_pruned:
        return "Its archive has been pruned."
    return f"To undo it: unjam undo {entry.id}" if entry.can_undo else ""
