"""Only the broker is given, so no message can be dated. They wait, and no worker is connected."""

import lib

app = lib.setup("redbeat")
for _ in range(3):
    app.tasks["shop.plain"].delay("resize-image")
lib.ready(lib.finding("no-worker", queue="celery"), scan=["REDIS_URL"], threshold="1m", exit=2)
