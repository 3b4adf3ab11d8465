"""One source's rounds: scan, remember, repair, alert."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from threading import Lock

from unjam.base.clock import utcnow
from unjam.base.text import without_identifiers
from unjam.model.facts import Run
from unjam.model.incident import Incident, Snooze, snooze_of
from unjam.model.report import Job, Report
from unjam.service.details import detail_of
from unjam.service.repairing import Repairer
from unjam.service.session import Session, unchecked
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.state.database import StateError
from unjam.state.decisions import Decisions
from unjam.state.history import History
from unjam.state.journal import Journal
from unjam.state.leases import Leases
from unjam.watch import auto_fix
from unjam.watch.delivery import AlertSender
from unjam.watch.incidents import review
from unjam.watch.keeping import IncidentKeeper
from unjam.watch.observation import Round, View
from unjam.watch.recorder import Recorder

log = logging.getLogger("unjam")

SHORTEST_LEASE = timedelta(seconds=15)
# For a little while after an order, so that its sender sees the job run.
HURRY, HURRIED_INTERVAL = timedelta(seconds=15), timedelta(seconds=2)


class SourceWatch:
    """Watches one source. `lock` is held for a round or an order, since a session serves one thread at a time."""

    def __init__(
        self, source: Source, store: str, settings: ServeSettings, leases: Leases, senders: Sequence[AlertSender] = ()
    ) -> None:
        self.source, self.store, self.settings, self.leases = source, store, settings, leases
        self.journal, self.history = Journal(leases.engine), History(leases.engine, store)
        self.decisions = Decisions(self.journal)
        self._snoozes = self.decisions.snoozes_in_force(store, utcnow())
        self.recorder = Recorder(source, store, settings, leases)
        self.session = Session(source, self.journal, self.recorder)
        self.keeper = IncidentKeeper(store, settings, leases, senders)
        self.reports_state_errors = True  # Of several sources, one alerts that the state cannot be used.
        self.lock = Lock()
        self.rounds = 0  # How many were recorded in full.
        self.problem: str | None = None  # Why the last one was not.
        self._state_error: str | None = None
        self.started = utcnow()
        self.ordered_at: datetime | None = None
        self._saved = replace(self.history.memory(), keep=settings.keep_history)
        self.view = View(report=unchecked(source, "not scanned yet", self._saved), memory=self._saved)

    @property
    def lease_ttl(self) -> timedelta:
        """The longest time until the next round should end, which is how long a replica keeps a lease."""
        return max(3 * (self.settings.interval + self.view.took), SHORTEST_LEASE)

    @property
    def pause(self) -> timedelta:
        """The time between two rounds. After a slow scan, the store and the buttons still get a turn."""
        interval, took = self.settings.interval, self.view.took
        usual = max(interval - took, interval / 4)
        is_hurried = self.ordered_at is not None and utcnow() - self.ordered_at < HURRY
        return min(usual, max(HURRIED_INTERVAL, took)) if is_hurried else usual

    def repairer(self, actor: str) -> Repairer:
        return Repairer(self.session, self.journal, actor)

    def read_snoozes(self) -> list[Snooze]:
        if len(self.snoozes) < len(self._snoozes):
            self.decisions.close_lapsed()
        self._snoozes = self.decisions.snoozes_in_force(self.store, utcnow())
        return self._snoozes

    @property
    def snoozes(self) -> list[Snooze]:
        """The snoozes in force, the first to end first."""
        return [snooze for snooze in self._snoozes if snooze.until > utcnow()]

    def snooze_of(self, incident: Incident | None) -> Snooze | None:
        return snooze_of(incident, self.snoozes) if incident and not incident.ended else None

    def is_late(self, now: datetime) -> bool:
        """Returns whether a round should have ended by now."""
        return now - (self.view.at or self.started) > self.lease_ttl

    def round(self) -> None:
        """Makes one round. It never raises: the board and /healthz show the problem, and the next round tries again."""
        problem = state_error = None
        with self.lock:
            for step in (self._scan_and_repair, self._record_runs, self.review):
                try:
                    step()
                except StateError as error:
                    problem = state_error = self._state_error = str(error)
                except Exception as error:
                    log.debug("watching %s", self.source.name, exc_info=error)
                    problem = f"unjam failed while watching {self.source.name}: {type(error).__name__}"
            self.rounds += problem is None
        if problem and problem != self.problem:
            log.error("%s", problem)
        self.problem, self._state_error = problem, state_error

    def _scan_and_repair(self) -> None:
        """Scans and repairs. This comes before the review, so that what has just been fixed is not alerted."""
        self.scan()
        if self._repair():
            self.scan()

    def _record_runs(self) -> None:
        if not self._state_error or not self.keeper.error:  # Or each try would hold up the alerts.
            self.recorder.copy_from(self.session)

    def scan(self) -> Report:
        """Scans and remembers. The board is brought up to date even if the state cannot be used."""
        began, last, memory = utcnow(), self.view, self.view.memory
        try:
            memory = replace(memory, retired=self.history.retired())
        finally:
            report, after = self.session.scan_with(memory, watching=True)
            source, ended = report.sources[0], utcnow()
            lead = next((rules.past.clock_lead for rules in self.session.rules.values()), last.store_ahead_by)
            self.view = View(report=report, memory=after, at=ended, took=ended - began, store_ahead_by=lead)
            if source.error != last.source.error and (last.at or source.error):
                log.warning("%s: %s", source.name, source.error or "can be checked again")
        if source.coverage.was_read:
            self.repairer("")  # It settles what a killed process left.
            if returned := set(memory.retired) - set(after.retired):
                self.history.reinstate(returned)
                self.decisions.close_lapsed()
            self._saved = self.history.save(self._saved, after)
        return report

    def review(self) -> None:
        """Brings the incidents and their alerts up to date with the last scan, also if the state cannot be used."""
        with suppress(StateError):
            self.read_snoozes()
        seen = Round(
            view=self.view,
            store=self.store,
            address=self.source.address,
            settings=self.settings,
            now=utcnow(),
            snoozes=self.snoozes,
            state_error=self._state_error if self.reports_state_errors else None,
            runs_since=self._runs_since,
            stacks_of=self._stacks_of,
        )
        self.keeper.review(partial(review, seen=seen), self.snoozes, self.lease_ttl)
        if self.keeper.error:
            raise StateError(self.keeper.error)
        if any(snooze.incident for snooze in self._snoozes):
            self.read_snoozes()

    def _runs_since(self, job: Job, moment: datetime) -> list[Run]:
        with suppress(StateError):
            return self.recorder.runs.since(job.recorded, moment) if job.recorded.id and not self._state_error else []
        return []

    def _stacks_of(self, job: Job) -> dict[str, tuple[str, ...]]:
        errors = detail_of(job, self.view.impact, self.session).errors
        return {without_identifiers(error.message): error.stack for error in errors}

    def _repair(self) -> bool:
        findings = [f for f in self.view.report.findings if f.kind in self.settings.auto_fix and not f.last_seen]
        entries = self.journal.since(utcnow() - auto_fix.WINDOW, address=self.source.reach) if findings else []
        is_changed = False
        for finding in auto_fix.due_repairs(findings, entries, self.settings, utcnow()):
            if self.leases.hold(f"repair {self.store} {finding.kind}", self.lease_ttl):
                entry = self.repairer(auto_fix.ACTOR).apply(finding)
                log.info("%s: %s: %s", self.source.name, auto_fix.ACTOR, entry.message)
                is_changed |= entry.count > 0
        return is_changed
