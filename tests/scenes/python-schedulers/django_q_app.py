"""django-q2 with the ORM broker. `run [JSON]` is its cluster, with more settings; any other argument is code to run."""

import json
import sys
from datetime import timedelta

import jobs

command, *more = sys.argv[1:]
jobs.start_django("django_q", Q_CLUSTER={"orm": "default", "workers": 2} | json.loads(more[0] if more else "{}"))

from django.core.management import call_command  # noqa: E402
from django.db import transaction  # noqa: E402
from django.utils import timezone  # noqa: E402
from django_q.models import Schedule  # noqa: E402
from django_q.tasks import async_task, schedule  # noqa: E402


def add(job, kind="I", in_minutes=0, **options):
    options = {"name": job, "next_run": timezone.now() + timedelta(minutes=in_minutes)} | options
    schedule("jobs.work", job, "IBAN-DE02", schedule_type=kind, **options)


def change(name, in_minutes=0, **values):
    Schedule.objects.filter(name=name).update(next_run=timezone.now() + timedelta(minutes=in_minutes), **values)


@transaction.atomic  # Otherwise it connects anew for each.
def flood():
    """Queues more plain tasks than the 250 successes that are kept."""
    for _ in range(255):
        async_task("math.floor", 1.5)


if command == "run":
    call_command("qcluster")
else:
    exec(command)
