"""What the board says at the top: the verdict, each source, and the findings with their victims."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from unjam.health.missing import MISSING
from unjam.health.verdict import Tone, Verdict, verdict_on
from unjam.model.report import Finding, FindingGroup, Report, SourceReport, groups_in, merged, worst_first
from unjam.watch.rounds import SourceWatch, View


@dataclass(frozen=True)
class SourceView:
    """A source as one request sees it."""

    view: View
    is_late: bool
    clock: datetime  # This machine's.

    @classmethod
    def of(cls, watch: SourceWatch, now: datetime) -> Self:
        return cls(watch.view, watch.is_late(now), now)

    @property
    def name(self) -> str:
        return self.view.report.sources[0].name

    @property
    def report(self) -> Report:
        """The last round's, unless the next should have ended by now."""
        if not self.is_late:
            return self.view.report
        source = self.view.report.sources[0]
        return Report(
            scanned_at=self.clock,
            sources=(SourceReport(name=source.name, url=source.url, error="its scan is overdue"),),
        )

    @property
    def now(self) -> datetime:
        """By the store's clock."""
        return self.clock + self.view.store_ahead_by

    @property
    def is_current(self) -> bool:
        return self.view.is_reachable and not self.is_late

    @property
    def trouble(self) -> str | None:
        """Why it cannot be called healthy, whatever its findings."""
        source = self.view.report.sources[0]
        if self.is_late:
            return "Scan overdue"
        if self.view.at is None:
            return "Scanning"
        return (
            ("Nothing found" if source.is_empty else "Partly checked" if source.checked else "Unreachable")
            if source.error
            else None
        )

    @property
    def tone(self) -> Tone:
        if self.trouble:
            return "unknown" if self.trouble == "Scanning" else "critical"
        worst = self.view.report.findings[:1]
        return worst[0].severity if worst and worst[0].needs_attention else "ok"


def groups_of(sources: Iterable[SourceView]) -> list[FindingGroup]:
    return groups_in(worst_first(finding for watched in sources for finding in watched.view.known.findings))


def current_verdict(sources: Sequence[SourceView]) -> Verdict:
    """On the last findings of each source, and on whether it can be read now."""
    scanned = [source for source in sources if source.trouble != "Scanning"]
    reports = [replace(source.view.known, sources=source.report.sources) for source in scanned]
    verdict = verdict_on(merged(reports)) if reports else Verdict("ok", "")
    is_premature = len(scanned) < len(sources) and verdict.tone == "ok"
    return Verdict("unknown", "Waiting for the first scan") if is_premature else verdict


def action_on(finding: Finding) -> str | None:
    """The slug of its button."""
    if finding.repair:
        return finding.repair.action
    return "retire" if finding.kind == MISSING else None
