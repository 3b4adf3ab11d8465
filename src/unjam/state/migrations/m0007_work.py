"""Incidents, snoozes and sent alerts name the work that is down, and each held-up schedule is a fault."""

from sqlalchemy import Connection, text

from unjam.base.handles import handle_of
from unjam.state.migrations.records import Stored, edit_records


def upgrade(connection: Connection, _schema: str | None) -> None:
    update_celery_dialect(connection)
    jobs = {(row["store"], job["key"]): job for row, job in edit_records(connection, "jobs", "store", "job")}
    work: dict[str, list[str]] = {}  # By incident.
    by_mark: dict[tuple[str, str], set[str]] = {}  # By store, and the handle of a job's queue and name.
    for (store, key), job in jobs.items():
        by_mark.setdefault((store, handle_of("job", job.get("queue"), job["name"])), set()).add(key)
    for row, incident in edit_records(connection, "incidents", "id"):
        store = row["store"]
        incident["faults"] = faults = faults_of(incident, store, jobs)
        is_critical = any(fault["level"] == "critical" for fault in faults.values())
        incident["was_due"] = bool(incident.get("alert_level") or (is_critical and incident.get("is_confirmed")))
        if incident.get("phase") == "continued":
            incident["phase"] = "victim"
        # Schema 2 knew a schedule only by its name.
        marks = (handle_of("job", f.get("queue"), f["job"]) for f in faults.values() if not f.get("job_key"))
        by_name = {key for mark in marks for key in by_mark.get((store, mark), ())}
        work[incident["id"]] = sorted({fault["work"] for fault in faults.values()} | by_name)
    for _, alerts in edit_records(connection, "told", "store", "destination"):
        for incident_id, alert in alerts.items():
            alert["work"] = work.get(incident_id, [])
    for row, snooze in edit_records(connection, "snoozes", "entry_id"):
        covered = snooze.pop("marks")
        if snoozed := next((mark for mark in covered if len(mark) == 12), None):  # Other marks are longer.
            snooze |= {"incident": snoozed, "work": work.get(snoozed, [])}
        else:
            keys = connection.scalars(text("SELECT job_key FROM unjam_entries WHERE id = :id"), {"id": row["entry_id"]})
            snooze["work"] = sorted({*by_mark.get((row["store"], covered[0]), ()), *filter(None, keys)})


def update_celery_dialect(connection: Connection) -> None:
    """Stores Celery's dialect in today's form, so that its schedules do not look changed."""
    for _, job in edit_records(connection, "jobs", "store", "job"):
        dialect = (job.get("cadence") or {}).get("dialect") or {}
        if dialect.get("name") == "celery" and dialect.pop("digits_only", False):
            dialect["syntax"] = "celery"


def faults_of(incident: Stored, store: str, jobs: dict[tuple[str, str], Stored]) -> dict[str, Stored]:
    """Returns an incident's faults in the new form. Each keeps its old key until a round finds it again."""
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
