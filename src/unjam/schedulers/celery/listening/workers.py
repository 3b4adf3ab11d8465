"""Keeps track of the workers, to know whether a task may have started without an event."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from unjam.base.clock import earliest, is_later
from unjam.model.facts import Run
from unjam.schedulers.celery.snapshot import Broker

SILENCE = timedelta(seconds=5)  # A heartbeat comes every two.
GIVEN_UP_AFTER, SURELY_THE_CLOCK = timedelta(minutes=10), timedelta(minutes=1)
MAX_WORKERS = 10_000


class NamedResult(NamedTuple):
    task: str
    call: str  # See `digest`.
    run: Run


@dataclass(kw_only=True, eq=False)
class Worker:
    """One worker process. Its times are by the broker's clock."""

    pid: object
    last_seen: datetime
    clock_lag: timedelta = timedelta.max  # Of its clock. The event that came fastest shows it best.
    heartbeats: list[datetime] = field(default_factory=list)  # The last three.
    started: int = 0  # Its count of tasks, at the last heartbeat.
    ended: int = 0
    last_event: datetime | None = None  # Of a task.
    unheard_since: datetime | None = None  # Its count has risen since then, and no event has come yet.
    sends_no_events: bool = False  # Although it starts tasks.
    counts: Mapping[str, int] | None = None  # By task, if it was asked.
    counted_at: datetime | None = None
    # Results in its name since the last heartbeat, those before it, and the runs that it ended then.
    results: list[NamedResult] = field(default_factory=list)
    earlier_results: list[NamedResult] = field(default_factory=list)
    earlier_ends: int = 0

    def is_silent(self, now: datetime) -> bool:
        """Whether its heartbeats have stopped. A solo worker sends none while it runs a task, and no events."""
        return bool(self.heartbeats) and now - self.heartbeats[-1] > SILENCE

    def note_event(self, now: datetime) -> None:
        self.last_event, self.unheard_since, self.sends_no_events = now, None, False

    def on_brokers_clock(self, sent: datetime, now: datetime) -> datetime:
        """When an event was sent. Events wait for a moment, so without heartbeats only a large lag is the clock's."""
        if self.heartbeats:
            return min(sent + self.clock_lag, now)
        return now if abs(now - sent) > SURELY_THE_CLOCK else min(sent, now)

    def heard_until(self, now: datetime) -> datetime:
        if not self.heartbeats:
            return now if self.last_event else self.counted_at or now
        if self.sends_no_events:
            return self.heartbeats[0]  # Its results wait for two heartbeats.
        return self.unheard_since or (now if self.last_event and not self.is_silent(now) else self.heartbeats[-1])


class Workers:
    def __init__(self, since: datetime) -> None:
        self.by_name: dict[str, Worker] = {}
        self.since = since  # Every start of a task since then was noticed.
        self.results_since = since  # Every result since then was used.
        self._ever: set[str] = set()
        self._gone: list[datetime] = []  # When each was last seen that has gone since the last scan.
        self._broker: Broker | None = None  # Of the last scan.

    def seen(self, name: str, pid: object, now: datetime) -> Worker:
        if name not in self.by_name or self.by_name[name].pid != pid:
            if len(self.by_name) >= MAX_WORKERS:
                self.forget(next(iter(self.by_name)))
            self.by_name[name] = Worker(pid=pid, last_seen=now)
            self._ever = (self._ever if len(self._ever) < MAX_WORKERS else set(self.by_name)) | {name}
        self.by_name[name].last_seen = now
        return self.by_name[name]

    def forget(self, name: str) -> None:
        self._gone.append(self.by_name.pop(name).last_seen)

    def heartbeat(self, worker: Worker, started: int, active: int, now: datetime) -> list[NamedResult]:
        """Notes a heartbeat, and returns the results that its counts now confirm.

        Channels have no database number, so a result in the worker's name may be another application's.
        """
        ends = started - active - worker.ended if worker.heartbeats else 0
        if worker.unheard_since:
            worker.sends_no_events, worker.unheard_since, self.since = True, None, now
        if worker.heartbeats and started > worker.started and not is_later(worker.last_event, worker.heartbeats[-1]):
            worker.unheard_since = worker.heartbeats[-1]
        worker.heartbeats, worker.started, worker.ended = [*worker.heartbeats[-2:], now], started, started - active
        confirmed, spare = worker.earlier_results, worker.earlier_ends + ends - len(worker.earlier_results)
        worker.earlier_results, worker.results, worker.earlier_ends = worker.results, [], max(min(ends, spare), 0)
        if spare < 0:
            self.results_since = now
        return confirmed if worker.sends_no_events and spare >= 0 else []

    def went_offline(self, name: str, started: int, active: int, now: datetime) -> None:
        """Forgets a worker that shuts down. It finishes its tasks, but sends no more events."""
        worker = self.by_name[name]
        if active or started > worker.started or worker.unheard_since or is_later(worker.last_event, now - SILENCE):
            self.since = self.results_since = now
        self.forget(name)

    def counted(self, worker: Worker, counts: Mapping[str, int], now: datetime) -> Iterator[str]:
        """The tasks that a worker without heartbeats or events has started since it was last asked."""
        before, worker.counts, worker.counted_at = worker.counts, counts, now
        if not (worker.heartbeats or worker.last_event):
            if before is None:
                self.since = now
            for task in (task for task in counts if before is not None and counts[task] > before.get(task, 0)):
                worker.sends_no_events = True
                yield task

    def follow(self, broker: Broker, scanned: datetime, now: datetime) -> None:
        """Forgets those that the connections show to be gone. One without heartbeats may have been replaced."""
        self._broker, self._gone = broker, [at for at in self._gone if at > scanned - SILENCE]
        newest = max((each.connected for each in broker.workers or ()), default=now)
        beating = sum(bool(each.heartbeats) and not each.is_silent(scanned) for each in self.by_name.values())
        has_no_others = broker.workers is not None and broker.worker_count <= beating
        for name, worker in list(self.by_name.items()):
            is_given_up = now - worker.last_seen > GIVEN_UP_AFTER
            if worker.heartbeats:
                self.since = now if is_given_up else self.since
                is_gone = is_given_up or (worker.is_silent(scanned) and has_no_others)
            else:
                is_gone = worker.last_seen < min(newest, scanned) - SILENCE or (is_given_up and bool(worker.counted_at))
            if is_gone:
                del self.by_name[name]

    def heard_until(self, now: datetime) -> datetime | None:
        """Up to when every start since `since` has been noticed. None while some worker cannot be heard at all."""
        if self._has_an_unknown_worker():
            self.since = now
            return None
        return earliest(now, *(worker.heard_until(now) for worker in self.by_name.values()))

    def _has_an_unknown_worker(self) -> bool:
        """Whether one is connected that was never heard. A monitor connects as a worker does, but has no mailbox."""
        if (broker := self._broker) is None:
            return True
        has_unknown_name = not broker.worker_names or not self._ever.issuperset(broker.worker_names)
        if broker.workers is None:
            return has_unknown_name
        is_replaced = any(name not in self.by_name for name in broker.worker_names)
        has_more = broker.worker_count > len(self.by_name) + len(self._gone)
        return has_more and (has_unknown_name or is_replaced)
