"""Keeps a source's findings for as long as no scan can judge them, and across restarts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from unjam.model.report import Finding, Report, jsonable, worst_first
from unjam.schedulers.registry import kinds
from unjam.settings.source import Source
from unjam.watch.judged import Judged

RESAVE_AFTER = timedelta(minutes=5)  # Their wording ages, though they stay the same findings.


@dataclass(frozen=True, kw_only=True)
class LastSeen:
    at: datetime
    generation: str = ""  # The store's.
    findings: tuple[Finding, ...] = ()

    def is_worth_saving(self, saved: Self | None) -> bool:
        def gist(seen: Self) -> object:
            return seen.generation, {(finding.id, finding.severity, finding.caused_by) for finding in seen.findings}

        return saved is None or gist(self) != gist(saved) or bool(self.findings and self.at - saved.at > RESAVE_AFTER)

    def storable(self) -> Self:
        """A repair is made from a fresh scan, so it is left out."""
        findings = (replace(each, repair=None, evidence=jsonable(each.evidence)) for each in self.findings)
        return replace(self, findings=tuple(findings))

    def findings_of(self, source: Source, now: datetime) -> tuple[Finding, ...]:
        """Under the name that the source has now, and without what is ignored now."""
        renamed = {each.id: replace(each, source=source.name) for each in self.findings if each.kind in kinds()}
        ids = {old: each.id for old, each in renamed.items() if not source.ignores(each, now)}
        return worst_first(replace(renamed[old], caused_by=ids.get(renamed[old].caused_by or "")) for old in ids)


def with_unjudged(
    report: Report, earlier: Report, last_seen: Mapping[str, datetime], keep: timedelta
) -> tuple[Report, dict[str, datetime]]:
    """Adds the earlier findings that this scan could not have shown. Also gives when each of those was last seen."""
    judged, present = Judged(report), {(f.kind, f.job_key or f.id) for f in (*report.findings, *report.hidden)}
    unseen = (f for f in earlier.findings if (f.kind, f.job_key or f.id) not in present and f not in judged)
    dated = ((finding, last_seen.get(finding.id, earlier.scanned_at)) for finding in unseen)
    kept = {finding.id: (finding, at) for finding, at in dated if report.scanned_at - at < keep}
    if not kept or report.sources[0].is_empty:
        return report, {}
    causes = {None, *kept, *(finding.id for finding in report.findings)}
    carried = (f if f.caused_by in causes else replace(f, caused_by=None) for f, _ in kept.values())
    findings = worst_first({finding.id: finding for finding in (*carried, *report.findings)}.values())
    return replace(report, findings=findings), {finding_id: at for finding_id, (_, at) in kept.items()}
