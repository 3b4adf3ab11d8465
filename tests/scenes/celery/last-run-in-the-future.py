"""A beat whose clock was a day ahead left its last_run_at. Repair: set it to now, and have beat reload."""

from datetime import timedelta

import lib

lib.setup("django", beat_sync_every=1)
lib.row("sync-stock", every=1)
lib.row("clean-carts", every=1, last_run_at=lib.now() + timedelta(days=1))
lib.row("build-report", every=1, exchange="reports", routing_key="monthly")
lib.beat(), lib.worker()
lib.ticks_pass("sync-stock", 3)
assert not lib.runs("build-report")
lib.ready(
    lib.finding("scheduler-not-armed", "clean-carts"),
    lib.finding("no-worker", "build-report"),
    repair="confirm",
    recovered=lib.runs_again("clean-carts"),
)
