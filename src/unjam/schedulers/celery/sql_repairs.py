"""The writes to django-celery-beat's tables."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from secrets import token_hex
from typing import Any

import msgspec
from sqlalchemy import select

from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery import TASKS
from unjam.schedulers.celery.reload import prompt_reload
from unjam.schedulers.celery.row_copy import Copy
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.edits import Edit, Edits, encode_values
from unjam.stores.sql.expressions import raw
from unjam.stores.sql.tables import Catalog
from unjam.stores.sql.times import from_text, read_moment, written_like

LONGEST_NAME = 180  # The column holds 200.


def changes(database: Database, repair: Repair, zone: tzinfo) -> Iterator[Change]:
    entry, spent = repair.target if repair.action == "run-now" else (repair.target, ())
    name = entry.name
    with database.reading() as connection:
        tasks, now = Catalog(connection, database.schema).required(TASKS), now_of(connection)
        last = connection.scalar(select(tasks["last_run_at"]).where(tasks["name"] == raw(name)))
    if repair.action == "run-now":
        yield Copy(tasks.schema, name, f"{name[:LONGEST_NAME]} (run-now {token_hex(4)})", spent).as_change()
    elif (read_moment(last) or now) > now:
        before, after = (encode_values({"last_run_at": value}) for value in (last, stored_like(last, now, zone)))
        yield Edits(tasks.schema, tasks.name, [Edit(name, {"name": name}, before, after)]).as_change()


def stored_like(sample: Any, moment: datetime, zone: tzinfo) -> object:
    has_zone = getattr(from_text(sample) if isinstance(sample, str) else sample, "tzinfo", None)
    return written_like(sample, moment if has_zone else moment + (moment.astimezone(zone).utcoffset() or timedelta(0)))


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


def write_of(change: Change) -> Reset | Copy:
    return (
        msgspec.convert(change.archive, Copy) if "copy_of" in change.archive else msgspec.convert(change.archive, Reset)
    )
