"""Healthy. With USE_TZ off in Chicago, each last_run_at is hours ahead of its date_changed."""

import lib

lib.setup(
    "django",
    {"USE_TZ": False, "TIME_ZONE": "America/Chicago", "DJANGO_CELERY_BEAT_TZ_AWARE": False},
    beat_sync_every=1,
    result_backend=None,
)
lib.row("sync-stock", every=1)
lib.row("clean-carts", every=2)
lib.row("monthly-report", every=30 * 86400)
lib.beat(), lib.worker()
lib.ticks_pass("clean-carts", 2)
lib.ready()
