"""Reads one store's record of runs."""

from datetime import datetime
from threading import Lock

import msgspec
from sqlalchemy import Engine, func, inspect, select

from unjam.base.grouping import pages
from unjam.base.stored import decoded
from unjam.model.facts import Run
from unjam.model.record import RUNS_IN_FULL, Details, Hearing, Record, Recorded, Subject
from unjam.model.recording import ENDED
from unjam.state.database import transaction
from unjam.state.run_tables import listeners, run_in, run_time, runs, subject_in, totals

KEYS_AT_ONCE = 500


def has_record(engine: Engine) -> bool:
    """False for a state that no watcher of this release has used."""
    with transaction(engine) as connection:
        return inspect(connection).has_table(totals.name)


class RunRecord:
    """Any thread may use it. Every failure is a `StateError`."""

    def __init__(self, engine: Engine, store: str) -> None:
        self.engine, self.store = engine, store
        self._read: dict[str, dict[int, tuple[int, Subject, Recorded]]] = {}  # By system and job, with its version.
        self._lock = Lock()

    def of(self, system: str) -> Record:
        """Reads only what has changed since the last call."""
        own = {"store": self.store, "system": system}
        with self._lock, transaction(self.engine) as connection:
            # First, so that it vouches for no run that the rest lacks.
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
        """Its latest runs that have ended or are to be tried again, newest first, and the rest of its record."""
        is_listed = runs.c.outcome.in_((*ENDED, "retrying"))
        latest = select(runs).where(runs.c.job == job.id, is_listed).order_by(run_time.desc()).limit(most)
        with transaction(self.engine) as connection:
            details = connection.scalar(select(totals.c.details).filter_by(job=job.id))
            return list(map(run_in, connection.execute(latest))), msgspec.json.decode(details or "{}", type=Details)

    def since(self, job: Recorded, moment: datetime) -> list[Run]:
        """Its runs that have ended from then on, oldest first."""
        ended = select(runs).where(runs.c.job == job.id, runs.c.outcome.in_(ENDED), runs.c.ended >= moment)
        with transaction(self.engine) as connection:
            return list(map(run_in, connection.execute(ended.order_by(runs.c.ended))))

    def starts(self, job: Recorded) -> list[datetime]:
        """Of the runs that are kept in full, oldest first. The end stands in for a start that was not told."""
        start = func.coalesce(runs.c.started, runs.c.ended)
        latest = select(start).where(runs.c.job == job.id).order_by(start.desc()).limit(RUNS_IN_FULL)
        with transaction(self.engine) as connection:
            return list(connection.scalars(latest))[::-1]
