"""A repair as a finding offers it, and the writes that make it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Safety = Literal["safe", "confirm"]


@dataclass(frozen=True, kw_only=True)
class Repair:
    action: str  # A slug that also reads as a button: `force-unwedge`.
    safety: Safety
    change: str  # What would change, as an order: "Release the row of import-orders".
    stakes: str  # Why it is safe, or what could go wrong.
    target: Any = field(default=None, repr=False, compare=False)  # For its scheduler alone.
    outcome: str = "repaired"  # The audit trail's word for having made it.
    afterwards: str = ""  # What to expect once it is made, if the job does not run at once.
    store: Literal["redis", "sql"] | None = None  # The one that it writes to, if its scheduler spans two.


@dataclass(frozen=True)
class Change:
    """One atomic write. It is journalled before it is made, so it must describe itself to a later process."""

    ids: tuple[str, ...]  # The records that it touches.
    # The precondition and all that undo needs, in MessagePack's types; `"reversible": False` if there is no undo.
    archive: dict[str, Any]


@dataclass(frozen=True)
class Result:
    applied: tuple[str, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)  # For each id that was not touched, the reason.


class FailedJob(NamedTuple):
    """A failed job that someone may order to run again."""

    id: str
    failed_at: int  # In ms. The write leaves the job alone unless this is still its last failure.
    job: str  # As the report names it.
    group: str  # The `retry_group` of the finding that counts it.
    reason: str  # As stored.
    obstacle: str | None = None  # Why it cannot be retried: "its children have not all succeeded".
    risk: str | None = None  # What is special about running it again: "it stalled, and may have half run".
