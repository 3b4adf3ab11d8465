"""What a scheduler adds to the judgement: its own rules, and its name and advice for each general condition."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar, Generic, Literal

from msgspec.structs import replace

from unjam.base.clock import format_duration, format_relative, is_later, latest
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.health.limits import Limit, limit_for
from unjam.model.facts import ActiveRun, DueWork, Expected, Extra, Facts, FailureGroup, Queue, Schedule
from unjam.model.repair import Repair
from unjam.model.report import MAX_IDS, Finding, Severity
from unjam.settings.source import Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class StuckRuns:
    """Runs of one job that take too long, or that have lost their owner."""

    queue: Queue
    runs: list[ActiveRun]  # Oldest first.
    limit: Limit
    held_up_tick: datetime | None = None  # Set if they are within the limit, and hold up their schedule's next tick.
    is_in_doubt: bool = False  # They report progress, and the reports are not kept for long enough to tell.
    is_recovering: bool = False  # The scheduler is about to take them back.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overdue:
    """Due work of one job that nothing starts."""

    queue: Queue
    work: list[DueWork]  # Oldest first.
    culprit: Finding | None  # The stuck run that it waits behind.
    is_passed_over: bool  # Other schedules of its queue have run since it was due.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Halt:
    """A whole queue that stands still."""

    queue: Queue
    reason: Literal["no-worker", "paused", "capped", "limited"]
    work: list[DueWork]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Missed:
    """A schedule that is past its deadline, for no cause that another finding gives."""

    schedule: Schedule
    owed_since: datetime


class Rules(Generic[Extra]):
    """Pure, like the core. Each method for a condition takes the core's finding and gives it back with the
    scheduler's own kind, wording and repair. Its severity and its cause stay the core's."""

    # Beyond this many names, a queue's overdue plain jobs are one finding.
    max_job_names: ClassVar[float] = 10

    def __init__(self, facts: Facts[Extra], source: Source) -> None:
        facts = counted_from_repairs(facts) if facts.repaired else facts
        self.facts = with_extra_starts(facts) if facts.extra_run_orders else facts
        self.source, self.now = source, facts.now

    def own_findings(self) -> Iterable[Finding]:
        """The faults that no other scheduler has."""
        return ()

    def optional_repairs(self) -> Iterable[Finding]:
        """Not faults: repairs that someone may order by name, such as closing a young run."""
        return ()

    def review(self, findings: list[Finding]) -> list[Finding]:
        """Sees all its findings together, to link those that are one fault."""
        return findings

    def explains_lateness(self, finding: Finding) -> bool:
        """Whether a finding of a kind that does not stop its job is, this time, why that job is late."""
        return False

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        return finding

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        return finding

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        return finding

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        return finding

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        return finding

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        return finding

    def behind(self, finding: Finding, queue: Queue) -> Finding:
        """For work that is overtaken, and for a backlog that grows."""
        return finding

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        return finding

    def extra_run(self, schedule: Schedule) -> Repair:
        """The repair that runs a job once more, or `Refused`."""
        raise Refused(f"nothing in the store can start {schedule.name}")

    @cached_property
    def schedules(self) -> dict[str | None, Schedule]:
        return {schedule.key: schedule for schedule in self.facts.schedules}

    @cached_property
    def queues(self) -> dict[str | None, Queue]:
        return {queue.key: queue for queue in self.facts.queues}

    @cached_property
    def runs_of(self) -> dict[str | None, list[ActiveRun]]:
        """By schedule."""
        return grouped(self.facts.runs, lambda run: run.schedule)

    def seen_at(self, queue: str | None) -> datetime:
        """The moment by which that queue's runs and due work are judged."""
        return (self.queues[queue].seen_at if queue in self.queues else None) or self.now

    def queue_name(self, key: str | None) -> str | None:
        return self.queues[key].name if key in self.queues else key or None

    def grace(self, work: ActiveRun | DueWork, queue: str | None) -> timedelta:
        return self.source.grace_for(work.job, self.queue_name(queue)) + self.lag(work)

    def lag(self, record: ActiveRun | DueWork | Schedule) -> timedelta:
        """How late the store may show a start."""
        return self.source.lag_or(record.lag)

    def deadline(self, job: str | None, queue: str | None) -> timedelta:
        return self.source.deadline_for(job, self.queue_name(queue))

    def limit(self, run: ActiveRun) -> Limit:
        return limit_for(run, self.source, self.queue_name(run.queue))

    def finding(
        self, kind: str, severity: Severity, *, queue: str | None = None, ids: Iterable[str] = (), **fields: Any
    ) -> Finding:
        """`queue` is a queue's key, and `fields` are those of `Finding`."""
        place: dict[str, Any] = {"source": self.source.name, "queue": self.queue_name(queue), "queue_key": queue}
        return Finding(kind=kind, severity=severity, ids=tuple(islice(ids, MAX_IDS)), **place, **fields)

    def age(self, moment: datetime) -> str:
        return format_duration(self.now - min(moment, self.now))

    def ago(self, moment: datetime) -> str:
        return format_relative(moment, self.now)

    def tick_after(self, key: str | None, moment: datetime) -> datetime | None:
        schedule = self.schedules.get(key)
        cadence = schedule and (schedule.timetable or schedule.cadence)
        return cadence.next_after(moment) if cadence else None

    def missed_runs(self, schedule: Schedule | None, first: datetime) -> int | None:
        """How many runs have been due from `first` on. None if the schedule cannot be read."""
        cadence = schedule and (schedule.timetable or schedule.cadence)
        return cadence.count_due(first, self.now) if cadence else None


def not_before_repair(facts: Facts[Any], record_id: str, moment: datetime) -> datetime:
    return max(moment, min(facts.repaired.get(record_id, moment), facts.now))


def counted_from_repairs(facts: Facts[Extra]) -> Facts[Extra]:
    """Makes what has been repaired no older than its repair."""
    since = partial(not_before_repair, facts)
    runs = [replace(run, started=since(run.id, run.started)) for run in facts.runs]
    queues = [replace(q, due=[replace(w, since=since(w.id, w.since)) for w in q.due]) for q in facts.queues]
    return replace(facts, runs=runs, queues=queues)


def with_extra_starts(facts: Facts[Extra]) -> Facts[Extra]:
    """Where the store keeps no outcomes, an extra run that no longer waits has started, and may leave no trace."""

    def started(schedule: Schedule) -> Schedule:
        history, ordered = schedule.history, facts.extra_run_orders.get(schedule.key)
        if ordered is None or history.keeps == "outcomes" or schedule.extra_runs or ordered > facts.now:
            return schedule
        if is_later(history.last_error_at, ordered):
            return schedule
        return replace(schedule, history=replace(history, last_start=latest(history.last_start, ordered)))

    return replace(facts, schedules=list(map(started, facts.schedules)))


def advised(core: Finding, own: Finding) -> Finding:
    """The scheduler's version of a finding, with the core's severity and cause."""
    if (own.severity, own.caused_by) == (core.severity, core.caused_by):
        return own
    return dataclasses.replace(own, severity=core.severity, caused_by=core.caused_by)
