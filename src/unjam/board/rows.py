"""The table of jobs: worst first, filtered and cut into pages."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple, get_args

from unjam.base.clock import to_ms
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.base.text import folded
from unjam.board.overview import SourceView, action_on
from unjam.cron import Cadence
from unjam.health.hours import last_day
from unjam.health.verdict import Tone
from unjam.model.memory import Hour, PastRepair
from unjam.model.problems import error_of
from unjam.model.recording import HOUR_MS, NO_RUNS
from unjam.model.report import Finding, Job
from unjam.schedulers.registry import kinds

PAGE_SIZE = 100
TONES: tuple[Tone, ...] = get_args(Tone)
FILTERS = {"": "All", "trouble": "In trouble", "unproved": "Unproved", "healthy": "Healthy"}
PLAIN_STATUSES: dict[str, tuple[str, Tone]] = {
    "ok": ("OK", "ok"),
    "running": ("Running", "ok"),
    "waiting": ("Waiting", "ok"),
    "unproved": ("Unproved", "unknown"),
    "paused": ("Paused", "info"),
    "ended": ("Ended", "info"),
    "unknown": ("Not checked", "unknown"),
    "failing": ("Failing", "warning"),
    "overdue": ("Overdue", "warning"),
}


class Badge(NamedTuple):
    text: str
    tone: Tone
    finding: Finding | None = None


PLAIN_BADGES = {status: [Badge(*look)] for status, look in PLAIN_STATUSES.items()}


class Row(NamedTuple):
    job: Job
    watched: SourceView
    findings: Sequence[Finding]
    badges: Sequence[Badge]
    tone: Tone  # Of its worst badge.

    @property
    def is_unscheduled(self) -> bool:
        """Whether it is known only from a finding."""
        return self.watched.impact.is_unscheduled(self.job)

    @property
    def group(self) -> str:
        if self.job.to_prove and self.tone == "unknown" and self.watched.is_current:
            return "unproved"
        return "healthy" if self.tone in ("ok", "info") and self.job.is_healthy else "trouble"

    @property
    def repair(self) -> PastRepair | None:
        """Its last repair, if that will not last."""
        return self.watched.at_risk[self.job.key][1] if self.job.key in self.watched.at_risk else None

    @property
    def words(self) -> str | None:
        return in_words(self.job.cadence) if self.job.cadence else None

    @property
    def actionable(self) -> list[Finding]:
        """Its own findings, without those whose buttons would look alike. Its page has them all."""
        own = grouped((finding for finding in self.findings if finding.job), action_on)
        return [alike[0] for alike in own.values() if len(alike) == 1]

    def strip(self) -> tuple[list[tuple[str, str]], str]:
        """Returns a CSS class and a title for each of the last 24 hours, and the whole day in words."""
        known = self.watched.view.memory.jobs.get(handle_of(self.job.key))
        hours = {}
        for start in last_day(self.watched.now):
            seen = known.hours.get(start, Hour()) if known else Hour()
            counted = self.job.recorded.hours.get(to_ms(start) // HOUR_MS, NO_RUNS)
            hours[start] = Hour(max(seen.succeeded, counted.succeeded), max(seen.failed, counted.failed), seen.missed)
        cells = [(look_of(hour), f"{start.hour:02}:00 UTC: {spelled(hour)}") for start, hour in hours.items()]
        return cells, spelled(Hour(*map(sum, zip(*hours.values(), strict=True))))

    def matches(self, words: Sequence[str]) -> bool:
        job = self.job
        told = (text for finding in self.findings for text in (finding.kind, finding.id, error_of(finding)))
        fields = (job.label, job.queue, job.source, job.status, job.last_error, *told, *(b.text for b in self.badges))
        text = folded(" ".join(filter(None, fields)))
        return all(word in text for word in words)

    def rank(self) -> int:
        """Sorts the worst first, and among those the schedules."""
        return 2 * min(TONES.index(self.tone), TONES.index("info")) + self.is_unscheduled

    def nearness(self, words: Sequence[str]) -> tuple[bool, bool]:
        """Sorts the exact name that was searched for first, then the names that contain it."""
        name = folded(self.job.name)
        return name.split() != words, not all(word in name for word in words)


class Table(NamedTuple):
    rows: Sequence[Row]
    counts: Counter[str]  # By filter, of the rows that the search and the source leave.
    page: int
    pages: int


def row_of(job: Job, watched: SourceView) -> Row:
    if not watched.is_current:
        return Row(job, watched, (), [Badge("Unknown", "unknown")], "unknown")
    if job.key in watched.at_risk:
        return Row(job, watched, (), [Badge("Repaired for now", "warning")], "warning")
    findings = watched.impact.findings_of(job)
    if not (findings or job.to_prove) and job.status in PLAIN_BADGES:  # Most of what may be thousands.
        return Row(job, watched, (), PLAIN_BADGES[job.status], PLAIN_STATUSES[job.status][1])
    badges = badges_of(job, findings, is_scheduled=not watched.impact.is_unscheduled(job))
    return Row(job, watched, findings, badges, min((badge.tone for badge in badges), key=TONES.index))


def rows_of(sources: Iterable[SourceView], words: Sequence[str]) -> Iterator[Row]:
    """Yields the rows that match. A plain job whose findings are only notes is listed only in a search."""
    for watched in sources:
        shown = (job for job in watched.impact.unscheduled if words or not job.is_healthy)
        at_risk = (job for job, _ in watched.at_risk.values())
        rows = (row_of(job, watched) for job in (*watched.view.report.jobs, *shown, *at_risk))
        yield from (row for row in rows if not words or row.matches(words))


def badges_of(job: Job, findings: Sequence[Finding], *, is_scheduled: bool) -> list[Badge]:
    """Returns a job's badges. A fault that leaves it running, such as an orphaned run, stands beside its status."""
    telling = [f for f in findings if f.needs_attention or kinds()[f.kind].status == job.status == "missing"]
    badges: dict[str, Badge] = {}
    for finding in telling:
        # Jobs of its name that were added by other means say nothing of the schedule.
        is_of_others = job.is_healthy and finding.kind == "exhausted-retries"
        text = "Failed jobs" if is_of_others else kinds()[finding.kind].badge
        badges.setdefault(finding.kind, Badge(text, finding.severity, finding))
    is_told = (not job.is_healthy or job.status == "paused") and any(kinds()[kind].status for kind in badges)
    if is_told or (badges and not is_scheduled):
        return list(badges.values())
    statuses = dict.fromkeys((job.status, job.shown_status))
    plain = (Badge(*PLAIN_STATUSES.get(status, (status.capitalize(), "warning"))) for status in statuses)
    return [*badges.values(), *(each._replace(tone="unknown") if job.to_prove else each for each in plain)]


def table_of(sources: Iterable[SourceView], search: str = "", show: str = "", page: int = 1) -> Table:
    words = folded(search).split()
    found = list(rows_of(sources, words))
    counts = Counter(row.group for row in found) + Counter({"": len(found)})
    kept = [row for row in found if show in ("", row.group)]
    kept.sort(key=attrgetter("job.source", "job.name"))
    kept.sort(key=Row.rank)
    if words:
        kept.sort(key=lambda row: row.nearness(words))
    pages = max(-(-len(kept) // PAGE_SIZE), 1)
    page = min(max(page, 1), pages)
    return Table(kept[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], counts, page, pages)


@lru_cache(maxsize=4096)
def in_words(cadence: Cadence) -> str:
    words = cadence.in_words()
    return words[:1].upper() + words[1:]


def look_of(hour: Hour) -> str:
    if hour.failed:
        return "mixed" if hour.succeeded else "failed"
    return "missed" if hour.missed else "succeeded" if hour.succeeded else "idle"


def spelled(hour: Hour) -> str:
    counts = (f"{count:,} {word}" for word, count in zip(Hour._fields, hour, strict=True) if count)
    return ", ".join(counts) or "no runs seen"
