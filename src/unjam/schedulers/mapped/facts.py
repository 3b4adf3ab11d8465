"""Turns a mapping's rows into the facts that the core judges."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from unjam.base.clock import earliest, is_later, latest
from unjam.base.grouping import grouped
from unjam.base.stacks import message_of
from unjam.cron import Cadence
from unjam.cron.dialects import DIALECTS
from unjam.cron.offsets import fitted
from unjam.health.owed import CLOCK_CHANGE
from unjam.health.pace import CLOCK_SKEW, SHORTEST_NIGHT
from unjam.model.facts import (
    NO_LAG,
    ActiveRun,
    Dispatcher,
    DueWork,
    Facts,
    FailureGroup,
    Gap,
    Liveness,
    Queue,
    Run,
    RunHistory,
    Schedule,
    Stop,
)
from unjam.model.report import MAX_IDS, OLD_NEWS
from unjam.schedulers.mapped import mapping
from unjam.schedulers.mapped.history import history_of
from unjam.schedulers.mapped.snapshot import Installation, RunRow, ScheduleRow
from unjam.schedulers.mapped.ticks import first_tick_after, latest_in_any_zone, tick_before
from unjam.settings.source import Source

SAME_TICK = timedelta(seconds=2)  # A schedule's row and its run's are written one after the other.
LONGEST_EXTRA_SILENCE = timedelta(minutes=1)
RETIRED_AFTER = timedelta(days=8)  # For a job whose times are not known, and whose row may outlive it.
CUT_OFF = "Its runs were not read, since there were too many rows. Delete old runs that never ended."


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What the rules need beside the facts."""

    title: str
    to_prove: str
    advice: Mapping[str, mapping.Advice]
    problems: Mapping[str, str]  # By schedule.


