"""BullMQ's tables in one schema, and the statements of `reads.sql` and `writes.sql`."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Integer, Row, func, literal_column, select

from unjam.base.clock import LATEST_MS, to_ms
from unjam.schedulers.bullmq.record import FIELDS, Record, record_from
from unjam.stores.sql.database import now_of
from unjam.stores.sql.tables import Table

NEWEST_CLIENT = 6
ROWS_AT_ONCE = 2000
LATEST = LATEST_MS - 1
MOST_AHEAD = 366 * 86_400_000  # Further ahead of the server than this, a time that should have passed is no clock's.
# A job's columns, by the fields that it would have on Redis. Its payload and its result are never among them.
COLUMNS = {
    "name": "left(job.name, 400)", "timestamp": "added_at_ms", "processedOn": "processed_at_ms",
    "finishedOn": "finished_at_ms", "delay": "delay_ms", "atm": "attempts_made", "ats": "attempts_started",
    "failedReason": "left(failed_reason, 4000)", "rjk": "job.scheduler_id", "parentKey": "parent_key",
    "deid": "job.dedup_id", "opts": "opts", "stc": "stalled_count",
}  # fmt: skip
RECORD = "job.id, ARRAY[" + ", ".join(COLUMNS.get(field, "NULL") + "::text" for field in FIELDS) + "] AS fields"


@cache
def statements(file: str) -> dict[str, str]:
    """Returns a file's statements, by the `-- name:` line above each. `{record}` is what `record_in` needs."""
    _, *parts = re.split(r"^-- name: (.+)$", Path(__file__).with_name(file).read_text("utf-8"), flags=re.MULTILINE)
    named = zip(parts[::2], parts[1::2], strict=True)
    return {name: sql.replace("{record}", RECORD) for names, sql in named for name in names.split(", ")}


def record_in(row: Row[Any]) -> Record:
    return record_from(row.id, [encoded(field) for field in row.fields]) or Record(row.id)


def encoded(value: object) -> bytes | None:
    return None if value is None else str(value).encode()


class Tables:
    """Runs statements on one schema's tables, within one transaction."""

    def __init__(self, connection: Connection, schema: str) -> None:
        self.connection, self.schema, self.now = connection, schema, to_ms(now_of(connection))
        # Naming the schema fails if the user may not use it, where a search path would skip it.
        migration = Table(schema, "migration").clause
        # As JSON, since the first releases lack the column.
        client = literal_column("(to_jsonb(migration) ->> 'min_client_version')::int", Integer)
        self.client: int = connection.scalar(select(func.max(client)).select_from(migration)) or 0
        self.read("search path", schema=schema)

    def is_possible(self, past: int | None) -> bool:
        return past is not None and 0 <= past <= self.now + MOST_AHEAD

    def read(self, name: str, file: str = "reads.sql", /, **values: object) -> list[Row[Any]]:
        return list(self.connection.exec_driver_sql(statements(file)[name], values))

    def stream(self, name: str, /, **values: object) -> Iterator[Row[Any]]:
        """Yields the rows of a read that may give millions."""
        statement = statements("reads.sql")[name]
        with self.connection.exec_driver_sql(statement, values, {"yield_per": ROWS_AT_ONCE}) as rows:
            yield from rows
