"""Quartz's tables under one prefix. Their columns are not asked for, so a user needs no right to read job data."""

from typing import Any

from sqlalchemy import TableClause, and_, column, table
from sqlalchemy.sql import quoted_name

from unjam.schedulers.quartz import SIGN
from unjam.stores.sql.expressions import Expression

TRIGGER = "trigger_name trigger_group"
JOB = "job_name job_group"
PLACEMENT = ("execution_group", "preferred_node", "preferred_node_auto")  # Quartz.NET's tables may have these.


class Tables:
    def __init__(self, schema: str | None, fired_triggers: str) -> None:
        prefix, ending = fired_triggers[: -len(SIGN)], fired_triggers[-len(SIGN) :]

        def named(name: str, columns: str) -> TableClause:
            spelled = quoted_name(prefix + (name if ending.islower() else name.upper()), True)
            own: list[Any] = [column(each) for each in ("sched_name", *columns.split())]
            return table(spelled, *own, schema=schema and quoted_name(schema, True))

        self.triggers = named(
            "triggers",
            f"{TRIGGER} {JOB} trigger_state trigger_type next_fire_time prev_fire_time start_time end_time "
            f"calendar_name misfire_instr priority job_data {' '.join(PLACEMENT)}",
        )
        self.cron = named("cron_triggers", f"{TRIGGER} cron_expression time_zone_id")
        self.simple = named("simple_triggers", f"{TRIGGER} repeat_count repeat_interval times_triggered")
        self.simprop = named("simprop_triggers", f"{TRIGGER} str_prop_1 int_prop_1")
        self.blob = named("blob_triggers", TRIGGER)
        self.jobs = named("job_details", f"{JOB} job_class_name is_nonconcurrent")
        self.fired = named(SIGN, f"{TRIGGER} {JOB} entry_id instance_name state sched_time fired_time")
        self.nodes = named("scheduler_state", "instance_name last_checkin_time checkin_interval")
        self.paused_groups = named("paused_trigger_grps", "trigger_group")
        self.calendars = named("calendars", "calendar_name")
        self.locks = named("locks", "lock_name")

    @property
    def details(self) -> tuple[TableClause, ...]:
        """One of these has a trigger's schedule."""
        return self.cron, self.simple, self.simprop, self.blob

    def same(self, other: TableClause, columns: str) -> Expression:
        """Joins a table to the triggers. Schedulers share the tables and nothing else."""
        return and_(*(other.c[name] == self.triggers.c[name] for name in ("sched_name", *columns.split())))
