"""Runs a scheduler's listener on a thread of its own, and stores what it hears. Of several replicas, one listens."""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from threading import Condition, Event, Thread
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.model.facts import Facts
from unjam.model.news import News
from unjam.model.record import LONGEST_SILENCE
from unjam.schedulers.interface import Listener
from unjam.service.scan import explained
from unjam.settings.source import Source
from unjam.state.leases import Leases
from unjam.state.run_writing import writing
from unjam.state.runs import RunRecord

log = logging.getLogger("unjam")

SECONDS_TO_CATCH_UP = 2
SECONDS_BETWEEN_TRIES = 0.25, 10  # At first, and at most.
MOST_UNSTORED = 5000


class NotListening(UnjamError):
    """Another replica listens."""


class Listening:
    """`build` takes the notes of the last listener. `every` is the longest that what it hears stays unstored."""

    def __init__(
        self,
        source: Source,
        system: str,
        build: Callable[[str], Listener[Any]],
        record: RunRecord,
        leases: Leases,
        every: timedelta,
    ) -> None:
        self.source, self.system, self.record, self.leases = source, system, record, leases
        self._build, self._seconds = build, every.total_seconds()
        self._facts: Facts[Any] | None = None  # Of the last scan.
        self._hurry, self._answer, self._asked, self._answered = Event(), Condition(), 0, 0
        self._is_stopping, self._problem = False, ""
        self._stored_at: datetime | None = None
        self.thread = Thread(target=self._run, daemon=True)

    def catch_up(self, facts: Facts[Any]) -> None:
        """Tells the listener what a scan has found, and waits a moment for it to store all that it has heard."""
        with self._answer:
            self._facts, self._asked = facts, self._asked + 1
            self._hurry.set()
            if self.thread.ident is None:
                self.thread.start()
            self._answer.wait_for(lambda: self._answered == self._asked, SECONDS_TO_CATCH_UP)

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
                self._answer_up_to(self._asked)
                self._hurry.wait(self._seconds)

    def _listen(self) -> None:
        if not self.leases.hold(self._duty, LONGEST_SILENCE):
            raise NotListening
        stored = self.record.of(self.system)
        self._stored_at = stored.hearing.at if stored.hearing else None
        listener, news = self._build(stored.hearing.notes if stored.hearing else ""), News(stored.jobs)
        followed, stored_at, failures = None, time.monotonic(), 0
        try:
            while True:
                with self._answer:
                    facts, asked, is_last = self._facts, self._asked, self._is_stopping
                    if asked == self._answered and not is_last:
                        self._hurry.clear()
                try:
                    if facts is not None and facts is not followed:
                        listener.follow(facts, news)
                        followed = facts
                    listener.listen(news, self._hurry)
                    problem, failures = "", 0
                except Exception as error:
                    listener.close()
                    problem, failures = explained(error, self.source), failures + 1
                is_due = time.monotonic() - stored_at >= self._seconds or news.size >= MOST_UNSTORED
                if is_due or is_last or asked != self._answered:
                    self._store(listener, news, problem)
                    stored_at = time.monotonic()
                    self._answer_up_to(asked)
                if is_last:
                    return
                if failures:
                    first, most = SECONDS_BETWEEN_TRIES
                    self._hurry.wait(min(first * 2 ** min(failures - 1, 10), most))
        finally:
            listener.close()

    def _store(self, listener: Listener[Any], news: News, problem: str) -> None:
        """Runs and cursors go in one transaction, so that nothing is counted twice."""
        hearing = replace(listener.hearing(), at=utcnow())
        hearing = replace(hearing, since={}, problem=problem) if problem else hearing
        with writing(self.record.engine, self.record.store, self.system) as changes:
            is_overtaken = (changes.hearing and changes.hearing.at) != self._stored_at
            if is_overtaken or not self.leases.hold_in(changes.connection, self._duty, LONGEST_SILENCE):
                raise NotListening
            changes.add(news.take())
            changes.vouch(hearing)
        self._stored_at = hearing.at
        self._report(problem)

    def _answer_up_to(self, asked: int) -> None:
        with self._answer:
            self._answered = asked
            if asked == self._asked and not self._is_stopping:
                self._hurry.clear()
            self._answer.notify_all()

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s: %s", self.source.name, f"cannot listen: {problem}" if problem else "is listened to again")
        self._problem = problem

    @property
    def _duty(self) -> str:
        return f"listen {self.record.store} {self.system}"
