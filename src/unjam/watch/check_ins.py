"""Takes check-ins, and stores those that come together in one transaction."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from threading import Event, Lock
from typing import Literal
from uuid import uuid4

from msgspec.structs import replace
from sqlalchemy import Engine

from unjam.base.clock import latest, utcnow
from unjam.base.grouping import grouped
from unjam.model.facts import Run
from unjam.model.record import CHECK_INS, EVERYWHERE, LONGEST_SILENCE, Hearing, Subject
from unjam.model.recording import JobRecord
from unjam.state.database import StateError
from unjam.state.run_writing import Writing, writing

log = logging.getLogger("unjam")

Answer = Literal["stored", "created", "unknown", "too many checks", "flood", "failed"]

MAX_CREATED = 1000
MAX_WAITING, MAX_WAITING_OF_ONE = 2000, 200
UNNAMED = "ping-"  # Begins the id of a run that came without a `rid`.


@dataclass(frozen=True)
class Ping:
    slug: str
    run: Run | None  # None for a line of a log, which says nothing of a run.
    may_create: bool = False
    answer: "Future[Answer]" = field(default_factory=Future)


class CheckIns:
    """The queue of pings. `slugs` are those of the settings. `every` is how often it records that it is running."""

    def __init__(self, engine: Engine, slugs: Collection[str], every: timedelta) -> None:
        self.engine, self.slugs, self._seconds = engine, frozenset(slugs), every.total_seconds()
        self.wake, self._lock = Event(), Lock()
        self._waiting: list[Ping] = []
        self._counts: Counter[str] = Counter()
        self._since = self._stored_at = utcnow()
        self._lost_at: datetime | None = None  # When it last refused a ping.

    def take(self, ping: Ping) -> "Future[Answer]":
        with self._lock:
            if self._counts[ping.slug] >= MAX_WAITING_OF_ONE:
                ping.answer.set_result("flood")
            elif len(self._waiting) >= MAX_WAITING:
                self._lost_at = utcnow()
                ping.answer.set_result("flood")
            else:
                ping.answer.set_running_or_notify_cancel()  # It is stored even if its client goes away.
                self._waiting.append(ping)
                self._counts[ping.slug] += 1
        self.wake.set()
        return ping.answer

    def run(self, stopping: Event) -> None:
        while True:
            self.wake.clear()
            with self._lock:
                pings, self._waiting, self._counts, now = self._waiting, [], Counter(), utcnow()
            began, answers = time.monotonic(), self._store(pings, now)
            for ping, answer in zip(pings, answers, strict=True):
                ping.answer.set_result(answer)
            if stopping.is_set() and not self._waiting:
                return
            if len(pings) > 1:  # In a flood, the rounds must still get their turn at the state.
                time.sleep((time.monotonic() - began) / 2)
            self.wake.wait(self._seconds)

    def _store(self, pings: Sequence[Ping], now: datetime) -> list[Answer]:
        try:
            with writing(self.engine, CHECK_INS, CHECK_INS) as changes:
                answers = self._add(pings, changes)
                changes.set_hearing(self._hearing(changes.hearing or Hearing(), now))
        except Exception as error:
            if pings:
                log.error("check-ins: %s", error if isinstance(error, StateError) else type(error).__name__)
                self._lost_at = utcnow()
            return ["failed"] * len(pings)
        self._stored_at = now
        return answers

    def _add(self, pings: Sequence[Ping], changes: Writing) -> list[Answer]:
        created = changes.created() if any(ping.slug not in self.slugs for ping in pings) else set()
        answers: list[Answer] = []
        for ping in pings:
            if ping.slug in self.slugs or ping.slug in created:
                answers.append("stored")
            elif ping.may_create and len(created) < MAX_CREATED:
                created.add(ping.slug)
                answers.append("created")
            else:
                answers.append("too many checks" if ping.may_create else "unknown")
        taken = (ping for ping, answer in zip(pings, answers, strict=True) if answer in ("stored", "created"))
        runs: dict[Subject, list[Run]] = {
            slug: [ping.run for ping in own if ping.run] for slug, own in grouped(taken, lambda p: p.slug).items()
        }
        for slug, check in changes.open(runs).items():
            check.note(is_created=slug not in self.slugs)
            for run in runs[slug]:
                if not run.id:
                    check.add([with_an_id(run, check)])
                elif run.ended or not check.has(run):  # A start that is sent again is no new attempt.
                    check.add([run])
        return answers

    def _hearing(self, stored: Hearing, now: datetime) -> Hearing:
        """Returns since when no ping was lost. There is a hole only where no replica ran, or one refused a ping."""
        if now - self._stored_at > 2 * LONGEST_SILENCE:  # The process was held up.
            self._since = now
        since = self._since
        lost_at = latest(self._lost_at, datetime.fromisoformat(stored.notes) if stored.notes else None)
        if stored.until and stored.until >= since:
            since = min(since, stored.since.get(EVERYWHERE, since))
        return Hearing(
            at=now,
            since={EVERYWHERE: max(since, lost_at or since)},
            until=latest(now, stored.until),
            notes=lost_at.isoformat() if lost_at else "",
        )


def with_an_id(run: Run, check: JobRecord) -> Run:
    """Gives an id to a run without a `rid`. An end belongs to the latest start that had none."""
    started = [each.id for each in check.unfinished if each.id.startswith(UNNAMED)] if run.ended else []
    return replace(run, id=started[-1] if started else UNNAMED + uuid4().hex[:16])
