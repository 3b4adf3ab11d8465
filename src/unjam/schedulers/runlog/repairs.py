"""Closes open runs. It changes only the log; a run that turns out to be alive writes its own ending over it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import Connection, exists, select

from unjam.base.clock import to_ms
from unjam.guard import tables as guard_tables
from unjam.guard.tables import INTERRUPTED
from unjam.model.repair import Change, Result
from unjam.schedulers.runlog.logs import Log
from unjam.schedulers.runlog.snapshot import OpenRun, shown
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.edits import ROWS_AT_ONCE, Edit, Edits, decode_value, encode_values
from unjam.stores.sql.expressions import Expression, Query, one_of, raw
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import read_moment, written_like

LARGEST_INTEGER = 2**31 - 1  # durationMs has 32 bits, which last for 24 days.


def closings(database: Database, log: Log, runs: Sequence[OpenRun]) -> Iterator[Change]:
    for first in range(0, len(runs), ROWS_AT_ONCE):
        seen = {(run.id, run.started) for run in runs[first : first + ROWS_AT_ONCE]}
        with database.reading() as connection:
            now = now_of(connection)
            rows = connection.execute(
                still_open(log, [decode_value(run.key) for run in runs[first : first + ROWS_AT_ONCE]])
            ).all()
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
        same=encode_values({log.table[name].name: record[name] for name in (layout.id, layout.started)}),
        before=encode_values({log.table[name].name: record[name] for name in ending if name}),
        after=encode_values({log.table[name].name: value for name, value in ending.items() if name}),
        uncompared=(str(log.table[layout.error].name),)
        if layout.error and not log.backend.compares_large_texts
        else (),
    )


def close_guarded_runs(database: Database, edits: Edits) -> Result:
    """Closes guarded runs, unless a lease has been renewed since."""
    with database.reading() as connection:
        jobs = Catalog(connection, edits.schema).required(guard_tables.JOBS)

    def has_no_live_lease(connection: Connection, run: Edit) -> Expression:
        now = database.backend.stored(now_of(connection))
        return ~exists().where(jobs["run_id"] == raw(run.id), jobs["lease_until"] >= raw(now))

    return edits.apply(database, provided=has_no_live_lease)
