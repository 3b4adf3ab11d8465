"""Two daily ticks were missed, and beat_cron_starting_deadline skips them. The beat that holds the lock is alive."""

import time
from datetime import timedelta

import lib
from celery.schedules import crontab

app = lib.setup("redbeat", beat_cron_starting_deadline=60)
missed = lib.now() - timedelta(hours=2)
for name in ("invoices", "backups"):
    lib.entry(app, name, crontab(missed.minute, missed.hour), last_run_at=missed - timedelta(hours=23, minutes=59))
    lib.store.zadd("redbeat::schedule", {f"redbeat:{name}": int(missed.timestamp())})  # As its last tick scored it.
beat = lib.booted(lib.beat())
lib.until(lambda: lib.store.exists("redbeat::lock"))
time.sleep(3)
lib.ready(
    lib.finding("overdue-task", "invoices"),
    lib.finding("overdue-task", "backups"),
    scan=["REDIS_URL"],
    flags=[],
    never_says=r"\block",
    repair="harmless",
    recovered=lambda: not lib.within(4, lambda: beat.poll() is not None),
)
