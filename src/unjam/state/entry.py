"""One line of the audit trail."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from unjam.model.report import pick

UNDER_WAY = "under-way"
# Any other outcome is the repair's own word for having been made in full.
SHORTFALLS = {
    UNDER_WAY: "Under way",
    "skipped": "Skipped",
    "refused": "Refused",
    "failed": "Failed",
    "interrupted": "Interrupted",
    "partial": "Partly done",
}
JSON_FIELDS = (
    "id", "at", "actor", "source", "url", "kind", "queue", "job", "action", "change", "outcome", "detail", "count",
    "ids", "can_undo", "undoes", "undone_by",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class JournalEntry:
    id: int = 0  # Given by the journal.
    at: datetime
    actor: str
    source: str
    url: str  # Masked.
    address: str
    system: str
    kind: str | None = None  # None for an extra run.
    queue: str | None = None
    job: str | None = None
    job_key: str | None = None
    action: str
    change: str  # What was ordered.
    afterwards: str = ""
    outcome: str = UNDER_WAY
    detail: str = ""  # Why it was not made, or not in full.
    count: int = 0  # The records that were changed.
    ids: tuple[str, ...] = ()  # Up to 20 of those; until one is changed, of those that were meant.
    undoes: int | None = None
    undone_by: int | None = None  # Set once all of it has been undone.
    can_undo: bool = False  # By what the journal holds. The store may have moved on.
    is_pruned: bool = False

    @property
    def is_applied(self) -> bool:
        return self.outcome not in SHORTFALLS

    @property
    def is_error(self) -> bool:
        """Whether it went wrong. A skip is no error: the store had only changed."""
        return self.outcome in ("refused", "failed", "interrupted")

    @property
    def message(self) -> str:
        """What happened, on one line."""
        sentences = (self.change, self.detail, self.afterwards if self.count and not self.is_error else "")
        return f"{SHORTFALLS.get(self.outcome, 'Done')}: " + " ".join(f"{s.rstrip('.')}." for s in sentences if s)

    def to_json(self) -> dict[str, Any]:
        return pick(self, JSON_FIELDS)
