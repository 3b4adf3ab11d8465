"""`[[ignore]]`: findings that the owner does not want to hear of."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from unjam.base.clock import format_moment
from unjam.base.errors import UnjamError
from unjam.model.report import Finding, Report
from unjam.settings.table import Table

KEYS = ("id", "kind", "source", "queue", "job")


class Ignore(Table, frozen=True, kw_only=True):
    """Hides the findings that match every key given."""

    id: str | None = None
    kind: str | None = None
    source: str | None = None
    queue: str | None = None
    job: str | None = None
    until: Any = None  # One of TOML's dates and times, with or without quotes.
    reason: str = ""

    def __post_init__(self) -> None:
        if not any(getattr(self, key) for key in KEYS):
            raise UnjamError("an [[ignore]] without id, kind, source, queue or job would hide every finding")
        moment_in(self.until)

    def __str__(self) -> str:
        return "The [[ignore]] with " + ", ".join(f'{key} = "{v}"' for key in KEYS if (v := getattr(self, key)))

    def has_run_out(self, now: datetime) -> bool:
        return now >= (moment_in(self.until) or datetime.max.replace(tzinfo=UTC))

    def matches(self, finding: Finding) -> bool:
        return (
            self.kind in (None, finding.kind)
            and self.source in (None, finding.source)
            and (self.id is None or self.id == finding.id)
            and fits(finding.queue, self.queue)
            and fits(finding.job, self.job)
        )


def moment_in(until: object) -> datetime | None:
    """Reads `until`. A date stands for its start, and a time without an offset is in UTC."""
    if until is None:
        return None
    try:
        moment = datetime.fromisoformat(str(until).strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UnjamError(f"until must be a date or a time, such as 2026-03-01T18:00:00Z, not {str(until)!r}") from None


def fits(name: str | None, pattern: str | None) -> bool:
    """Whether a name matches a pattern. Only `*` is special, since names hold brackets."""
    if pattern is None or name is None:
        return pattern is None
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def idle_rules(rules: Sequence[Ignore], report: Report) -> Iterator[str]:
    """Names the rules that have expired, and those that match nothing in sources that were all read."""
    unread = {source.name for source in report.sources if source.error}
    for rule in rules:
        if (end := moment_in(rule.until)) and rule.has_run_out(report.scanned_at):
            yield f"{rule} expired at {format_moment(end)}, and no longer hides anything."
        elif not (rule.source in unread if rule.source else unread) and not any(map(rule.matches, report.hidden)):
            why = " An id changes with the name of its source; kind, queue and job do not." if rule.id else ""
            yield f"{rule} matches no finding.{why}"
