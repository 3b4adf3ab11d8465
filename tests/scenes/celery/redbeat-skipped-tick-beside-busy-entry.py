"""A daily tick was missed two hours ago, and beat_cron_starting_deadline skips it. Another entry ticks on."""

import json
import sys
from datetime import timedelta

import lib
from celery.schedules import crontab

app = lib.setup("redbeat", beat_cron_starting_deadline=60, beat_schedule=lib.static("sync-stock", 1))
missed = lib.now() - timedelta(hours=2)
lib.entry(app, "invoices", crontab(missed.minute, missed.hour), last_run_at=missed - timedelta(hours=23, minutes=59))
lib.store.zadd("redbeat::schedule", {"redbeat:invoices": int(missed.timestamp())})  # As its last tick scored it.
lib.beat(), lib.worker()
lib.ticks_pass("sync-stock", 3)
assert not lib.runs("invoices")
expected = {"expect": [lib.finding("*", "invoices")], "repair": None}
print(json.dumps({"ready": True, "scan": ["REDIS_URL"], "flags": []} | expected), flush=True)
for _ in sys.stdin:
    print('{"recovered": null}', flush=True)
