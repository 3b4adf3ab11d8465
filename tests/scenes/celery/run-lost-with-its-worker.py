"""An hourly run died with its worker, so it has no result. Nothing would run the job for most of an hour.

Repair: one extra run, whose success clears the finding.
"""

import lib

lib.setup("django", beat_sync_every=1)
payout = lib.row("payout", every=3600, start_time=lib.now())
beat, doomed = lib.beat(), lib.worker()
lib.until(lambda: lib.results().exists() and lib.reread(payout).last_run_at)
lib.kill(beat)
lib.age_rows(3600)
payout.__class__.objects.update(start_time=None)
lib.hold("payout")
beat = lib.beat()
lib.until(lambda: lib.runs("payout", "held") and (lib.now() - lib.reread(payout).last_run_at).seconds < 600)
lib.kill(doomed), lib.kill(beat)
lib.release("payout")
lib.age_rows(1200)
lib.beat(), lib.booted(lib.worker())
lib.ready(
    lib.finding("missed-run", "payout"),
    flags=[],
    repair="confirm",
    once=True,
    recovered=lambda: len(lib.runs("payout")) == 2,
)
