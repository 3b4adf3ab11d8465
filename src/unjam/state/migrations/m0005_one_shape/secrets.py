"""Masks the credentials in the errors that the watcher's records quote. They were stored when fewer were known."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, text

from unjam.base.masking import without_secrets_in
from unjam.state.columns import Words

QUOTING_FIELDS = frozenset(("last_error", "details", "evidence", "lines"))
KEYS = {
    "unjam_jobs": ("store", "job"),
    "unjam_last_seen": ("store",),
    "unjam_incidents": ("id",),
    "unjam_notices": ("id",),
}


def upgrade(connection: Connection) -> None:
    for table, key in KEYS.items():
        this = " AND ".join(f"{column} = :{column}" for column in key)
        for row in connection.execute(text(f"SELECT record, {', '.join(key)} FROM {table}")).mappings().all():
            stored, masked = json.loads(row["record"]), json.loads(row["record"], object_hook=with_quotes_masked)
            if masked != stored:
                values = {**row, "record": json.dumps(masked, separators=(",", ":"))}
                connection.execute(text(f"UPDATE {table} SET record = :record WHERE {this}"), values)
                if table == "unjam_incidents":
                    mask_search_words(connection, stored, masked)


def with_quotes_masked(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        name: without_secrets_in(fields[name], has_names=name != "last_error")
        for name in QUOTING_FIELDS & fields.keys()
    }


def mask_search_words(connection: Connection, stored: dict[str, Any], masked: dict[str, Any]) -> None:
    """Or a search could confirm a guess at a secret."""
    old, new = (" ".join(incident["description"]["details"]).casefold() for incident in (stored, masked))
    update = text("UPDATE unjam_incidents SET words = replace(words, :old, :new) WHERE id = :id")
    connection.execute(update.bindparams(bindparam("old", old, Words), bindparam("new", new, Words), id=stored["id"]))
