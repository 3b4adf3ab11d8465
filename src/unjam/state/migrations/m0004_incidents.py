"""Incidents are kept whoever is told of them. Also snoozes, spent forms, the last findings and who was retired."""

import json
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Integer, MetaData, Table, Text, text


def upgrade(connection: Connection, _schema: str | None) -> None:
    alerted = connection.execute(text("SELECT store, destination, record, at FROM unjam_incidents")).all()
    connection.execute(text("DROP TABLE unjam_incidents"))
    tables = create_tables(connection)
    incidents: dict[str, dict[str, Any]] = {}
    for store, destination, record, at in alerted:
        told = {}
        for key, old in json.loads(record).items():
            if old["told"]:
                told[key] = {"level": old["told"]}
                # Pagers know an incident by this key, so it becomes the id.
                if key not in incidents or old["told"] == "critical":
                    incidents[key] = {"id": key, "store": store, "at": at} | incident_from(key, old)
        row = {"store": store, "destination": destination, "record": json.dumps(told), "at": at}
        connection.execute(tables["unjam_told"].insert(), row)
    for incident in incidents.values():
        connection.execute(tables["unjam_incidents"].insert(), incident)
    set_links_apart(connection)
    name_retirements(connection)


def create_tables(connection: Connection) -> dict[str, Table]:
    def required(kind: Any, *names: str) -> list[Column[Any]]:
        return [Column(name, kind, nullable=False) for name in names]

    def key(*names: str) -> list[Column[str]]:
        return [Column(name, Text, primary_key=True) for name in names]

    schema = MetaData()
    Table(
        "unjam_incidents",
        schema,
        *key("id"),
        *required(Text, "store", "words", "record"),
        *required(BigInteger, "noticed", "at"),
        Column("ended", BigInteger, index=True),
        Column("is_confirmed", Integer, nullable=False),
    )
    Table("unjam_told", schema, *key("store", "destination"), *required(Text, "record"), *required(BigInteger, "at"))
    Table("unjam_last_seen", schema, *key("store"), *required(Text, "record"), *required(BigInteger, "at"))
    Table("unjam_spent_forms", schema, *key("form"), *required(BigInteger, "at"))
    Table(
        "unjam_deliveries",
        schema,
        Column("id", Integer, primary_key=True),
        Column("incident", Text, nullable=False, index=True),
        *required(Text, "destination", "title", "outcome"),
        *required(BigInteger, "at"),
        sqlite_autoincrement=True,
    )
    Table(
        "unjam_snoozes",
        schema,
        Column("entry_id", Integer, primary_key=True, autoincrement=False),
        *required(Text, "store", "record"),
        *required(BigInteger, "ends"),
    )
    schema.create_all(connection)
    for column in ("entry_id INTEGER", "name TEXT", "queue TEXT"):
        connection.execute(text(f"ALTER TABLE unjam_retirements ADD COLUMN {column}"))
    return dict(schema.tables)


def incident_from(key: str, old: dict[str, Any]) -> dict[str, Any]:
    """Makes an incident of an open alert. The watcher fills in the source and the finding in its next round."""
    began, is_of_source = old["began"], old["kind"] in ("unreachable", "empty")
    headline, _, source = (old["headline"], "", "") if is_of_source else old["headline"].rpartition(" (")
    fault = {name: old[name] for name in ("kind", "queue", "job", "gone_at")}
    record = {
        "id": key,
        "source": source.removesuffix(")"),
        "address": "",
        "description": {"headline": headline},
        "faults": {key: fault | {"level": old["told"], "appeared": old["back_at"] or began}},
        "is_confirmed": True,
        "alert_level": old["told"],
        "critical_since": began if old["told"] == "critical" else None,
        **dict.fromkeys(("began", "noticed", "joined_at", "phase_since", "standing_since"), began),
    }
    words = " ".join(filter(None, (key, old["kind"], old["headline"], old["queue"], old["job"]))).casefold()
    return {
        "record": json.dumps(record),
        "words": words.replace("\0", "").encode(errors="backslashreplace").decode(),
        "noticed": int(datetime.fromisoformat(began).timestamp() * 1000),
        "ended": None,
        "is_confirmed": 1,
    }


def set_links_apart(connection: Connection) -> None:
    """Gives each unsent alert its time, and its link apart from the text, so that shortening keeps the link."""
    for number, record, at in connection.execute(text("SELECT id, record, at FROM unjam_notices")).all():
        notice = json.loads(record) | {"at": datetime.fromtimestamp(at / 1000, UTC).isoformat()}
        if notice["lines"] and notice["lines"][-1].startswith(("http://", "https://")):
            notice["link"] = notice["lines"].pop()
        values = {"id": number, "record": json.dumps(notice)}
        connection.execute(text("UPDATE unjam_notices SET record = :record WHERE id = :id"), values)


def name_retirements(connection: Connection) -> None:
    """Names the job of each retirement from the journal. It held only a digest of the job's key."""
    entries = "SELECT id, job, queue, job_key, ids FROM unjam_entries WHERE action = 'retire' ORDER BY id"
    update = "UPDATE unjam_retirements SET entry_id = :entry, name = :name, queue = :queue WHERE job = :job"
    for entry, job, queue, job_key, names in connection.execute(text(entries)).all():
        for key, name in [(job_key, job)] if job_key else [(name, name) for name in json.loads(names)]:
            digest = sha256(ascii((key,)).encode()).hexdigest()[:16]
            stored = name.replace("\0", "").encode(errors="backslashreplace").decode()
            connection.execute(text(update), {"entry": entry, "name": stored, "queue": queue, "job": digest})
