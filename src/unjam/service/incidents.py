"""The incidents that `unjam serve` has seen, each with what was done about it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from unjam.base.clock import utcnow
from unjam.model.incident import Incident, Snooze, snooze_of
from unjam.model.report import jsonable, pick
from unjam.state.database import existing_state
from unjam.state.decisions import Decisions
from unjam.state.entry import JournalEntry
from unjam.state.incidents import Delivery, Incidents
from unjam.state.journal import Journal, open_journal

SLACK = timedelta(seconds=1)
FIELDS = "id", "source", "kind", "jobs", "queues", "findings", "began", "noticed", "ended", "outcome"
DELIVERIES = {"sent": "Sent to", "partly-sent": "Sent to only some targets of", "refused": "Refused by"}


class Event(NamedTuple):
    at: datetime
    sort: str  # `began`, `noticed`, `alert`, `repair`, `snooze` or `ended`
    text: str
    entry: JournalEntry | None = None


@dataclass(frozen=True)
class IncidentReport:
    incident: Incident
    alerts: list[Delivery]
    repairs: list[JournalEntry]  # Retirements and undos too.
    snoozes: list[tuple[Snooze, JournalEntry, datetime]]  # Each with its real end, which may have come early.

    @property
    def timeline(self) -> list[Event]:
        """Its events, oldest first."""
        return sorted(self._events(), key=lambda event: event.at)

    def _events(self) -> Iterator[Event]:
        incident = self.incident
        if incident.noticed - incident.began > SLACK:
            yield Event(incident.began, "began", "It began, as far as the store shows.")
        yield Event(incident.noticed, "noticed", "unjam noticed it.")
        for alert in self.alerts:
            yield Event(alert.at, "alert", f"{DELIVERIES[alert.outcome]} {alert.destination}: {alert.title}")
        for entry in self.repairs:
            yield Event(entry.at, "repair", f"{entry.actor}: {entry.message}", entry)
        for snooze, entry, end in self.snoozes:
            yield Event(snooze.at, "snooze", f"{entry.actor}: {entry.change}", entry)
            if end <= (incident.ended or utcnow()) and (entry.undone_by or end >= snooze.until - SLACK):
                yield Event(end, "snooze", "The snooze was ended by hand." if entry.undone_by else "The snooze ended.")
        if incident.ended:
            yield Event(incident.ended, "ended", f"{incident.status}: {incident.ending}.")

    def to_json(self) -> dict[str, Any]:
        incident, description = self.incident, self.incident.description
        snoozes = [
            pick(snooze, ("entry", "at", "actor", "reason")) | {"until": jsonable(end)}
            for snooze, _, end in self.snoozes
        ]
        return pick(incident, FIELDS) | {
            "severity": incident.level,
            "summary": description.headline,
            "details": list(description.details),
            "status": incident.status,
            "ending": incident.ending or None,
            "errors": [pick(error, ("message", "runs", "first", "last", "stack")) for error in incident.errors],
            "alerts": [pick(alert, ("at", "destination", "title", "outcome")) for alert in self.alerts],
            "repairs": [entry.to_json() for entry in self.repairs],
            "snoozes": snoozes,
        }


class IncidentLog:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.incidents = journal, Incidents(journal.engine)

    def with_id(self, incident_id: str) -> IncidentReport | None:
        incident = self.incidents.with_id(incident_id)
        return self.reports_on([incident])[0] if incident else None

    def latest(
        self, search: str = "", *, since: datetime | None = None, is_open: bool | None = None
    ) -> Iterator[Incident]:
        """Yields the open incidents, then the newest. `search` has words from names, ids, kinds, causes or errors."""
        return self.incidents.latest(search.split(), since, is_open=is_open)

    def of_job(self, job: str, queue: str | None = None, since: datetime | None = None) -> Iterator[Incident]:
        return (incident for incident in self.latest(job, since=since) if incident.is_about(job, queue))

    def of_finding(self, finding_id: str) -> Incident | None:
        """Gives the latest incident that a finding was part of, though it may have cleared."""
        return next((incident for incident in self.latest(finding_id) if finding_id in incident.findings), None)

    def reports_on(self, incidents: Sequence[Incident]) -> list[IncidentReport]:
        if not incidents:
            return []
        oldest = min(incident.noticed for incident in incidents)
        snoozes = Decisions(self.journal).snoozes_since(oldest, {incident.address for incident in incidents})
        return [self._report_on(incident, snoozes) for incident in incidents]

    def _report_on(
        self, incident: Incident, snoozes: Sequence[tuple[Snooze, JournalEntry, datetime]]
    ) -> IncidentReport:
        end = (max(incident.ended, incident.phase_since) if incident.ended else utcnow()) + SLACK
        # A source that spans two stores has repairs at two addresses.
        entries = self.journal.between(incident.noticed, end)
        entries = [e for e in reversed(entries) if e.address == incident.address or e.source == incident.source]
        snoozed = {entry.id for _, entry, _ in snoozes}
        repairs = [each for each in entries_about(incident, entries) if not {each.id, each.undoes} & snoozed]
        own = [
            (snooze, entry, until)
            for snooze, entry, until in snoozes
            if entry.address == incident.address
            and snooze.at <= end
            and until >= incident.noticed
            and snooze_of(incident, [snooze])
        ]
        return IncidentReport(incident, self.incidents.deliveries_of([incident.id]), repairs, own)


def entries_about(incident: Incident, entries: Sequence[JournalEntry]) -> Iterator[JournalEntry]:
    """Yields the entries about an incident's jobs and, where a fault names no job, about its queue or kind."""
    faults = incident.faults.values()
    jobs = {(fault.queue, fault.job) for fault in faults}
    names, places = {name for _, name in jobs}, {fault.queue for fault in faults}
    for entry in entries:
        if entry.job:
            is_about = bool({(entry.queue, entry.job), (None, entry.job)} & jobs) or (
                not entry.queue and entry.job in names
            )
        else:
            is_about = entry.queue in places and (entry.kind == incident.kind or (entry.queue, None) in jobs)
        if is_about:
            yield entry


def past_incidents(
    start: int, stop: int, job: str | None, since: datetime | None, addresses: Collection[str] | None = None
) -> list[IncidentReport]:
    """Gives a slice of the incidents, of all stores or of those at `addresses`. It creates no state."""
    if existing_state() is None:
        return []
    with open_journal() as journal:  # That brings an older state up to the schema that has incidents.
        log = IncidentLog(journal)
        found = log.of_job(job, since=since) if job else log.latest(since=since)
        own = (incident for incident in found if addresses is None or incident.address in addresses)
        return log.reports_on(list(islice(own, start, stop)))
