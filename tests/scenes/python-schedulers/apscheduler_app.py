"""APScheduler with the job store `sqlalchemy` or `django`. It runs the code in its second argument, and keeps going."""

import sys
import threading
from datetime import UTC, datetime, timedelta  # noqa: F401

import jobs
from apscheduler.schedulers.background import BackgroundScheduler

if sys.argv[1] == "django":
    jobs.start_django("django_apscheduler")
    from django_apscheduler.jobstores import DjangoJobStore

    store = DjangoJobStore()
else:
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore

    store = SQLAlchemyJobStore(jobs.sqlalchemy_url())


def add(name, trigger="interval", **options):
    scheduler.add_job(jobs.work, trigger, [name, "IBAN-DE02"], id=name, **options)


def add_now(name, **options):
    """On a busy machine its run must not be skipped for being a second late."""
    add(name, next_run_time=datetime.now(UTC), misfire_grace_time=None, **options)


scheduler = BackgroundScheduler(jobstores={"default": store}, timezone="America/Los_Angeles")
scheduler.start()
exec(sys.argv[2])
threading.Event().wait()
