"""Runs the rounds of every source, the senders and the heartbeat, each on a thread of its own."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Event, Thread
from typing import Self

from sqlalchemy import Engine

from unjam.base.clock import utcnow
from unjam.base.text import counted
from unjam.model.incident import Incident
from unjam.service.incidents import IncidentLog
from unjam.service.session import report_on_all
from unjam.service.sources import Settings
from unjam.state.database import StateError
from unjam.state.decisions import Decisions
from unjam.state.entry import JournalEntry
from unjam.state.history import prune
from unjam.state.incidents import Incidents
from unjam.state.journal import Journal
from unjam.state.leases import Leases
from unjam.state.run_writing import prune_runs
from unjam.state.stores import store_handles
from unjam.watch.check_ins import CheckIns
from unjam.watch.delivery import AlertSender
from unjam.watch.heartbeat import Heartbeat
from unjam.watch.recorder import storing_interval
from unjam.watch.rounds import SourceWatch

log = logging.getLogger("unjam")

PRUNE_SECONDS = 3600
SECONDS_TO_FINISH = 5


class Watcher:
    """Watches for the length of a `with` block."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.settings, self.engine = settings.serve, engine
        self.journal, self.leases = Journal(engine), Leases(engine)
        self.incidents = IncidentLog(self.journal)
        alert_urls = dict.fromkeys(self.settings.alert_urls)
        self.senders = [AlertSender(url, number, self.leases) for number, url in enumerate(alert_urls, 1)]
        self.heartbeat = Heartbeat(self.settings.heartbeat_url) if self.settings.heartbeat_url else None
        self.watches = {
            source.name: SourceWatch(source, store, self.settings, self.leases, self.senders)
            for source, store in zip(settings.sources, store_handles(engine, settings.sources), strict=True)
        }
        for watch in list(self.watches.values())[1:]:
            watch.reports_state_errors = False
        every = min(storing_interval(source, self.settings) for source in settings.sources)
        self.check_ins = CheckIns(engine, settings.slugs, every) if self.settings.ping_key else None
        self._workers: list[AlertSender | CheckIns] = [*self.senders, *filter(None, [self.check_ins])]
        self._stopping, self._round_ended = Event(), Event()
        self._threads: list[Thread] = []
        self._logged: set[str] = set()

    def __enter__(self) -> Self:
        tasks: list[Callable[[], None]] = [partial(self._make_rounds, watch) for watch in self.watches.values()]
        tasks += [partial(worker.run, self._stopping) for worker in self._workers]
        for watch in self.watches.values():
            watch.recorder.is_listening = True
        # Daemons, so that a store that has gone silent cannot hold up the exit.
        self._threads = [Thread(target=task, daemon=True) for task in (*tasks, self._beat, self._prune)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for event in (self._stopping, self._round_ended, *(worker.wake for worker in self._workers)):
            event.set()
        listeners = [thread for watch in self.watches.values() for thread in watch.recorder.stop()]
        deadline = time.monotonic() + SECONDS_TO_FINISH
        for thread in (*listeners, *self._threads):
            thread.join(max(deadline - time.monotonic(), 0))
        with suppress(StateError):
            self.leases.release_all()

    @property
    def faults(self) -> list[str]:
        """The errors that keep it from watching."""
        return list(dict.fromkeys(watch.problem for watch in self.watches.values() if watch.problem))

    @property
    def delivery_errors(self) -> list[str]:
        """The errors that keep its alerts or its heartbeat from arriving."""
        stuck = [sender for sender in self.senders if sender.failures and sender.unsent]
        notes = [f"{counted(c.unsent, 'alert')} could not be sent to {c.name} yet. unjam keeps trying." for c in stuck]
        return notes + ([self.heartbeat.problem] if self.heartbeat and self.heartbeat.problem else [])

    def _log_notes(self) -> None:
        """Logs, once, each `[[ignore]]` that has expired or matches nothing."""
        watches = self.watches.values()
        reports = [replace(watch.view.report, jobs=(), findings=()) for watch in watches]
        for note in set(report_on_all(reports, [watch.source for watch in watches]).notes) - self._logged:
            self._logged.add(note)
            log.warning("%s", note)

    def watch_of(self, record: Incident | JournalEntry) -> SourceWatch | None:
        """Returns the watch of that record's store, whose name may have changed."""
        watches = [watch for watch in self.watches.values() if watch.source.address == record.address]
        return min(watches, key=lambda watch: watch.source.name != record.source, default=None)

    def _make_rounds(self, watch: SourceWatch) -> None:
        while not self._stopping.is_set():
            watch.round()
            self._log_notes()
            self._round_ended.set()
            ended = time.monotonic()
            while (left := ended + watch.pause.total_seconds() - time.monotonic()) > 0:
                if self._stopping.wait(min(left, 1)):  # In steps, since an order shortens the pause.
                    break
        with watch.lock:
            watch.session.close()

    def _beat(self) -> None:
        """Pings each time that every source has had a round, so that a scan that hangs stops the heartbeat."""
        last = dict.fromkeys(self.watches, 0)
        while self.heartbeat and self._round_ended.wait() and not self._stopping.is_set():
            self._round_ended.clear()
            rounds = {name: watch.rounds for name, watch in self.watches.items()}
            if all(rounds[name] > last[name] for name in rounds):
                last = rounds
                self.heartbeat.ping()

    def _prune(self) -> None:
        stores = [watch.store for watch in self.watches.values()]
        destinations = [sender.store.destination for sender in self.senders]
        while not self._stopping.is_set():
            try:
                now = utcnow()
                unused_before = now - self.settings.keep_history
                Decisions(self.journal).close_lapsed()
                prune(self.engine, unused_before, stores, destinations)
                Incidents(self.engine).prune(now - self.settings.keep_incidents, unused_before, stores)
                prune_runs(self.engine, now, self.settings.keep_runs, self._recorded_jobs())
            except StateError as error:
                log.warning("%s", error)
            self._stopping.wait(min(PRUNE_SECONDS, self.settings.keep_runs.total_seconds() / 2))

    def _recorded_jobs(self) -> set[int]:
        """Returns the jobs whose record is kept. A check that a ping created is forgotten with its last run."""
        jobs = (job for watch in self.watches.values() for job in watch.view.report.jobs)
        return {job.recorded.id for job in jobs if not job.recorded.is_created}
