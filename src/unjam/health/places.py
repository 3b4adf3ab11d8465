"""Judges each queue and dispatcher with its runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.base.grouping import grouped
from unjam.health.dispatchers import judge_dispatcher
from unjam.health.queues import judge_queue
from unjam.health.rules import Rules
from unjam.health.runs import is_stuck
from unjam.health.waiting import Work
from unjam.model.facts import ActiveRun, Dispatcher, Place, Queue, due_ticks
from unjam.model.report import Finding

PICK_UP_TIME = timedelta(seconds=1)  # What a healthy worker may take.


@dataclass
class QueueHealth:
    """What the queues and dispatchers show of their schedules, by key."""

    findings: list[Finding] = field(default_factory=list)
    late_since: dict[str | None, datetime] = field(default_factory=dict)
    at_work: list[ActiveRun] = field(default_factory=list)  # The runs that are within their limits.
    stuck: list[ActiveRun] = field(default_factory=list)
    unattended: set[str | None] = field(default_factory=set)  # Their ticks are due, and do not just wait their turn.


def judge_places(rules: Rules[Any], store_fault: Finding | None) -> QueueHealth:
    """Judges all queues and dispatchers. `store_fault` is why no worker of this store can start a job."""
    health = QueueHealth()
    for place, work in places_of(rules):
        if isinstance(place, Dispatcher):
            findings, starts_nothing = judge_dispatcher(rules, place, work)
        else:
            findings, starts_nothing = judge_queue(rules, place, work, store_fault)
        health.findings += findings
        health.at_work += work.at_work
        health.stuck += work.stuck
        health.unattended |= {finding.job_key for finding in findings if finding.needs_attention}
        health.unattended |= {each.schedule for each in work.due if starts_nothing}
        # Where nothing starts, what is due will not be picked up within the grace either.
        now = rules.seen_at(place.key)
        for each in (
            (w for w in work.due if now - w.since > PICK_UP_TIME + rules.lag(w)) if starts_nothing else work.late
        ):
            health.late_since.setdefault(each.schedule, each.since)
    return health


def places_of(rules: Rules[Any]) -> Iterator[tuple[Queue | Dispatcher, Work]]:
    """Yields the places in the facts, one for each due schedule without a place, and one for the remaining runs."""
    runs = grouped(rules.facts.runs, lambda run: run.queue if run.queue in rules.queues else None)
    yield from ((place, work_of(place, runs.get(place.key, []), rules)) for place in rules.facts.places)
    alone = grouped(runs.get(None, ()), lambda run: run.schedule)
    for schedule in rules.facts.schedules:
        if schedule.queue not in rules.queues and not schedule.is_log and (due := due_ticks([schedule], rules.now)):
            own = Dispatcher(key=schedule.queue or "", due=due, may_idle=True)
            yield own, work_of(own, alone.pop(schedule.key, []), rules)
    rest = Queue(key="")
    yield rest, work_of(rest, [run for each in alone.values() for run in each], rules)


def work_of(place: Place, runs: list[ActiveRun], rules: Rules[Any]) -> Work:
    runs = [replace(run, owner="unknown", holds="slot") if may_be_back(run, rules) else run for run in runs]
    by_stuck = grouped((run for run in runs if run.owner != "dead"), lambda run: is_stuck(run, rules))
    due, now = sorted(place.due, key=lambda work: work.since), rules.seen_at(place.key)
    late = [work for work in due if now - work.since > rules.grace(work, place.key)]
    return Work(runs=runs, stuck=by_stuck.get(True, []), at_work=by_stuck.get(False, []), due=due, late=late)


def may_be_back(run: ActiveRun, rules: Rules[Any]) -> bool:
    """Whether a run's silent owner is still within the grace, in which it may return or be cleared by its peers."""
    return is_later(run.owner_seen, rules.now - rules.source.grace_for(None, rules.queue_name(run.queue)))
