"""Turns the events of queues into runs, whichever way they were heard."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec import field

from unjam.base.clock import from_ms
from unjam.base.stored import decoded, encoded
from unjam.base.text import excerpt, listed
from unjam.model.facts import Fact, Facts, Run
from unjam.model.heard_runs import HeardRuns
from unjam.model.record import Hearing
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX, MD5, TICK_PREFIX, run_series_of
from unjam.settings.source import Source

T = TypeVar("T")
Job = tuple[str, str]  # Its queue and its id.

WANTED = {b"added", b"active", b"completed", b"failed"}
MAX_NAMES = 100_000  # Of the plain jobs that have been added and have not succeeded.
MAX_NOTED = 5000
LONGEST_REASON = 4000


class Cursor(NamedTuple):
    """How far a queue's events have been read."""

    id: str
    since: int | None  # None of them has been missed since then.


class Notes(Fact, frozen=True, kw_only=True):
    """What a listener stores to go on after a restart. Queues are named by their bases."""

    cursors: dict[str, Cursor] = field(default_factory=dict)
    unplaced: list[tuple[str, str, Run]] = field(default_factory=list)  # With their queues and series.
    declared_jobs: list[tuple[Job, tuple[str, str]]] = field(default_factory=list)  # With the name and the run's id.
    homes: dict[str, str] = field(default_factory=dict)  # The queue of each job that only the settings schedule.


class EventRuns:
    """Turns events into runs for each of BullMQ's listeners, and keeps their notes."""

    def __init__(self, source: Source, notes: str) -> None:
        saved = decoded(notes or "{}", Notes)
        self.source, self.cursors, self._unplaced, self._homes = source, saved.cursors, saved.unplaced, saved.homes
        self._declared_jobs = dict(saved.declared_jobs)
        self._names: dict[Job, str] = {}
        self._members: dict[str, dict[str, str]] = {}  # By queue and series.
        self._declared: set[str] = set()

    def follow(self, facts: Facts[Application], heard: HeardRuns) -> None:
        queues = facts.extra.store.queues
        self._members = {q.name.base: {member: member for member in q.schedules} | q.members for q in queues}
        scheduled = {schedule.name for schedule in facts.schedules}
        self._declared = {name for name in self.source.jobs if self.source.cadence_for(name)} - scheduled
        known = [(group.queue, id, group.job) for group in facts.failures for id in group.ids]
        for base, job_id, name in (*known, *((run.queue, run.id, run.job) for run in facts.runs)):
            if base and name and not job_id.startswith((TICK_PREFIX, EXTRA_RUN_PREFIX)):
                remember(self._names, (base, job_id), name, MAX_NAMES)  # It may have been added before anyone listened.
        for queue, series, run in self._unplaced:
            heard.add(queue + self._members.get(queue, {}).get(series, series), run)
        self._unplaced = []
        if not facts.extra.store.is_partial:
            self.cursors = {queue: cursor for queue, cursor in self.cursors.items() if queue in self._members}

    def add(self, heard: HeardRuns, queue: str, at: int, event: bytes, job_id: str, detail: str) -> None:
        """Adds one event. `detail` is the name of a job that was added, or the reason of one that failed."""
        job = queue, job_id
        if job_id.startswith((TICK_PREFIX, EXTRA_RUN_PREFIX)) and (series := run_series_of(job_id)):
            if event != b"added":
                self._add_tick(heard, queue, series, run_in(event, job_id, from_ms(at), detail))
        elif event == b"added":
            if detail in self._declared:
                self._homes[detail] = queue
                remember(self._declared_jobs, job, (detail, f"{job_id}:{at}"), MAX_NOTED)  # An id may come again.
            else:
                remember(self._names, job, detail[:400], MAX_NAMES)
        elif job in self._declared_jobs:
            name, run_id = self._declared_jobs[job] if event == b"active" else self._declared_jobs.pop(job)
            heard.add(name, run_in(event, run_id, from_ms(at), detail))
        elif event != b"active":
            is_failure = event == b"failed"  # It may be retried, and no event then tells its name again.
            name = self._names.get(job, "") if is_failure else self._names.pop(job, "")
            heard.count(queue, name, from_ms(at), reason_in(detail) if is_failure else None)

    def hearing(self, since: Mapping[str, int | None], until: int | None, problem: str = "") -> Hearing:
        """Returns what has been heard. `since` has the queues whose events were all read up to `until`."""
        times = {queue: from_ms(at) for queue, at in since.items() if at is not None}
        times |= {
            name: times[queue] for name, queue in self._homes.items() if queue in times and name in self._declared
        }
        declared_jobs = list(self._declared_jobs.items())
        notes = Notes(cursors=self.cursors, unplaced=self._unplaced, declared_jobs=declared_jobs, homes=self._homes)
        return Hearing(
            since=times, until=None if until is None else from_ms(until), problem=problem, notes=encoded(notes)
        )

    def _add_tick(self, heard: HeardRuns, queue: str, series: str, run: Run) -> None:
        """Adds a tick's run, or holds it until the next scan if its id has an unknown digest, as on Bull and 4."""
        member = self._members.get(queue, {}).get(series)
        if member is None and MD5.fullmatch(series) and len(self._unplaced) < MAX_NOTED:
            self._unplaced.append((queue, series, run))
        else:
            heard.add(queue + (member or series), run)


def run_in(event: bytes, job_id: str, at: datetime, reason: str) -> Run:
    is_extra = job_id.startswith(EXTRA_RUN_PREFIX)
    if event == b"active":
        return Run(id=job_id, outcome="running", started=at, is_extra=is_extra)
    if event == b"failed":
        return Run(id=job_id, outcome="failed", ended=at, error=reason_in(reason), is_extra=is_extra)
    return Run(id=job_id, outcome="succeeded", ended=at, is_extra=is_extra)


def reason_in(stored: str) -> str:
    return excerpt(stored[:LONGEST_REASON]) or "No reason was stored"


def remember(names: dict[Job, T], job: Job, name: T, most: int) -> None:
    """Stores a name, and forgets the oldest tenth when there are too many."""
    names[job] = name
    if len(names) > most:
        for oldest in list(islice(names, most // 10)):
            del names[oldest]


def about_queues(bases: list[str]) -> str:
    return listed([base.removeprefix("bull:").removesuffix(":") for base in sorted(bases)])
