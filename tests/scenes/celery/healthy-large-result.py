"""Every run succeeds. The first result was small, and the later ones are over 64 KiB."""

import json
import sys

import lib

TASKS = """
from celery import shared_task
from pathlib import Path
import os

@shared_task(name="shop.export")
def export():
    file = Path(os.environ["SCENE_FOLDER"], "exported")
    so_far = file.read_text() if file.exists() else ""
    file.write_text(so_far + "x")
    return "row," * (20_000 if so_far else 1)
"""
lib.setup("redbeat", imports=["more"], result_backend=lib.REDIS_URL, result_extended=True,
          beat_schedule={"export": {"task": "shop.export", "schedule": 1}})  # fmt: skip
(lib.folder() / "more.py").write_text(TASKS)
lib.booted(lib.worker())
lib.beat()
lib.until(lambda: len(lib.store.keys("celery-task-meta-*")) >= 14)
flags = ["--grace", "2s", "--max-runtime", "2s", "--deadline", "2s"]
print(json.dumps({"ready": True, "scan": ["REDIS_URL"], "flags": flags, "expect": []}), flush=True)
for _ in sys.stdin:
    states = {json.loads(lib.store.get(key))["status"] for key in lib.store.keys("celery-task-meta-*")}
    print(json.dumps({"recovered": states == {"SUCCESS"}}), flush=True)
