"""A database with Quartz's tables, for rows that were dumped from a scene or that no scene can stage."""

import json
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

from tests.stores.sql.store import SECRET, Store
from unjam.base.clock import parse_duration, to_ms, utcnow

DUMPS = Path(__file__).with_name("dumps")
NOW = datetime.fromisoformat("2027-03-10T12:00:00Z")
TRIGGER = "trigger_name {name}, trigger_group {name}"
JOB = "job_name {name}, job_group {name}"
# After SCHED_NAME: the columns, and how many of them belong to the key.
TABLES = {
    "job_details": (f"{JOB}, job_class_name {{name}}, is_nonconcurrent {{flag}}, job_data {{data}}", 2),
    "triggers": (
        f"""{TRIGGER}, {JOB}, next_fire_time bigint, prev_fire_time bigint, priority integer, trigger_state {{name}},
        trigger_type {{name}}, start_time bigint, end_time bigint, calendar_name {{name}}, misfire_instr smallint,
        job_data {{data}}""",
        2,
    ),
    "cron_triggers": (f"{TRIGGER}, cron_expression {{name}}, time_zone_id {{name}}", 2),
    "simple_triggers": (f"{TRIGGER}, repeat_count bigint, repeat_interval bigint, times_triggered bigint", 2),
    "simprop_triggers": (f"{TRIGGER}, str_prop_1 {{name}}, int_prop_1 integer", 2),
    "blob_triggers": (TRIGGER, 2),
    "calendars": ("calendar_name {name}", 1),
    "paused_trigger_grps": ("trigger_group {name}", 1),
    "fired_triggers": (
        f"""entry_id {{name}}, {TRIGGER}, {JOB}, instance_name {{name}}, fired_time bigint, sched_time bigint,
        state {{name}}""",
        1,
    ),
    "scheduler_state": ("instance_name {name}, last_checkin_time bigint, checkin_interval bigint", 1),
    "locks": ("lock_name {name}", 1),
}


def columns_of(table):
    return ["sched_name", *(column.split()[0] for column in TABLES[table][0].split(","))]


def ago(duration):
    """In Quartz's milliseconds, before `NOW`. A minus sign means after it."""
    return to_ms(NOW) - to_ms(parse_duration(duration.lstrip("-"))) * (-1 if duration.startswith("-") else 1)


@contextmanager
def clock_at(moment):
    with patch("unjam.schedulers.quartz.scheduler.now_of", lambda _: moment):
        yield


class JobStore(Store):
    def __init__(self, url, prefix="QRTZ_"):
        super().__init__(url)
        self.prefix = prefix

    def table(self, name):
        return self.prefix + name.upper()

    def deploy(self):
        types = {"name": "varchar(190)", "flag": "varchar(1)" if self.is_mysql else "boolean"}
        types["data"] = "blob" if self.is_mysql or self.is_sqlite else "bytea"
        with closing(self.connect()) as connection:
            for name, (columns, key) in TABLES.items():
                body = f"sched_name varchar(120), {columns}, PRIMARY KEY ({', '.join(columns_of(name)[: key + 1])})"
                connection.cursor().execute(f"CREATE TABLE {self.table(name)} ({body.format(**types)})")
        return self

    def put(self, table, **row):
        self.add(self.table(table), {"sched_name": "shop"} | row)

    def trigger(self, job, next, last=None, *, state="WAITING", cron=None, every="1m", serial=False, **columns):
        """A job and its trigger of the same name, whose times are how long `ago`. Without `every` it fires once."""
        shared = {"sched_name": columns.get("sched_name", "shop")}
        name = shared | {"trigger_name": job, "trigger_group": columns.get("trigger_group", "DEFAULT")}
        of_job = shared | {"job_name": job, "job_group": columns.get("job_group", "DEFAULT")}
        self.put("job_details", **of_job, job_class_name="shop.Job", is_nonconcurrent=serial, job_data=SECRET.encode())
        row = {"next_fire_time": ago(next), "prev_fire_time": ago(last) if last else -1, "trigger_state": state}
        row |= {"start_time": ago("30d" if last else next), "end_time": 0, "misfire_instr": 0, "priority": 5}
        row |= {"trigger_type": "CRON" if cron else "SIMPLE", "job_data": SECRET.encode()}
        self.put("triggers", **name | of_job | row | columns)
        if cron:
            self.put("cron_triggers", **name, cron_expression=cron, time_zone_id="UTC")
        else:
            interval = to_ms(parse_duration(every)) if every else 0
            self.put("simple_triggers", **name, repeat_count=-1 if every else 0, repeat_interval=interval)

    def heartbeat(self):
        self.trigger("heartbeat", "-50s", "10s")

    def node(self, name="node-a", checked_in="2s"):
        self.put("scheduler_state", instance_name=name, last_checkin_time=ago(checked_in), checkin_interval=7500)

    def run(self, job, started, node="node-a", state="EXECUTING"):
        row = {"entry_id": f"{node}-{job}", "trigger_name": job, "trigger_group": "DEFAULT", "instance_name": node}
        row |= {"job_name": job, "job_group": "DEFAULT"} if state == "EXECUTING" else {}
        self.put("fired_triggers", **row, fired_time=ago(started), sched_time=ago(started), state=state)

    def states(self):
        return dict(self.sql(f"SELECT trigger_name, trigger_state FROM {self.table('triggers')}"))

    def rows(self):
        """Of every table, without the jobs' data, as one moment where the scheduler is running."""
        with closing(self.connect()) as connection:
            cursor, rows = connection.cursor(), {}
            cursor.execute("BEGIN" if self.is_sqlite or self.is_mysql else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            for table in TABLES:
                names = [name for name in columns_of(table) if name != "job_data"]
                cursor.execute(f"SELECT {', '.join(names)} FROM {self.table(table)} ORDER BY {', '.join(names)}")
                rows[table] = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
        return rows

    @classmethod
    def from_dump(cls, url, name):
        """The store, the scene's ready line, and the moment of the dump."""
        dump = json.loads((DUMPS / f"{name}.json").read_text())
        store = cls(url, dump["prefix"]).deploy()
        for table, rows in dump["tables"].items():
            store.add(store.table(table), *rows)
        return store, dump["ready"], datetime.fromisoformat(dump["now"])


def dump_tables(name, ready, url):
    [(table,)] = Store(url).sql("SELECT tablename FROM pg_tables WHERE tablename LIKE '%fired_triggers'")
    store = JobStore(url, table.removesuffix("fired_triggers").upper())
    now, tables = utcnow(), {table: rows for table, rows in store.rows().items() if rows}
    text = json.dumps({"ready": ready, "now": now.isoformat(), "prefix": store.prefix, "tables": tables})
    DUMPS.mkdir(exist_ok=True)
    (DUMPS / f"{name.partition('/')[2]}.json").write_text(text.replace('{"sched_name"', '\n{"sched_name"') + "\n")
