"""Turns what Celery publishes into runs. Nothing is replayed, so each new connection begins anew."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from threading import Event
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import EPOCH, from_ms, is_later, latest
from unjam.base.stacks import stack_of
from unjam.base.stored import decoded, encoded
from unjam.model.facts import Facts, Run
from unjam.model.news import News
from unjam.model.record import Hearing
from unjam.schedulers.celery import ASK_WORKERS
from unjam.schedulers.celery.broker import body_of
from unjam.schedulers.celery.heard import Notes, with_asked
from unjam.schedulers.celery.keys import as_object, json_object
from unjam.schedulers.celery.listening.calls import Ticks
from unjam.schedulers.celery.listening.events import call_in, error_in_event
from unjam.schedulers.celery.listening.survey import Survey
from unjam.schedulers.celery.listening.workers import SILENCE, NamedResult, Worker, Workers
from unjam.schedulers.celery.result_keys import RESULT_KEY
from unjam.schedulers.celery.results import error_in
from unjam.schedulers.celery.snapshot import EXPIRED, UNREGISTERED, Running, Snapshot, digest
from unjam.schedulers.interface import Listener
from unjam.settings.source import Source
from unjam.stores.redis.store import RedisStore
from unjam.stores.redis.subscription import Message, Subscription
from unjam.stores.redis.url import parse_redis_url

MAX_CALLS, MAX_NOTED = 50_000, 1000
NO_ROUTE = ""  # Events name no queue.


@dataclass(slots=True)
class Call:
    """A message that a worker has received."""

    task: str
    entry: str | None  # The key of the one that it is a run of.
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

    def follow(self, facts: Facts[Snapshot], news: News) -> None:
        if self._generation != self.store.generation:  # Its server may no longer be the master.
            self._generation = self.store.generation
            self.close()
        self._snapshot = facts.extra
        self._follow_entries()
        if self._snapshot.broker:
            self.workers.follow(self._snapshot.broker, self._snapshot.now, self._now())
            self._note_misses()

    def listen(self, news: News, hurry: Event) -> None:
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
            self._add(message, news)
        if self.survey:
            self._ask(self.survey)
        now = self._now()
        for message in self._subscription.messages():
            self._add(message, news)
        # A replica would not say if it had lost its master for a while.
        self._until = None if self._subscription.connection.is_replica else self.workers.vouch(now)

    def hearing(self) -> Hearing:
        workers, now, since = self.workers, self._now(), {}
        deaf = sorted(name for name, worker in workers.by_name.items() if worker.is_deaf)
        hears_all = not deaf and any(worker.last_event for worker in workers.by_name.values())
        for key, calls in self.ticks.calls.items() if self._until else ():
            start = workers.since if hears_all else workers.results_since if calls.has_results and deaf else None
            if start and not is_later(calls.doubt_until, now):
                since[key] = latest(start, calls.known_since, calls.doubt_until) or start
        running = (
            Running(id=id, entry=call.entry, started=call.started)
            for id, call in self._unfinished.items()
            if call.entry and call.started and call.worker and call.worker.heartbeats
            if not call.worker.is_silent(now) and any(call.worker is each for each in workers.by_name.values())
        )
        notes = Notes(
            asked=[replace(entry, call="") for entry in self.survey.entries] if self.survey else [],
            calls=self.ticks.calls,
            since=workers.since if self._until else None,
            unfinished={id: (call.task, call.entry or "") for id, call in self._unfinished.items()},
            running=list(running),
            deaf=tuple(deaf),
        )
        until = self._until or (now if self._subscription else None)
        return Hearing(
            since=since, until=until, problem=self.survey.problem if self.survey else "", notes=encoded(notes)
        )

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = self._until = None

    def _now(self) -> datetime:
        return from_ms(self.store.server.now())

    def _follow_entries(self) -> None:
        self.ticks.follow(with_asked(self._snapshot.entries, self.survey.entries if self.survey else ()), self._now())

    def _note_misses(self) -> None:
        """A tick that waits in the broker has been sent, and one that a deaf worker may have run is not missed."""
        broker, until = self._snapshot.broker, self._until
        waiting = {message.task for message in broker.messages} if broker else set()
        is_unsure = any(worker.is_deaf for worker in self.workers.by_name.values())
        for entry in (entry for entries in self.ticks.by_task.values() for entry in entries if entry.is_in_file):
            calls = self.ticks.calls[entry.key]
            due = calls.due(entry.cadence, self.workers.since if until else None)
            if entry.task in waiting or (is_unsure and is_later(self.workers.since, calls.missed)):
                self.ticks.note(entry.key, missed=None)
            elif due and until and until - due > self.source.grace_for(entry.name) + entry.restart_allowance:
                self.ticks.note(entry.key, missed=due)

    def _ask(self, survey: Survey) -> None:
        assert self._snapshot.broker
        known, is_one_busy = survey.entries, any(each.is_silent(self._now()) for each in self.workers.by_name.values())
        for name, stats in survey.counts(self._snapshot.broker, is_one_busy=is_one_busy).items():
            counts = {task: count for task, count in as_object(stats.get("total")).items() if isinstance(count, int)}
            for task in self.workers.counted(
                self.workers.seen(name, stats.get("pid"), self._now()), counts, self._now()
            ):
                self.ticks.counted(task, self._now())
        if survey.entries is not known:
            self._follow_entries()

    def _add(self, message: Message, news: News) -> None:
        if RESULT_KEY in message.pattern:
            return self._keep_result(message.data)
        body, now = body_of(json_object(message.data)), self._now()
        for event in map(as_object, body if isinstance(body, list) else [body]):
            kind, name, stamp = event.get("type"), event.get("hostname"), event.get("timestamp")
            if kind == "task-sent" or not (
                isinstance(kind, str) and isinstance(name, str) and isinstance(stamp, float)
            ):
                continue
            is_new = name not in self.workers.by_name
            worker, sent = self.workers.seen(name, event.get("pid"), now), from_ms(int(stamp * 1000))
            if kind.startswith("worker-"):
                worker.clock_lag = min(worker.clock_lag, now - sent)
                self._add_sign_of_life(kind, name, event, now, news, is_new=is_new or kind == "worker-online")
            elif isinstance(id := event.get("uuid"), str):
                self.workers.sent_an_event(worker, now)
                # Events wait for up to a second, so without heartbeats only a large difference is the clock's.
                lag = (
                    worker.clock_lag
                    if worker.heartbeats
                    else now - sent
                    if abs(now - sent) > 12 * SILENCE
                    else timedelta(0)
                )
                self._add_event(kind, id, event, worker, min(sent + lag, now), news)
        return None

    def _add_sign_of_life(
        self, kind: str, name: str, event: dict[str, Any], now: datetime, news: News, *, is_new: bool
    ) -> None:
        worker, started, active = self.workers.by_name[name], event.get("processed"), event.get("active")
        if not (isinstance(started, int) and isinstance(active, int)):
            return
        if kind == "worker-offline":
            self.workers.went_offline(name, started, active, now)
        else:
            for result in self.workers.heartbeat(worker, started, active, now):
                self._add_result(result, news)
        if self.survey and (is_new or (worker.is_deaf and worker.unheard_since)):
            self.survey.tell_again(name)
            self.survey.hurry()
        if kind == "worker-offline" or not active:  # Their ends will not be heard.
            for id, call in list(self._unfinished.items()):
                if call.worker is worker and (kind == "worker-offline" or is_later(now - SILENCE, call.started)):
                    self._end(id, Run(id=id, outcome="sent"), news)

    def _add_event(self, kind: str, id: str, event: dict[str, Any], worker: Worker, at: datetime, news: News) -> None:
        call = self._calls.get(id)
        if kind == "task-received" and call is None and isinstance(task := event.get("name"), str):
            is_first = not (event.get("parent_id") or event.get("retries"))
            self._receive(id, task, self.ticks.entry_of(task, partial(call_in, task, event), at) if is_first else None)
        elif kind == "task-started" and call:
            call.worker, call.started, call.is_over = worker, at, False
            if call.entry:
                self._unfinished[id] = call
                news.add(call.entry, Run(id=id, outcome="running", started=at))
        elif kind == "task-succeeded":
            self._end(id, Run(id=id, outcome="succeeded", ended=at), news)
        elif kind in ("task-failed", "task-retried"):
            error, stack = error_in_event(event), stack_of(str(event.get("traceback") or ""))
            run = Run(
                id=id, outcome="failed" if kind == "task-failed" else "retrying", ended=at, error=error, stack=stack
            )
            if call is None and error.startswith(UNREGISTERED):
                self._discarded(error.removeprefix(UNREGISTERED).strip("'"), run, at, news)
            self._end(id, run, news)
        elif kind == "task-revoked" and (event.get("expired") or event.get("terminated")):
            error = EXPIRED if event.get("expired") else "TaskRevokedError: terminated"
            self._end(id, Run(id=id, outcome="failed", ended=at, error=error), news)

    def _receive(self, id: str, task: str, entry: str | None) -> None:
        self._calls[id] = Call(task, entry)
        if entry:
            self._unfinished[id] = self._calls[id]
        for calls, most in ((self._calls, MAX_CALLS), (self._unfinished, MAX_NOTED)):
            for oldest in list(islice(calls, most // 10)) if len(calls) > most else ():
                del calls[oldest]

    def _end(self, id: str, run: Run, news: News) -> None:
        """An end may be told twice."""
        if (call := self._calls.get(id) or self._unfinished.get(id)) is None or call.is_over:
            return
        call.worker, call.is_over = None, run.outcome in ("succeeded", "failed")
        if call.entry:
            news.add(call.entry, run)
            if run.outcome != "retrying":
                self._unfinished.pop(id, None)
            if call.is_over:
                self.ticks.note(call.entry, has_failed=run.outcome == "failed")
        elif call.is_over and run.ended:
            news.count(NO_ROUTE, call.task, run.ended, run.error, run.stack)

    def _discarded(self, task: str, run: Run, at: datetime, news: News) -> None:
        """A task that the worker does not know. No schedule that has it can run."""
        self.ticks.counted(task, at)
        for entry in self.ticks.by_task.get(task, ()):
            news.add(entry.key, run)
            self.ticks.note(entry.key, has_failed=True)

    def _keep_result(self, stored: bytes) -> None:
        """Only `result_extended` names a task and its worker. A success's value is never kept."""
        result = json_object(stored) if b'"worker"' in stored else {}
        task, worker, status = (
            result.get("name"),
            self.workers.by_name.get(str(result.get("worker"))),
            result.get("status"),
        )
        if not (worker and worker.heartbeats and isinstance(task, str) and task in self.ticks.by_task):
            return
        if status in ("SUCCESS", "FAILURE") and (worker.is_deaf or not worker.last_event):
            id, failed = str(result.get("task_id")), status == "FAILURE"
            run = Run(
                id=id,
                outcome="failed" if failed else "succeeded",
                ended=self._now(),
                error=error_in(result.get("result")) if failed else None,
                stack=stack_of(str(result.get("traceback") or "")),
            )
            if all(kept.run.id != id for kept in (*worker.results, *worker.earlier_results)):
                worker.results.append(NamedResult(task, digest(task, result.get("args"), result.get("kwargs")), run))

    def _add_result(self, result: NamedResult, news: News) -> None:
        task, call, run = result
        if run.id not in self._calls and run.ended:
            self._receive(run.id, task, self.ticks.entry_of(task, lambda: call, run.ended, is_end=True))
        self._end(run.id, run, news)
