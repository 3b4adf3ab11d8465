"""What to tell one destination of a store's incidents, and when."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, get_args

from msgspec import field
from msgspec.structs import replace

from unjam.base.clock import format_duration, format_moment, utcnow
from unjam.base.text import listed, non_empty
from unjam.model.incident import Incident, Level, Record, Snooze, snooze_of
from unjam.model.report import NO_STATE
from unjam.settings.serve import ServeSettings

NoticeLevel = Literal["critical", "warning", "recovered", "closed"]  # What is closed has ended without a success.
LEVELS: tuple[NoticeLevel, ...] = get_args(NoticeLevel)
GROWTH = 10  # An incident that has become this many times as large is alerted again.


class Notice(Record, frozen=True, kw_only=True):
    incident: str  # The same for an alert and its end.
    level: NoticeLevel
    title: str
    lines: tuple[str, ...] = ()  # The most needed first, since a message may have to be cut.
    link: str = ""
    at: datetime = field(default_factory=utcnow)
    reached: frozenset[str] = frozenset()  # The targets that have it, while others do not.

    @property
    def is_digest(self) -> bool:
        return not self.incident


class LastAlert(Record, frozen=True, kw_only=True):
    """What the destination last heard of an incident."""

    level: Level
    work: frozenset[str] = frozenset()  # What was down then.
    size: int = 1
    relapses: int = 0
    is_snoozed: bool = False  # It has been since, so it is told again if it outlasts that.


def news(
    before: Mapping[str, LastAlert],
    incidents: Sequence[Incident],
    snoozes: Sequence[Snooze],
    settings: ServeSettings,
) -> tuple[dict[str, LastAlert], list[Notice]]:
    """`incidents` are the open ones, and those of `before` that have ended."""
    after, notices = {}, []
    for incident in sorted(incidents, key=lambda incident: not incident.ended):
        told, level = before.get(incident.id), incident.alert_level if incident.phase == "standing" else None
        if incident.ended:
            notices += [end_of(incident, settings)] if told else []
            continue
        if snooze_of(incident, snoozes):
            told = told and replace(told, is_snoozed=True)
        elif level and (word := first_words(incident, level, told, snoozes)):
            notices.append(alert_of(incident, level, word, settings))
            told = LastAlert(
                level=level,
                work=incident.down | (told.work & incident.open_work if told else frozenset()),
                size=incident.description.size,
                relapses=incident.relapses,
            )
        if told:
            after[incident.id] = told
    return after, notices


def first_words(incident: Incident, level: Level, told: LastAlert | None, snoozes: Sequence[Snooze]) -> str | None:
    """None unless an alert is due. What joins an incident needs none while something that was alerted is still down."""
    if told is None or (told.level, level) == ("warning", "critical"):
        return level.capitalize()
    if incident.relapses > told.relapses:
        return f"{level.capitalize()} again"
    if told.is_snoozed:
        return f"Still {level} after its snooze"
    if all(any(snooze.covers(work, incident) for snooze in snoozes) for work in told.work & incident.down):
        return f"Still {level}"
    return f"{level.capitalize()} and spreading" if incident.description.size >= GROWTH * told.size else None


def alert_of(incident: Incident, level: Level, word: str, settings: ServeSettings) -> Notice:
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
    title = f"{word}: {with_source(description.headline, incident)}"
    return Notice(incident=incident.id, level=level, title=title, lines=lines, link=link_to(incident, settings))


def end_of(incident: Incident, settings: ServeSettings) -> Notice:
    assert incident.ended
    is_well, lasted = incident.outcome == "recovered", format_duration(incident.ended - incident.began)
    word = "Closed" if incident.outcome == "unwatched" else str(incident.outcome).capitalize()
    span = f"from {format_moment(incident.began)} to {format_moment(incident.ended)}"
    return Notice(
        incident=incident.id,
        level="recovered" if is_well else "closed",
        title=f"{word}: {with_source(f'{incident.ending} after {lasted}' if is_well else incident.ending, incident)}",
        lines=(f"The incident ({incident.kind}) lasted {lasted}, {span}.", f"It was: {incident.description.headline}."),
        link=link_to(incident, settings),
    )


def digest(notices: Sequence[Notice]) -> Notice:
    """One message for a flood, or for what piled up while the destination was down. What is still open comes first."""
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
