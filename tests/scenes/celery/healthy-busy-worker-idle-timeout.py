"""Redis has a `timeout`, which closes the fetching connection of a worker that is busy and sends no heartbeat."""

import time

import lib

app = lib.setup("redbeat", worker_prefetch_multiplier=1)
lib.booted(lib.worker("-P", "solo"))
lib.hold("export")
app.send_task("shop.late_ack", ["export"])
lib.until(lambda: lib.runs("export", "held"))
app.send_task("shop.plain", ["next"])
lib.store.config_set("timeout", 3)
time.sleep(7)
lib.store.connection_pool.disconnect()
lib.store.config_set("timeout", 0)
lib.ready(scan=[], config='[sources.app]\nurl_env = "REDIS_URL"\nschedules = false', flags=["--grace", "2s"])
