"""Says so when a finding is back after a repair."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from unjam.base.clock import format_relative
from unjam.base.text import counted
from unjam.model.report import Finding
from unjam.state.entry import Entry

# The journal goes by this machine's clock and a finding by its store's, and the two are only roughly compared.
SLACK = timedelta(seconds=1)

Subject = tuple[str | None, str | None, str | None]


def subject_of(record: Finding | Entry) -> Subject:
    return record.kind, record.queue, record.job


def by_subject(entries: Iterable[Entry]) -> dict[Subject, list[Entry]]:
    grouped: dict[Subject, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault(subject_of(entry), []).append(entry)
    return grouped


def with_comebacks(
    findings: Sequence[Finding], entries: Sequence[Entry], now: datetime, store_ahead_by: timedelta
) -> tuple[Finding, ...]:
    """`entries` are the store's, newest first."""
    repairs = by_subject(e for e in entries if e.is_applied and not (e.undoes or e.undone_by) and e.system)

    def told(finding: Finding) -> Finding:
        made = repairs.get(subject_of(finding))
        # One that began before the repair is another of the same kind, or has not had time to go.
        if not made or (finding.since and finding.since - store_ahead_by < made[0].at - SLACK):
            return finding
        when = f"{format_relative(made[0].at, now)} by {made[0].actor}"
        count = f"after {counted(len(made), 'repair')}, the last" if len(made) > 1 else "after a repair"
        return replace(
            finding,
            details=(*finding.details, f"It has come back {count} {when}. Only the lasting fix will end it."),
            evidence={**finding.evidence, "came_back_after_repairs": len(made), "last_repaired": made[0].at},
        )

    return tuple(map(told, findings))
