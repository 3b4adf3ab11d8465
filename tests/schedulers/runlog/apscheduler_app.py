"""A Django application with django-apscheduler, on the database in its first argument.

`run` runs a job that succeeds, one that fails and one that the process dies in.
`load` prints the runs as Django reads them.
"""

import json
import os
import sys
import threading
import time

import django
from django.conf import settings
from django.core.management import call_command
from sqlalchemy import make_url

url, command = make_url(sys.argv[1]), sys.argv[2]
engine = {"sqlite": "sqlite3", "postgresql": "postgresql"}[url.drivername]
place = {"NAME": url.database, "HOST": url.host, "PORT": url.port, "USER": url.username}
settings.configure(
    DATABASES={"default": {"ENGINE": f"django.db.backends.{engine}", **place}},
    INSTALLED_APPS=["django_apscheduler"],
    TIME_ZONE="America/Los_Angeles",
    USE_TZ=True,
)
django.setup()

from apscheduler.schedulers.background import BackgroundScheduler  # noqa: E402
from django_apscheduler.jobstores import DjangoJobStore  # noqa: E402
from django_apscheduler.models import DjangoJobExecution  # noqa: E402


def wait_for(**row):
    while not DjangoJobExecution.objects.filter(**row).exists():
        time.sleep(0.05)


def works():
    wait_for(job_id="works")


def fails():
    wait_for(job_id="fails")
    raise ConnectionError("upstream answered 503")


def hangs():
    threading.Event().wait()


if command == "run":
    call_command("migrate", verbosity=0)
    scheduler = BackgroundScheduler(job_defaults={"misfire_grace_time": None})
    scheduler.add_jobstore(DjangoJobStore())
    scheduler.start()
    # One at a time, since SQLite refuses the second of two writers, and django-apscheduler does not try again.
    for job, status in ((works, "Executed"), (fails, "Error!"), (hangs, "Started execution")):
        scheduler.add_job(job, "interval", days=1, id=job.__name__, next_run_time=django.utils.timezone.now())
        wait_for(job_id=job.__name__, status=status)
    os._exit(0)
runs = DjangoJobExecution.objects.all()
print(json.dumps({run.job_id: [run.status, run.finished and float(run.finished), run.exception] for run in runs}))