@dataclass(kw_only=True)
class Schedules:
    """The schedules of one installation, with what starts them and what they wait for."""

    read: Installation
    described: mapping.Mapping
    source: Source
    logs: Mapping[str, RunHistory]
    is_logged_twice: bool  # One of `run_tables` is a table of this mapping.
    name: str | None  # Set if there are several installations.

    @cached_property
    def lag(self) -> timedelta:
        return timedelta(seconds=(self.described.lag or NO_LAG).total_seconds())

    @cached_property
    def with_work(self) -> set[str | None]:
        """The schedules that have work waiting, even for a later time."""
        return {each.schedule for each in self.read.waiting}

    @cached_property
    def runs_of(self) -> dict[str, list[RunRow]]:
        return grouped(self.read.runs or (), lambda run: run.schedule)

    @cached_property
    def rows(self) -> dict[str | None, ScheduleRow]:
        return {row.key: row for row in self.read.schedules}

    @cached_property
    def waiting(self) -> dict[str | None, list[DueWork]]:
        """By queue. A paused schedule's work may wait for as long as it likes."""
        work: dict[str | None, list[DueWork]] = {}
        for each in self.read.waiting:
            row = self.rows.get(each.schedule)
            if each.due <= self.read.now and not (row and row.paused):
                job, key = (name_of(row), self.key_of(row)) if row else (None, None)
                due = DueWork(id=key or each.queue or "work", job=job, schedule=key, since=each.due, count=each.count)
                work.setdefault((row or each).queue or None, []).append(due)
        return work

    @cached_property
    def waiting_since(self) -> dict[str | None, datetime]:
        newest_first = sorted((w for due in self.waiting.values() for w in due), key=lambda w: w.since, reverse=True)
        return {work.schedule: work.since for work in newest_first}

    @cached_property
    def heartbeat(self) -> tuple[Liveness, datetime | None, timedelta]:
        """Whether the scheduler lives, its last heartbeat, and the time between two."""
        now, rows = self.read.now, self.read.dispatchers
        if rows == []:
            return "dead", None, NO_LAG
        beats = [(r.last_seen, r.every) for r in rows or () if r.last_seen and r.every]
        if not (beats := [(seen, every) for seen, every in beats if seen <= now + CLOCK_SKEW]):
            return "unknown", None, NO_LAG
        is_alive = any(now - seen <= every + min(2 * every, LONGEST_EXTRA_SILENCE) for seen, every in beats)
        return "alive" if is_alive else "dead", *max(beats)

    def key_of(self, row: ScheduleRow) -> str:
        return self.read.prefix + row.key

    def queue_key(self, queue: str | None) -> str:
        return self.read.prefix + (queue or "")

    def last_tick(self, row: ScheduleRow) -> datetime | None:
        return latest(row.last_tick, *(run.due for run in self.runs_of.get(row.key, ())[:1]))

    def cadence(self, row: ScheduleRow) -> Cadence:
        """Gives the stored one if it can be read, and else that of the settings."""
        stored = Cadence(every=row.every)
        if row.cron:
            zone = row.timezone or self.source.zone_for(name_of(row), row.queue) or self.described.timezone
            stored = Cadence(pattern=row.cron, zone=zone, dialect=DIALECTS[self.described.dialect])
            if stored.problem and row.next_due:  # If its zone is what cannot be read, that time shows the offset.
                stored = Cadence(pattern=row.cron, dialect=stored.dialect)
        return self.source.cadence_for(name_of(row)) or stored if stored.problem else stored

    def timetable(self, row: ScheduleRow, cadence: Cadence) -> Cadence:
        """Gives the cadence to count by. Only its ticks show the zone of a stored pattern that has none."""
        if not row.cron or cadence.pattern != row.cron or cadence.zone or cadence.zone_free or cadence.problem:
            return cadence
        if row.next_due:
            return fitted(cadence, row.next_due.replace(microsecond=0))
        last = self.last_tick(row)
        return latest_in_any_zone(cadence, last.replace(second=0, microsecond=0)) if last else Cadence()

    def next_tick(self, row: ScheduleRow, cadence: Cadence) -> datetime | None:
        """Gives when the scheduler has to queue it next."""
        last, (liveness, heartbeat, _) = self.last_tick(row), self.heartbeat
        if row.next_due is None:
            return first_tick_after(cadence, last, latest(row.known_since, None if last else row.kept_since))
        # An old due time is no delay while it catches up, or just after it was switched on or its last run has ended.
        signs = (last, row.known_since, *(run.ended for run in self.runs_of.get(row.key, ())[:1]))
        due = max([row.next_due, *(sign for sign in signs if sign and sign <= self.read.now)])
        # Another process may move the due time on while the scheduler is down.
        return earliest(due, first_tick_after(cadence, last, heartbeat)) if liveness == "dead" and last else due

    def unanswered_tick(self, row: ScheduleRow, cadence: Cadence, newest: datetime | None, is_kept: bool) -> list[Run]:
        """Gives the last tick that was sent, if it came after the `newest` run. `is_kept` if a success would show."""
        sent = row.last_tick or (row.next_due and tick_before(cadence, row.next_due))
        is_at_work = row.key in self.with_work or any(run.outcome == "running" for run in self.runs_of.get(row.key, ()))
        if is_at_work or not sent or sent > self.read.now + CLOCK_SKEW or not is_later(sent - SAME_TICK, newest):
            return []
        changed = None if is_later(row.known_since, sent) else row.known_since
        first = first_tick_after(cadence, newest, latest(changed, row.kept_since))
        due = earliest(first, row.last_tick) or sent
        if not row.last_tick and row.next_due and row.next_due - sent >= SHORTEST_NIGHT:
            due = sent + CLOCK_CHANGE  # Nothing shows that its earlier ticks were sent, and clocks may have changed.
        is_owed = is_kept and due <= self.read.now and not is_later(row.kept_since, sent)
        return [Run(outcome="sent", due=due if is_owed else None, started=sent)]

    def is_changed_since_its_tick(self, row: ScheduleRow, cadence: Cadence) -> bool:
        return is_later(row.known_since, row.next_due and tick_before(cadence, row.next_due))

    def keeps(self, row: ScheduleRow) -> str:
        return "nothing" if self.read.runs is None or row.key in self.read.cut_off else row.keeps or "outcomes"

    def log_of(self, row: ScheduleRow) -> RunHistory | None:
        """Gives the run log of its name, where the scheduler's own tables cannot prove it."""
        return None if self.keeps(row) == "outcomes" else self.logs.get(name_of(row))

    def history(self, row: ScheduleRow, cadence: Cadence) -> RunHistory:
        if log := self.log_of(row):
            sent = [] if log.open_since else self.unanswered_tick(row, cadence, log.last_sign, is_kept=True)
            return replace(log, runs=(*log.runs, *sent))
        own, keeps = self.runs_of.get(row.key, ()), self.keeps(row)
        history = history_of(row, own, self.read.streaks.get(row.key, 0), keeps)
        runs = history.runs
        # Where the next due time has moved past a tick, that was sent, unless the schedule is newer.
        has_moved_on = row.unanswered is None and keeps != "nothing" and bool(own or row.known_since)
        if row.unanswered or row.last_tick or (has_moved_on and not self.is_changed_since_its_tick(row, cadence)):
            runs = (*runs, *self.unanswered_tick(row, cadence, own[0].due if own else None, keeps == "outcomes"))
        is_untimed = row.next_due is None and cadence.next_after(self.read.now) is None
        if is_untimed and not is_later(latest(history.last_sign, row.last_tick), self.read.now - RETIRED_AFTER):
            runs = tuple(replace(run, due=None, count=1) for run in runs[:1])
        return replace(history, runs=runs)

    def schedule(self, row: ScheduleRow) -> tuple[Schedule, datetime | None]:
        """Also gives the tick that waits for the scheduler itself."""
        now, cadence = self.read.now, self.cadence(row)
        timetable = self.timetable(row, cadence)
        tick, waiting = self.next_tick(row, timetable), self.waiting_since.get(self.key_of(row))
        history, stop = self.history(row, timetable), stop_of(row, tick)
        tick, is_read = None if stop else tick, row.key not in self.read.unreadable
        first = timetable.next_after(row.known_since) or tick if row.known_since else None
        is_from_log = self.log_of(row) is not None
        schedule = Schedule(
            key=self.key_of(row),
            name=name_of(row),
            queue=self.queue_key(row.queue),
            cadence=cadence,
            timetable=None if timetable == cadence else timetable,
            next_due=None if stop else earliest(tick, waiting),
            upcoming=timetable.next_after(now) if tick and tick <= now and timetable.pattern else None,
            stop=stop,
            history=history,
            lag=NO_LAG if waiting else self.lag,
            is_read=is_read,
            is_new=not (history.runs or row.last_tick or waiting) and is_later(first, now - self.lag),
            uses_log=is_from_log or (self.is_logged_twice and name_of(row) in self.logs),
            doubt=CUT_OFF if row.key in self.read.cut_off else "",
            is_permanent=False,
            may_be_running=any(run.outcome == ("running" if is_from_log else "sent") for run in history.runs),
        )
        newest = self.runs_of.get(row.key, ())[:1]  # Some move the due time on only when the run ends.
        is_under_way = any(run.outcome == "running" and tick and run.due >= tick - SAME_TICK for run in newest)
        return schedule, tick if is_read and not (row.blocked or is_under_way) else None

    def active_runs(self, row: ScheduleRow, schedule: Schedule) -> Iterator[ActiveRun]:
        """A run that later ones have overtaken, and whose owner is not known to live, is only a line in a table."""
        is_overtaken = False
        for run in () if row.paused else self.runs_of.get(row.key, ()):
            is_overtaken = is_overtaken or run.outcome == "succeeded"
            started, is_left_over = run.started or run.due, is_overtaken and run.owner != "alive"
            is_told_or_old = schedule.uses_log or self.read.now - started > OLD_NEWS
            if run.outcome == "running" and not (is_left_over and is_told_or_old):
                yield ActiveRun(
                    id=run.id or row.key,
                    job=schedule.name,
                    schedule=schedule.key,
                    queue=schedule.queue,
                    started=started,
                    due=run.due,
                    owner=run.owner or "unknown",
                    holds="record" if is_left_over else "schedule" if row.blocked else "slot",
                    durations=schedule.history.durations,
                )

    def dispatcher(self, ticks: Sequence[tuple[Schedule, datetime | None]]) -> Dispatcher:
        now, (liveness, heartbeat, every) = self.read.now, self.heartbeat
        signs = (*map(self.last_tick, self.read.schedules), *(row.last_seen for row in self.read.dispatchers or ()))
        last_seen = latest(heartbeat, *(sign for sign in signs if sign and sign <= now + CLOCK_SKEW))
        is_missed = liveness == "dead" and any(schedule.is_meant_to_run for schedule, _ in ticks)
        started = None if liveness == "dead" else latest(*(row.started for row in self.read.dispatchers or ()))

        def lag_of(tick: datetime) -> timedelta:
            """A scheduler that has booted since the tick gets its lag anew. The deadline still counts from the tick."""
            return self.lag + (started - tick if started and tick < started <= now else NO_LAG)

        return Dispatcher(
            key=f"{self.read.prefix} scheduler",
            name=self.name,
            due=[
                DueWork(id=schedule.key, job=schedule.name, schedule=schedule.key, since=tick, lag=lag_of(tick))
                for schedule, tick in ticks
                if tick and tick <= now
            ],
            liveness=liveness,
            last_seen=last_seen,
            silent_since=last_seen + every if last_seen and heartbeat and is_missed else None,
            is_absent=is_missed and not heartbeat,
        )

    def queues(self) -> Iterator[Queue]:
        rows = grouped(self.read.schedules, lambda row: row.queue or None)
        for name in dict.fromkeys((*rows, *self.waiting)):
            runs = (run for row in rows.get(name, ()) for run in self.runs_of.get(row.key, ()))
            yield Queue(
                key=self.queue_key(name),
                name="/".join(filter(None, (self.name, name))) or None,
                due=self.waiting.get(name, []),
                last_moved=latest(*(latest(run.started, run.ended) for run in runs)),
            )


