"""Reads one store's record of runs."""

import json
from datetime import datetime
from threading import Lock
from typing import Any

import msgspec
from sqlalchemy import Engine, Row, func, inspect, select

from unjam.base.grouping import pages
from unjam.base.stored import decoded
from unjam.model.facts import Run
from unjam.model.record import RUNS_IN_FULL, Details, Hearing, PlainJob, Record, Recorded, Subject
from unjam.model.recording import ENDED
from unjam.state.database import fetch, transaction
from unjam.state.tables import listeners, runs, totals

KEYS_AT_ONCE = 500
RUN_FIELDS = [column.name for column in runs.columns if column.name != "job"]
run_time = func.coalesce(runs.c.ended, runs.c.started)


def has_record(engine: Engine) -> bool:
    """Returns False for a state that no watcher of this release has used."""
    with transaction(engine) as connection:
        return inspect(connection).has_table(totals.name)


class RunRecord:
    """One store's record of runs. Any thread may use it. Every failure is a `StateError`."""

    def __init__(self, engine: Engine, store: str) -> None:
        self.engine, self.store = engine, store
        self._read: dict[str, dict[int, tuple[int, Subject, Recorded]]] = {}  # By system and job, with its version.
        self._lock = Lock()

    def of(self, system: str) -> Record:
        """Returns a scheduler's record. It reads only what has changed since the last call."""
        own = {"store": self.store, "system": system}
        with self._lock, transaction(self.engine) as connection:
            # Read first, so that it covers no run that the rest lacks.
            hearing = connection.scalar(select(listeners.c.record).filter_by(**own))
            before, jobs, changed = self._read.get(system, {}), {}, []
            for job, version in connection.execute(select(totals.c.job, totals.c.version).filter_by(**own)).all():
                if job in before and before[job][0] == version:
                    jobs[job] = before[job]
                else:
                    changed.append(job)
            columns = select(totals.c.job, totals.c.version, totals.c.subject, totals.c.summary)
            for page in pages(changed, KEYS_AT_ONCE):
                for job, version, subject, summary in connection.execute(columns.where(totals.c.job.in_(page))).all():
                    jobs[job] = version, subject_in(subject), msgspec.json.decode(summary, type=Recorded)
            self._read[system] = jobs
        summaries = {subject: summary for _, subject, summary in jobs.values()}
        return Record(summaries, decoded(hearing, Hearing) if hearing else None)

    def in_full(self, job: Recorded, most: int) -> tuple[list[Run], Details]:
        """Returns a job's latest runs that have ended or will be retried, newest first, and the rest of its record."""
        is_listed = runs.c.outcome.in_((*ENDED, "retrying"))
        latest = select(runs).where(runs.c.job == job.id, is_listed).order_by(run_time.desc()).limit(most)
        with transaction(self.engine) as connection:
            details = connection.scalar(select(totals.c.details).filter_by(job=job.id))
            return list(map(run_in, connection.execute(latest))), msgspec.json.decode(details or "{}", type=Details)

    def since(self, job: Recorded, moment: datetime) -> list[Run]:
        """Returns a job's runs that have ended from then on, oldest first."""
        ended = select(runs).where(runs.c.job == job.id, runs.c.outcome.in_(ENDED), runs.c.ended >= moment)
        return list(map(run_in, fetch(self.engine, ended.order_by(runs.c.ended))))

    def starts(self, job: Recorded) -> list[datetime]:
        """Returns the starts of the runs that are kept in full, oldest first. An unknown start counts as the end."""
        start = func.coalesce(runs.c.started, runs.c.ended)
        latest = select(start).where(runs.c.job == job.id).order_by(start.desc()).limit(RUNS_IN_FULL)
        return [row[0] for row in reversed(fetch(self.engine, latest))]


def subject_in(stored: str) -> Subject:
    subject = json.loads(stored)
    return subject if isinstance(subject, str) else PlainJob(*subject)


def run_in(row: Row[*tuple[Any, ...]]) -> Run:
    fields: dict[str, Any] = dict(zip(RUN_FIELDS, row[1:], strict=True), is_extra=bool(row.is_extra))
    return Run(**fields)
