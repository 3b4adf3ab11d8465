"""Weblate with its own schedules, of which `heartbeat` is the fastest. Its results in Redis name no task."""

import secrets

from tests.apps.application import Application

SETTINGS = """
from weblate.settings_example import *

DEBUG = False  # Else beat and the worker ask the package index for the newest release.
SUPPORT_API_URL = ""
ENABLE_AVATARS = False
DATABASE_BACKUP = "none"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
LOGGING = {{"version": 1, "disable_existing_loggers": False}}

SITE_DOMAIN = "127.0.0.1"
SECRET_KEY = {secret!r}
OTP_WEBAUTHN_RP_ID = "localhost"
OTP_WEBAUTHN_ALLOWED_ORIGINS = ["https://localhost"]

DATA_DIR = {data!r}
CACHE_DIR, MEDIA_ROOT, STATIC_ROOT = (f"{{DATA_DIR}}/{{name}}" for name in ("cache", "media", "static"))
CACHES["avatar"]["LOCATION"] = f"{{CACHE_DIR}}/avatar"
CACHES["default"]["LOCATION"] = "{redis}/1"
DATABASES["default"].update(NAME="app", USER="postgres", HOST="127.0.0.1", PORT={port}, OPTIONS={{}})
CELERY_BROKER_URL = CELERY_RESULT_BACKEND = "{redis}/0"
CELERY_IMPORTS = ["switched_heartbeat"]
"""
# The switch goes into a function that `heartbeat` calls, so that the installed package stays as it is.
SWITCH = """
import switched_job
from weblate.utils import tasks


def get_encoding_list(original=tasks.get_encoding_list):
    switched_job.run()
    return original()


tasks.get_encoding_list = get_encoding_list
"""
CELERY = ("celery", "--app=weblate.utils")
QUEUES = "--queues=celery,notify,memory,translate,backup"


class Weblate(Application):
    name = "weblate"
    title = "Weblate 2026.10.1"
    python = "3.12"
    job = "heartbeat"
    period = 120
    suggested_step = "-E on every worker"

    @property
    def urls(self):
        return [self.database_url, f"{self.redis.url}/0"]

    @property
    def environment(self):
        return {"DJANGO_SETTINGS_MODULE": "our_settings"}

    def configure(self):
        places = {"data": str(self.folder / "data"), "redis": self.redis.url, "port": self.postgres.port}
        (self.folder / "our_settings.py").write_text(SETTINGS.format(secret=secrets.token_hex(32), **places))
        (self.folder / "switched_heartbeat.py").write_text(SWITCH)

    def migrate(self):
        self.migrate_once("weblate", "migrate")

    def start(self):
        self.start_worker()
        self.spawn("scheduler", *CELERY, "beat", "--loglevel=INFO", ready="beat: Starting")

    def start_worker(self, *options):
        self.spawn("worker", *CELERY, "worker", "--concurrency=1", QUEUES, "--loglevel=INFO", *options, ready=" ready.")

    def take_suggested_step(self):
        worker = self.processes["worker"]
        worker.terminate()
        worker.wait(120)
        self.kill("worker")
        self.start_worker("-E")
