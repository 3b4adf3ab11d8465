"""`shop.sync` ticks. A delayed call of `shop.sync_user`, which has no schedule, rightly holds its celery-once lock."""

import lib

TASKS = """
from celery import shared_task
from celery_once import QueueOnce
from pathlib import Path
import os

@shared_task(name="shop.sync")
def sync():
    with Path(os.environ["SCENE_FOLDER"], "synced").open("a") as file:
        file.write("x")

@shared_task(name="shop.sync_user", base=QueueOnce)
def sync_user(user):
    pass
"""
app = lib.setup("redbeat", imports=["more"], beat_schedule={"sync": {"task": "shop.sync", "schedule": 20}})
(lib.folder() / "more.py").write_text(TASKS)
lib.sys.path.append(str(lib.folder()))
import more  # noqa: E402

lib.beat(), lib.booted(lib.worker())
more.sync_user.apply_async((42,), countdown=600)
lib.until((lib.folder() / "synced").exists)
lib.ready(scan=["REDIS_URL"], threshold="60s", repair="harmless", recovered=lambda: bool(lib.store.keys("qo_*")))
