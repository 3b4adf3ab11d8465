"""Airflow 3 with its local executor, and one DAG that runs every minute."""

import secrets
from functools import cached_property

from tests.apps.application import Application
from tests.support.ports import free_port

DAG = """
from datetime import datetime

import switched_job
from airflow.sdk import dag, task


@dag(schedule="* * * * *", start_date=datetime(2026, 1, 1), is_paused_upon_creation=False)
def close_ledger():
    task(switched_job.run)()


close_ledger()
"""


class Airflow(Application):
    name = "airflow"
    title = "Airflow 3.3.2"
    job = "close_ledger"
    shows_error = False

    @cached_property
    def api_port(self):
        return free_port()

    @cached_property
    def secret(self):
        return secrets.token_hex(40)

    @property
    def environment(self):
        url, api = self.database_url, f"http://127.0.0.1:{self.api_port}"
        settings = {
            "database.sql_alchemy_conn": url.replace("postgresql:", "postgresql+psycopg2:"),
            "core.load_examples": False,
            "core.parallelism": 2,
            "core.execution_api_server_url": f"{api}/execution/",
            "api.host": "127.0.0.1",
            "api.port": self.api_port,
            "api.base_url": api,
            "api_auth.jwt_secret": self.secret,
            "usage_data_collection.enabled": False,
            # Busy cores must not make it fail by itself.
            "core.dagbag_import_timeout": 200,
            "dag_processor.dag_file_processor_timeout": 240,
            "workers.execution_api_timeout": 60,
        }
        return {"AIRFLOW_HOME": str(self.folder)} | variables(settings)

    def configure(self):
        (self.folder / "dags").mkdir()
        (self.folder / "dags" / "ledger.py").write_text(DAG)

    def migrate(self):
        self.migrate_once("airflow", "db", "migrate")

    def start(self):
        self.spawn("api", "airflow", "api-server", "--apps", "execution", ready="Application startup complete")
        self.spawn("processor", "airflow", "dag-processor")
        self.start_scheduler()

    def start_scheduler(self, role="scheduler"):
        # Its server of logs would listen on every address.
        self.spawn(role, "airflow", "scheduler", "--skip-serve-logs", ready="Starting the scheduler")


def variables(settings):
    """Gives the environment variables for settings that are named `section.key`."""
    return {f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in settings.items()}
