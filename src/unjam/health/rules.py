"""What a scheduler adds to the judgement: its own rules, and its name and advice for each general condition."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Generic

from msgspec.structs import replace

from unjam.base.clock import format_duration, format_relative
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.health.limits import Limit, limit_for, plain_limit
from unjam.health.memory import Past
from unjam.health.summary import NOTHING_KNOWN, Evidence, Summary, Terms
from unjam.model.facts import (
    ActiveRun,
    DueWork,
    Expected,
    Extra,
    Fact,
    Facts,
    FailureGroup,
    Place,
    Queue,
    Retention,
    Run,
    Schedule,
)
from unjam.model.memory import Remembered
from unjam.model.record import Heard
from unjam.model.repair import Repair
from unjam.model.report import MAX_IDS, Finding, Severity
from unjam.settings.source import Source

NO_PAST = Past()


@dataclasses.dataclass(frozen=True, kw_only=True)
class StuckRuns:
    """Runs of one job that take too long, or that have lost their owner."""

    queue: Place
    runs: list[ActiveRun]  # Oldest first.
    limit: Limit
    held_up_tick: datetime | None = None  # Set if they are within the limit, and hold up their schedule's next tick.
    is_in_doubt: bool = False  # They report progress, and the reports are not kept for long enough to tell.
    is_recovering: bool = False  # The scheduler is about to take them back.


class Overdue(Fact, frozen=True, kw_only=True):
    """Due work of one job that nothing starts."""

    queue: Place
    work: list[DueWork]  # Oldest first.
    culprit: Finding | None  # The stuck run that it waits behind.
    is_passed_over: bool  # Work that was due later has been started.


class Halt(Fact, frozen=True, kw_only=True):
    """A whole queue or dispatcher that starts nothing. The finding's kind says why."""

    queue: Place
    work: list[DueWork]  # Oldest first.


class Missed(Fact, frozen=True, kw_only=True):
    """A schedule that is past its deadline, for no cause that another finding gives."""

    schedule: Schedule
    owed_since: datetime  # When the oldest run was due that has not succeeded.


