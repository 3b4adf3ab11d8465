"""Turns rounds into incidents: one opens when a cause has lasted, and ends when all its jobs have recovered."""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from unjam.base.clock import earliest, latest
from unjam.model.incident import Fault, Incident, Phase
from unjam.model.report import MISSED
from unjam.watch.endings import Endings
from unjam.watch.errors import ErrorCollector
from unjam.watch.faults import description_of, level_of
from unjam.watch.observation import Round
from unjam.watch.outcome_words import ending_of, outcome_of
from unjam.watch.placing import Share, shares_of

MAX_FINDINGS = 20  # Of a fault, with its former ones.
LAST_SEEN = re.compile(r", last( [\d.]+[a-z]+)+ ago")  # In the history it would be untrue.
PHASES: tuple[Phase, ...] = ("standing", "victim", "unjudged", "unproved", "quiet")


def review(before: Sequence[Incident], seen: Round) -> list[Incident]:
    """Returns the open incidents after this round, and those that it has ended. One too short to confirm is dropped."""
    shares = shares_of(before, seen)
    return list(filter(None, map(Review(shares, seen).updated, shares)))


class Review:
    def __init__(self, shares: Sequence[Share], seen: Round) -> None:
        self.seen, self.now, self.settings = seen, seen.now, seen.settings
        self.endings, self.errors = Endings(seen), ErrorCollector(seen)
        self.causes = {key for share in shares for key in share.causes}
        self.shown = {key: fault.level for share in shares for key, fault in share.faults.items()}
        findings = (cause for share in shares for cause, _ in share.causes.values())
        self.standstills = {cause.queue for cause in findings if cause.is_standstill}

    def updated(self, share: Share) -> Incident | None:
        incident, seen, source = share.incident, self.seen, self.seen.view.source
        faults, phases = {}, {}
        for key in {**incident.faults, **share.faults}:
            fault, phase = self.followed(key, share)
            if incident.is_confirmed or not fault.gone_at:
                faults[key], phases[key] = fault, phase
        if not incident.is_confirmed and not {"standing", "unjudged"} & {*phases.values()}:
            return None
        has_relapsed = any(self.has_relapsed(incident.faults.get(key), faults[key]) for key in share.causes)
        idle_queues = source.idle_queues if source.coverage.has_all_of() else incident.idle_queues
        incident = replace(
            incident,
            source=source.name,
            address=seen.address,
            began=self.beginning_of(incident, faults),
            faults=faults,
            idle_queues=incident.idle_queues & idle_queues,
            relapses=incident.relapses + (has_relapsed and incident.is_repaired),
        )
        incident = self.errors.with_stacks(incident)
        counting = self.counting(incident)
        phase = min((phases[key] for key in counting), key=PHASES.index)
        if phase != incident.phase:
            incident = replace(incident, phase=phase, phase_since=self.now)
        if phase == "standing":
            return self.standing(incident, share)
        if phase == "unjudged":
            is_given_up = source.coverage.was_read and self.now - incident.phase_since > self.settings.keep_history
            return self.ended(incident, share) if is_given_up else incident
        if all(fault.is_closed for fault in counting.values()):
            return self.ended(incident, share)
        return replace(incident, standing_since=None, critical_since=None, alert_level=None)

    def counting(self, incident: Incident) -> dict[str, Fault]:
        """Returns the faults that keep it open. If only critical ones are alerted, its warnings do not."""
        levels = ("critical", "warning") if self.settings.alert_on == "warning" else (incident.level,)
        return {key: fault for key, fault in incident.faults.items() if fault.level in levels}

    def is_milder(self, known: Fault, level: str | None) -> bool:
        return (known.level, level, self.settings.alert_on) == ("critical", "warning", "critical")

    def followed(self, key: str, share: Share) -> tuple[Fault, Phase]:
        """Returns the fault after this round, and the phase that it gives its incident."""
        known, fresh = share.incident.faults.get(key), share.faults.get(key)
        if known and fresh and not share.incident.is_confirmed:
            known = replace(known, level=fresh.level)
        if fresh and (known is None or known.is_closed or not self.is_milder(known, fresh.level)):
            if known and not known.is_closed:
                is_awaited = fresh.kind == MISSED and (known.is_repaired or self.seen.was_repaired(known))
                fresh = replace(merged(known, fresh), is_repaired=is_awaited)
            return self.errors.added_to(fresh), "standing" if key in share.causes else "victim"
        assert known
        if known.is_closed:
            return known, "quiet"
        if key in self.causes and not fresh:  # Another incident has taken it over.
            return replace(known, gone_at=known.gone_at or self.now, outcome=None, is_closed=True), "quiet"
        waits_for_worker = known.job and not known.job_key and known.queue in self.standstills
        if waits_for_worker or (key in self.shown and not self.is_milder(known, self.shown[key])):
            return replace(known, outcome=None, settled_at=None), "victim"
        fault, phase = self.endings.followed(key, known)
        return self.errors.added_to(fault), phase

    def has_relapsed(self, known: Fault | None, fault: Fault) -> bool:
        """Returns whether it is back after a repair that seemed to help."""
        if known is None or known.is_closed or not known.is_repaired or fault.is_repaired:
            return False
        return known.gone_at is None or self.seen.has_lasted(known.gone_at)

    def beginning_of(self, incident: Incident, faults: dict[str, Fault]) -> datetime:
        """Returns when it began. That moves only with its causes, not with each measurement of the store's clock."""
        since = earliest(*(fault.since for fault in replace(incident, faults=faults).causes))
        if since is None or since == earliest(*(fault.since for fault in incident.causes)):
            return incident.began
        return min(since - self.seen.view.store_ahead_by, self.now)

    def standing(self, incident: Incident, share: Share) -> Incident:
        problem = share.problem
        level, since = level_of(problem.first), incident.standing_since or self.now
        critical_since = (incident.critical_since or self.now) if level == "critical" else None
        is_due = self.seen.has_lasted(since if self.settings.alert_on == "warning" else critical_since)
        idle = sorted(incident.idle_queues - {fault.queue for fault in share.faults.values()})
        description = description_of(problem, list(share.faults.values()), idle)
        largest, faults = incident.largest or incident.description, self.counting(incident).values()
        down = (fault.work for fault in faults if not (fault.is_closed or self.seen.has_lasted(fault.gone_at)))
        return replace(
            incident,
            down=frozenset(down),
            description=description,
            largest=largest if incident.is_confirmed and largest.size > description.size else None,
            is_confirmed=incident.is_confirmed or self.seen.has_lasted(since, self.settings.longest_blip),
            standing_since=since,
            critical_since=critical_since,
            alert_level=level if is_due else None,
            was_due=incident.was_due or is_due,
        )

    def ended(self, incident: Incident, share: Share) -> Incident | None:
        """Ends the incident. A fault that has no outcome by now could not be checked for too long."""
        faults = [
            fault if fault.outcome or fault.is_closed else replace(fault, outcome="unwatched")
            for fault in self.counting(incident).values()
        ]
        outcome, deciding = outcome_of(faults)
        end = latest(*(fault.ended for fault in deciding))
        description = incident.largest or incident.description
        headline, failures = LAST_SEEN.sub("", description.headline), sum(error.runs for error in incident.errors)
        is_of_one_schedule = len(incident.faults) == 1 and incident.first.job_key
        if is_of_one_schedule and incident.kind == "exhausted-retries" and failures > 1:
            headline = f"{incident.first.label} failed {failures:,} times"  # Some came after its last finding.
        over = replace(
            incident,
            description=replace(description, headline=headline),
            largest=None,
            idle_queues=frozenset(),
            down=frozenset(),
            ended=max(end - self.seen.view.store_ahead_by if end else incident.phase_since, incident.began),
            outcome=outcome,
            ending=ending_of(faults, incident.source, is_milder=bool(share.causes)),
        )
        return over if incident.is_confirmed else None


def merged(known: Fault, fresh: Fault) -> Fault:
    """Returns a fault that continues. One that turns critical under another kind begins when that kind did."""
    is_new_cause = (known.level, fresh.level) == ("warning", "critical") and known.kind != fresh.kind
    is_held_up = fresh.is_victim and not known.is_victim
    return replace(
        fresh,
        kind=known.kind if is_held_up else fresh.kind,
        level=min(known.level, fresh.level),
        variant=fresh.variant or known.variant,
        is_victim=known.is_victim and fresh.is_victim,
        findings=tuple(dict.fromkeys((*fresh.findings, *known.findings)))[: max(len(fresh.findings), MAX_FINDINGS)],
        errors=known.errors,
        since=fresh.since if is_new_cause and not fresh.is_victim else min(known.since, fresh.since),
        appeared=fresh.appeared if known.gone_at else known.appeared,
    )
