"""Keeps one source's record of runs: from its listeners, and from what its store shows."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from threading import Thread
from typing import Any

from unjam.base.clock import EPOCH, is_later, latest
from unjam.health.memory import CLOCK_SKEW
from unjam.health.rules import Rules
from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Run, Schedule
from unjam.model.record import Record, Subject
from unjam.model.recording import ENDED, SAME_MOMENT
from unjam.schedulers.interface import Scheduler
from unjam.service.record import SourceRecord
from unjam.service.session import Session
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.state.leases import Leases
from unjam.state.run_writing import writing
from unjam.watch.listening import Listening

log = logging.getLogger("unjam")

STORING_INTERVALS = timedelta(milliseconds=250), timedelta(seconds=5)  # The shortest and the longest.
SHARE_FOR_COPYING = 0.1  # Of the interval.


def storing_interval(source: Source, settings: ServeSettings) -> timedelta:
    """Returns how often heard runs are stored, so that the record is never a whole grace behind."""
    shortest, longest = STORING_INTERVALS
    return max(min(longest, settings.interval, source.shortest_grace / 4), shortest)


class Recorder(SourceRecord):
    """A source's record that also writes. It listens only while `is_listening` is set."""

    def __init__(self, source: Source, store: str, settings: ServeSettings, leases: Leases) -> None:
        super().__init__(leases.engine, store)
        self.source, self.settings, self.leases = source, settings, leases
        self.listenings: dict[str, Listening] = {}
        self.is_listening = False

    def stop(self) -> list[Thread]:
        """Stops listening, and returns the threads that are still storing what they have heard."""
        self.is_listening, listenings = False, list(self.listenings.values())
        for listening in listenings:
            listening.stop()
        return [listening.thread for listening in listenings if listening.thread.is_alive()]

    def after_read(self, system: str, scheduler: Scheduler[Any, Any], facts: Facts[Any]) -> Record:
        if self.is_listening and scheduler.can_listen:
            if system not in self.listenings:
                every = storing_interval(self.source, self.settings)
                listening = Listening(self.source, system, scheduler.listener, self.runs, self.leases, every)
                self.listenings[system] = listening
            self.listenings[system].catch_up(facts)
        return super().after_read(system, scheduler, facts)

    def copy_from(self, session: Session) -> None:
        """Copies the runs that the last scan shows and no listener has heard, for at most a part of the interval."""
        deadline = time.monotonic() + SHARE_FOR_COPYING * self.settings.interval.total_seconds()
        for system, rules in session.rules.items():
            copied: dict[Subject, list[Run]] = {}
            for schedule in with_unrecorded_runs(rules):
                if copied and time.monotonic() > deadline:
                    break
                copied[schedule.key] = self._past_runs(session.scheduler(system), rules, schedule)
            if copied:
                with writing(self.runs.engine, self.runs.store, system) as changes:
                    for job in changes.add(copied).values():
                        job.note(read_until=rules.now)

    def _past_runs(self, scheduler: Scheduler[Any, Any], rules: Rules[Any], schedule: Schedule) -> list[Run]:
        """Returns a schedule's ended runs, oldest first: those that its scheduler lists, or else those in its facts."""
        query = JobQuery(name=schedule.name, schedule=schedule.key, queue=schedule.queue)
        try:
            runs = list(scheduler.past_runs(rules.facts, query)) or list(schedule.history.runs)
        except Exception as error:  # Its next run brings another try, and the job's page says what is wrong.
            log.debug("reading the runs of %s", schedule.name, exc_info=error)
            return []
        # A listener has caught up only to the scan. If it told a start after its end, that would be another attempt.
        last = rules.now if rules.heard(schedule).has_listener else rules.now + CLOCK_SKEW
        first = rules.now - self.settings.keep_runs
        ended = (run for run in runs if run.outcome in ENDED and run.ended and first < run.ended <= last)
        return sorted(ended, key=lambda run: run.ended or EPOCH)


def last_end_of(schedule: Schedule) -> datetime | None:
    return latest(*(run.ended for run in schedule.history.runs if run.outcome in ENDED))


def with_unrecorded_runs(rules: Rules[Any]) -> Iterator[Schedule]:
    """Yields the schedules with runs that the record lacks, those that have waited longest first."""
    waiting = []
    for schedule in rules.facts.schedules:
        if schedule.uses_log or schedule.name in rules.past.told_elsewhere or not (end := last_end_of(schedule)):
            continue
        heard = rules.heard(schedule)
        read_until = heard.recorded.read_until
        is_heard = heard.covers(read_until) and not is_later(end - SAME_MOMENT, heard.recorded.last_end)
        if is_later(end, read_until and read_until - SAME_MOMENT) and not is_heard:
            waiting.append((read_until or EPOCH, schedule))
    return (schedule for _, schedule in sorted(waiting, key=lambda each: each[0]))
