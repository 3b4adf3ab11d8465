"""Incidents, snoozes and what was alerted go by the work that is down, and each held-up schedule is a fault."""

import json
from typing import Any

from sqlalchemy import Connection, text

from unjam.base.handles import handle_of

Stored = dict[str, Any]


def upgrade(connection: Connection, _schema: str | None) -> None:
    def rows(table: str, *columns: str) -> list[tuple[Any, ...]]:
        found = connection.execute(text(f"SELECT {', '.join(columns)}, record FROM unjam_{table}")).all()
        return [(*row[:-1], json.loads(row[-1])) for row in found]

    def save(table: str, record: Stored, **key: object) -> None:
        update = f"UPDATE unjam_{table} SET record = :record WHERE {' AND '.join(f'{name} = :{name}' for name in key)}"
        connection.execute(text(update), key | {"record": json.dumps(record, separators=(",", ":"))})

    jobs = {(store, job["key"]): job for store, job in rows("jobs", "store")}
    work: dict[str, list[str]] = {}  # By incident.
    by_mark: dict[tuple[str, str], set[str]] = {}  # By store, and the handle of a job's queue and name.
    for (store, key), job in jobs.items():
        by_mark.setdefault((store, handle_of("job", job.get("queue"), job["name"])), set()).add(key)
    for store, incident in rows("incidents", "store"):
        incident["faults"] = faults = faults_of(incident, store, jobs)
        is_critical = any(fault["level"] == "critical" for fault in faults.values())
        incident["was_due"] = bool(incident.get("alert_level") or (is_critical and incident.get("is_confirmed")))
        if incident.get("phase") == "continued":
            incident["phase"] = "victim"
        # Schema 2 knew a schedule only by its name.
        marks = (handle_of("job", f.get("queue"), f["job"]) for f in faults.values() if not f.get("job_key"))
        by_name = {key for mark in marks for key in by_mark.get((store, mark), ())}
        work[incident["id"]] = sorted({fault["work"] for fault in faults.values()} | by_name)
        save("incidents", incident, id=incident["id"])
    for store, destination, alerts in rows("told", "store", "destination"):
        alerts = {incident: alert | {"work": work.get(incident, [])} for incident, alert in alerts.items()}
        save("told", alerts, store=store, destination=destination)
    for entry, store, snooze in rows("snoozes", "entry_id", "store"):
        covered = snooze.pop("marks")
        if incident := next((mark for mark in covered if len(mark) == 12), None):  # Other marks are longer.
            snooze |= {"incident": incident, "work": work.get(incident, [])}
        else:
            ordered = connection.execute(text("SELECT job_key FROM unjam_entries WHERE id = :id"), {"id": entry})
            named = {*by_mark.get((store, covered[0]), ()), *filter(None, ordered.scalars())}
            snooze["work"] = sorted(named)
        save("snoozes", snooze, entry_id=entry)


def faults_of(incident: Stored, store: str, jobs: dict[tuple[str, str], Stored]) -> dict[str, Stored]:
    """Each keeps its key until a round finds it by its kind, queue and job. A held-up schedule is under its own."""
    faults, victims = {}, {}
    for old, fault in incident["faults"].items():
        owed, stopped = fault.pop("owed_runs", {}), fault.pop("stopped", [])
        job, queue, own = fault.get("job"), fault.get("queue"), fault.get("job_key")
        if fault["kind"] == "pending-too-long":
            stopped, job, own = [*stopped, job], None, None
        work = own or (f"{job} in {queue}" if job and queue else job) or (f"queue {queue}" if queue else "source")
        is_of_source = fault["kind"] in ("unreachable", "empty")
        common = {"level": fault["level"], "since": incident["began"], "appeared": fault["appeared"]}
        fault |= common | {"work": work, "job": job, "job_key": own, "owed_since": owed.get(own, {}).get("since")}
        faults[f"source {fault['kind']} " if is_of_source else old] = fault
        common |= {"kind": fault["kind"], "system": fault.get("system", ""), "is_victim": True}
        for key in owed.keys() - {own}:
            known = jobs.get((store, key), {})
            about = {"work": key, "job_key": key, "job": known.get("name"), "queue": known.get("queue", queue)}
            victims[key] = common | about | {"owed_since": owed[key].get("since")}
        named = {victim["job"] for victim in victims.values()}
        for name in (name for name in stopped if name and name not in named):
            victims[f"held up {name}"] = common | {"work": name, "job": name, "queue": queue, "is_closed": True}
    return victims | faults
