"""RedBeat and the broker have prefixes of their own, and results are in Redis. One job throws; one has no worker."""

import lib

app = lib.setup(
    "redbeat",
    redbeat_key_prefix="shop",
    broker_transport_options={"global_keyprefix": "{shop}:"},
    redbeat_redis_options={},
    result_backend=lib.REDIS_URL,
    result_extended=True,
)
for name in ("sync-stock", "import-feed"):
    lib.entry(app, name, 1)
lib.entry(app, "build-report", 1, options={"queue": "reports"})
lib.entry(app, "paused-by-owner", 1, enabled=False)
lib.spoil("import-feed", "throws")
lib.beat(), lib.worker("-Q", "celery")
lib.until(lambda: len(lib.runs("import-feed", "threw")) > 3 and lib.store.llen("{shop}:reports") > 5)
lib.ready(
    lib.finding("exhausted-retries", "import-feed"), lib.finding("no-worker", queue="reports"), scan=["REDIS_URL"]
)
