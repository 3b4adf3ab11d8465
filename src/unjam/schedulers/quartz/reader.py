"""Reads the schedulers in one set of tables."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import Any

from sqlalchemy import Connection, Row, func, or_, select

from unjam.base.clock import EPOCH, LONGEST_DURATION, MILLISECOND, from_ms, to_ms
from unjam.base.grouping import grouped
from unjam.cron import Cadence
from unjam.schedulers.quartz.snapshot import DIALECT, FAILOVER, KNOWN_TYPES, Cluster, Fired, Location, Node, Trigger
from unjam.schedulers.quartz.tables import JOB, PLACEMENT, TRIGGER, Tables
from unjam.schedulers.quartz.zones import zone_name
from unjam.stores.sql.expressions import Query

MAX_TRIGGERS = 200_000
FIRST_TICKS, EPOCH_TICKS, TICKS_A_MS = 10**17, 621_355_968_000_000_000, 10_000  # Quartz.NET counts in ticks.
EVEN_UNITS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3_600}
UNITS = EVEN_UNITS | {"DAY": 86_400, "WEEK": 7 * 86_400, "MONTH": 30 * 86_400, "YEAR": 365 * 86_400}
# The columns that Quartz never leaves NULL, and those that hold numbers.
TRIGGER_NEEDS = ("trigger_name", "trigger_group", "job_name", "job_group", "trigger_state", "start_time")
TYPE_NEEDS = {"CRON": ("cron_expression",), "SIMPLE": ("repeat_count", "repeat_interval")}
TRIGGER_NUMBERS = (
    "next_fire_time", "prev_fire_time", "start_time", "end_time",
    "repeat_count", "repeat_interval", "times_triggered", "int_prop_1",
)  # fmt: skip
FIRED_NEEDS = ("entry_id", "trigger_name", "trigger_group", "instance_name", "state", "fired_time")
NODE_NUMBERS = ("last_checkin_time", "checkin_interval")

Rows = Sequence[Row[Any]]


def read_clusters(connection: Connection, schema: str | None, table: str, now: datetime) -> list[Cluster]:
    tables = Tables(schema, table)
    queries = triggers_query(tables, now), select(tables.fired), select(tables.nodes), select(tables.paused_groups)
    triggers, fired, nodes, paused = (grouped(connection.execute(q), lambda row: row.sched_name or "") for q in queries)
    return [
        Cluster(
            place=Location(schema, table, name),
            triggers=triggers_in(triggers.get(name, ()), fired.get(name, ()), now),
            fired=[fired_of(row) for row in fired.get(name, ()) if not flaw_in_fired(row)],
            nodes=nodes_in(nodes.get(name, ())),
            paused_groups=[row.trigger_group for row in paused.get(name, ()) if row.trigger_group],
            unread_nodes={row.instance_name or "?": flaw for row in nodes.get(name, ()) if (flaw := flaw_in_node(row))},
        )
        for name in sorted({*triggers, *fired})
    ]


def read_nodes(connection: Connection, place: Location) -> dict[str, Node]:
    rows = connection.execute(select(Tables(place.schema, place.table).nodes))
    return nodes_in([row for row in rows if row.sched_name == place.scheduler])


def triggers_in(rows: Rows, fired: Rows, now: datetime) -> list[Trigger]:
    """Reads the triggers, the next due first. One with an unreadable fired row would look orphaned, so it is unread."""
    unread = [(row, f"{flaw} in its row of FIRED_TRIGGERS") for row in fired if (flaw := flaw_in_fired(row))]
    of_triggers = {(row.trigger_group, row.trigger_name): flaw for row, flaw in unread}
    of_jobs = {(row.job_group, row.job_name): flaw for row, flaw in unread}

    def read(row: Row[Any]) -> Trigger:
        name, job = (row.trigger_group or "?", row.trigger_name or "?"), (row.job_group or "?", row.job_name or "?")
        flaw = flaw_in_trigger(row) or of_triggers.get(name) or of_jobs.get(job)
        return Trigger(name=name, job=job, is_one_shot=row.repeat_count == 0, flaw=flaw) if flaw else trigger_of(row)

    return sorted(map(read, rows), key=lambda trigger: (trigger.next_due or now, trigger.name))


def flaw_in(row: Row[Any], needs: Sequence[str], numbers: Sequence[str]) -> str | None:
    """Says why a row cannot be read, if it cannot."""
    values = row._mapping
    for name in needs:
        if values[name] is None:
            return f"{name.upper()} is NULL"
    for name in numbers:
        value = values[name]
        if not (value is None or (isinstance(value, int | float | Decimal) and isfinite(value))):
            return f"{name.upper()} is not a finite number"
    return None


def flaw_in_trigger(row: Row[Any]) -> str | None:
    needs = TRIGGER_NEEDS + (TYPE_NEEDS.get(row.trigger_type, ()) if row.detail else ())
    return flaw_in(row, needs + ("next_fire_time",) * (row.trigger_state == "WAITING"), TRIGGER_NUMBERS)


def flaw_in_fired(row: Row[Any]) -> str | None:
    needs = FIRED_NEEDS + ("job_name", "job_group") * (row.state == "EXECUTING")
    return flaw_in(row, needs, ("fired_time", "sched_time"))


def flaw_in_node(row: Row[Any]) -> str | None:
    return flaw_in(row, ("instance_name", *NODE_NUMBERS), NODE_NUMBERS)


def triggers_query(tables: Tables, now: datetime) -> Query:
    """Selects the triggers, without the one-shots that wait for their time: there may be a million of those."""
    own = tables.triggers.c
    joined = tables.triggers.outerjoin(tables.jobs, tables.same(tables.jobs, JOB))
    for detail in tables.details:
        joined = joined.outerjoin(detail, tables.same(detail, TRIGGER))
    joined = joined.outerjoin(tables.calendars, tables.same(tables.calendars, "calendar_name"))
    detail_name = func.coalesce(*(detail.c.trigger_name for detail in tables.details))
    columns = [column for column in own if column.name not in ("job_data", "priority", *PLACEMENT)]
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
    repeats = row.repeat_count or 0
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
        runs_left=max(int(repeats + 1 - (row.times_triggered or 0)), 1) if repeats > 0 else None,
        is_regular=is_even and not row.calendar_name,
        is_one_shot=row.repeat_count == 0,
        is_serial=row.is_nonconcurrent in (True, "1", "true", b"\1"),
        replays=row.misfire_instr == -1,
        skips=skips_misfires(row),
        is_dotnet=row.start_time > FIRST_TICKS,
        lacks="schedule" if lacks_schedule else "calendar" if row.calendar_name and not row.calendar else None,
    )


def skips_misfires(row: Row[Any]) -> bool:
    """Whether its policy skips a late tick. An endless simple trigger does so by default."""
    if row.trigger_type == "SIMPLE":
        return row.misfire_instr in (4, 5) or (row.misfire_instr, row.repeat_count) == (0, -1)
    return bool(row.misfire_instr == 2)


@lru_cache(maxsize=4096)
def cadence_of(pattern: str | None, zone: str | None, every_ms: int) -> Cadence | None:
    if pattern:
        cadence, anywhere = Cadence(pattern, zone=zone_name(zone), dialect=DIALECT), Cadence(pattern, dialect=DIALECT)
        return anywhere if cadence.problem and anywhere.zone_free else cadence
    return Cadence(every=min(every_ms, to_ms(100 * LONGEST_DURATION)) * MILLISECOND) if every_ms > 0 else None


def fired_of(row: Row[Any]) -> Fired:
    at = moment(row.fired_time) or EPOCH
    job = (row.job_group, row.job_name) if row.state == "EXECUTING" else None
    trigger, due = (row.trigger_group, row.trigger_name), moment(row.sched_time) or at
    return Fired(id=row.entry_id, trigger=trigger, job=job, node=row.instance_name, due=due, at=at)


def nodes_in(rows: Rows) -> dict[str, Node]:
    return {row.instance_name: node_of(row) for row in rows if not flaw_in_node(row)}


def node_of(row: Row[Any]) -> Node:
    at = moment(row.last_checkin_time) or EPOCH
    return Node(at, from_ms(to_ms(at) + int(row.checkin_interval) + to_ms(FAILOVER)))


def moment(value: int | None) -> datetime | None:
    if value is None or value <= 0:
        return None
    return from_ms(int(value) if value < FIRST_TICKS else (int(value) - EPOCH_TICKS) // TICKS_A_MS)


def stored(time: datetime, *, is_dotnet: bool) -> int:
    return to_ms(time) * TICKS_A_MS + EPOCH_TICKS if is_dotnet else to_ms(time)
