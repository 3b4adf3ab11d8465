"""The writes to django-celery-beat's tables."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta, tzinfo

import msgspec
from sqlalchemy import Connection, delete, exists, func, insert, select, true, update

from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery import RESULTS, TASKS
from unjam.schedulers.celery.copies import name_of_copy
from unjam.schedulers.celery.rows import CHANGES
from unjam.schedulers.celery.snapshot import LOOP
from unjam.stores.sql.database import Database, has_row, now_of
from unjam.stores.sql.edits import Edit, Edits, encode_values
from unjam.stores.sql.expressions import Expression, one_of, raw
from unjam.stores.sql.tables import Catalog, Table
from unjam.stores.sql.times import read_moment, written_like

LONGEST_NAME = 180  # The column holds 200.
CLOCKED = "django_celery_beat_clockedschedule"
CLEARED = ("interval_id", "crontab_id", "solar_id", "start_time", "expires", "last_run_at")
PAUSE, SECONDS_TO_SAVE = 0.25, LOOP.total_seconds() + 2
SENT = "beat has already sent it"
NEVER = timedelta(days=3650)


def changes(database: Database, repair: Repair, zone: tzinfo) -> Iterator[Change]:
    entry, spent = repair.target if repair.action == "run-now" else (repair.target, ())
    name = entry.name
    with database.reading() as connection:
        tasks, now = Catalog(connection, database.schema).required(TASKS), now_of(connection)
        last = connection.scalar(select(tasks["last_run_at"]).where(tasks["name"] == raw(name)))
    if repair.action == "run-now":
        yield RowCopy(tasks.schema, name, name_of_copy(name[:LONGEST_NAME]), spent).as_change()
    elif (read_moment(last) or now) > now:
        before, after = (encode_values({"last_run_at": value}) for value in (last, written_like(last, now, zone)))
        yield Edits(tasks.schema, tasks.name, [Edit(name, {"name": name}, before, after)]).as_change()


class ResetLastRun(Edits, frozen=True):
    def apply(self, database: Database) -> Result:  # type: ignore[override]
        return super().apply(database, lambda writer, _: prompt_reload(writer, Catalog(writer, self.schema)))

    def undo(self, database: Database, ids: Sequence[str]) -> Result:
        result = super().undo(database, ids)
        with database.writing() as connection:
            prompt_reload(connection, Catalog(connection, self.schema))
        return result


class RowCopy(msgspec.Struct, frozen=True):
    """A one-off row, so that beat sends the run with the application's own routes and locks. The journal holds it."""

    schema: str | None
    copy_of: str
    name: str
    spent: tuple[str, ...]  # The rows of earlier extra runs, which are removed.

    def as_change(self) -> Change:
        return Change((self.name,), msgspec.to_builtins(self))

    def apply(self, database: Database) -> Result:
        with database.writing() as connection:
            catalog = Catalog(connection, self.schema)
            tasks = catalog.required(TASKS)
            row = connection.execute(select(tasks.clause).where(tasks["name"] == raw(self.copy_of))).mappings().first()
            if row is None:
                return Result(skipped={self.name: "the schedule's row is gone"})
            spent = one_of(tasks["name"], self.spent) & ~is_unsent(catalog, tasks)
            # Beat may be about to save a sent row that is still on, and would exit if that row's clock were gone.
            clocks = select(tasks["clocked_id"]).where(spent).order_by(tasks["enabled"].desc())
            clock = connection.scalar(clocks.limit(1))
            own = {"name": self.name, "clocked_id": clock or add_clock(connection, catalog, row["date_changed"])}
            own |= {"one_off": True, "enabled": True, "description": "One extra run, added by unjam."}
            values = {**row, **dict.fromkeys(CLEARED), **own, "total_run_count": 0}
            del values["id"]
            connection.execute(insert(tasks.clause).values({tasks[name]: raw(values[name]) for name in values}))
            remove(connection, catalog, tasks, spent)
            prompt_reload(connection, catalog)
        return Result((self.name,))

    def was_applied(self, database: Database) -> Result:
        with database.reading() as connection:
            tasks = Catalog(connection, self.schema).required(TASKS)
            is_there = connection.scalar(select(tasks["id"]).where(tasks["name"] == raw(self.name)))
        return Result((self.name,)) if is_there else Result(skipped={self.name: "it was never added"})

    def undo(self, database: Database, ids: Sequence[str]) -> Result:
        """Holds the row back, has beat save, and removes the row if it was not sent. Beat records a run late."""
        deadline = time.monotonic() + SECONDS_TO_SAVE
        with database.writing() as connection:
            catalog = Catalog(connection, self.schema)
            tasks = catalog.required(TASKS)
            own = tasks["name"] == raw(self.name)
            waits = own & is_unsent(catalog, tasks)
            if (sample := connection.scalar(select(tasks["date_changed"]).where(waits).with_for_update())) is None:
                return Result(skipped={self.name: SENT})
            never = raw(written_like(sample, now_of(connection) + NEVER))
            connection.execute(update(tasks.clause).where(waits).values({tasks["start_time"]: never}))
            prompt_reload(connection, catalog)
        while time.monotonic() < deadline:
            with database.reading() as connection:
                if not has_row(connection, waits):
                    break
            time.sleep(PAUSE)
        with database.writing() as connection:
            catalog = Catalog(connection, self.schema)
            is_removed = remove(connection, catalog, tasks, waits)
            # Otherwise it is left as beat leaves a one-off row that it has sent.
            switch_off = {tasks["start_time"]: None, tasks["enabled"]: raw(False)}
            connection.execute(update(tasks.clause).where(own).values(switch_off))
            prompt_reload(connection, catalog)
        return Result((self.name,)) if is_removed else Result(skipped={self.name: SENT})


