"""Decides which alerts are due for one destination, and writes their text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from unjam.base.clock import format_duration, format_moment
from unjam.base.text import listed, non_empty
from unjam.model.incident import Incident, Level, Snooze, snooze_of
from unjam.model.report import NO_STATE
from unjam.settings.serve import ServeSettings
from unjam.state.alerts import LastAlert, Notice, NoticeLevel

LEVELS: tuple[NoticeLevel, ...] = get_args(NoticeLevel)
GROWTH = 10  # An incident that has become this many times as large is alerted again.


def alerts_due(
    before: Mapping[str, LastAlert],
    incidents: Sequence[Incident],
    snoozes: Sequence[Snooze],
    settings: ServeSettings,
) -> tuple[dict[str, LastAlert], list[Notice]]:
    """Returns what will have been told of each open incident, and the notices to send.

    `incidents` are the open ones, and those of `before` that have ended.
    """
    after, notices = {}, []
    for incident in sorted(incidents, key=lambda incident: not incident.ended):
        told, level = before.get(incident.id), incident.alert_level if incident.phase == "standing" else None
        if incident.ended:
            notices += [end_of(incident, settings)] if told else []
            continue
        if snooze_of(incident, snoozes):
            told = told and replace(told, is_snoozed=True)
        elif level and (prefix := alert_prefix(incident, level, told, snoozes)):
            notices.append(alert_of(incident, level, prefix, settings))
            told = LastAlert(
                level=level,
                work=incident.down | (told.work & incident.open_work if told else frozenset()),
                size=incident.description.size,
                relapses=incident.relapses,
            )
        if told:
            after[incident.id] = told
    return after, notices


def alert_prefix(incident: Incident, level: Level, told: LastAlert | None, snoozes: Sequence[Snooze]) -> str | None:
    """Returns how the title of an alert begins, or None if no alert is due.

    A job that joins an incident needs none while another that was alerted is still down.
    """
    if told is None or (told.level, level) == ("warning", "critical"):
        return level.capitalize()
    if incident.relapses > told.relapses:
        return f"{level.capitalize()} again"
    if told.is_snoozed:
        return f"Still {level} after its snooze"
    if all(any(snooze.covers(work, incident) for snooze in snoozes) for work in told.work & incident.down):
        return f"Still {level}"
    return f"{level.capitalize()} and spreading" if incident.description.size >= GROWTH * told.size else None


def alert_of(incident: Incident, level: Level, prefix: str, settings: ServeSettings) -> Notice:
    description = incident.description
    about = non_empty(
        " ".join((incident.kind, *incident.findings[:1])),
        f"queue {listed(incident.queues)}" if incident.queues else None,
        f"since {format_moment(incident.began)}",
    )
    lines = non_empty(
        *description.details[:1],
        description.next_step and f"Now: {description.next_step}",
        description.repair,
        *description.details[1:],
        description.lasting_fix and f"Lasting fix: {description.lasting_fix}",
        ", ".join(about),
    )
    title = f"{prefix}: {with_source(description.headline, incident)}"
    return Notice(incident=incident.id, level=level, title=title, lines=lines, link=link_to(incident, settings))


def end_of(incident: Incident, settings: ServeSettings) -> Notice:
    assert incident.ended
    has_recovered, lasted = incident.outcome == "recovered", format_duration(incident.ended - incident.began)
    prefix = "Closed" if incident.outcome == "unwatched" else str(incident.outcome).capitalize()
    ending = f"{incident.ending} after {lasted}" if has_recovered else incident.ending
    span = f"from {format_moment(incident.began)} to {format_moment(incident.ended)}"
    return Notice(
        incident=incident.id,
        level="recovered" if has_recovered else "closed",
        title=f"{prefix}: {with_source(ending, incident)}",
        lines=(f"The incident ({incident.kind}) lasted {lasted}, {span}.", f"It was: {incident.description.headline}."),
        link=link_to(incident, settings),
    )


def digest(notices: Sequence[Notice]) -> Notice:
    """Returns one message for many that are waiting, with the open incidents first."""
    latest = {notice.incident: notice for notice in notices}
    ranked = sorted(notices, key=lambda notice: LEVELS.index(latest[notice.incident].level))
    counts = Counter(notice.level for notice in notices)
    board, found, _ = notices[-1].link.rpartition("/incidents/")
    return Notice(
        incident="",
        level=min(counts, key=LEVELS.index),
        title="unjam: " + ", ".join(f"{counts[level]:,} {level}" for level in LEVELS if level in counts),
        lines=tuple(notice.title for notice in ranked),
        link=f"{board}/incidents" if found else "",
        at=notices[-1].at,
        reached=notices[0].reached,
    )


def with_source(sentence: str, incident: Incident) -> str:
    is_plain = sentence.startswith(f"{incident.source} ") or incident.kind == NO_STATE
    return sentence if is_plain else f"{sentence} ({incident.source})"


def link_to(incident: Incident, settings: ServeSettings) -> str:
    return settings.public_url and f"{settings.public_url.rstrip('/')}/incidents/{incident.id}"
