"""Nautobot with its beat and a worker, and one scheduled job that runs every minute."""

import secrets
from urllib.parse import urlsplit

from tests.apps.application import Application

CONFIGURATION = """
from nautobot.core.settings import *

SECRET_KEY = {secret!r}

if "mysql" in DATABASES["default"]["ENGINE"]:
    import pymysql

    pymysql.install_as_MySQLdb()


class NoMigrations(dict):
    '''Replaying the migrations takes many minutes, so the tables are made from the models.'''

    def __contains__(self, application):
        return True

    def __missing__(self, application):
        return None


if "migrate" in sys.argv:
    MIGRATION_MODULES = NoMigrations()
"""
JOBS = """
import switched_job
from nautobot.apps.jobs import Job, register_jobs


class CloseLedger(Job):
    class Meta:
        has_sensitive_variables = False

    def run(self):
        switched_job.run()


register_jobs(CloseLedger)
"""
SCHEDULE = """
from datetime import timedelta

from django.utils import timezone
from nautobot.extras.models import Job, ScheduledJob
from nautobot.users.models import User

user = User.objects.create(username="operator", is_superuser=True)
Job.objects.filter(module_name="ledger").update(enabled=True)
job = Job.objects.get(job_class_name="CloseLedger")
start = timezone.localtime() + timedelta(seconds=20)
ScheduledJob.create_schedule(job, user, "close-ledger", start, "custom", "* * * * *", job_kwargs={})
"""


class Nautobot(Application):
    name = "nautobot"
    title = "Nautobot 3.3.0"
    job = "close-ledger"
    postgres_settings = ("max_locks_per_transaction=1024",)
    jobs, schedules, concurrency = JOBS, SCHEDULE, 1

    @property
    def urls(self):
        return [self.database_url, f"{self.redis.url}/0"]

    @property
    def environment(self):
        database = urlsplit(self.database_url)
        settings = {
            "root": self.folder,
            "installation_metrics_enabled": False,
            "allowed_hosts": "127.0.0.1",
            "db_engine": f"django.db.backends.{database.scheme}",
            "db_name": database.path[1:],
            "db_user": database.username,
            "db_host": database.hostname,
            "db_port": database.port,
            "redis_host": "127.0.0.1",
            "redis_port": self.redis.port,
            "celery_beat_heartbeat_file": self.folder / "beat-heartbeat",
        }
        return {f"NAUTOBOT_{name.upper()}": str(value) for name, value in settings.items()}

    def configure(self):
        (self.folder / "nautobot_config.py").write_text(CONFIGURATION.format(secret=secrets.token_hex(32)))
        (self.folder / "jobs").mkdir()
        (self.folder / "jobs" / "ledger.py").write_text(self.jobs)

    def migrate(self):
        self.migrate_once("nautobot-server", "migrate", "--run-syncdb", "--skip-checks")

    def prepare(self):
        (self.folder / "schedules.py").write_text(self.schedules)
        self.run("nautobot-server", "shell", "--command", "import schedules")

    def start(self):
        self.start_worker()
        self.spawn("scheduler", "nautobot-server", "celery", "beat", "--loglevel=INFO", ready="beat: Starting")

    def start_worker(self):
        options = (f"--concurrency={self.concurrency}", "--loglevel=INFO")
        self.spawn("worker", "nautobot-server", "celery", "worker", *options, ready=" ready.")
