"""Superset, whose Celery beat keeps its schedule in a file. Beside its reports it runs one task of ours."""

import secrets

from tests.apps.application import Application

CONFIGURATION = """
from celery.schedules import crontab

SECRET_KEY = {secret!r}
SQLALCHEMY_DATABASE_URI = {database!r}
FEATURE_FLAGS = {{"ALERT_REPORTS": True}}


class CELERY_CONFIG:
    broker_url = "{redis}/0"
    result_backend = "{redis}/1"
    imports = ("superset.tasks.scheduler", "ledger")
    beat_schedule = {{
        "reports.scheduler": {{"task": "reports.scheduler", "schedule": crontab()}},
        "ledger.close": {{"task": "ledger.close", "schedule": crontab()}},
    }}
"""
TASK = """
import switched_job
from superset.extensions import celery_app


@celery_app.task(name="ledger.close")
def close():
    switched_job.run()
"""
CELERY = ("celery", "--app=superset.tasks.celery_app:app")


class Superset(Application):
    name = "superset"
    title = "Superset 6.1.0"
    python = "3.11"
    job = "ledger.close"
    suggested_step = "ask_workers = true"

    @property
    def urls(self):
        return [f"{self.redis.url}/0"]

    @property
    def environment(self):
        configuration = self.folder / "superset_config.py"
        return {"SUPERSET_CONFIG_PATH": str(configuration), "SUPERSET_HOME": str(self.folder), "FLASK_APP": "superset"}

    def configure(self):
        text = CONFIGURATION.format(secret=secrets.token_hex(32), database=self.database_url, redis=self.redis.url)
        (self.folder / "superset_config.py").write_text(text)
        (self.folder / "ledger.py").write_text(TASK)

    def migrate(self):
        self.migrate_once("superset", "db", "upgrade")

    def start(self):
        self.spawn("worker", *CELERY, "worker", "--concurrency=1", "--loglevel=INFO", ready=" ready.")
        self.spawn("scheduler", *CELERY, "beat", "--loglevel=INFO", ready="beat: Starting")

    def take_suggested_step(self):
        self.settings = f"{self.suggested_step}\n"
