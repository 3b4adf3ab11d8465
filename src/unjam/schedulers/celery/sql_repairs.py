"""The writes to django-celery-beat's tables. Beat notices one only if `last_update` rises with it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from secrets import token_hex
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, insert, select, true, update

from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery import TASKS
from unjam.schedulers.celery.rows import CHANGES
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.edits import Edit, Edits, encode_values
from unjam.stores.sql.expressions import Expression, raw
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import from_text, read_moment, written_like

CLOCKED = "django_celery_beat_clockedschedule"
LONGEST_NAME = 180  # The column holds 200.
CLEARED = ("interval_id", "crontab_id", "solar_id", "start_time", "expires", "last_run_at")


def changes(database: Database, repair: Repair, zone: tzinfo) -> Iterator[Change]:
    name = repair.target.name
    with database.reading() as connection:
        tasks, now = Catalog(connection, database.schema).required(TASKS), now_of(connection)
        last = connection.scalar(select(tasks["last_run_at"]).where(tasks["name"] == raw(name)))
    if repair.action == "run-now":
        yield Copy(tasks.schema, name, f"{name[:LONGEST_NAME]} (run-now {token_hex(4)})").as_change()
    elif (read_moment(last) or now) > now:
        before, after = (encode_values({"last_run_at": value}) for value in (last, stored_like(last, now, zone)))
        yield Edits(tasks.schema, tasks.name, [Edit(name, {"name": name}, before, after)]).as_change()


def stored_like(sample: Any, moment: datetime, zone: tzinfo) -> object:
    has_zone = getattr(from_text(sample) if isinstance(sample, str) else sample, "tzinfo", None)
    return written_like(sample, moment if has_zone else moment + (moment.astimezone(zone).utcoffset() or timedelta(0)))


def prompt_reload(connection: Connection, catalog: Catalog) -> Expression:
    """By the least step, since a time ahead of the application's clock would hide its own next saves from beat."""
    table = catalog.required(CHANGES)
    stamp = connection.scalar(select(table["last_update"]).with_for_update())
    if moment := read_moment(stamp):
        later = moment + timedelta(milliseconds=1)
        value = later.strftime("%F %T.%f") if isinstance(stamp, str) else written_like(stamp, later)
        connection.execute(update(table.clause).values({table["last_update"]: raw(value)}))
    return true()


class Reset(Edits, frozen=True):
    def apply(self, database: Database) -> Result:  # type: ignore[override]
        return super().apply(
            database, lambda connection, _: prompt_reload(connection, Catalog(connection, self.schema))
        )

    def undo(self, database: Database, ids: Sequence[str]) -> Result:
        result = super().undo(database, ids)
        with database.writing() as connection:
            prompt_reload(connection, Catalog(connection, self.schema))
        return result


class Copy(msgspec.Struct, frozen=True):
    """A one-off row, so that beat sends the run with the application's own routes and locks. The journal holds it."""

    schema: str | None
    copy_of: str
    name: str

    def as_change(self) -> Change:
        return Change((self.name,), msgspec.to_builtins(self))

    def apply(self, database: Database) -> Result:
        with database.writing() as connection:
            catalog = Catalog(connection, self.schema)
            tasks, clocked = catalog.required(TASKS), catalog.required(CLOCKED)
            row = connection.execute(select(tasks.clause).where(tasks["name"] == raw(self.copy_of))).mappings().first()
            if row is None:
                return Result(skipped={self.name: "the schedule's row is gone"})
            # A moment that has passed in every zone.
            now = now_of(connection)
            past = raw(written_like(row["date_changed"], now - timedelta(days=1)))
            connection.execute(insert(clocked.clause).values({clocked["clocked_time"]: past}))
            newest = select(clocked["id"]).where(clocked["clocked_time"] == past).order_by(clocked["id"].desc())
            own = {"name": self.name, "clocked_id": connection.scalar(newest.limit(1)), "total_run_count": 0}
            own |= {"one_off": True, "enabled": True, "description": "One extra run, added by unjam."}
            values = {**row, **dict.fromkeys(CLEARED), **own}
            del values["id"]
            connection.execute(insert(tasks.clause).values({tasks[name]: raw(values[name]) for name in values}))
            prompt_reload(connection, catalog)
        return Result((self.name,))

    def was_applied(self, database: Database) -> Result:
        with database.reading() as connection:
            tasks = Catalog(connection, self.schema).required(TASKS)
            is_there = connection.scalar(select(tasks["id"]).where(tasks["name"] == raw(self.name)))
        return Result((self.name,)) if is_there else Result(skipped={self.name: "it was never added"})

    def undo(self, database: Database, ids: Sequence[str]) -> Result:
        """Beat records a run late, so this can remove the row of one that has just been sent."""
        with database.writing() as connection:
            catalog = Catalog(connection, self.schema)
            tasks, clocked = catalog.required(TASKS), catalog.required(CLOCKED)
            is_unsent = tasks["name"] == raw(self.name), tasks["enabled"] == raw(True), tasks["last_run_at"].is_(None)
            if (clock := connection.scalar(select(tasks["clocked_id"]).where(*is_unsent).with_for_update())) is None:
                return Result(skipped={self.name: "beat has already sent it"})
            connection.execute(delete(tasks.clause).where(*is_unsent))
            connection.execute(delete(clocked.clause).where(clocked["id"] == raw(clock)))
            prompt_reload(connection, catalog)
        return Result((self.name,))


def write_of(change: Change) -> Reset | Copy:
    return (
        msgspec.convert(change.archive, Copy) if "copy_of" in change.archive else msgspec.convert(change.archive, Reset)
    )
