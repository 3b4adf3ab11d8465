"""A real Airflow of either release, on any database, with a DAG in every state."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import psycopg
from sqlalchemy import NullPool, create_engine, text

from tests.apps.airflow import Airflow, variables
from tests.schedulers.mapped import captures
from tests.support.programs import CHECKOUT

STATES = Path(__file__).with_name("airflow_dags") / "states.py"
OWN_FILES = ("deleted", "broken", "broken_then_deleted")
ONE_DAG = """
from datetime import datetime
from airflow import DAG

dag = DAG({name!r}, schedule="* * * * *", start_date=datetime(2026, 1, 1), catchup=False, is_paused_upon_creation=False)
"""
# Airflow 3 imports MySQLdb whichever driver it uses, and that needs MySQL's headers to build.
PYMYSQL_AS_MYSQLDB = """
import sys, pymysql

pymysql.converters.DateTime2literal = pymysql.converters.escape_datetime
sys.modules.update({"MySQLdb": pymysql, "MySQLdb.converters": pymysql.converters})
"""
KEPT_COLUMNS = {
    "dag": """dag_id is_paused is_stale is_active has_import_errors fileloc relative_fileloc last_parse_duration
        timetable_summary schedule_interval max_active_runs next_dagrun next_dagrun_create_after""",
    "dag_run": """dag_id run_id run_type state clear_number run_after execution_date data_interval_end queued_at
        start_date end_date""",
    "task_instance": "dag_id run_id task_id state",
    "serialized_dag": "dag_id data created_at last_updated",
    "import_error": "filename stacktrace",
    "job": "job_type state start_date latest_heartbeat",
    "log": "dag_id dttm event owner",
}
KEPT_ROWS = {"task_instance": "state <> 'success'", "job": "job_type <> 'LocalTaskJob'", "log": "event LIKE '%pause%'"}


class Stage(Airflow):
    def __init__(self, folder, release, url):
        self.name, self.is_old = ("airflow2", True) if release == 2 else ("airflow", False)
        super().__init__(folder)
        self.database_url = url
        self.brand = url.partition(":")[0]
        self.runs_one_task = self.is_old and self.brand == "sqlite"

    @property
    def environment(self):
        settings = {
            "core.parallelism": 5,
            "core.executor": "SequentialExecutor" if self.runs_one_task else "LocalExecutor",
            "scheduler.dag_dir_list_interval" if self.is_old else "dag_processor.refresh_interval": 10,
        }
        if self.brand == "mysql":
            settings["database.sql_alchemy_conn"] = self.database_url.replace("mysql:", "mysql+pymysql:")
            settings |= {"scheduler.scheduler_heartbeat_sec": 60, "scheduler.scheduler_health_check_threshold": 240}
        return super().environment | variables(settings) | {"ONE_TASK_AT_A_TIME": "1" * self.runs_one_task}

    def configure(self):
        (self.folder / "staged").write_text(str(int(time.time())))
        (self.folder / "dags").mkdir()
        shutil.copy(STATES, self.folder / "dags")
        if self.brand == "mysql":
            (self.folder / "sitecustomize.py").write_text(PYMYSQL_AS_MYSQLDB)
        for name in OWN_FILES:
            self.file_of(name).write_text(ONE_DAG.format(name=name))

    def migrate(self):
        self.run("airflow", "db", "migrate")

    def __exit__(self, *_):
        (self.folder / "staged").unlink(missing_ok=True)  # Ends the tasks that hang, which outlive the scheduler.
        super().__exit__()

    def kill(self, role):
        """Also ends the rest of its session: Airflow 2 gives its DAG processor a process group of its own."""
        session = self.processes[role].pid
        super().kill(role)
        for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
            with suppress(ProcessLookupError):
                if os.getsid(pid) == session:
                    os.kill(pid, signal.SIGKILL)

    def start(self):
        if self.is_old:
            self.start_scheduler()
        else:
            super().start()

    def file_of(self, name):
        return self.folder / "dags" / f"{name}.py"

    def break_file(self, name):
        self.file_of(name).write_text("from airflow import DAG\nimport ledger_client\n")

    def values(self, query):
        url = self.database_url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
        with create_engine(url, poolclass=NullPool).connect() as connection:
            return list(connection.scalars(text(query)))

    def record(self, name):
        """Keeps only the columns that are read, without this machine's paths. Its user sees these views first."""
        if self.brand != "postgresql":
            return
        with psycopg.connect(self.database_url) as database:
            user = f"recorder_{database.info.dbname}"
            database.execute(f"CREATE ROLE {user} SUPERUSER LOGIN; CREATE SCHEMA {user}")
            for table, wanted in KEPT_COLUMNS.items():
                present = database.execute(f"SELECT * FROM {table} LIMIT 0").description
                columns = ", ".join(self._kept(column) for column in present if column.name in wanted.split())
                rows = KEPT_ROWS.get(table, "TRUE")
                database.execute(f"CREATE VIEW {user}.{table} AS SELECT {columns} FROM {table} WHERE {rows}")
            database.commit()
            captures.record(self.database_url.replace("postgres@", f"{user}@"), name, KEPT_COLUMNS)
            database.execute(f"DROP SCHEMA {user} CASCADE; DROP ROLE {user}")

    def _kept(self, column):
        if column.name == "data":
            kept = ", ".join(f"'{key}', data -> 'dag' -> '{key}'" for key in ("timezone", "timetable"))
            return f"json_build_object('dag', json_build_object({kept}))::{column.type_display} AS data"
        if column.name in ("fileloc", "filename", "stacktrace"):
            return f"replace(replace({column.name}, '{self.folder}', '/opt/airflow'), '{CHECKOUT}', '') {column.name}"
        return column.name
