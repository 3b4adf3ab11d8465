"""A real Nautobot with a schedule of each sort, which all start in the same minute."""

from tests.apps.nautobot import Nautobot

PAYLOAD = "hunter2-payload"
# The class has the name of the driver's, whose row is in the database that was migrated once.
JOBS = """
import os
import time

import switched_job
from nautobot.apps.jobs import Job, StringVar, register_jobs


class CloseLedger(Job):
    what, password = StringVar(), StringVar()

    class Meta:
        has_sensitive_variables = False

    def run(self, what, password):
        if what == "throw":
            raise RuntimeError("the ledger is locked")
        if what == "fail":
            self.fail("Two devices did not answer.")
        while what == "hang" and not os.path.exists("let-go"):
            time.sleep(1)
        switched_job.run()
        return password


register_jobs(CloseLedger)
"""
SCHEDULES = f"""
from datetime import timedelta
from zoneinfo import ZoneInfo

import nautobot
from django.utils import timezone
from nautobot.core.celery.schedulers import NautobotScheduleEntry
from nautobot.extras.models import Job, ScheduledJob
from nautobot.users.models import User

operator, leaver = (User.objects.create(username=name, is_superuser=True) for name in ("operator", "leaver"))
Job.objects.filter(module_name="ledger").update(enabled=True)
start = (timezone.now() + timedelta(seconds=100)).replace(second=0, microsecond=0)


def add(name, interval, what="work", zone="UTC", days=0, user=operator, time_limit=0):
    job = Job.objects.get(job_class_name="CloseLedger")
    job.soft_time_limit = time_limit
    at = (start + timedelta(days=days)).astimezone(ZoneInfo(zone))
    arguments = dict(what=what, password={PAYLOAD!r})
    options = arguments if nautobot.__version__ < "3" else dict(job_kwargs=arguments)
    return ScheduledJob.create_schedule(job, user, name, at, interval, "* * * * *" * (interval == "custom"), **options)


add("works", "custom")
add("throws", "custom", "throw")
add("reports-failure", "daily", "fail")
add("times-out", "daily", "hang", time_limit=2)
add("hangs", "daily", "hang", time_limit=86400)
add("hourly", "hourly", zone="Asia/Kathmandu")
add("daily", "daily", zone="America/Chicago")
add("weekly-east", "weekly", zone="Pacific/Kiritimati")
add("weekly-west", "weekly", zone="Pacific/Pago_Pago")
add("starts-later", "daily", days=9)
add("once", "future")
add("once-later", "future", days=9)
add("user-deleted", "custom", user=leaver)
leaver.delete()
# Beat switches it off as it loads it. In 2.4 it would then send nothing at all, until another schedule changes.
NautobotScheduleEntry(ScheduledJob.objects.get(name="user-deleted"))
paused = add("paused", "custom")
paused.enabled = False
paused.save()
unapproved = add("unapproved", "custom")
unapproved.__dict__.update(approval_required=True, state="pending")
unapproved.save()
"""


class Stage(Nautobot):
    """`name` is that of the release's list of packages. Without `url` it has a PostgreSQL of its own."""

    jobs, schedules, concurrency = JOBS, SCHEDULES, 2

    def __init__(self, folder, name, url=None):
        self.name = name
        super().__init__(folder)
        if url:
            self.database_url, self.migrate_once = url, self.run

    def let_go(self):
        """End the run that hangs."""
        (self.folder / "let-go").touch()
