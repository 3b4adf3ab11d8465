"""A worker was killed in a celery-once task. Its successor is idle, and beat drops every tick for an hour.

No result is kept, so only the heartbeats show that the run is over. Repair: delete the lock.
"""

import lib

lib.setup("django", beat_sync_every=1, result_backend=None)
lib.row("export-catalog", task="shop.once", every=1)
lib.beat()
doomed = lib.worker()
lib.catch("export-catalog")
lib.kill(doomed)
lib.release("export-catalog")
lib.booted(lib.worker())
lib.ready(lib.finding("stale-lock", "export-catalog"), repair="confirm", recovered=lib.runs_again("export-catalog"))
