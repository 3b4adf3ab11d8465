"""Decides which incident each cause of a round belongs to. A job stays in its incident until it recovers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from unjam.base.handles import handle_of
from unjam.model.incident import Description, Fault, Incident, snooze_of
from unjam.model.problems import Problem
from unjam.model.report import MISSED, NO_WORKER, Finding
from unjam.watch.faults import faults_of, has_status, problems_of
from unjam.watch.observation import Round

# A similar fault that comes later than this after the last one is an incident of its own.
JOINING_TIME = timedelta(minutes=10)


@dataclass(eq=False)
class Share:
    """An incident as it was, and what this round shows of it."""

    incident: Incident
    causes: dict[str, tuple[Finding, Problem]] = field(default_factory=dict)  # The worst for each fault.
    faults: dict[str, Fault] = field(default_factory=dict)

    def take(self, cause: Finding, problem: Problem, faults: Sequence[tuple[str, Fault]]) -> None:
        self.causes.setdefault(cause.fault_key, (cause, problem))
        for key, fault in faults:
            known = self.faults.get(key, fault)
            better = fault if known.is_victim and not fault.is_victim else known
            findings = tuple(dict.fromkeys((*better.findings, *known.findings, *fault.findings)))
            self.faults[key] = replace(better, findings=findings, level=min(known.level, fault.level))

    @property
    def problem(self) -> Problem:
        """All its causes as one problem."""
        pairs = sorted(self.causes.values(), key=lambda pair: pair[0].severity)
        is_mixed = any(problem is not pairs[0][1] or problem.is_mixed for _, problem in pairs)
        victims = {cause.id: problem.victims_of.get(cause.id, []) for cause, problem in pairs}
        return Problem([cause for cause, _ in pairs], victims, is_mixed)


def shares_of(before: Sequence[Incident], seen: Round) -> list[Share]:
    """Returns a share for each open incident, and for each new one."""
    problems = problems_of(seen)
    causes = [(cause, problem) for problem in problems for cause in problem.causes]
    faults = {cause.id: list(faults_of(cause, problem.victims_of.get(cause.id, ()), seen)) for cause, problem in causes}
    shown: dict[
        object, dict[str, None]
    ] = {}  # Keys in their order, by what they are about, with and without the job's key.
    for key, fault in (pair for own in faults.values() for pair in own if pair[1].findings):
        for job_key in (fault.job_key, None):
            shown.setdefault((fault.kind, fault.queue, fault.job, job_key), {})[key] = None
    shares = [Share(with_current_keys(incident, shown)) for incident in before]
    holders: dict[str, list[Share]] = {}  # Of each open fault.
    for holder in shares:
        for key in (key for key, fault in holder.incident.faults.items() if not fault.is_closed):
            holders.setdefault(key, []).append(holder)

    placed: dict[str, Share] = {}
    for cause, problem in causes:
        if share := owner_of(cause, holders.get(cause.fault_key, [])):
            placed[cause.fault_key] = share
            share.take(cause, problem, faults[cause.id])
    owned = set(placed)
    for problem in problems:
        alike = dict.fromkeys(placed[cause.fault_key] for cause in problem.causes if cause.fault_key in placed)
        hosts = [share for share in alike if not snooze_of(share.incident, seen.snoozes)]
        for cause in (cause for cause in problem.causes if cause.fault_key not in owned):
            sharing = (share for key, _ in faults[cause.id] for share in holders.get(key, ()))
            waiting = (share for share in sharing if not share.causes and may_take_over(share.incident, cause))
            share = placed.get(cause.fault_key) or next((each for each in hosts if may_join(each, cause, seen)), None)
            share = share or next((each for each in waiting if not snooze_of(each.incident, seen.snoozes)), None)
            if share is None:
                shares.append(share := Share(opened(cause, seen)))
            if cause.fault_key not in placed:
                share.incident = replace(share.incident, joined_at=seen.now)
                if share not in hosts:
                    hosts.append(share)
            placed[cause.fault_key] = share
            share.take(cause, problem, faults[cause.id])
    return shares


def with_current_keys(incident: Incident, shown: Mapping[object, Collection[str]]) -> Incident:
    """Returns the incident with its faults under their new keys. A hazard's key changes once it stops its job."""
    faults = dict(incident.faults)
    for old, fault in incident.faults.items():
        keys = shown.get((fault.kind, fault.queue, fault.job, fault.job_key), ())
        new = next(iter(keys), old)
        if old not in keys and new not in faults and not (fault.gone_at or fault.is_closed):
            faults[new] = faults.pop(old)
    return replace(incident, faults=faults)


def owner_of(cause: Finding, holders: Sequence[Share]) -> Share | None:
    """Returns the incident that a cause continues. A blocked job leaves its incident if it has a fault of its own."""
    is_only_late = cause.kind == MISSED or has_status(cause.kind, "overdue")

    def goes_on_in(share: Share) -> bool:
        fault = share.incident.faults[cause.fault_key]
        return not fault.is_victim or fault.kind == cause.kind or is_only_late

    def claim_of(share: Share) -> tuple[bool, bool]:
        return share.incident.was_due, not share.incident.faults[cause.fault_key].is_victim

    return max(filter(goes_on_in, holders), key=claim_of, default=None)


def may_take_over(incident: Incident, cause: Finding) -> bool:
    """Returns whether a new cause continues an incident that has none left, and whose work it stops.

    One that was not alerted keeps its age, or a fault that keeps changing never is. One that was goes on only if the
    cause is of the same job: then it is the same outage, better explained.
    """
    faults = (fault for fault in incident.faults.values() if fault.job and not (fault.is_victim or fault.is_closed))
    return not incident.was_due or any((fault.queue, fault.job) == (cause.queue, cause.job) for fault in faults)


def may_join(host: Share, cause: Finding, seen: Round) -> bool:
    """Returns whether a similar fault is part of the same outage. A dead process stops all its queues."""
    incident = host.incident
    return seen.now - incident.joined_at <= JOINING_TIME or cause.queue in incident.idle_queues


def opened(cause: Finding, seen: Round) -> Incident:
    return Incident(
        id=handle_of(seen.store, cause.fault_key, seen.now.isoformat())[:12],
        source=seen.view.source.name,
        address=seen.address,
        description=Description(headline=cause.summary),
        faults={},
        began=seen.now,
        noticed=seen.now,
        joined_at=seen.now,
        idle_queues=seen.view.source.idle_queues if cause.kind == NO_WORKER else frozenset(),
        phase_since=seen.now,
    )
