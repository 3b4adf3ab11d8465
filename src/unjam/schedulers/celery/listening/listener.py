"""Turns what Celery publishes into runs. Nothing is replayed, so the record starts again with each connection."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from threading import Event
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import EPOCH, from_ms, is_later
from unjam.base.stacks import stack_of
from unjam.base.stored import decoded, encoded
from unjam.model.facts import ActiveRun, Facts, Outcome, Run
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import Hearing
from unjam.schedulers.celery import ASK_WORKERS
from unjam.schedulers.celery.heard import Notes, with_asked
from unjam.schedulers.celery.keys import as_object, body_of, json_object
from unjam.schedulers.celery.listening.calls import Ticks
from unjam.schedulers.celery.listening.mailboxes import Survey
from unjam.schedulers.celery.listening.workers import SILENCE, NamedResult, Worker, Workers
from unjam.schedulers.celery.result_keys import RESULT_KEY
from unjam.schedulers.celery.results import error_in, error_in_event, printed_call, unregistered_task_in
from unjam.schedulers.celery.snapshot import EXPIRED, ROUTED, Broker, Snapshot, digest
from unjam.schedulers.interface import Listener
from unjam.settings.source import Source
from unjam.stores.redis.store import RedisStore
from unjam.stores.redis.subscription import Message, Subscription
from unjam.stores.redis.url import parse_redis_url

MAX_CALLS, MAX_NOTED = 50_000, 1000


@dataclass(slots=True)
class Call:
    """A message that a worker has received."""

    task: str
    entry: str | None  # The key of the entry that it is a run of.
    worker: Worker | None = None  # While it runs.
    started: datetime | None = None
    is_over: bool = False


class EventListener(Listener[Snapshot]):
    def __init__(self, source: Source, store: RedisStore, notes: str) -> None:
        saved = decoded(notes or "{}", Notes)
        self.source, self.store, self.ticks = source, store, Ticks(source, saved.calls)
        self.survey = Survey(store.url, saved.asked) if source.option(ASK_WORKERS) else None
        self.workers = Workers(EPOCH)
        self._calls = {id: Call(task, entry) for id, (task, entry) in saved.unfinished.items()}
        self._unfinished = dict(self._calls)  # Those of schedules.
        self._snapshot, self._generation = Snapshot(now=EPOCH), store.generation
        self._subscription: Subscription | None = None
        self._until: datetime | None = None

    def follow(self, facts: Facts[Snapshot], heard: HeardRuns) -> None:
        if self._generation != self.store.generation:  # Its server may no longer be the master.
            self._generation = self.store.generation
            self.close()
        self._snapshot = facts.extra
        self._follow_entries()
        if self._snapshot.broker:
            self.workers.follow(self._snapshot.broker, self._snapshot.now, self._now())
            self._note_misses(self._snapshot.broker)

    def listen(self, heard: HeardRuns, hurry: Event) -> None:
        if (broker := self._snapshot.broker) is None:
            self.close()
            hurry.wait(1)
            return
        if self._subscription is None:
            database = parse_redis_url(self.store.url).db
            self._subscription = Subscription(self.store.url, [b"*/%d.celeryev/*" % database, b"*%b*" % RESULT_KEY])
            self.workers = Workers(self._now())
            self.workers.follow(broker, self._snapshot.now, self._now())
        for message in self._subscription.awaited(hurry):
            self._add(message, heard)
        if self.survey:
            self._ask(self.survey, broker)
        now = self._now()
        for message in self._subscription.messages():
            self._add(message, heard)
        # A replica would not say if it had lost its master for a while.
        self._until = None if self._subscription.connection.is_replica else self.workers.heard_until(now)

    def hearing(self) -> Hearing:
        workers, now, since = self.workers, self._now(), {}
        without_events = sorted(name for name, worker in workers.by_name.items() if worker.sends_no_events)
        hears_all = not without_events and any(worker.last_event for worker in workers.by_name.values())
        for key, calls in self.ticks.calls.items() if self._until else ():
            start = workers.since if hears_all else workers.results_since
            if (hears_all or (calls.has_results and without_events)) and not is_later(calls.doubt_until, now):
                since[key] = max(start, calls.known_since, calls.doubt_until or start)
        notes = Notes(
            asked=[replace(entry, call="") for entry in self.survey.entries] if self.survey else [],
            calls=self.ticks.calls,
            since=workers.since if self._until else None,
            unfinished={id: (call.task, call.entry or "") for id, call in self._unfinished.items()},
            running=list(self._running(now)),
            workers_without_events=tuple(without_events),
        )
        until = self._until or (now if self._subscription else None)
        problem = self.survey.problem if self.survey else ""
        return Hearing(since=since, until=until, problem=problem, notes=encoded(notes))

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = self._until = None

    def _now(self) -> datetime:
        return from_ms(self.store.server.now())

    def _running(self, now: datetime) -> Iterator[ActiveRun]:
        """The schedules' runs on workers that still send heartbeats."""
        alive = [worker for worker in self.workers.by_name.values() if worker.heartbeats and not worker.is_silent(now)]
        for id, call in self._unfinished.items():
            if (entry := self.ticks.entries.get(call.entry or "")) and call.started and call.worker in alive:
                job, queue = entry.name, entry.queue
                yield ActiveRun(id=id, job=job, schedule=entry.key, queue=queue, started=call.started, owner="alive")

    def _follow_entries(self) -> None:
        self.ticks.follow(with_asked(self._snapshot.entries, self.survey.entries if self.survey else ()), self._now())

    def _note_misses(self, broker: Broker) -> None:
        """Notes the ticks of beat's file that did not come, unless one waits or a worker without events may have it."""
        waiting, until = {message.task for message in broker.messages}, self._until
        is_unsure = any(worker.sends_no_events for worker in self.workers.by_name.values())
        for entry in (entry for entry in self.ticks.entries.values() if entry.is_in_file):
            calls = self.ticks.calls[entry.key]
            due = calls.due(entry.cadence, self.workers.since if until else None)
            if entry.task in waiting or (is_unsure and is_later(self.workers.since, calls.missed)):
                calls.missed = None
            elif due and until and until - due > self.source.grace_for(entry.name) + entry.restart_allowance:
                calls.missed = due

    def _ask(self, survey: Survey, broker: Broker) -> None:
        known, is_one_busy = survey.entries, any(each.is_silent(self._now()) for each in self.workers.by_name.values())
        answers, now = survey.stats(broker, is_one_busy=is_one_busy), self._now()
        for name, stats in answers.items():
            counts = {task: count for task, count in as_object(stats.get("total")).items() if isinstance(count, int)}
            for task in self.workers.counted(self.workers.seen(name, stats.get("pid"), now), counts, now):
                self.ticks.note_task(task, now)
        if survey.entries is not known:
            self._follow_entries()

    def _add(self, message: Message, heard: HeardRuns) -> None:
        if RESULT_KEY in message.pattern:
            self._keep_result(message.data)
            return
        body, now = body_of(json_object(message.data)), self._now()
        for event in body if isinstance(body, list) else [body]:
            match event:
                case {"type": str(kind), "hostname": str(name), "timestamp": float(stamp)} if kind != "task-sent":
                    is_new = name not in self.workers.by_name or kind == "worker-online"
                    worker, sent = self.workers.seen(name, event.get("pid"), now), from_ms(int(stamp * 1000))
                    if kind.startswith("worker-"):
                        worker.clock_lag = min(worker.clock_lag, now - sent)
                        self._add_heartbeat(name, event, now, heard, is_new=is_new)
                    elif isinstance(id := event.get("uuid"), str):
                        worker.note_event(now)
                        self._add_event(kind, id, event, worker, worker.on_brokers_clock(sent, now), heard)

    def _add_heartbeat(
        self, name: str, event: dict[str, Any], now: datetime, heard: HeardRuns, *, is_new: bool
    ) -> None:
        worker, started, active = self.workers.by_name[name], event.get("processed"), event.get("active")
        if not (isinstance(started, int) and isinstance(active, int)):
            return
        if is_offline := event["type"] == "worker-offline":
            self.workers.went_offline(name, started, active, now)
        else:
            for result in self.workers.heartbeat(worker, started, active, now):
                self._add_result(result, heard)
        if self.survey and (is_new or (worker.sends_no_events and worker.unheard_since)):
            self.survey.tell_again(name)
        if is_offline or not active:  # The ends of its runs will not be heard.
            for id, call in list(self._unfinished.items()):
                if call.worker is worker and (is_offline or is_later(now - SILENCE, call.started)):
                    self._end(Run(id=id, outcome="sent"), heard)

    def _add_event(
        self, kind: str, id: str, event: dict[str, Any], worker: Worker, at: datetime, heard: HeardRuns
    ) -> None:
        call = self._calls.get(id)
        if kind == "task-received" and call is None and isinstance(task := event.get("name"), str):
            is_first = not (event.get("parent_id") or event.get("retries"))
            arguments = partial(printed_call, task, event.get("args"), event.get("kwargs"))
            self._receive(id, task, self.ticks.entry_of(task, arguments, at) if is_first else None)
        elif kind == "task-started" and call:
            call.worker, call.started, call.is_over = worker, at, False
            if call.entry:
                self._unfinished[id] = call
                heard.add(call.entry, Run(id=id, outcome="running", started=at))
        elif kind == "task-succeeded":
            self._end(Run(id=id, outcome="succeeded", ended=at), heard)
        elif kind in ("task-failed", "task-retried"):
            error, stack = error_in_event(event), stack_of(str(event.get("traceback") or ""))
            outcome: Outcome = "failed" if kind == "task-failed" else "retrying"
            run = Run(id=id, outcome=outcome, ended=at, error=error, stack=stack)
            if call is None and (task := unregistered_task_in(error)):  # No schedule with that task can run.
                self.ticks.note_task(task, at)
                for entry in self.ticks.by_task.get(task, ()):
                    heard.add(entry.key, run)
                    self.ticks.calls[entry.key].has_failed = True
            self._end(run, heard)
        elif kind == "task-revoked" and (event.get("expired") or event.get("terminated")):
            error = EXPIRED if event.get("expired") else "TaskRevokedError: terminated"
            self._end(Run(id=id, outcome="failed", ended=at, error=error), heard)

    def _receive(self, id: str, task: str, entry: str | None) -> None:
        self._calls[id] = Call(task, entry)
        if entry:
            self._unfinished[id] = self._calls[id]
        for calls, most in ((self._calls, MAX_CALLS), (self._unfinished, MAX_NOTED)):
            for oldest in list(islice(calls, most // 10)) if len(calls) > most else ():
                del calls[oldest]

    def _end(self, run: Run, heard: HeardRuns) -> None:
        """Records the end of a run or of an attempt. An end that is reported twice counts once."""
        if (call := self._calls.get(run.id) or self._unfinished.get(run.id)) is None or call.is_over:
            return
        call.worker, call.is_over = None, run.outcome in ("succeeded", "failed")
        if call.entry:
            heard.add(call.entry, run)
            if run.outcome != "retrying":
                self._unfinished.pop(run.id, None)
            if call.is_over and call.entry in self.ticks.calls:
                self.ticks.calls[call.entry].has_failed = run.outcome == "failed"
        elif call.is_over and run.ended:
            heard.count(ROUTED, call.task, run.ended, run.error, run.stack)

    def _keep_result(self, stored: bytes) -> None:
        """Keeps a result of a worker without events, but not its value. Only `result_extended` names the worker."""
        result = json_object(stored) if b'"worker"' in stored else {}
        task, worker = result.get("name"), self.workers.by_name.get(str(result.get("worker")))
        if not (worker and worker.heartbeats and isinstance(task, str) and task in self.ticks.by_task):
            return
        if result.get("status") in ("SUCCESS", "FAILURE") and (worker.sends_no_events or not worker.last_event):
            run = Run(id=str(result.get("task_id")), outcome="succeeded", ended=self._now())
            if result["status"] == "FAILURE":
                stack = stack_of(str(result.get("traceback") or ""))
                run = replace(run, outcome="failed", error=error_in(result.get("result")), stack=stack)
            if all(kept.run.id != run.id for kept in (*worker.results, *worker.earlier_results)):
                worker.results.append(NamedResult(task, digest(task, result.get("args"), result.get("kwargs")), run))

    def _add_result(self, result: NamedResult, heard: HeardRuns) -> None:
        task, call, run = result
        if run.id not in self._calls and run.ended:
            self._receive(run.id, task, self.ticks.entry_of(task, lambda: call, run.ended, is_end=True))
        self._end(run, heard)
