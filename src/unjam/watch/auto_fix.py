"""Which repairs are made without anyone asking."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from unjam.base.grouping import grouped
from unjam.model.report import Finding
from unjam.settings.serve import ServeSettings
from unjam.state.entry import JournalEntry

ACTOR = "auto-fix"
MAX_IN_A_ROUND = 20
WINDOW = timedelta(hours=1)
PAUSE_AFTER_AN_ERROR = timedelta(minutes=5)


def due_repairs(
    findings: Sequence[Finding], entries: Sequence[JournalEntry], settings: ServeSettings, now: datetime
) -> list[Finding]:
    """Returns the findings to repair now. The store's `entries`, newest first, hold the counts for all replicas."""
    recent = grouped((entry for entry in entries if now - entry.at < WINDOW), lambda e: (e.kind, e.queue, e.job))
    allowance: dict[object, int] = {}
    due = []
    for finding in findings:
        if finding.kind in settings.auto_fix and finding.repair and finding.repair.safety == "safe":
            subject = finding.kind, finding.queue, finding.job
            left = allowance.setdefault(subject, allowed(recent.get(subject, []), settings.auto_fix_per_hour, now))
            if left > 0:
                allowance[subject] -= 1
                due.append(finding)
    return due[:MAX_IN_A_ROUND]


def allowed(entries: Sequence[JournalEntry], per_hour: int, now: datetime) -> int:
    """Returns how many more repairs one job and kind may have in this hour."""
    if any(entry.undoes and entry.count for entry in entries):  # Someone wanted it as it was.
        return 0
    own = [entry for entry in entries if entry.actor == ACTOR]
    if own and own[0].is_error and now - own[0].at < PAUSE_AFTER_AN_ERROR:
        return 0
    return per_hour - len(own)
