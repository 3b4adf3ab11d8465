"""Turns rounds into incidents: one opens when a cause has lasted, and ends when its work has stayed well."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from unjam.base.clock import earliest, is_later
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.health.summary import recovery_of
from unjam.model.incident import Fault, Incident, Level, Outcome, OwedRun, Phase
from unjam.model.report import EMPTY, MISSING, UNREACHABLE, Job, Report
from unjam.schedulers.registry import kinds
from unjam.settings.serve import ServeSettings
from unjam.watch.endings import ending_of
from unjam.watch.same_work import SameWork
from unjam.watch.troubles import Trouble, description_of, identity_of, troubles_in

# A like fault that comes later than this after the last one is news, and an incident of its own.
JOINING_TIME = timedelta(minutes=10)
MAX_FORMER_FINDINGS = 20
LAST_SEEN = re.compile(r", last( [\d.]+[a-z]+)+ ago")  # In the history it would be untrue.


@dataclass(frozen=True, kw_only=True)
class Round:
    """One source as one round saw it."""

    report: Report
    store: str
    address: str
    settings: ServeSettings
    now: datetime
    store_ahead_by: timedelta = timedelta(0)
    retired: Set[str] = frozenset()  # Handles of job keys.

    def has_lasted(self, since: datetime | None, delay: timedelta | None = None) -> bool:
        """For the alert delay, unless another is given. One round is never enough."""
        delay = self.settings.alert_delay if delay is None else delay
        return since is not None and self.now > since and self.now - since >= delay


def review(before: Sequence[Incident], seen: Round) -> list[Incident]:
    """The open incidents after this round, and those that it has ended. A blip is left out."""
    return list(Review(before, seen).incidents())


class Review:
    def __init__(self, before: Sequence[Incident], seen: Round) -> None:
        self.before, self.seen, self.now, self.settings = before, seen, seen.now, seen.settings
        self.source = seen.report.sources[0]
        self.troubles = troubles_in(seen.report, seen.store, seen.settings)
        self.coverage, self.jobs = self.source.coverage, {job.key: job for job in seen.report.jobs}
        self.severities = {(f.kind, f.queue, f.job): f.severity for f in reversed(seen.report.findings)}
        self.hidden = {identity_of(finding, seen.store) for finding in seen.report.hidden}
        self.hidden_jobs = {finding.job_key for finding in seen.report.hidden}
        self.troubled_jobs = {job.key for trouble in self.troubles.values() for job in trouble.jobs}
        self.owners = {key: incident for incident in before for key in incident.faults}

    def incidents(self) -> Iterator[Incident]:
        joining: dict[str, list[str]] = {}
        opened = []
        causes = (key for key, trouble in self.troubles.items() if trouble.problem)
        for keys in grouped(causes, lambda key: id(self.troubles[key].problem)).values():
            if new := [key for key in keys if key not in self.owners]:
                hosts = (self.owners[key] for key in keys if key in self.owners)
                host = next((each for each in hosts if self.now - each.joined_at <= JOINING_TIME), None)
                if host is None:
                    opened.append(host := self.opened(new))
                joining.setdefault(host.id, []).extend(new)
        for incident in (*self.before, *opened):
            if updated := self.updated(incident, joining.get(incident.id, [])):
                yield updated

    @cached_property
    def earlier_faults(self) -> dict[Level, SameWork]:
        """The faults that have just gone before they could be alerted, each with when it reached that level."""
        young = (incident for incident in self.before if not incident.alert_level)
        gone = [(fault, each) for each in young for key, fault in each.faults.items() if key not in self.troubles]
        return {
            "warning": SameWork((fault, each.standing_since) for fault, each in gone if each.standing_since),
            "critical": SameWork((fault, each.critical_since) for fault, each in gone if each.critical_since),
        }

    @cached_property
    def later_faults(self) -> dict[Level, SameWork]:
        """The faults that stand at that level or a worse one, each with when it appeared."""
        known = {key: fault for each in self.before for key, fault in each.faults.items() if not fault.gone_at}
        dated = [
            (each.finding, known[key].appeared if key in known else self.now) for key, each in self.troubles.items()
        ]
        return {
            "warning": SameWork(dated),
            "critical": SameWork((finding, at) for finding, at in dated if finding.severity == "critical"),
        }

    def age_of(self, troubles: Sequence[Trouble], level: Level) -> datetime:
        """A fault that changes its kind before it is alerted keeps its age, or one that keeps changing never is."""
        return min(
            (at for each in troubles for at in self.earlier_faults[level].dates_of(each.finding)), default=self.now
        )

    def opened(self, keys: list[str]) -> Incident:
        troubles = [self.troubles[key] for key in keys]
        return Incident(
            id=handle_of(keys[0], self.now.isoformat())[:12],
            source=self.source.name,
            address=self.seen.address,
            description=description_of(troubles),
            faults={},
            began=earliest(self.age_of(troubles, "warning"), *map(self.beginning_of, troubles)) or self.now,
            noticed=self.now,
            joined_at=self.now,
            phase_since=self.now,
        )

    def beginning_of(self, trouble: Trouble) -> datetime | None:
        """The oldest failed record may be from long before the job stopped succeeding."""
        finding = trouble.finding
        is_failing = finding.kind in kinds() and kinds()[finding.kind].status == "failing"
        since = earliest(*(job.owed_since for job in trouble.jobs)) if is_failing else finding.since
        return since and since - self.seen.store_ahead_by

    def updated(self, incident: Incident, joining: list[str]) -> Incident | None:
        faults = {key: self.followed(key, incident.faults.get(key)) for key in (*incident.faults, *joining)}
        if not incident.is_confirmed:
            faults = {key: fault for key, fault in faults.items() if not fault.gone_at}
            if not any(key not in self.troubles or self.troubles[key].problem for key in faults):
                return None
        joined_at = self.now if joining else incident.joined_at
        place = {"source": self.source.name, "address": self.seen.address}
        incident = replace(incident, faults=faults, joined_at=joined_at, **place)
        # Where only critical faults are alerted, the warnings among them do not hold back the recovery.
        level = incident.level
        counting = {k: f for k, f in faults.items() if f.level == level or self.settings.alert_on == "warning"}
        phase = self.phase_of(counting, level)
        if phase != incident.phase:
            is_relapse = (incident.phase, phase) == ("unproved", "standing") and self.seen.has_lasted(
                incident.phase_since
            )
            incident = replace(incident, phase=phase, phase_since=self.now, relapses=incident.relapses + is_relapse)
        if phase == "standing":
            return self.standing(incident)
        if phase == "unjudged":
            is_given_up = self.coverage.was_read and self.now - incident.phase_since > self.settings.keep_history
            return self.ended(incident, "unwatched") if is_given_up else incident
        if phase == "quiet" and self.seen.has_lasted(incident.phase_since):
            return self.ended(incident, self.outcome_of(counting))
        return replace(incident, standing_since=None, critical_since=None, alert_level=None)

    def followed(self, key: str, known: Fault | None) -> Fault:
        """The fault after this round."""
        trouble = self.troubles.get(key)
        if (
            trouble
            and known
            and (known.level, trouble.level, self.settings.alert_on) == ("critical", "warning", "critical")
        ):
            trouble = None
        if trouble is None:
            assert known
            is_gone = key in self.hidden or self.coverage.covers(known) or self.coverage.is_empty
            return replace(known, gone_at=known.gone_at or self.now) if is_gone else known
        finding, owed_runs = trouble.finding, known.owed_runs if known else {}
        ids = [each.id for each in (finding, *trouble.victims) if each.kind not in (UNREACHABLE, EMPTY)]
        return Fault(
            kind=finding.kind,
            level="critical" if known and known.level == "critical" else trouble.level,
            system=finding.system,
            queue=finding.queue,
            job=finding.job,
            job_key=finding.job_key,
            findings=tuple(dict.fromkeys((*ids, *(known.findings if known else ()))))[: len(ids) + MAX_FORMER_FINDINGS],
            stopped=tuple(dict.fromkeys((*(known.stopped if known else ()), *trouble.stopped))),
            owed_runs=owed_runs | {job.key: owed_run_of(job, owed_runs.get(job.key)) for job in trouble.jobs},
            appeared=known.appeared if known and not known.gone_at else self.now,
        )

    def phase_of(self, faults: Mapping[str, Fault], level: Level) -> Phase:
        if present := [
            self.troubles[key] for key, fault in faults.items() if key in self.troubles and not fault.gone_at
        ]:
            return "standing" if any(trouble.problem for trouble in present) else "victim"
        gone = [fault for key, fault in faults.items() if key not in self.hidden]
        if any(not self.coverage.covers(fault) for fault in gone):
            return "unjudged"
        for fault in gone:
            appeared = max(self.later_faults[level].dates_of(fault), default=None)
            if appeared and appeared >= (fault.gone_at or self.now) - self.settings.alert_delay:
                return "continued"
        is_owing = any(self.is_owing(fault, key, owed) for fault in gone for key, owed in fault.owed_runs.items())
        return "unproved" if is_owing else "quiet"

    def is_owing(self, fault: Fault, job_key: str, owed: OwedRun) -> bool:
        job = self.jobs.get(job_key)
        if job is None or job.is_ignored:
            return False
        if job_key in self.troubled_jobs and job_key != fault.job_key:
            return False  # A victim that has a fault of its own now has an incident of its own.
        if job.status == "missing":
            return job_key in self.troubled_jobs  # Otherwise it was removed on purpose.
        return not job.is_well or not (
            job.status in ("ended", "paused") or not owed.since or recovery_of(job, owed.since)
        )

    def is_lumped(self, fault: Fault) -> bool:
        """Whether a plain job's finding may have gone into one for the rest of its queue, past a cap on reasons."""
        if fault.job_key or (fault.kind, fault.queue, fault.job) in self.severities:
            return False
        return self.severities.get((fault.kind, fault.queue, None)) in (fault.level, "critical")

    def standing(self, incident: Incident) -> Incident:
        troubles = [
            self.troubles[key] for key, fault in incident.faults.items() if key in self.troubles and not fault.gone_at
        ]
        troubles.sort(key=lambda trouble: trouble.level)
        since = incident.standing_since or self.age_of(troubles, "warning")
        is_critical = troubles[0].level == "critical"
        critical_since = (incident.critical_since or self.age_of(troubles, "critical")) if is_critical else None
        is_due = self.seen.has_lasted(since if self.settings.alert_on == "warning" else critical_since)
        is_largest = len(troubles) >= incident.description.size or not incident.is_confirmed
        return replace(
            incident,
            description=description_of(troubles) if is_largest else incident.description,
            is_confirmed=incident.is_confirmed or self.seen.has_lasted(since, self.settings.longest_blip),
            standing_since=since,
            critical_since=critical_since,
            alert_level=troubles[0].level if is_due else None,
        )

    def outcome_of(self, faults: Mapping[str, Fault]) -> Outcome:
        jobs, owed_runs = (
            self.jobs,
            {key: owed for fault in faults.values() for key, owed in fault.owed_runs.items()},
        )
        lost = {key for key in owed_runs if key not in jobs or jobs[key].status == "missing"}
        if any(handle_of(key) in self.seen.retired for key in lost):
            return "retired"
        if any(key in self.hidden for key in faults) or any(key in self.hidden_jobs for key in lost):
            return "ignored"
        if any(map(self.is_lumped, faults.values())):
            return "unwatched"
        is_removed = all(fault.job_key in lost and fault.kind != MISSING for fault in faults.values())
        if is_removed:
            # Memory would know of a schedule that was removed. A job that leaves no line may only be out of sight.
            return "removed" if lost <= jobs.keys() else "unwatched"
        kept = [(jobs[key], owed) for key, owed in owed_runs.items() if key not in lost]
        owing = [job for job, owed in kept if owed.since and recovery_of(job, owed.since) != "succeeded"]
        if kept and all(job.status == "paused" for job, _ in kept):
            return "paused"
        if owing and all(job.status == "ended" for job in owing):
            return "removed"
        return "cleared" if any(job.shown_status not in ("ok", "running") for job in owing) else "recovered"

    def ended(self, incident: Incident, outcome: Outcome) -> Incident | None:
        faults = list(incident.faults.values())
        is_milder = any(key in self.troubles for key in incident.faults)
        ending = ending_of(faults, outcome, self.source.name, self.jobs, is_milder=is_milder)
        description = replace(incident.description, headline=LAST_SEEN.sub("", incident.description.headline))
        over = replace(incident, description=description, ended=incident.phase_since, outcome=outcome, ending=ending)
        return over if incident.is_confirmed else None


def owed_run_of(job: Job, earlier: OwedRun | None) -> OwedRun:
    failed = job.last_error_at if is_later(job.last_error_at, job.last_success) else None
    return OwedRun(since=job.owed_since or job.overdue_since or failed or (earlier.since if earlier else None))
