"""Turns what was read of a Celery application into the facts that the core judges."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import earliest, is_later, latest
from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.cron import Cadence
from unjam.model.facts import (
    ALWAYS,
    NO_LAG,
    ActiveRun,
    DueWork,
    Expected,
    Facts,
    FailureGroup,
    Gap,
    Queue,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
)
from unjam.model.report import MAX_IDS
from unjam.schedulers.celery.beat import dispatcher_of
from unjam.schedulers.celery.copies import Copies
from unjam.schedulers.celery.result_owners import ResultOwners
from unjam.schedulers.celery.snapshot import (
    LONGEST_WATCH,
    Broker,
    Entry,
    Line,
    Message,
    Result,
    Snapshot,
    original_name,
)

ROUTED = ""  # The queue of a schedule whose routes are not stored.
NO_ROWS = "django-celery-beat's tables are empty: see that beat runs with --scheduler django."
NO_SCHEDULES = (
    "If beat uses django-celery-beat or RedBeat, give that store too. Its default scheduler keeps a local file: {}."
)
ASK = "set ask_workers = true for this source in unjam.toml, or add --ask-workers, and run `unjam serve`"
DECLARE = "give each of its tasks `cron` or `every` in unjam.toml, start the workers with -E, and run `unjam serve`"
NOT_TOLD = "`unjam serve` asks the workers for beat's schedule, and none has told it one."
UNSTORED = Gap("Celery's schedules: none is stored here.", hides_schedules=True)
OTHER_TIMES = (
    "Its task has also run at other times, so no run is known to be its own. If that is usual, have it check in."
)
SOME_TASK = "a task"
LONGEST_READ = timedelta(seconds=20)
UNTIL_ACKNOWLEDGED = timedelta(seconds=2)  # Every message passes through `unacked` on its way to its task.
RESULT_EXPIRES = timedelta(days=1)  # By default.
LONGEST_WAIT_MINUTES = 366 * 24 * 60


class Application:
    """Ties messages and results to schedules."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.now = snapshot, snapshot.now
        self.broker = snapshot.broker or Broker()
        self.copies = Copies(snapshot.entries)
        self.entries = {entry.key: entry for entry in self.copies.originals}
        self.beats = {beat.prefix: beat for beat in snapshot.beats}
        self.locked = {lock.entry for lock in snapshot.locks}  # Beat drops their ticks, so those cannot be counted.
        self.owners = ResultOwners(list(self.entries.values()), snapshot.results)

    def entry_of(self, message: Message) -> Entry | None:
        if message.name:
            return self.owners.by_name.get(original_name(message.name))
        alike = self.owners.by_call.get(message.call or "?") or [
            e for e in self.owners.by_task.get(message.task or "", ()) if e.is_in_file
        ]
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def messages(self) -> dict[str | None, list[Message]]:
        """By entry."""
        return grouped(self.broker.messages, lambda message: key_of(self.entry_of(message)))

    def last_success(self, entry: Entry) -> datetime | None:
        return next((result.at for result in self.owners.by_entry.get(entry.key, ())[-1:] if not result.error), None)

    def failures(self, entry: Entry) -> list[Result]:
        """Since its last success, newest first."""
        return [result for result in self.owners.by_entry.get(entry.key, ()) if result.error]

    def awaits_result(self, entry: Entry) -> bool:
        """Whether beat has sent a tick since its last success, and that has neither failed nor been seen to wait."""
        success = self.last_success(entry)
        is_sent = entry.is_on and success and is_later(entry.last_sent, success)
        return bool(is_sent) and not (self.failures(entry) or entry.key in self.waiting)

    def first_sent(self, entry: Entry, messages: Sequence[Message]) -> datetime | None:
        """The latest at which the oldest of these can have been sent: n ticks span n - 1 periods."""
        ticks = sum(message.is_tick and message.name in (None, entry.name) for message in messages)
        if not ticks or entry.cadence is None:
            return None
        is_recorded = not entry.is_in_file and (entry.prefix is not None or is_later(entry.due, self.now))
        return earlier_tick(entry.cadence, entry.last_sent if is_recorded and entry.last_sent else self.now, ticks - 1)

    def work_in(self, messages: Sequence[Message]) -> Iterator[DueWork]:
        """The due work among the messages that wait in a queue."""
        due = (message for message in messages if not is_later(message.eta, self.now))
        for (entry, job), same in grouped(due, lambda m: (e := self.entry_of(m), e.name if e else job_of(m))).items():
            seen = min(message.ready_since for message in same)
            sent = self.first_sent(entry, same) if entry and entry.key not in self.locked else None
            since, is_dated = earliest(seen, sent) or seen, bool(sent or self.snapshot.is_watching)
            yield DueWork(
                id=same[0].id, job=job, schedule=key_of(entry), since=since, count=len(same), is_dated=is_dated
            )

    def is_abandoned(self, message: Message) -> bool:
        """Whether its worker has gone. An idle one may hold a message back for a rate limit, but hardly a lone tick."""
        broker = self.broker
        if not broker.sees_every_worker:
            return False
        is_lone_tick = self.held_of_task[message.task] == len(self.owners.by_task.get(message.task or "", ())) == 1
        is_likely = broker.is_idle and broker.has_lost_a_worker and is_lone_tick and bool(self.entry_of(message))
        return is_likely or all(worker.is_newer_than(message) for worker in broker.workers or ())

    def in_doubt(self) -> Iterator[Message]:
        """The old messages that wait for a rate limit or have lost their worker, where nothing tells which."""
        broker = self.broker
        for message in broker.messages if broker.is_idle else ():
            is_old = self.now - message.ready_since > LONGEST_WATCH
            has_changed = broker.has_lost_a_worker or any(w.is_newer_than(message) for w in broker.workers or ())
            if message.tag and is_old and has_changed and not self.is_abandoned(message):
                yield message

    @cached_property
    def held_of_task(self) -> Counter[str | None]:
        return Counter(message.task for message in self.broker.messages if message.tag)

    @cached_property
    def full_since(self) -> datetime | None:
        """Since when the workers that ask for no work have been full. Their queues cannot be known."""
        broker = self.broker
        if broker.sees_every_worker:
            return latest(*(worker.full_since for worker in broker.workers or ()))
        taken = latest(*(message.since for message in broker.messages if message.tag))
        return taken or (self.now if broker.hides_a_worker or any((broker.heartbeats or {}).values()) else None)

    @cached_property
    def queues(self) -> dict[str, tuple[Queue, list[ActiveRun]]]:
        by_line = grouped(self.broker.messages, lambda message: message.queue)
        lines = {key: Line(key=key) for key in by_line} | {line.key: line for line in self.broker.lines}
        return {key: self._queue(line, by_line.get(key, [])) for key, line in lines.items()}

    def _queue(self, line: Line, messages: Sequence[Message]) -> tuple[Queue, list[ActiveRun]]:
        waiting = [message for message in messages if message.tag is None]
        is_still = bool(waiting) and not line.has_moved
        runs = []
        for message in (m for m in messages if m.tag and not is_later(m.eta, self.now)):
            entry, is_lost = self.entry_of(message), self.is_abandoned(message)
            is_passing = self.now - message.ready_since < UNTIL_ACKNOWLEDGED
            if is_lost or not (is_passing or (is_still and self.full_since)):
                run = ActiveRun(
                    id=message.id,
                    job=entry.name if entry else job_of(message),
                    schedule=key_of(entry),
                    queue=line.key,
                    started=message.ready_since,
                    is_start_exact=False,
                    owner="dead" if is_lost else "unknown",
                )
                runs.append(run)
        has_no_worker = is_still and self.broker.sees_every_worker and not self.full_since
        queue = Queue(
            key=line.key,
            name=line.key.removeprefix(line.prefix),
            due=list(self.work_in(waiting)),
            unread=max(line.length - len(waiting), 0),
            has_no_worker=has_no_worker,
            last_moved=self.now if line.has_moved else None,
            full_since=self.full_since if is_still else None,
        )
        # What a worker has taken says nothing for a list that no worker asks for.
        return queue, [run for run in runs if run.owner == "dead" or not has_no_worker]

    @cached_property
    def waiting(self) -> dict[str | None, tuple[Queue, DueWork]]:
        """By entry, the ticks that wait in a list that stands still."""
        still = {key for key, messages in self.messages.items() if any(not (m.tag or m.is_moving) for m in messages)}
        return {w.schedule: (queue, w) for queue, _ in self.queues.values() for w in queue.due if w.schedule in still}

    def runs_of(self, entry: Entry) -> Iterator[Run]:
        """Results have no due time. Before an edit or a boot, no tick is counted."""
        success, cadence = self.last_success(entry), entry.cadence
        if success:
            yield Run(outcome="succeeded", ended=success)
        yield from (
            Run(outcome="failed", due=each.at, ended=each.at, error=each.error) for each in self.failures(entry)
        )
        if entry.result_due and entry.result_due <= self.now:
            yield Run(outcome="running", due=entry.result_due)
        # Without results, only a message that has left its list counts as a start.
        is_listed = any(message.tag is None for message in self.messages.get(entry.key, ()))
        if entry.last_sent and entry.key not in self.waiting and (success or not is_listed):
            start = latest(success, entry.changed) if success else None
            due = earliest(
                entry.last_sent, entry.unanswered_since, cadence.next_after(start) if cadence and start else None
            )
            read_at = self.snapshot.results_at or self.now
            may_be_unread = self.now - read_at > LONGEST_READ and is_later(due, read_at - LONGEST_READ)
            yield Run(outcome="sent", due=None if may_be_unread else due, started=entry.last_sent)

    @cached_property
    def has_failed_read(self) -> bool:
        return any(gap.is_error for gap in self.snapshot.gaps)

    def stop_of(self, entry: Entry) -> Stop | None:
        if entry.flaw:
            kind = "schedule-disabled" if entry.flaw == "arguments" else "scheduler-not-armed"
            return Stop(state="broken", kind=kind, since=entry.due)
        if not entry.is_on:
            return Stop(state="paused" if entry.is_paused else "ended")
        routes = self.broker.routes
        is_unbound = entry.route and routes and not {entry.route[1], "*"} & set(routes.get(entry.route[0], ()))
        return Stop(state="broken", kind="no-worker") if is_unbound else None

    def schedule(self, entry: Entry) -> Schedule:
        queue, work = self.waiting.get(entry.key, (None, None))
        due = None if entry.is_in_file and self.may_wait(entry) and not work else entry.due
        retention = Retention(starts_since=entry.heard_since or self.now) if entry.is_in_file else self.retention
        return Schedule(
            key=entry.key,
            name=entry.name,
            queue=queue.key if queue else entry.queue or ROUTED,
            cadence=entry.cadence,
            next_due=None if entry.flaw else earliest(due, work.since if work else None),
            upcoming=None if work or entry.flaw else self.upcoming(entry),
            runs_left=1 if entry.is_one_off else None,
            ends=entry.ends,
            stop=self.stop_of(entry),
            history=RunHistory(runs=tuple(self.runs_of(entry)), retention=retention),
            extra_runs=self.copies.waiting[entry.key],
            # Only beat's own record is late. A message that waits is not.
            lag=NO_LAG if work and not is_later(work.since, entry.due or self.now) else entry.lag,
            is_read=entry.is_read and not self.has_failed_read,
            is_new=entry.last_sent is None and is_later(entry.due, self.now) and not entry.is_in_file,
            is_declared=entry.is_declared,
            doubt=OTHER_TIMES if entry.is_in_doubt else "",
            is_permanent=entry.prefix is None and entry.cadence is not None,
            may_be_running=not (self.broker.is_idle or work),  # A running task is in no key.
            can_run_now=not entry.is_in_file and entry.flaw not in ("arguments", "unsendable", "fatal"),
        )

    def may_wait(self, entry: Entry) -> bool:
        """Whether a tick of one in the file may have been sent, and no worker has received it yet."""
        return entry.task in self.listed_tasks or not self.broker.is_whole

    @cached_property
    def listed_tasks(self) -> set[str | None]:
        return {message.task for message in self.broker.messages if message.tag is None}

    def upcoming(self, entry: Entry) -> datetime | None:
        """Beat records a tick late, so one that was due a moment ago has probably been sent."""
        cadence, due = entry.cadence, entry.due or (entry.last_sent if entry.is_in_file else None)
        if cadence is None or not entry.is_on or entry.is_one_off or is_later(entry.due, self.now):
            return None
        if cadence.every:
            return due and due + ((self.now - due) // cadence.every + 1) * cadence.every
        return cadence.next_after(self.now)

    def runs_heard(self) -> Iterator[ActiveRun]:
        """But for those that the broker shows too."""
        shown = {run.id for _, runs in self.queues.values() for run in runs}
        for run in self.snapshot.running:
            if (entry := self.entries.get(run.entry)) and run.id not in shown:
                queue = entry.queue or ROUTED
                yield ActiveRun(
                    id=run.id, job=entry.name, schedule=entry.key, queue=queue, started=run.started, owner="alive"
                )

    @cached_property
    def retention(self) -> Retention:
        """Results expire oldest first, and a task with `ignore_result` leaves no successes."""
        oldest = earliest(*(result.at for result in self.snapshot.results))
        kept = self.snapshot.results_at and self.snapshot.results_at - RESULT_EXPIRES
        return Retention(
            starts_since=ALWAYS, successes_since=oldest, failures_since=earliest(oldest, kept), is_optional=True
        )

    def failure_group(self, entry: Entry) -> Iterator[FailureGroup]:
        if entry.is_on and (failed := self.failures(entry)):
            yield FailureGroup(
                key=entry.key,
                kind="task-not-registered" if failed[0].is_unregistered else "exhausted-retries",
                job=entry.name,
                schedule=entry.key,
                queue=entry.queue or ROUTED,
                count=len(failed),
                ids=tuple(result.id for result in failed[:MAX_IDS]),
                since=failed[-1].at,
                last=failed[0].at,
                reason=failed[0].error,
            )


def key_of(entry: Entry | None) -> str | None:
    return entry.key if entry else None


def job_of(message: Message) -> str:
    return original_name(message.name) if message.name else message.task or SOME_TASK


def earlier_tick(cadence: Cadence, tick: datetime, steps: int) -> datetime:
    """The tick that came so many before, to the minute and never too early."""
    if cadence.every or not steps:
        return tick - min(steps * (cadence.every or timedelta(0)), timedelta(minutes=LONGEST_WAIT_MINUTES))

    def reaches(minutes: int) -> bool:  # The count includes its starting point.
        return (cadence.count_due(tick - timedelta(minutes=minutes), tick) or 0) > steps + 1

    return tick - timedelta(minutes=max(bisect_left(range(LONGEST_WAIT_MINUTES), True, key=reaches) - 1, 0))


def step_without_schedules(snapshot: Snapshot) -> str:
    """Workers can be asked only if they have mailboxes."""
    if snapshot.may_ask:
        return NOT_TOLD
    step = ASK if snapshot.broker is None or snapshot.broker.worker_names or not snapshot.broker.workers else DECLARE
    return f"{NO_ROWS} If it uses its default file instead, {step}." if snapshot.beats else NO_SCHEDULES.format(step)


def facts_of(snapshot: Snapshot) -> Facts[Snapshot]:
    application = Application(snapshot)
    entries, gaps = list(application.entries.values()), snapshot.gaps
    by_beat = grouped((e for e in entries if not (e.is_in_file and application.may_wait(e))), lambda e: e.prefix)
    gaps = gaps if snapshot.beats or not snapshot.has_schedules else [*gaps, UNSTORED]
    schedules = list(map(application.schedule, entries))
    queues = {s.queue or ROUTED: Queue(key=s.queue or ROUTED, name=s.queue or None) for s in schedules}
    queues |= {key: queue for key, (queue, _) in application.queues.items()}
    if unread := [entry.name for entry in entries if not entry.is_read]:
        gaps = [*gaps, Gap(f"{listed(unread, 5)}: a time in the row, such as infinity, is not a date.")]
    if untimed := [
        e.name for e in entries if e.is_on and e.is_read and not (e.flaw or e.due or (e.is_in_file and e.cadence))
    ]:
        gaps = [*gaps, Gap(f"The due times of {listed(untimed, 5)}: solar and rrule schedules are not worked out.")]
    if held := sorted(set(map(job_of, application.in_doubt()))):
        sentence = (
            f"Messages of {listed(held, 5)} were taken and do not run: they wait for a rate limit, or their worker "
            "is gone. `celery inspect reserved` lists those that a worker holds."
        )
        gaps = [*gaps, Gap(sentence, hides_kinds=("abandoned-active",))]
    lost = [(beat.prefix or "", name) for beat in snapshot.beats for name in beat.lost]
    return Facts(
        now=snapshot.now,
        checked=snapshot.checked,
        schedules=schedules,
        dispatchers=[dispatcher_of(beat, by_beat.get(beat.prefix, []), snapshot.now) for beat in snapshot.beats],
        runs=[*(run for _, runs in application.queues.values() for run in runs), *application.runs_heard()],
        queues=list(queues.values()),
        failures=[
            *(group for entry in entries for group in application.failure_group(entry)),
            *application.owners.unnamed_failures({lock.value for lock in snapshot.locks}),
        ],
        expected=[Expected(schedule=Schedule(key=p + name, name=name), known_from=f"{p}:statics") for p, name in lost],
        not_checked=gaps,
        if_empty=step_without_schedules(snapshot),
        extra=snapshot,
    )
