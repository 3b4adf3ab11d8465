"""Turns a mapping's rows into the facts that the core judges: its schedules, what starts them, and its queues."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import timedelta

from unjam.base.clock import latest
from unjam.base.grouping import grouped
from unjam.base.stacks import message_of
from unjam.cron import Cadence
from unjam.cron.dialects import DIALECTS
from unjam.health.pace import CLOCK_SKEW
from unjam.model.facts import NO_LAG, Dispatcher, DueWork, Facts, Gap, Queue, RunHistory
from unjam.schedulers.mapped import mapping
from unjam.schedulers.mapped.schedule import MappedSchedule
from unjam.schedulers.mapped.snapshot import Heartbeat, Installation, ScheduleRow
from unjam.settings.source import Source

LONGEST_EXTRA_SILENCE = timedelta(minutes=1)


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What the rules need beside the facts."""

    to_prove: str
    advice: Mapping[str, mapping.Advice]
    problems: Mapping[str, str]  # By schedule.


def facts_of(
    installations: Sequence[Installation],
    described: mapping.Mapping,
    source: Source,
    logs: Mapping[str, RunHistory],
    gaps: Sequence[Gap],
    logged_tables: Set[str],
) -> Facts[Notes]:
    """Joins the rows of all schemas into facts. `logged_tables` are the names in `run_tables`, in lower case."""
    schedules: list[MappedSchedule] = []
    dispatchers: list[Dispatcher] = []
    queues: list[Queue] = []
    lag = timedelta(seconds=(described.lag or NO_LAG).total_seconds())
    is_logged_twice = any(table.lower() in logged_tables for table in described.signs)
    for read in installations:
        waiting = grouped(read.waiting, lambda work: work.schedule)
        heartbeat, name = heartbeat_of(read), (read.prefix[:-1] or None) if installations[1:] else None
        own = [
            MappedSchedule(
                read=read,
                row=row,
                waiting=waiting.get(row.key, ()),
                cadence=cadence_of(row, described, source),
                lag=lag,
                log=logs.get(row.name or row.key),
                is_logged_twice=is_logged_twice,
                heartbeat=heartbeat,
            )
            for row in read.schedules
        ]
        schedules += own
        dispatchers.append(dispatcher_of(read, own, heartbeat, name))
        queues += queues_of(read, own, name)
    problems = {each.schedule.key: message_of(each.row.problem) for each in schedules if each.row.problem}
    return Facts(
        now=min(read.now for read in installations),
        checked=[f"{described.title} in {r.prefix[:-1]}" if r.prefix else described.title for r in installations],
        schedules=[each.schedule for each in schedules],
        dispatchers=dispatchers,
        queues=queues,
        runs=[run for each in schedules for run in each.active_runs()],
        failures=[group for each in schedules for group in each.failures()],
        not_checked=list(gaps),
        if_empty=f"{described.title} has none here. {described.if_empty}",
        extra=Notes(to_prove=described.to_prove, advice=described.advice, problems=problems),
    )


def cadence_of(row: ScheduleRow, described: mapping.Mapping, source: Source) -> Cadence:
    """Returns the stored cadence or, if it cannot be read, the one in the settings."""
    stored, name = Cadence(every=row.every), row.name or row.key
    if row.cron:
        zone = row.timezone or source.zone_for(name, row.queue) or described.timezone
        stored = Cadence(pattern=row.cron, zone=zone, dialect=DIALECTS[described.dialect])
        if stored.problem and row.next_due:  # If only its zone is unreadable, the due time shows the offset.
            stored = Cadence(pattern=row.cron, dialect=stored.dialect)
    return (source.cadence_for(name) or stored) if stored.problem else stored


def heartbeat_of(read: Installation) -> Heartbeat:
    if read.dispatchers == []:
        return Heartbeat("dead")
    beats = [(row.last_seen, row.every) for row in read.dispatchers or () if row.last_seen and row.every]
    if not (beats := [(seen, every) for seen, every in beats if seen <= read.now + CLOCK_SKEW]):
        return Heartbeat("unknown")
    is_alive = any(read.now - seen <= every + min(2 * every, LONGEST_EXTRA_SILENCE) for seen, every in beats)
    return Heartbeat("alive" if is_alive else "dead", *max(beats))


def dispatcher_of(
    read: Installation, schedules: Sequence[MappedSchedule], heartbeat: Heartbeat, name: str | None
) -> Dispatcher:
    rows, is_dead = read.dispatchers or (), heartbeat.liveness == "dead"
    signs = (*(each.last_tick for each in schedules), *(row.last_seen for row in rows))
    last_seen = latest(*(sign for sign in signs if sign and sign <= read.now + CLOCK_SKEW))
    is_missed = is_dead and any(each.schedule.is_meant_to_run for each in schedules)
    started = latest(*(row.started for row in rows if row.started and row.started <= read.now))
    return Dispatcher(
        key=f"{read.prefix} scheduler",
        name=name,
        due=[work for each in schedules if (work := each.late_tick)],
        liveness=heartbeat.liveness,
        last_seen=last_seen,
        silent_since=last_seen + heartbeat.every if last_seen and heartbeat.last and is_missed else None,
        is_absent=is_missed and not heartbeat.last,
        restarted=started,
    )


def queues_of(read: Installation, schedules: Sequence[MappedSchedule], name: str | None) -> Iterator[Queue]:
    """Yields each queue with the work that is due in it. A paused schedule's work is left out."""
    by_queue = grouped(schedules, lambda each: each.row.queue or "")
    by_key: dict[str | None, MappedSchedule] = {each.row.key: each for each in schedules}
    due: dict[str, list[DueWork]] = {queue: [] for queue in by_queue}
    for row in read.waiting:
        own = by_key.get(row.schedule)
        if row.due <= read.now and not (own and own.row.paused):
            job, key = (own.schedule.name, own.schedule.key) if own else (None, None)
            work = DueWork(id=key or row.queue or "work", job=job, schedule=key, since=row.due, count=row.count)
            due.setdefault((own.row if own else row).queue or "", []).append(work)
    for queue in due:
        runs = (run for each in by_queue.get(queue, ()) for run in each.runs)
        yield Queue(
            key=read.prefix + queue,
            name="/".join(filter(None, (name, queue))) or None,
            due=due[queue],
            last_moved=latest(*(latest(run.started, run.ended) for run in runs)),
        )
