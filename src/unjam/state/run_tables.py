"""The tables of the record of runs, as they are today."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text, func

from unjam.base.handles import handle_of
from unjam.model.facts import Run
from unjam.model.record import PlainJob, Subject
from unjam.state.columns import Moment

schema = MetaData()

# Whoever writes a scheduler's runs locks its row here first. `record` is its `Hearing`, if it has a listener.
listeners = Table(
    "unjam_listeners",
    schema,
    Column("store", Text, primary_key=True),
    Column("system", Text, primary_key=True),
    Column("record", Text),
)

totals = Table(
    "unjam_run_totals",
    schema,
    Column("job", BigInteger, primary_key=True),
    Column("store", Text),
    Column("system", Text),
    Column("version", BigInteger),  # Rises with each write.
    Column("is_created", Integer),  # As its summary says.
    Column("oldest", Moment),  # Nothing in its record is older.
    Column("at", Moment),  # Of the last write that added something.
    Column("subject", Text),
    Column("summary", Text),
    Column("details", Text),
)

runs = Table(
    "unjam_runs",
    schema,
    Column("job", BigInteger, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("outcome", Text),
    Column("due", Moment),
    Column("started", Moment),
    Column("ended", Moment),
    Column("attempts", Integer),
    Column("is_extra", Integer),
    Column("error", Text),
)
run_time = func.coalesce(runs.c.ended, runs.c.started)


def job_number(store: str, system: str, subject: Subject) -> int:
    return int(handle_of(store, system, json.dumps(subject)), 16) >> 1


def subject_in(stored: str) -> Subject:
    subject = json.loads(stored)
    return subject if isinstance(subject, str) else PlainJob(*subject)


def run_in(row: Sequence[Any]) -> Run:
    _, id, outcome, due, started, ended, attempts, is_extra, error = row
    return Run(
        id=id,
        outcome=outcome,
        due=due,
        started=started,
        ended=ended,
        attempts=attempts,
        is_extra=bool(is_extra),
        error=error,
    )


def row_of(job: int, run: Run) -> dict[str, object]:
    times = {"due": run.due, "started": run.started, "ended": run.ended}
    rest = {"outcome": run.outcome, "attempts": run.attempts, "is_extra": int(run.is_extra), "error": run.error}
    return {"job": job, "id": run.id, **times, **rest}
