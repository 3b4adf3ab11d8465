"""What the board says at the top: the verdict, each source, and the findings with their victims."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Self

from unjam.report import Finding, Story, stories_in, worst_first
from unjam.text import counted
from unjam.watch.missing import MISSING
from unjam.watch.rounds import SourceWatch, View

Tone = Literal["critical", "warning", "unknown", "info", "ok"]


@dataclass(frozen=True)
class Place:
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
        return ("Nothing found" if source.is_empty else "Unreachable") if source.error else None

    @property
    def tone(self) -> Tone:
        if self.trouble:
            return "unknown" if self.trouble == "Scanning" else "critical"
        worst = self.view.report.findings[:1]
        return worst[0].severity if worst and worst[0].is_loud else "ok"


class Verdict(NamedTuple):
    tone: Tone
    headline: str


def stories_of(places: Iterable[Place]) -> list[Story]:
    return stories_in(worst_first(finding for place in places for finding in place.view.known.findings))


def verdict_on(places: Sequence[Place], stories: Sequence[Story]) -> Verdict:
    """Green only when every source has just been read and none has a loud finding or a failing job."""
    counts = Counter(
        next((level for level in ("critical", "warning") if level in severities), "info")
        for severities in ({finding.severity for finding in (s.cause, *s.victims)} for s in stories)
    )
    unread = [place for place in places if place.trouble and place.tone == "critical"]
    nouns = {"critical": "critical problem", "warning": "warning"}
    parts = [counted(counts[level], noun) for level, noun in nouns.items() if counts[level]]
    if unseen := [place for place in unread if not (place.is_current and place.view.report.findings)]:
        what = "holds no jobs" if len(unseen) == 1 and unseen[0].is_current else "cannot be checked"
        parts.append(f"{unseen[0].name if len(unseen) == 1 else counted(len(unseen), 'source')} {what}")
    if parts:
        return Verdict("critical" if counts["critical"] or unread else "warning", ", ".join(parts))
    if any(place.trouble for place in places):
        return Verdict("unknown", "Waiting for the first scan")
    if failing := sum(job.status == "failing" for place in places for job in place.view.known.jobs):
        return Verdict("warning", f"Nothing is stuck; the latest run of {counted(failing, 'job')} failed")
    return Verdict("ok", "Nothing is stuck")


def action_on(finding: Finding) -> str | None:
    """The slug of its button."""
    if finding.repair:
        return finding.repair.action
    return "retire" if finding.kind == MISSING else None