def name_of(row: ScheduleRow) -> str:
    return row.name or row.key


def stop_of(row: ScheduleRow, tick: datetime | None) -> Stop | None:
    if row.problem:
        return Stop(state="broken", kind="scheduler-not-armed", since=tick)
    return Stop(state="paused") if row.paused else Stop(state="ended") if row.ended else None


def failure_group(schedule: Schedule) -> Iterator[FailureGroup]:
    """Gives its failures since its last success, unless it is paused."""
    history = schedule.history
    failed = [run for run in history.failures if run.outcome == "failed" and is_later(run.ended, history.last_success)]
    if failed and failed[0].ended and not (schedule.stop and schedule.stop.state == "paused"):
        yield FailureGroup(
            key=schedule.key,
            job=schedule.name,
            schedule=schedule.key,
            queue=schedule.queue,
            count=sum(run.count for run in failed),
            ids=tuple(run.id for run in failed[:MAX_IDS] if run.id),
            since=failed[-1].ended,
            last=failed[0].ended,
            reason=failed[0].error,
        )


def facts_of(
    installations: Sequence[Installation],
    described: mapping.Mapping,
    source: Source,
    logs: Mapping[str, RunHistory],
    gaps: Sequence[Gap],
    logged_tables: Set[str],
) -> Facts[Notes]:
    """`logged_tables` are those of `run_tables`, in lower case."""
    problems: dict[str, str] = {}
    facts = Facts(
        now=min(read.now for read in installations),
        checked=[f"{described.title} in {r.prefix[:-1]}" if r.prefix else described.title for r in installations],
        not_checked=list(gaps),
        if_empty=f"{described.title} has none here. {described.if_empty}",
        extra=Notes(title=described.title, to_prove=described.to_prove, advice=described.advice, problems=problems),
    )
    for read in installations:
        each = Schedules(
            read=read,
            described=described,
            source=source,
            logs=logs,
            is_logged_twice=any(table.lower() in logged_tables for table in described.signs),
            name=read.prefix[:-1] or None if installations[1:] else None,
        )
        ticks = list(map(each.schedule, read.schedules))
        for row, (schedule, _) in zip(read.schedules, ticks, strict=True):
            facts.schedules.append(schedule)
            facts.runs.extend(each.active_runs(row, schedule))
            facts.failures.extend(failure_group(schedule))
            problems |= {schedule.key: message_of(row.problem)} if row.problem else {}
        facts.dispatchers.append(each.dispatcher(ticks))
        facts.queues.extend(each.queues())
    return facts
