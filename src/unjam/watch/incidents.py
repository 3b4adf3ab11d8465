"""What to alert, and when: once when a cause has lasted, and once when it has stayed away."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from unjam.clock import format_duration, format_moment
from unjam.report import SEVERITIES, Finding, Report
from unjam.settings.serve import ServeSettings
from unjam.text import counted, listed
from unjam.watch.handles import handle_of
from unjam.watch.missing import MISSING

UNREACHABLE, EMPTY = "unreachable", "empty"


@dataclass(frozen=True, kw_only=True)
class Notice:
    incident: str  # The same for an alert and its recovery.
    level: Literal["critical", "warning", "recovered"]
    title: str
    lines: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Trouble:
    kind: str
    level: Literal["critical", "warning"]
    headline: str
    lines: tuple[str, ...]
    is_cause: bool = True


@dataclass(frozen=True, kw_only=True)
class Incident:
    kind: str
    headline: str
    began: datetime
    told: Literal["critical", "warning"] | None = None  # The level that has been alerted.
    quiet_since: datetime | None = None


Incidents = dict[str, Incident]


def review(
    before: Incidents, report: Report, store: str, settings: ServeSettings, now: datetime
) -> tuple[Incidents, list[Notice]]:
    """`report` is one round's, on one source. A change counts once a later round, `patience` on, still shows it."""
    troubles = {handle_of(store, *key): trouble for key, trouble in troubles_in(report, settings)}
    after: Incidents = {}
    notices = []

    def has_lasted(since: datetime) -> bool:
        return now > since and now - since >= settings.patience

    for key, incident in before.items():
        if key in troubles:
            continue
        if not can_tell(report, incident.kind):
            after[key] = replace(incident, quiet_since=None)
        elif incident.told and incident.quiet_since and has_lasted(incident.quiet_since):
            notices.append(recovery(key, incident, incident.quiet_since))
        elif incident.told:
            after[key] = replace(incident, quiet_since=incident.quiet_since or now)

    for key, trouble in troubles.items():
        incident = before.get(key) or Incident(kind=trouble.kind, headline=trouble.headline, began=now)
        if trouble.is_cause and has_lasted(incident.began) and incident.told not in (trouble.level, "critical"):
            incident = replace(incident, told=trouble.level, headline=trouble.headline)
            title = f"{trouble.level.capitalize()}: {trouble.headline}"
            notices.append(Notice(incident=key, level=trouble.level, title=title, lines=trouble.lines))
        # A victim gets its full patience once its cause has gone, and one that was alerted is not called recovered.
        if trouble.is_cause or incident.told:
            after[key] = replace(incident, quiet_since=None)
    return after, notices


def can_tell(report: Report, kind: str) -> bool:
    """Not seeing a fault proves nothing in a store that cannot be read, and little in one that has lost everything."""
    source = report.sources[0]
    if source.is_empty:
        return kind in (UNREACHABLE, EMPTY, MISSING)
    return not source.error or kind == UNREACHABLE


def troubles_in(report: Report, settings: ServeSettings) -> Iterator[tuple[tuple[object, ...], Trouble]]:
    source = report.sources[0]
    loud = {f.id: f for f in report.findings if SEVERITIES.index(f.severity) <= SEVERITIES.index(settings.alert_on)}
    if source.error and not loud:
        kind, what = (EMPTY, "holds no jobs") if source.is_empty else (UNREACHABLE, "cannot be checked")
        lines = (source.error, f"No job in {source.url} is being watched.", *link(settings, ""))
        yield (kind,), Trouble(kind=kind, level="critical", headline=f"{source.name} {what}", lines=lines)
    victims: dict[str | None, list[Finding]] = {}
    for finding in report.findings:
        victims.setdefault(finding.caused_by, []).append(finding)
    for finding in loud.values():
        yield (
            identity_of(finding),
            Trouble(
                kind=finding.kind,
                level="critical" if finding.severity == "critical" else "warning",
                headline=f"{finding.summary} ({source.name})",
                lines=tuple(story(finding, victims.get(finding.id, []), settings)),
                is_cause=finding.caused_by not in loud,
            ),
        )


def identity_of(finding: Finding) -> tuple[object, ...]:
    """Unlike its id, this is the same when the source is renamed, and whether the scan or memory misses a job."""
    if finding.kind == MISSING and finding.job_key:
        return finding.kind, finding.job_key
    return finding.kind, finding.queue, finding.job, finding.scope


def story(finding: Finding, victims: list[Finding], settings: ServeSettings) -> Iterator[str]:
    yield from finding.details
    if victims:
        names = [victim.job or victim.queue or victim.kind for victim in victims]
        yield f"{counted(len(victims), 'more finding')} because of it: {listed(names, most=10)}."
    if finding.next_step:
        yield f"Now: {finding.next_step}"
    if finding.repair:
        yield f"Repair ({finding.repair.safety}): {finding.repair.change}."
    yield f"For good: {finding.lasting_fix}"
    since = f"since {format_moment(finding.since)}" if finding.since else None
    yield ", ".join(filter(None, (f"{finding.kind} {finding.id}", finding.queue and f"queue {finding.queue}", since)))
    yield from link(settings, f"findings/{finding.id}")


def link(settings: ServeSettings, path: str) -> list[str]:
    return [f"{settings.public_url.rstrip('/')}/{path}"] if settings.public_url else []


def recovery(key: str, incident: Incident, ended: datetime) -> Notice:
    lasted = format_duration(ended - incident.began)
    line = f"{incident.kind}: no longer {incident.told} since {format_moment(ended)}, {lasted} after it was noticed."
    return Notice(incident=key, level="recovered", title=f"Recovered: {incident.headline}", lines=(line,))
