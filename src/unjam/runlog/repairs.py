"""Closes open runs. It changes only the log; a run that turns out to be alive writes its own ending over it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import Connection, exists, select

from unjam.clock import to_ms
from unjam.runlog import guard_tables
from unjam.runlog.logs import Log
from unjam.runlog.snapshot import INTERRUPTED, OpenRun, shown
from unjam.sql.database import Database, now_of, stored
from unjam.sql.edits import ROWS_AT_ONCE, Edit, Edits, kept
from unjam.sql.expressions import Expression, Query, one_of, raw
from unjam.sql.tables import Catalog
from unjam.sql.times import read_moment, written_like
from unjam.system import Change, Result

LARGEST_INTEGER = 2**31 - 1  # durationMs has 32 bits, which last for 24 days.


def closings(database: Database, log: Log, runs: Sequence[OpenRun]) -> Iterator[Change]:
    for first in range(0, len(runs), ROWS_AT_ONCE):
        seen = {(shown(run.id), run.started) for run in runs[first : first + ROWS_AT_ONCE]}
        with database.reading() as connection:
            now = now_of(connection)
            rows = connection.execute(still_open(log, [run.id for run in runs[first : first + ROWS_AT_ONCE]])).all()
        records = [dict(zip(columns_of(log), row, strict=True)) for row in rows]
        # A table with one row for each job may by now hold a new run under the same key.
        same_runs = [r for r in records if (shown(r[log.layout.id]), read_moment(r[log.layout.started])) in seen]
        if same_runs:
            yield Edits(log.table.schema, log.table.name, [closing(log, run, now) for run in same_runs]).as_change()


def columns_of(log: Log) -> list[str]:
    layout = log.layout
    named = (layout.id, layout.started, layout.status, layout.finished, layout.duration_ms, layout.error)
    return [name for name in named if name]


def still_open(log: Log, ids: Sequence[object]) -> Query:
    columns = (log.table[name] for name in columns_of(log))
    return select(*columns).where(one_of(log.table[log.layout.id], ids), log.has_status(log.layout.running))


def closing(log: Log, record: dict[str, object], now: datetime) -> Edit:
    layout, started = log.layout, record[log.layout.started]
    began = read_moment(started) or now
    ended = max(now.replace(microsecond=0), began)  # No column rounds a whole second, so undo can recognise it.
    ending = {
        layout.status: layout.failed,
        layout.finished: written_like(started, ended),
        layout.duration_ms: min(to_ms(ended - began), LARGEST_INTEGER),
        layout.error: INTERRUPTED,
    }
    return Edit(
        id=shown(record[layout.id]),
        same=kept({log.table[name].name: record[name] for name in (layout.id, layout.started)}),
        before=kept({log.table[name].name: record[name] for name in ending if name}),
        after=kept({log.table[name].name: value for name, value in ending.items() if name}),
        uncompared=(str(log.table[layout.error].name),) if layout.error and log.dialect == "hana" else (),
    )


def close_runs(database: Database, edits: Edits) -> Result:
    if edits.table.lower() != guard_tables.RUNS:
        return edits.make(database)
    with database.reading() as connection:
        jobs = Catalog(connection, edits.schema).required(guard_tables.JOBS)

    def has_no_live_lease(connection: Connection, run: Edit) -> Expression:
        now = stored(connection, now_of(connection))
        return ~exists().where(jobs["run_id"] == raw(run.id), jobs["lease_until"] >= raw(now))

    return edits.make(database, provided=has_no_live_lease)
