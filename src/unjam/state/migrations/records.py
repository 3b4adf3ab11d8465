"""Reads and rewrites the JSON in the column `record`, which most of the watcher's tables have."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, RowMapping, text

Stored = dict[str, Any]


def edit_records(connection: Connection, table: str, *key: str) -> Iterator[tuple[RowMapping, Stored]]:
    """Yields each row of `unjam_TABLE` with its decoded record, and stores the record if the caller has changed it."""
    update = f"UPDATE unjam_{table} SET record = :record WHERE " + " AND ".join(f"{name} = :{name}" for name in key)
    for row in connection.execute(text(f"SELECT * FROM unjam_{table} ORDER BY {', '.join(key)}")).mappings().all():
        record = json.loads(row["record"])
        yield row, record
        if record != json.loads(row["record"]):
            values = {name: row[name] for name in key}
            connection.execute(text(update), values | {"record": json.dumps(record, separators=(",", ":"))})
