"""What to alert, and when: once when a cause has lasted, and once when it has stayed away."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from unjam.base.clock import format_duration, format_moment, is_later
from unjam.base.handles import handle_of
from unjam.base.text import counted, listed
from unjam.health.missing import MISSING
from unjam.model.report import SEVERITIES, Finding, Report
from unjam.schedulers.registry import kinds
from unjam.settings.serve import ServeSettings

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
    queue: str | None = None
    job: str | None = None


@dataclass(frozen=True, kw_only=True)
class Incident:
    kind: str
    headline: str
    queue: str | None = None
    job: str | None = None
    began: datetime
    told: Literal["critical", "warning"] | None = None  # The level that has been alerted.
    gone_at: datetime | None = None  # The first of the rounds that have not shown it.
    back_at: datetime | None = None  # When it last returned.
    quiet_since: datetime | None = None  # Since when its work has been seen to be well.


Incidents = dict[str, Incident]


def review(
    before: Incidents, report: Report, store: str, settings: ServeSettings, now: datetime
) -> tuple[Incidents, list[Notice]]:
    """`report` is one round's, on one source. A change counts once a later round, `alert_delay` on, still shows it."""
    troubles: dict[str, Trouble] = {}
    for identity, trouble in troubles_in(report, settings):
        troubles.setdefault(handle_of(store, *identity), trouble)
    is_read = report.sources[0].was_read
    gone = {
        k: replace(i, gone_at=i.gone_at or (now if is_read else None)) for k, i in before.items() if k not in troubles
    }
    standing = {key: taken_up(before.get(key), trouble, gone.values(), now) for key, trouble in troubles.items()}
    after: Incidents = {}
    notices = []

    def has_lasted(since: datetime) -> bool:
        return now > since and now - since >= settings.alert_delay

    def goes_on(incident: Incident) -> bool:
        """Unseen, or under another name: the hung job's worker has died, or its schedule has been flushed."""
        return is_still_failing(incident, report) or any(
            troubles[key].level in (incident.told, "critical")
            and is_same_work(incident, other)
            and (other.back_at or other.began) >= (incident.gone_at or now) - settings.alert_delay
            for key, other in standing.items()
        )

    for key, incident in gone.items():
        if not can_tell(report, incident.kind) or (incident.told and goes_on(incident)):
            after[key] = replace(incident, quiet_since=None)
        elif incident.told and incident.quiet_since and has_lasted(incident.quiet_since):
            notices.append(recovery(key, incident, incident.quiet_since))
        elif incident.told:
            after[key] = replace(incident, quiet_since=incident.quiet_since or now)

    for key, trouble in troubles.items():
        incident = standing[key]
        if trouble.is_cause and has_lasted(incident.began) and incident.told not in (trouble.level, "critical"):
            incident = replace(incident, told=trouble.level, headline=trouble.headline)
            title = f"{trouble.level.capitalize()}: {trouble.headline}"
            notices.append(Notice(incident=key, level=trouble.level, title=title, lines=trouble.lines))
        # A victim gets its full delay once its cause has gone, and one that was alerted is not called recovered.
        if trouble.is_cause or incident.told:
            after[key] = incident
    return after, notices


def taken_up(known: Incident | None, trouble: Trouble, gone: Iterable[Incident], now: datetime) -> Incident:
    """A fault that changes its kind before it is alerted keeps its age, or one that keeps changing would never be."""
    if known:
        return replace(known, quiet_since=None, gone_at=None, back_at=now if known.gone_at else known.back_at)
    new = Incident(kind=trouble.kind, headline=trouble.headline, queue=trouble.queue, job=trouble.job, began=now)
    return replace(new, began=min((i.began for i in gone if not i.told and is_same_work(i, new)), default=now))


def is_same_work(one: Incident, other: Incident) -> bool:
    if one.job and other.job:
        return one.job == other.job and (one.queue == other.queue or not (one.queue and other.queue))
    return one.queue == other.queue if one.queue and other.queue else one.kind == other.kind


