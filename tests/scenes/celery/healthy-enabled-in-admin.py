"""Healthy. An hourly row that was off for a day is enabled with the admin's action, which does not save it.

Up to 2.7 it then waits an hour from beat's reload, though its date_changed is a day old.
"""

import lib

lib.setup("django", beat_sync_every=1)
from django_celery_beat.models import PeriodicTask, PeriodicTasks  # noqa: E402

lib.row("hourly-report", every=3600, enabled=False, total_run_count=5)
lib.age_rows(86400)
lib.row("sync-stock", every=1)
lib.beat(), lib.worker()
lib.ticks_pass("sync-stock", 2)
PeriodicTask.objects.filter(name="hourly-report").update(enabled=True)
PeriodicTasks.update_changed()
lib.ticks_pass("sync-stock", 8)
assert not (lib.has_older_beat() and lib.runs("hourly-report"))
lib.ready()
