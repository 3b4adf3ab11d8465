"""Adds to the record of runs, and keeps it from growing."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection, Engine, select

from unjam.base.clock import earliest, utcnow
from unjam.base.grouping import grouped, pages
from unjam.base.handles import handle_of
from unjam.base.stored import decoded, encoded
from unjam.model.facts import Run
from unjam.model.record import RUNS_IN_FULL, Details, Hearing, PlainJob, Recorded, Subject
from unjam.model.recording import JobRecord, row_id
from unjam.state.database import fetch, transaction
from unjam.state.runs import KEYS_AT_ONCE, RUN_FIELDS, run_in, run_time, subject_in
from unjam.state.tables import insert_into, listeners, runs, totals, upsert

SPARE_ROWS = 50  # So that not every run costs a delete.
JOBS_IN_A_LOOKUP = 25
JOBS_PRUNED_AT_ONCE = 100
PRUNING_STEPS = 30  # A job is pruned when its record has outgrown the kept time by such a part.


@contextmanager
def writing(engine: Engine, store: str, system: str) -> Iterator["Writing"]:
    """Opens a transaction on a scheduler's record, and keeps other writers out. Every failure is a `StateError`."""
    with transaction(engine) as connection:
        yield (changes := Writing(connection, store, system))
        changes.finish()


class Writing:
    def __init__(self, connection: Connection, store: str, system: str) -> None:
        self.connection, self._own = connection, {"store": store, "system": system}
        connection.execute(insert_into(listeners, connection).values(self._own).on_conflict_do_nothing())
        stored = connection.scalar(select(listeners.c.record).filter_by(**self._own).with_for_update())
        self.hearing = decoded(stored, Hearing) if stored else None
        self._jobs: dict[Subject, JobRecord] = {}
        self._columns: dict[Subject, dict[str, object]] = {}

    def set_hearing(self, hearing: Hearing) -> None:
        self.connection.execute(listeners.update().filter_by(**self._own).values(record=encoded(hearing)))

    def created(self) -> set[Subject]:
        """Returns the checks that pings have created."""
        subjects = self.connection.scalars(select(totals.c.subject).filter_by(**self._own, is_created=1))
        return set(map(subject_in, subjects))

    def add(self, added: Mapping[Subject, Sequence[Run]]) -> dict[Subject, JobRecord]:
        """Adds these runs, and returns the record of each job, which can still be changed."""
        for subject, job in self.open(added).items():
            (job.count if isinstance(subject, PlainJob) else job.add)(added[subject])
        return self._jobs

    def open(self, added: Mapping[Subject, Sequence[Run]]) -> dict[Subject, JobRecord]:
        """Reads the record of each of these jobs, with what it has of these runs."""
        numbers, now = {job_number(subject=subject, **self._own): subject for subject in added}, utcnow()
        queries = (select(totals).where(totals.c.job.in_(page)) for page in pages(list(numbers), KEYS_AT_ONCE))
        stored = {row.job: row for query in queries for row in self.connection.execute(query)}
        ids = {job: {row_id(run) for run in added[numbers[job]]} for job in stored if isinstance(numbers[job], str)}
        rows = grouped(self._rows(ids), lambda row: row[0])
        for job, subject in numbers.items():
            row = stored.get(job)
            self._jobs[subject] = JobRecord(
                msgspec.json.decode(row.summary, type=Recorded) if row else Recorded(id=job),
                msgspec.json.decode(row.details, type=Details) if row else Details(),
                {run.id: run for _, run in rows.get(job, ())},
            )
            self._columns[subject] = {
                "job": job,
                "version": row.version + 1 if row else 1,
                "oldest": earliest(row.oldest if row else now, *(run.at for run in added[subject])),
                "at": row.at if row and not added[subject] else now,
            }
        return self._jobs

    def prune(self, subjects: Collection[Subject], before: datetime) -> None:
        for subject, job in self.open(dict.fromkeys(subjects, ())).items():
            self._drop_rows(job, before)
            job.forget(before)
            self._columns[subject]["oldest"] = before

    def finish(self) -> None:
        connection, summaries = self.connection, {subject: job.summary for subject, job in self._jobs.items()}
        rows = [row_of(summaries[s].id, run) for s, job in self._jobs.items() for run in job.changed.values()]
        upsert(connection, runs, rows)
        for subject, job in self._jobs.items():
            if job.details.rows > RUNS_IN_FULL + SPARE_ROWS:
                newest_first = select(run_time).where(runs.c.job == summaries[subject].id).order_by(run_time.desc())
                if until := connection.scalar(newest_first.offset(RUNS_IN_FULL).limit(1)):
                    self._drop_rows(job, until)
        upsert(connection, totals, [self._row(*each) for each in summaries.items()])

    def _row(self, subject: Subject, summary: Recorded) -> dict[str, object]:
        return {
            **self._own,
            "is_created": int(summary.is_created),
            "subject": json.dumps(subject),
            "summary": msgspec.json.encode(summary).decode(),
            "details": msgspec.json.encode(self._jobs[subject].details).decode(),
            **self._columns[subject],
        }

    def _rows(self, ids: Mapping[int, set[str]]) -> Iterator[tuple[int, Run]]:
        for jobs in pages(list(ids), JOBS_IN_A_LOOKUP):
            for page in pages(list(set().union(*(ids[job] for job in jobs))), KEYS_AT_ONCE):
                found = self.connection.execute(select(runs).where(runs.c.job.in_(jobs), runs.c.id.in_(page)))
                yield from ((row.job, run_in(row)) for row in found)

    def _drop_rows(self, job: JobRecord, until: datetime) -> None:
        deleted = self.connection.execute(runs.delete().where(runs.c.job == job.summary.id, run_time <= until))
        job.dropped(deleted.rowcount, until)


def job_number(store: str, system: str, subject: Subject) -> int:
    return int(handle_of(store, system, json.dumps(subject)), 16) >> 1


def row_of(job: int, run: Run) -> dict[str, object]:
    return {name: getattr(run, name) for name in RUN_FIELDS} | {"job": job, "is_extra": int(run.is_extra)}


def prune_runs(engine: Engine, now: datetime, keep: timedelta, in_use: Collection[int]) -> None:
    """Drops what is older than `keep`, in short transactions. A job that is not `in_use` goes with its last run."""
    before = now - keep
    is_due = (totals.c.oldest < before - keep / PRUNING_STEPS) | (totals.c.at < before)
    due = fetch(engine, select(*totals.c["job", "store", "system", "subject", "oldest"]).where(is_due))
    for (store, system), jobs in grouped(due, lambda row: (row.store, row.system)).items():
        for page in pages(jobs, JOBS_PRUNED_AT_ONCE):
            with writing(engine, store, system) as changes:
                is_idle = totals.c.job.in_([row.job for row in page if row.job not in in_use]) & (totals.c.at < before)
                gone = set(changes.connection.scalars(totals.delete().where(is_idle).returning(totals.c.job)))
                changes.connection.execute(runs.delete().where(runs.c.job.in_(gone)))
                old = (row for row in page if row.job not in gone and row.oldest < before - keep / PRUNING_STEPS)
                changes.prune([subject_in(row.subject) for row in old], before)
