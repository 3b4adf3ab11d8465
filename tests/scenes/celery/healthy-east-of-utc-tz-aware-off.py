"""USE_TZ and DJANGO_CELERY_BEAT_TZ_AWARE are off in Shanghai. Beat stores UTC in last_run_at.

An hourly job ran ten minutes ago, and another ticks every second.
"""

import json
import os
import sys
from datetime import UTC, datetime, timedelta

import lib

ZONE = "Asia/Shanghai"
lib.setup("django", {"USE_TZ": False, "TIME_ZONE": ZONE, "DJANGO_CELERY_BEAT_TZ_AWARE": False},
          timezone=ZONE, enable_utc=False, beat_sync_every=1)  # fmt: skip
# From 2.8 a new row waits eight hours for its first run. This stands in for that wait.
has_run = datetime.now(UTC).replace(tzinfo=None)
lib.row("sync-stock", every=1, last_run_at=has_run)
lib.row("clean-carts", every=3600, last_run_at=has_run - timedelta(hours=1))
lib.beat(), lib.worker()
lib.until(lambda: lib.runs("clean-carts"))
lib.row("prompts-a-reload", every=1, enabled=False)
lib.ticks_pass("sync-stock", 3)
lib.age_rows(600)
lib.ticks_pass("sync-stock", 3)
assert len(lib.runs("clean-carts")) == 1
state = {"ready": True, "flags": [], "expect": [], "scan": list(lib.BOTH)}
if os.environ["DATABASE_URL"].startswith("sqlite"):
    source = f'[sources.web]\nurl_envs = ["DATABASE_URL", "REDIS_URL"]\nuse_tz = false\ntimezone = "{ZONE}"\n'
    state |= {"scan": [], "config": source}
print(json.dumps(state), flush=True)
for _ in sys.stdin:
    print(json.dumps({"recovered": lib.within(8, lib.runs_again("sync-stock"))}), flush=True)