class Rules(Generic[Extra]):
    """A scheduler's own rules, which are pure.

    Each method for a condition takes the core's finding, and returns it with the scheduler's own kind, wording and
    repair. Its severity and its cause stay the core's.
    """

    # Beyond this many names, a queue's overdue plain jobs are one finding.
    max_job_names: ClassVar[float] = 10

    def __init__(self, facts: Facts[Extra], source: Source, past: Past = NO_PAST) -> None:
        self.source, self.past, self.now = source, past, facts.now
        self.facts = self._counted_from_repairs(facts) if past.records else facts
        self._summaries: dict[str, Summary] = {}
        if past.record.hearing or past.told_elsewhere:
            self.facts = self._with_record(self.facts)

    def own_findings(self) -> Iterable[Finding]:
        """Yields the faults of kinds that no other scheduler has. The core links them to their victims."""
        return ()

    def optional_repairs(self) -> Iterable[Finding]:
        """Yields repairs that fix no fault and that someone may order by name, such as closing a recent run."""
        return ()

    def proof_step(self, schedule: Schedule) -> str:
        """Says what would make the store show whether its runs succeed."""
        return "Have the job check in or write a run log, which shows how each run ends."

    def advice(self, finding: Finding) -> Finding:
        """Adds advice that many kinds share. It gets every finding, once its severity and its cause are known."""
        return finding

    def explains_lateness(self, finding: Finding) -> bool:
        """Whether a finding of a kind that does not stop its job is, this time, why that job is late."""
        return False

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        """Words the finding on a schedule that is paused, or whose `Stop` has a kind."""
        return finding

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
        """Words the finding on work that is overtaken, or on a backlog that grows."""
        return finding

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        return finding

    def extra_run(self, schedule: Schedule) -> Repair:
        """Returns the repair that runs a job once more, or raises `Refused`."""
        raise Refused(f"nothing in the store can start {schedule.name}")

    @cached_property
    def schedules(self) -> dict[str | None, Schedule]:
        return {schedule.key: schedule for schedule in self.facts.schedules}

    @cached_property
    def queues(self) -> dict[str | None, Place]:
        """Its queues and dispatchers, by key."""
        return {queue.key: queue for queue in self.facts.places}

    @cached_property
    def runs_of(self) -> dict[str | None, list[ActiveRun]]:
        """The runs under way, by schedule."""
        return grouped(self.facts.runs, lambda run: run.schedule)

    def known(self, schedule: Schedule) -> Remembered:
        return self.past.jobs.get(schedule.key, NOTHING_KNOWN)

    def heard(self, schedule: Schedule) -> Heard:
        told = self.past.told_elsewhere.get(schedule.name)
        return told or self.past.record.heard(schedule.key, schedule.queue, self.now, self.grace_of(schedule))

    def summary(self, schedule: Schedule) -> Summary:
        if schedule.key not in self._summaries:
            known, ordered = self.known(schedule), self.past.extra_runs.get(schedule.key)
            running = [run.started for run in self.runs_of.get(schedule.key, ())]
            place = schedule.name, self.queue_name(schedule.queue)
            terms = Terms(self.grace_of(schedule), plain_limit(self.source, *place), self.source.accepts_start(*place))
            evidence = Evidence(schedule, known, self.heard(schedule), running, ordered, self.now, terms)
            self._summaries[schedule.key] = evidence.summary()
        return self._summaries[schedule.key]

    def seen_at(self, queue: str | None) -> datetime:
        """The moment by which that queue's runs and due work are judged."""
        return (self.queues[queue].seen_at if queue in self.queues else None) or self.now

    def queue_name(self, key: str | None) -> str | None:
        return self.queues[key].name if key in self.queues else key or None

    def grace(self, work: ActiveRun | DueWork, queue: str | None) -> timedelta:
        return self.source.grace_for(work.job, self.queue_name(queue)) + self.lag(work)

    def grace_of(self, schedule: Schedule) -> timedelta:
        return self.source.grace_for(schedule.name, self.queue_name(schedule.queue))

    def lag(self, record: ActiveRun | DueWork | Schedule) -> timedelta:
        """How late the store may show a start."""
        return self.source.lag_or(record.lag)

    def deadline(self, job: str | None, queue: str | None) -> timedelta:
        return self.source.deadline_for(job, self.queue_name(queue))

    def limit(self, run: ActiveRun) -> Limit:
        tick = self.tick_after(run.schedule, run.started) if run.durations else None
        following = tick and self.tick_after(run.schedule, tick)
        return limit_for(run, self.source, self.queue_name(run.queue), following - tick if tick and following else None)

    def finding(
        self, kind: str, severity: Severity, *, queue: str | None = None, ids: Iterable[str] = (), **fields: Any
    ) -> Finding:
        """Makes a finding. `queue` is a queue's key, and `fields` are those of `Finding`."""
        place: dict[str, Any] = {"source": self.source.name, "queue": self.queue_name(queue), "queue_key": queue}
        return Finding(kind=kind, severity=severity, ids=tuple(islice(ids, MAX_IDS)), **place, **fields)

    def age(self, moment: datetime) -> str:
        return format_duration(self.now - min(moment, self.now))

    def ago(self, moment: datetime) -> str:
        return format_relative(moment, self.now)

    def not_before_repair(self, record_id: str, moment: datetime) -> datetime:
        return max(moment, min(self.past.records.get(record_id, moment), self.now))

    def _counted_from_repairs(self, facts: Facts[Extra]) -> Facts[Extra]:
        def renewed(places: list[Any]) -> list[Any]:
            return [replace(p, due=[replace(w, since=since(w.id, w.since)) for w in p.due]) for p in places]

        since = self.not_before_repair
        runs = [replace(run, started=since(run.id, run.started)) for run in facts.runs]
        return replace(facts, runs=runs, queues=renewed(facts.queues), dispatchers=renewed(facts.dispatchers))

    def _with_record(self, facts: Facts[Extra]) -> Facts[Extra]:
        """Adds what the record knows. Where check-ins tell how runs end, the store's successes count only as starts."""
        told, jobs = self.past.told_elsewhere, self.past.record.jobs

        def told_by_others(schedule: Schedule) -> Schedule:
            runs = (
                Run(outcome="sent", started=r.started) if r.outcome == "succeeded" else r for r in schedule.history.runs
            )
            retention = Retention(starts_since=schedule.history.retention.starts_since)
            history = replace(schedule.history, runs=tuple(runs), retention=retention, activity={})
            return replace(schedule, history=history, doubt="")

        def with_durations(run: ActiveRun) -> ActiveRun:
            recorded = told[run.job].recorded if run.job and run.job in told else jobs.get(run.schedule or "")
            return replace(run, durations=recorded.durations) if recorded and recorded.durations else run

        return replace(
            facts,
            schedules=[told_by_others(each) if each.name in told else each for each in facts.schedules],
            runs=[run if run.durations else with_durations(run) for run in facts.runs],
        )

    def tick_after(self, key: str | None, moment: datetime) -> datetime | None:
        schedule = self.schedules.get(key)
        return schedule.times.next_after(moment) if schedule and schedule.times else None

    def missed_runs(self, schedule: Schedule | None, first: datetime) -> int | None:
        """Counts the runs that have been due from `first` on. None if the schedule cannot be read."""
        return schedule.times.count_due(first, self.now) if schedule and schedule.times else None


def advised(core: Finding, own: Finding) -> Finding:
    """Returns the scheduler's version of a finding, with the core's severity and cause."""
    if (own.severity, own.caused_by) == (core.severity, core.caused_by):
        return own
    return dataclasses.replace(own, severity=core.severity, caused_by=core.caused_by)
