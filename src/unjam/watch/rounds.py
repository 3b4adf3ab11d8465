"""One source's rounds: scan, remember, repair, alert."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from threading import Lock

from unjam.base.clock import utcnow
from unjam.model.report import Report
from unjam.service.repairing import Repairer
from unjam.service.session import Session, unchecked
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.state.database import StateError
from unjam.state.entry import Entry
from unjam.state.history import History
from unjam.state.journal import Journal
from unjam.state.leases import Leases
from unjam.watch import auto_fix
from unjam.watch.comebacks import with_comebacks
from unjam.watch.delivery import AlertSender
from unjam.watch.incidents import Incidents, review
from unjam.watch.memory import Memory, Remembered, has_new_absence, remember, returned
from unjam.watch.missing import with_memory

log = logging.getLogger("unjam")

SHORTEST_LEASE = timedelta(seconds=15)
MAX_ENTRIES = 500  # Of each kind, for telling what has come back.
# For a little while after an order, so that its sender sees the job run.
HURRY, HURRIED_INTERVAL = timedelta(seconds=15), timedelta(seconds=2)


@dataclass(frozen=True, kw_only=True)
class View:
    """What is known of a source after a round. It is replaced whole, so any thread may read it."""

    report: Report  # This round's.
    known: Report  # The last that reached the store; before any has, the jobs that are remembered.
    memory: Memory = field(default_factory=dict)
    at: datetime | None = None  # When the round ended, by this machine's clock.
    took: timedelta = timedelta(0)
    store_ahead_by: timedelta = timedelta(0)

    @property
    def is_reachable(self) -> bool:
        return self.report.sources[0].was_read


class SourceWatch:
    """`lock` is held for a round or an order, since a session serves one thread at a time."""

    def __init__(
        self, source: Source, store: str, settings: ServeSettings, leases: Leases, senders: Sequence[AlertSender] = ()
    ) -> None:
        self.source, self.store, self.settings, self.leases, self.senders = source, store, settings, leases, senders
        self.journal, self.history = Journal(leases.engine), History(leases.engine, store)
        self.session = Session(source, self.journal)
        self.lock = Lock()
        self.rounds = 0  # Those that were recorded in full.
        self.problem: str | None = None  # Why the last one was not.
        self.started = utcnow()
        self.ordered_at: datetime | None = None
        self._saved: Memory = self.history.load(Remembered)
        self._retired = self.history.retired()
        self._entries: list[Entry] = []
        unscanned = unchecked(source, "not scanned yet")
        jobs = tuple(known.as_job(source.name, self.started) for known in self._saved.values())
        self.view = View(report=unscanned, known=replace(unscanned, jobs=jobs), memory=self._saved)

    @property
    def lease_ttl(self) -> timedelta:
        """The longest that the next round should take to end, and so how long a replica keeps a lease."""
        return max(3 * (self.settings.interval + self.view.took), SHORTEST_LEASE)

    @property
    def pause(self) -> timedelta:
        """Between two rounds. A scan that outlasts the interval must still leave the store, and the buttons, a turn."""
        interval, took = self.settings.interval, self.view.took
        usual = max(interval - took, interval / 4)
        is_hurried = self.ordered_at is not None and utcnow() - self.ordered_at < HURRY
        return min(usual, max(HURRIED_INTERVAL, took)) if is_hurried else usual

    def repairer(self, actor: str) -> Repairer:
        return Repairer(self.session, self.journal, actor)

    def is_late(self, now: datetime) -> bool:
        """Whether a round should have ended by now."""
        return now - (self.view.at or self.started) > self.lease_ttl

    def round(self) -> None:
        """Never raises: the next round may fare better, and meanwhile the board and /healthz show the problem."""
        problem = None
        with self.lock:
            try:
                self.scan()
                try:
                    if self._repair():
                        self.scan()
                finally:
                    self._alert()  # Last, so that what has just been fixed is not alerted, however often it returns.
                self.rounds += 1
            except StateError as error:
                problem = str(error)
            except Exception as error:
                log.debug("watching %s", self.source.name, exc_info=error)
                problem = f"unjam failed while watching {self.source.name}: {type(error).__name__}"
        if problem and problem != self.problem:
            log.error("%s", problem)
        self.problem = problem

    def scan(self) -> Report:
        """Scans and remembers. The board is brought up to date even if the state cannot be used."""
        began = utcnow()
        scan = self.session.scan(watching=True)
        if not scan.sources[0].error and has_new_absence(self.view.memory, scan.jobs):
            scan = self.session.scan(watching=True)  # An application that boots may remove a schedule to add it again.
        last, ended = self.view, utcnow()
        view = replace(last, report=scan, at=ended, took=ended - began)
        if scan.sources[0].error != last.report.sources[0].error and (last.at or scan.sources[0].error):
            log.warning("%s: %s", self.source.name, scan.sources[0].error or "can be checked again")
        if not view.is_reachable:
            self.view = view
            return scan
        try:
            self._read_state(scan, ended)
        finally:
            self.view = self._with_history(view, began)
        self.history.save(self._saved, self.view.memory)
        self._saved = self.view.memory
        return self.view.report

    def _read_state(self, scan: Report, now: datetime) -> None:
        self.repairer("")
        self._retired = self.history.retired()
        self.history.reinstate(returned(scan.jobs, self._retired))
        kinds = {finding.kind for finding in scan.findings if finding.repair}
        address, oldest = self.source.reach, now - self.settings.keep_history
        latest = (e for kind in kinds for e in self.journal.latest(MAX_ENTRIES, address=address, kind=kind))
        self._entries = [entry for entry in latest if entry.at >= oldest]

    def _with_history(self, view: View, began: datetime) -> View:
        now = view.report.sources[0].now or began
        # The store's clock was read at some point of the scan, so only what lies outside that is a difference.
        ahead_by = now - min(max(now, began), began + view.took)
        keep, is_partial = self.settings.keep_history, view.report.sources[0].is_partial
        memory = remember(view.memory, view.report.jobs, self._retired, now, keep, is_partial=is_partial)
        report = with_memory(view.report, memory, self._retired, self.source, now)
        report = replace(report, findings=with_comebacks(report.findings, self._entries, now - ahead_by, ahead_by))
        return replace(view, report=report, known=report, memory=memory, store_ahead_by=ahead_by)

    def _alert(self) -> None:
        decide = partial(review, report=self.view.report, store=self.store, settings=self.settings, now=utcnow())
        for sender in self.senders:
            sender.store.review(self.store, self.lease_ttl, Incidents, decide)
            sender.has_news.set()

    def _repair(self) -> bool:
        findings = [finding for finding in self.view.report.findings if finding.kind in self.settings.auto_fix]
        entries = self.journal.since(utcnow() - auto_fix.WINDOW, address=self.source.reach) if findings else []
        is_changed = False
        for finding in auto_fix.due_repairs(findings, entries, self.settings, utcnow()):
            if self.leases.hold(f"repair {self.store} {finding.kind}", self.lease_ttl):
                entry = self.repairer(auto_fix.ACTOR).apply(finding)
                log.info("%s: %s: %s", self.source.name, auto_fix.ACTOR, entry.message)
                is_changed |= entry.count > 0
        return is_changed
