"""Reads the schedulers in one set of tables."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Row, func, or_, select

from unjam.base.clock import EPOCH, LONGEST_DURATION, MILLISECOND, from_ms, to_ms
from unjam.base.grouping import grouped
from unjam.cron import Cadence
from unjam.schedulers.quartz.snapshot import DIALECT, KNOWN_TYPES, Cluster, Fired, Location, Node, Trigger
from unjam.schedulers.quartz.tables import JOB, TRIGGER, Tables
from unjam.stores.sql.expressions import Query

MAX_TRIGGERS = 200_000
FAILOVER_MS = 7_500  # What Quartz adds to a node's check-in interval.
FIRST_TICKS, EPOCH_TICKS, TICKS_A_MS = 10**17, 621_355_968_000_000_000, 10_000  # Quartz.NET counts in ticks.
EVEN_UNITS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3_600}
UNITS = EVEN_UNITS | {"DAY": 86_400, "WEEK": 7 * 86_400, "MONTH": 30 * 86_400, "YEAR": 365 * 86_400}
JAVA_ZONES = {
    "PST": "America/Los_Angeles", "CST": "America/Chicago", "JST": "Asia/Tokyo", "IST": "Asia/Kolkata",
    "CTT": "Asia/Shanghai", "ECT": "Europe/Paris", "AET": "Australia/Sydney", "BET": "America/Sao_Paulo",
}  # fmt: skip


def read_clusters(connection: Connection, schema: str | None, table: str, now: datetime) -> list[Cluster]:
    tables = Tables(schema, table)
    queries = triggers_query(tables, now), select(tables.fired), select(tables.nodes), select(tables.paused_groups)
    triggers, fired, nodes, paused = (grouped(connection.execute(q), lambda row: row.sched_name) for q in queries)
    return [
        Cluster(
            place=Location(schema, table, name),
            triggers=sorted(map(trigger_of, triggers.get(name, ())), key=lambda t: (t.next_due or now, t.name)),
            fired=list(map(fired_of, fired.get(name, ()))),
            nodes={row.instance_name: node_of(row) for row in nodes.get(name, ())},
            paused_groups=[row.trigger_group for row in paused.get(name, ())],
        )
        for name in sorted({*triggers, *fired})
    ]


def triggers_query(tables: Tables, now: datetime) -> Query:
    """An application may keep a million one-shots, so those that simply wait for their time are left out."""
    own = tables.triggers.c
    joined = tables.triggers.outerjoin(tables.jobs, tables.same(tables.jobs, JOB))
    for detail in tables.details:
        joined = joined.outerjoin(detail, tables.same(detail, TRIGGER))
    joined = joined.outerjoin(tables.calendars, tables.same(tables.calendars, "calendar_name"))
    detail_name = func.coalesce(*(detail.c.trigger_name for detail in tables.details))
    columns = [column for column in own if column.name not in ("job_data", "priority")]
    columns += [column for other in (tables.jobs, *tables.details) for column in other.c if column.name not in own]
    is_due = (own.next_fire_time <= to_ms(now)) | own.next_fire_time.between(FIRST_TICKS, stored(now, is_dotnet=True))
    matters = or_(func.coalesce(tables.simple.c.repeat_count, -1) != 0, own.trigger_state != "WAITING", is_due)
    found = detail_name.label("detail"), tables.calendars.c.calendar_name.label("calendar")
    return select(*columns, *found).select_from(joined).where(matters).limit(MAX_TRIGGERS)


def trigger_of(row: Row[Any]) -> Trigger:
    unit = (row.str_prop_1 or "").upper() if row.trigger_type in ("CAL_INT", "DAILY_I") else ""
    lacks_schedule = row.detail is None and row.trigger_type in KNOWN_TYPES
    every_ms = row.repeat_interval or (row.int_prop_1 or 0) * UNITS.get(unit, 0) * 1000
    is_even = row.trigger_type in ("CRON", "SIMPLE") or (row.trigger_type == "CAL_INT" and unit in EVEN_UNITS)
    return Trigger(
        name=(row.trigger_group, row.trigger_name),
        job=(row.job_group, row.job_name),
        job_class=row.job_class_name or "",
        state=row.trigger_state,
        stored_next=row.next_fire_time and int(row.next_fire_time),
        next_due=moment(row.next_fire_time),
        last_due=moment(row.prev_fire_time),
        start=moment(row.start_time) or EPOCH,
        cadence=cadence_of(row.cron_expression, row.time_zone_id, int(every_ms)),
        end=moment(row.end_time),
        runs_left=max(row.repeat_count + 1 - row.times_triggered, 1) if (row.repeat_count or 0) > 0 else None,
        is_regular=is_even and not row.calendar_name,
        is_one_shot=row.repeat_count == 0,
        is_serial=row.is_nonconcurrent in (True, "1", "true", b"\1"),
        replays=row.misfire_instr == -1,
        is_dotnet=row.start_time > FIRST_TICKS,
        lacks="schedule" if lacks_schedule else "calendar" if row.calendar_name and not row.calendar else None,
    )


@lru_cache(maxsize=4096)
def cadence_of(pattern: str | None, zone: str | None, every_ms: int) -> Cadence | None:
    if pattern:
        return Cadence(pattern, zone=JAVA_ZONES.get(zone or "", zone), dialect=DIALECT)
    return Cadence(every=min(every_ms, to_ms(100 * LONGEST_DURATION)) * MILLISECOND) if every_ms > 0 else None


def fired_of(row: Row[Any]) -> Fired:
    at = moment(row.fired_time) or EPOCH
    job = (row.job_group, row.job_name) if row.state == "EXECUTING" else None
    trigger, due = (row.trigger_group, row.trigger_name), moment(row.sched_time) or at
    return Fired(id=row.entry_id, trigger=trigger, job=job, node=row.instance_name, due=due, at=at)


def node_of(row: Row[Any]) -> Node:
    at = moment(row.last_checkin_time) or EPOCH
    return Node(at, from_ms(to_ms(at) + int(row.checkin_interval) + FAILOVER_MS))


def moment(value: int | None) -> datetime | None:
    if value is None or value <= 0:
        return None
    return from_ms(int(value) if value < FIRST_TICKS else (int(value) - EPOCH_TICKS) // TICKS_A_MS)


def stored(time: datetime, *, is_dotnet: bool) -> int:
    return to_ms(time) * TICKS_A_MS + EPOCH_TICKS if is_dotnet else to_ms(time)
