"""Runs a scheduler's listener on a thread of its own, and stores what it hears. Of several replicas, one listens."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta
from threading import Event, Thread
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.model.facts import Facts
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import LONGEST_SILENCE
from unjam.schedulers.interface import Listener
from unjam.service.scan import explained
from unjam.settings.source import Source
from unjam.state.leases import Leases
from unjam.state.run_writing import writing
from unjam.state.runs import RunRecord

log = logging.getLogger("unjam")

SECONDS_TO_CATCH_UP = 2
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 10  # In seconds, after an error.
MOST_UNSTORED = 5000

BuildListener = Callable[[str], Listener[Any]]


class NotListening(UnjamError):
    """Another replica listens."""


class Listening:
    """One listener's thread. `build` takes the last listener's notes. `every` is how often it stores its runs."""

    def __init__(
        self, source: Source, system: str, build: BuildListener, record: RunRecord, leases: Leases, every: timedelta
    ) -> None:
        self.source, self.system, self.record, self.leases = source, system, record, leases
        self._build, self._seconds, self._duty = build, every.total_seconds(), f"listen {record.store} {system}"
        self._scan: tuple[Facts[Any], Event]  # The last scan's facts, and whether all before it has been stored.
        self._hurry, self._is_stopping, self._problem = Event(), False, ""
        self._stored_at: datetime | None = None
        self.thread = Thread(target=self._run, daemon=True)

    def catch_up(self, facts: Facts[Any]) -> None:
        """Tells the listener what a scan has found, and waits a moment for it to store all that it has heard."""
        self._scan = facts, (is_stored := Event())
        self._hurry.set()
        if self.thread.ident is None:
            self.thread.start()
        is_stored.wait(SECONDS_TO_CATCH_UP)

    def stop(self) -> None:
        self._is_stopping = True
        self._hurry.set()

    def _run(self) -> None:
        while not self._is_stopping:
            try:
                self._listen()
            except Exception as error:  # What was not stored is heard again, or lies in a hole.
                if not isinstance(error, UnjamError):
                    self._report(explained(error, self.source))
                self._hurry.clear()
                self._scan[1].set()
                self._hurry.wait(self._seconds)

    def _listen(self) -> None:
        if not self.leases.hold(self._duty, LONGEST_SILENCE):
            raise NotListening
        stored = self.record.of(self.system)
        self._stored_at = stored.hearing.at if stored.hearing else None
        listener, heard = self._build(stored.hearing.notes if stored.hearing else ""), HeardRuns(stored.jobs)
        followed, stored_at, pause, is_last = None, time.monotonic(), 0.0, False
        with closing(listener):
            while not is_last:
                self._hurry.clear()
                if self._is_stopping or not self._scan[1].is_set():
                    self._hurry.set()
                self._hurry.wait(pause)
                (facts, is_stored), is_last = self._scan, self._is_stopping
                try:
                    if facts is not followed:
                        listener.follow(facts, heard)
                        followed = facts
                    listener.listen(heard, self._hurry)
                    problem, pause = "", 0
                except Exception as error:
                    listener.close()
                    problem, pause = explained(error, self.source), min(2 * pause or FIRST_PAUSE, LONGEST_PAUSE)
                is_due = time.monotonic() - stored_at >= self._seconds or heard.size >= MOST_UNSTORED
                if is_due or is_last or not is_stored.is_set():
                    self._store(listener, heard, problem)
                    stored_at = time.monotonic()
                    is_stored.set()

    def _store(self, listener: Listener[Any], heard: HeardRuns, problem: str) -> None:
        """Stores the runs and the cursors in one transaction, so that nothing is counted twice."""
        hearing = replace(listener.hearing(), at=utcnow())
        hearing = replace(hearing, since={}, problem=problem) if problem else hearing
        with writing(self.record.engine, self.record.store, self.system) as changes:
            is_overtaken = (changes.hearing and changes.hearing.at) != self._stored_at
            if is_overtaken or not self.leases.hold_in(changes.connection, self._duty, LONGEST_SILENCE):
                raise NotListening
            changes.add(heard.take())
            changes.set_hearing(hearing)
        self._stored_at = hearing.at
        self._report(problem)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s: %s", self.source.name, f"cannot listen: {problem}" if problem else "listening again")
        self._problem = problem
