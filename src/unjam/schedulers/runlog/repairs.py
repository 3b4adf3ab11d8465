"""Closes open runs. It changes only the log; a run that turns out to be alive writes its own ending over it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, Enum, Float, Integer, Numeric, String, exists, inspect, select
from sqlalchemy.types import NullType

from unjam.base.clock import to_ms
from unjam.base.grouping import pages
from unjam.guard import tables as guard_tables
from unjam.guard.tables import INTERRUPTED
from unjam.model.repair import Change, Result
from unjam.schedulers.runlog.log import Log
from unjam.schedulers.runlog.snapshot import OpenRun, shown
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.edits import ROWS_AT_ONCE, Edit, SeparateEdits, decode_value, encode_values
from unjam.stores.sql.expressions import Expression, one_of, raw
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import read_moment, written_like

LARGEST_INTEGER = 2**31 - 1  # durationMs has 32 bits, which last for 24 days.


def closings(database: Database, log: Log, runs: Sequence[OpenRun]) -> Iterator[Change]:
    layout = log.layout
    with database.reading() as connection:
        names = [layout.id, layout.started, layout.status, *writable_columns(connection, log)]
    for batch in pages(runs, ROWS_AT_ONCE):
        is_open = one_of(log.id, [decode_value(run.key) for run in batch]), log.is_a_job, log.is_at("running")
        with database.reading() as connection:
            now = now_of(connection)
            rows = connection.execute(select(*(log.table[name] for name in names)).where(*is_open)).all()
        # A table with one row for each job may by now hold a new run under the same key.
        seen, records = {(run.id, run.started) for run in batch}, [dict(zip(names, row, strict=True)) for row in rows]
        if same := [r for r in records if (shown(r[layout.id]), log.moment(r[layout.started], now)) in seen]:
            yield SeparateEdits(log.table.schema, log.table.name, [closing(log, run, now) for run in same]).as_change()


def writable_columns(connection: Connection, log: Log) -> Iterator[str]:
    """Yields the optional columns whose form is known. A guessed value might break the application."""
    layout, table = log.layout, log.table
    if not log.is_mapped:
        yield from filter(None, (layout.finished, layout.duration_ms, layout.error))
        return
    declared = {c["name"].lower(): c["type"] for c in inspect(connection).get_columns(table.name, table.schema)}
    start, finish, duration, error = (
        declared.get((name or "").lower())
        for name in (layout.started, layout.finished, layout.duration_ms, layout.error)
    )
    if layout.finished and (read_moment(log.a_finish) or repr(finish) == repr(start)):
        yield layout.finished
    if layout.duration_ms and isinstance(duration, Integer | Numeric | Float | NullType):
        yield layout.duration_ms
    takes_text = isinstance(error, String) and not isinstance(error, Enum) and (error.length or 99) >= len(INTERRUPTED)
    if layout.error and (takes_text or isinstance(error, NullType)):
        yield layout.error


def closing(log: Log, record: dict[str, object], now: datetime) -> Edit:
    layout, started = log.layout, record[log.layout.started]
    began = log.moment(started, now) or now
    # No column rounds a whole second, so undo can recognise it.
    ended = max(now, began + timedelta(seconds=1)).replace(microsecond=0)
    ending = {
        layout.status: layout.statuses("failed")[0],
        layout.finished: written_like(log.a_finish if read_moment(log.a_finish) else started, ended, log.zone),
        layout.duration_ms: min(to_ms(ended - began), LARGEST_INTEGER),
        layout.error: INTERRUPTED,
    }
    written = {name: value for name, value in ending.items() if name and name in record}
    is_large = layout.error in written and not log.backend.compares_large_texts
    return Edit(
        id=shown(record[layout.id]),
        same=encode_values({log.table[name].name: record[name] for name in (layout.id, layout.started)}),
        before=encode_values({log.table[name].name: record[name] for name in written}),
        after=encode_values({log.table[name].name: value for name, value in written.items()}),
        uncompared=(str(log.table[layout.error].name),) if layout.error and is_large else (),
    )


def close_guarded_runs(database: Database, edits: SeparateEdits) -> Result:
    """Closes guarded runs, unless a lease has been renewed since."""
    with database.reading() as connection:
        jobs = Catalog(connection, edits.schema).required(guard_tables.JOBS)

    def has_no_live_lease(connection: Connection, run: Edit) -> Expression:
        now = database.backend.stored(now_of(connection))
        return ~exists().where(jobs["run_id"] == raw(run.id), jobs["lease_until"] >= raw(now))

    return edits.apply(database, provided=has_no_live_lease)
