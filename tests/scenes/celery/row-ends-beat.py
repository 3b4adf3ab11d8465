"""Ten minutes ago someone emptied a crontab's field, and beat has exited at each start since."""

import lib

lib.setup("django", beat_sync_every=1)
lib.row("sync-stock", every=1)
beat = lib.beat()
lib.until(lambda: lib.store.llen("celery") > 1)
lib.row("tidy-up", cron={"minute": "0,"})
lib.until(lambda: beat.poll() is not None)
lib.age_rows(600)
lib.ready(
    lib.finding("scheduler-down") | {"says": "exits when it reads tidy-up"},
    lib.finding("scheduler-not-armed", "tidy-up"),
    scan=["DATABASE_URL"],
    allow=["overdue-task"],
)
