"""Turns what was read of a Celery application into the facts that the core judges."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import earliest, is_later, latest
from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.model.facts import (
    ALWAYS,
    NO_LAG,
    ActiveRun,
    DueWork,
    Expected,
    Facts,
    Gap,
    Queue,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
)
from unjam.schedulers.celery.beat import beats_of, dispatcher_of
from unjam.schedulers.celery.copies import Copies
from unjam.schedulers.celery.result_owners import ResultOwners
from unjam.schedulers.celery.snapshot import LONGEST_WATCH, BeatEntry, Broker, BrokerQueue, Message, Snapshot

OTHER_TIMES = "Its task also runs at other times, so unjam cannot tell which runs are its own. Have the job check in."
UNTIL_ACKNOWLEDGED = timedelta(seconds=2)  # Every message passes through `unacked` on its way to its task.
RESULT_EXPIRES = timedelta(days=1)  # By default.


class Application:
    """Ties messages and results to schedules."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.now, self.broker = snapshot, snapshot.now, snapshot.broker or Broker()
        self.copies = Copies(snapshot.entries)
        self.entries = {entry.key: entry for entry in self.copies.originals}
        self.beats = {beat.key: beat for beat in beats_of(snapshot)}
        self.locked = {lock.entry for lock in snapshot.locks}  # Beat drops their ticks, so those cannot be counted.
        self.owners = ResultOwners(self.copies.originals, snapshot.results)
        self.messages = grouped(self.broker.messages, lambda message: self.job_of(message)[0])  # By entry.
        self._listed_tasks = {message.task for message in self.broker.messages if message.tag is None}
        self._held_of_task = Counter(message.task for message in self.broker.messages if message.tag)
        self._has_failed_read = any(gap.is_error for gap in snapshot.gaps)

    def job_of(self, message: Message) -> tuple[str | None, str]:
        """The key of a message's entry, if it has one, and the name of its job."""
        entry = self.owners.entry_of(message)
        return (entry.key, entry.name) if entry else (None, message.job)

    def last_success(self, entry: BeatEntry) -> datetime | None:
        return next((result.at for result in self.owners.by_entry.get(entry.key, ())[-1:] if not result.error), None)

    def awaits_result(self, entry: BeatEntry) -> bool:
        """Whether beat has sent a tick since its last success, and that has neither failed nor been seen to wait."""
        success = self.last_success(entry)
        is_sent = entry.is_on and success and is_later(entry.last_sent, success)
        return bool(is_sent) and not (self.owners.failures_of(entry) or entry.key in self.waiting)

    def may_wait(self, entry: BeatEntry) -> bool:
        """Whether it is in beat's file, and may have a tick that was sent and that no worker has received yet."""
        return entry.is_in_file and (entry.task in self._listed_tasks or not self.broker.is_whole)

    @cached_property
    def workers_without_results(self) -> list[str]:
        """The workers that have stored no result, where others have. They may be another project's."""
        storing = {result.worker for result in self.snapshot.results} - {None}
        is_shared = storing and len(self.broker.workers or ()) > 1
        return [name for name in self.broker.worker_names if name not in storing] if is_shared else []

    def is_abandoned(self, message: Message) -> bool:
        """Whether its worker has gone. An idle one may hold messages back for a rate limit, but hardly a lone tick."""
        broker, owners = self.broker, self.owners
        is_lone_tick = self._held_of_task[message.task] == len(owners.by_task.get(message.task or "", ())) == 1
        is_likely = is_lone_tick and broker.is_idle and broker.has_lost_a_worker and bool(owners.entry_of(message))
        return broker.sees_every_worker and (is_likely or all(w.is_newer_than(message) for w in broker.workers or ()))

    def held_in_doubt(self) -> Iterator[Message]:
        """The old messages that wait for a rate limit or have lost their worker, where nothing tells which."""
        broker = self.broker
        for message in broker.messages if broker.is_idle else ():
            is_old = self.now - message.ready_since > LONGEST_WATCH
            has_changed = broker.has_lost_a_worker or any(w.is_newer_than(message) for w in broker.workers or ())
            if message.tag and is_old and has_changed and not self.is_abandoned(message):
                yield message

    @cached_property
    def queues(self) -> dict[str, Queue]:
        by_queue = grouped(self.broker.messages, lambda message: message.queue)
        queues = {key: BrokerQueue(key=key) for key in by_queue} | {queue.key: queue for queue in self.broker.queues}
        return {key: self._queue(queues[key], [m for m in by_queue.get(key, ()) if not m.tag]) for key in queues}

    @cached_property
    def waiting(self) -> dict[str | None, tuple[Queue, DueWork]]:
        """By entry, the ticks that wait in a list that does not move."""
        still = {key for key, messages in self.messages.items() if any(not (m.tag or m.is_moving) for m in messages)}
        return {w.schedule: (queue, w) for queue in self.queues.values() for w in queue.due if w.schedule in still}

    @cached_property
    def _full_since(self) -> datetime | None:
        """Since when the workers that ask for no work have been full. Their queues cannot be known."""
        broker = self.broker
        if broker.sees_every_worker:
            return broker.full_since
        taken = latest(*(message.since for message in broker.messages if message.tag))
        return taken or (self.now if broker.hides_a_worker or broker.is_any_task_running else None)

    def _queue(self, queue: BrokerQueue, waiting: Sequence[Message]) -> Queue:
        is_still = bool(waiting) and not queue.has_moved
        due = grouped((message for message in waiting if not is_later(message.eta, self.now)), self.job_of)
        return Queue(
            key=queue.key,
            name=queue.name,
            due=[self._due_work(*job, messages) for job, messages in due.items()],
            unread=max(queue.length - len(waiting), 0),
            has_no_worker=is_still and self.broker.sees_every_worker and not self._full_since,
            last_moved=self.now if queue.has_moved else None,
            full_since=self._full_since if is_still else None,
        )

    def _due_work(self, key: str | None, job: str, messages: Sequence[Message]) -> DueWork:
        seen = min(message.ready_since for message in messages)
        sent = self._first_sent(self.entries[key], messages) if key and key not in self.locked else None
        since, is_dated = min(seen, sent or seen), bool(sent or self.snapshot.is_watching)
        return DueWork(id=messages[0].id, job=job, schedule=key, since=since, count=len(messages), is_dated=is_dated)

    def _first_sent(self, entry: BeatEntry, messages: Sequence[Message]) -> datetime | None:
        """The latest time at which the oldest of these can have been sent: n ticks span n - 1 periods."""
        ticks = sum(message.is_tick and message.name in (None, entry.name) for message in messages)
        if not ticks or entry.cadence is None:
            return None
        is_recorded = not entry.is_in_file and (entry.prefix is not None or is_later(entry.due, self.now))
        newest = entry.last_sent if is_recorded and entry.last_sent else self.now
        if entry.cadence.pattern and ticks > 1:  # The newest was sent after its time, which is the first step back.
            return entry.cadence.tick_before(newest + timedelta.resolution, ticks)
        return entry.cadence.tick_before(newest, ticks - 1)

    def active_runs(self) -> list[ActiveRun]:
        """The messages that workers hold, and the other runs that were heard to start."""
        held = [run for m in self.broker.messages if m.tag and not is_later(m.eta, self.now) and (run := self._run(m))]
        ids = {run.id for run in held}
        return held + [run for run in self.snapshot.running if run.schedule in self.entries and run.id not in ids]

    def _run(self, message: Message) -> ActiveRun | None:
        """A held message as a run. With its worker alive, it is none if the queue is full or has no worker."""
        queue, (key, job), is_lost = self.queues[message.queue], self.job_of(message), self.is_abandoned(message)
        is_passing = self.now - message.ready_since < UNTIL_ACKNOWLEDGED
        if not is_lost and (is_passing or queue.full_since or queue.has_no_worker):
            return None
        return ActiveRun(
            id=message.id,
            job=job,
            schedule=key,
            queue=queue.key,
            started=message.ready_since,
            is_start_exact=False,
            owner="dead" if is_lost else "unknown",
        )

    def schedule(self, entry: BeatEntry) -> Schedule:
        queue, work = self.waiting.get(entry.key, (None, None))
        due = None if self.may_wait(entry) and not work else entry.due
        retention = Retention(starts_since=entry.heard_since or self.now) if entry.is_in_file else self._retention
        is_new = entry.last_sent is None and is_later(entry.due, self.now)
        is_idle = self.broker.is_idle and not self.snapshot.was_busy
        return Schedule(
            key=entry.key,
            name=entry.name,
            queue=queue.key if queue else entry.queue,
            cadence=entry.cadence,
            next_due=None if entry.flaw else earliest(due, work.since if work else None),
            upcoming=None if work or entry.flaw else self._upcoming(entry),
            runs_left=1 if entry.is_one_off else None,
            ends=entry.ends,
            stop=self._stop(entry),
            history=RunHistory(runs=tuple(self._history(entry)), retention=retention, read_at=self.snapshot.results_at),
            extra_runs=self.copies.waiting[entry.key],
            # Only beat's own record is late. A message that waits is not.
            lag=NO_LAG if work and not is_later(work.since, entry.due or self.now) else entry.lag,
            is_read=entry.is_read and not self._has_failed_read,
            is_new=is_new and not (entry.is_in_file or entry.waits_from_boot),
            is_declared=entry.is_declared,
            doubt=OTHER_TIMES if entry.is_in_doubt else "",
            is_permanent=entry.prefix is None and entry.cadence is not None,
            may_be_running=not (is_idle or work),  # A running task is in no key.
            can_run_now=not entry.is_in_file and entry.flaw not in ("arguments", "unsendable", "fatal"),
        )

    def _history(self, entry: BeatEntry) -> Iterator[Run]:
        """Its last success and what came after it. Results have no due time, and no tick counts before an edit."""
        success, cadence = self.last_success(entry), entry.cadence
        if success:
            yield Run(outcome="succeeded", ended=success)
        for failure in self.owners.failures_of(entry):
            yield Run(outcome="failed", due=failure.at, ended=failure.at, error=failure.error)
        if entry.result_due and entry.result_due <= self.now:
            yield Run(outcome="running", due=entry.result_due)
        # Without results, only a message that has left its list counts as a start.
        is_listed = any(message.tag is None for message in self.messages.get(entry.key, ()))
        if entry.last_sent and entry.key not in self.waiting and (success or not is_listed):
            tick = cadence.next_after(max(success, entry.changed or success)) if cadence and success else None
            due = earliest(entry.last_sent, entry.unanswered_since, tick)
            yield Run(outcome="sent", due=due, started=entry.last_sent)

    def _stop(self, entry: BeatEntry) -> Stop | None:
        if entry.flaw:
            kind = "schedule-disabled" if entry.flaw == "arguments" else "scheduler-not-armed"
            return Stop(state="broken", kind=kind, since=entry.due)
        if not entry.is_on:
            return Stop(state="paused" if entry.is_paused else "ended")
        routes = self.broker.routes
        is_unbound = entry.route and routes and not {entry.route[1], "*"} & set(routes.get(entry.route[0], ()))
        return Stop(state="broken", kind="no-worker") if is_unbound else None

    def _upcoming(self, entry: BeatEntry) -> datetime | None:
        """Its next tick, where `due` has passed. Beat records ticks late, so that one has probably been sent."""
        cadence, due = entry.cadence, entry.due or (entry.last_sent if entry.is_in_file else None)
        if cadence is None or not entry.is_on or entry.is_one_off or is_later(entry.due, self.now):
            return None
        if cadence.every:
            return due and due + ((self.now - due) // cadence.every + 1) * cadence.every
        return cadence.next_after(self.now)

    @cached_property
    def _retention(self) -> Retention:
        """What the results show. They expire oldest first, and a task with `ignore_result` leaves no successes."""
        oldest = earliest(*(result.at for result in self.snapshot.results))
        failures_since = earliest(oldest, self.snapshot.results_at and self.snapshot.results_at - RESULT_EXPIRES)
        return Retention(starts_since=ALWAYS, successes_since=oldest, failures_since=failures_since, is_optional=True)


def gaps_of(application: Application) -> Iterator[Gap]:
    entries = application.entries.values()
    yield from application.snapshot.gaps
    if application.snapshot.has_schedules and not application.beats:
        yield Gap("Celery's schedules: none is stored here.", hides_schedules=True)
    if unread := [entry.name for entry in entries if not entry.is_read]:
        yield Gap(f"{listed(unread, 5)}: a time in the row, such as infinity, is not a date.")
    running = (entry for entry in entries if entry.is_on and entry.is_read and not entry.flaw)
    if untimed := [entry.name for entry in running if not (entry.due or (entry.is_in_file and entry.cadence))]:
        yield Gap(f"The due times of {listed(untimed, 5)}: unjam cannot calculate solar and rrule schedules.")
    if held := sorted({message.job for message in application.held_in_doubt()}):
        sentence = (
            f"Messages of {listed(held, 5)} were taken and do not run: they wait for a rate limit, or their worker "
            "is gone. `celery inspect reserved` lists those that a worker holds."
        )
        yield Gap(sentence, hides_kinds=("abandoned-active",))


def step_without_schedules(snapshot: Snapshot) -> str:
    """What to do where no schedule is seen. Workers can be asked only if they have mailboxes."""
    if snapshot.may_ask:
        return "`unjam serve` asks the workers for beat's schedule, and no worker has reported one."
    step = "set ask_workers = true for this source in unjam.toml, or add --ask-workers, and run `unjam serve`"
    if snapshot.broker and snapshot.broker.workers and not snapshot.broker.worker_names:
        step = "give each task its `cron` or `every` in unjam.toml, start the workers with -E, and run `unjam serve`"
    store = "If beat uses django-celery-beat or RedBeat, give that store too."
    if snapshot.beats:
        store = "django-celery-beat's tables are empty: check that beat runs with --scheduler django."
    return f"{store} If it uses its default file, {step}."


def facts_of(snapshot: Snapshot) -> Facts[Snapshot]:
    application = Application(snapshot)
    entries, beats = application.entries.values(), application.beats.values()
    by_beat = grouped((entry for entry in entries if not application.may_wait(entry)), lambda entry: entry.prefix)
    schedules = list(map(application.schedule, entries))
    queues = {s.queue: Queue(key=s.queue, name=s.queue or None) for s in schedules if s.queue is not None}
    lost = [(beat.prefix or "", name) for beat in beats for name in beat.lost]
    return Facts(
        now=snapshot.now,
        checked=snapshot.checked,
        schedules=schedules,
        dispatchers=[dispatcher_of(beat, by_beat.get(beat.prefix, []), snapshot.now) for beat in beats],
        runs=application.active_runs(),
        queues=list((queues | application.queues).values()),
        failures=list(application.owners.failure_groups({lock.value for lock in snapshot.locks})),
        expected=[Expected(schedule=Schedule(key=p + name, name=name), known_from=f"{p}:statics") for p, name in lost],
        not_checked=list(gaps_of(application)),
        if_empty=step_without_schedules(snapshot),
        extra=snapshot,
    )