def is_still_failing(incident: Incident, report: Report) -> bool:
    """The finding ends when the failed records and their events are gone, which fixes nothing."""
    if incident.kind not in kinds() or kinds()[incident.kind].status != "failing" or incident.told != "critical":
        return False
    jobs = (job for job in report.jobs if (job.queue, job.name) == (incident.queue, incident.job) and job.next_run)
    return min((is_later(job.last_error_at, job.last_success) for job in jobs), default=False)


def can_tell(report: Report, kind: str) -> bool:
    """Not seeing a fault proves nothing in a store that cannot be read, and little in one that has lost everything."""
    source = report.sources[0]
    if source.is_empty:
        return kind in (UNREACHABLE, EMPTY, MISSING)
    return not source.error or kind == UNREACHABLE


def troubles_in(report: Report, settings: ServeSettings) -> Iterator[tuple[tuple[object, ...], Trouble]]:
    source = report.sources[0]
    alerted = {f.id: f for f in report.findings if SEVERITIES.index(f.severity) <= SEVERITIES.index(settings.alert_on)}
    if source.error and not (alerted and source.is_empty):
        kind, what = (EMPTY, "holds no jobs") if source.is_empty else (UNREACHABLE, "cannot be checked")
        lines = (
            source.error,
            f"{'Not every' if source.checked else 'No'} job in {source.url} is being watched.",
            *link(settings, ""),
        )
        yield (kind,), Trouble(kind=kind, level="critical", headline=f"{source.name} {what}", lines=lines)
    victims: dict[str | None, list[Finding]] = {}
    for finding in report.findings:
        victims.setdefault(finding.caused_by, []).append(finding)
    # Of several with one identity, the first stands for all.
    for finding in sorted(alerted.values(), key=lambda f: (f.caused_by in alerted, SEVERITIES.index(f.severity))):
        yield (
            identity_of(finding),
            Trouble(
                kind=finding.kind,
                level="critical" if finding.severity == "critical" else "warning",
                headline=f"{finding.summary} ({source.name})",
                lines=tuple(lines_of(finding, victims.get(finding.id, []), settings)),
                is_cause=finding.caused_by not in alerted,
                queue=finding.queue,
                job=finding.job,
            ),
        )


def identity_of(finding: Finding) -> tuple[object, ...]:
    """Unlike its id, this outlasts a renamed source, a new error message, and memory taking over from the scan."""
    if finding.job_key:
        return finding.kind, finding.job_key
    return finding.kind, finding.queue, finding.job, finding.scope


def lines_of(finding: Finding, victims: list[Finding], settings: ServeSettings) -> Iterator[str]:
    yield from finding.details
    if victims:
        names = [victim.job or victim.queue or victim.kind for victim in victims]
        yield f"{counted(len(victims), 'more finding')} because of it: {listed(names, most=10)}."
    if finding.next_step:
        yield f"Now: {finding.next_step}"
    if finding.repair:
        yield f"Repair ({finding.repair.safety}): {finding.repair.change}."
    yield f"Lasting fix: {finding.lasting_fix}"
    since = f"since {format_moment(finding.since)}" if finding.since else None
    yield ", ".join(filter(None, (f"{finding.kind} {finding.id}", finding.queue and f"queue {finding.queue}", since)))
    yield from link(settings, f"findings/{finding.id}")


def link(settings: ServeSettings, path: str) -> list[str]:
    return [f"{settings.public_url.rstrip('/')}/{path}"] if settings.public_url else []


def recovery(key: str, incident: Incident, ended: datetime) -> Notice:
    lasted = format_duration(ended - incident.began)
    line = f"{incident.kind}: no longer {incident.told} since {format_moment(ended)}, {lasted} after it was noticed."
    return Notice(incident=key, level="recovered", title=f"Recovered: {incident.headline}", lines=(line,))