def is_unsent(catalog: Catalog, tasks: Table) -> Expression:
    """Matches the rows with no recorded run and no result, which is the only trace until beat saves."""
    unrecorded = (tasks["enabled"] == raw(True)) & tasks["last_run_at"].is_(None)
    results = catalog.named(RESULTS)
    if results is None or "periodic_task_name" not in results:
        return unrecorded
    return unrecorded & ~exists().where(results["periodic_task_name"] == tasks["name"]).correlate(tasks.clause)


def add_clock(connection: Connection, catalog: Catalog, sample: object) -> object:
    """The id of a new clocked schedule, at a moment that has passed in every zone. `sample` is a stored time."""
    clocked, past = catalog.required(CLOCKED), raw(written_like(sample, now_of(connection) - timedelta(days=1)))
    connection.execute(insert(clocked.clause).values({clocked["clocked_time"]: past}))
    return connection.scalar(select(func.max(clocked["id"])).where(clocked["clocked_time"] == past))


def remove(connection: Connection, catalog: Catalog, tasks: Table, copies: Expression) -> bool:
    """Deletes these rows with their clocked schedules, and says whether there was any."""
    clocked = catalog.required(CLOCKED)
    clocks = list(connection.scalars(select(tasks["clocked_id"]).where(copies).with_for_update()))
    if clocks:
        connection.execute(delete(tasks.clause).where(copies))
        is_used = exists().where(tasks["clocked_id"] == clocked["id"])
        connection.execute(delete(clocked.clause).where(one_of(clocked["id"], clocks), ~is_used))
    return bool(clocks)


def prompt_reload(connection: Connection, catalog: Catalog) -> Expression:
    """Raises `last_update`, without which beat notices no write. It then saves what it has sent, too.

    It adds the smallest step, since a time ahead of the application's clock would hide its own next saves from beat.
    """
    table = catalog.required(CHANGES)
    stamp = connection.scalar(select(table["last_update"]).with_for_update())
    if moment := read_moment(stamp):
        later = moment + timedelta(milliseconds=1)
        value = later.strftime("%F %T.%f") if isinstance(stamp, str) else written_like(stamp, later)
        connection.execute(update(table.clause).values({table["last_update"]: raw(value)}))
    return true()


def write_of(change: Change) -> ResetLastRun | RowCopy:
    return msgspec.convert(change.archive, RowCopy) if "copy_of" in change.archive else ResetLastRun.of(change)
