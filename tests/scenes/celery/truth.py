"""The truth test's driver: see docs/development.md. $SCHEDULER is "django", "redbeat" or "file"; $EVENTS gives -E.

At the real pace every timer of Celery has its default, and beat and the worker are redeployed now and then.
"""

import json
import os
import random
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta

import lib
from redis import RedisError

IS_DJANGO, IS_REAL = os.environ["SCHEDULER"] == "django", os.environ["TRUTH_PACE"] == "real"
IN_A_FILE, HAS_EVENTS = os.environ["SCHEDULER"] == "file", "EVENTS" in os.environ
AS_SHIPPED = os.environ["TRUTH_SETTINGS"] == "default"
draw = random.Random(os.environ["TRUTH_SEED"])
TASKS = ("shop.plain", "shop.late_ack", "shop.singleton", "shop.once")
HEALTHY_JOBS, VICTIMS = (8, 0) if IS_REAL else (4, 6)
REDEPLOY_EVERY = 240


def edit(name, **fields):
    if IS_DJANGO:
        from django_celery_beat.models import PeriodicTask

        stored = PeriodicTask.objects.get(name=name)
    else:
        from redbeat import RedBeatSchedulerEntry

        stored = RedBeatSchedulerEntry.from_key(f"redbeat:{name}", app=app)
        fields = {"options": fields} if "queue" in fields else fields
    for field, value in fields.items():
        setattr(stored, field, value)
    stored.save()


def bad_weekday(name):
    from django_celery_beat.models import CrontabSchedule

    edit(name, interval=None, crontab=CrontabSchedule.objects.create(day_of_week="1-7"))


def keep_deleting(delete):
    """A tick that is under way writes the key again."""
    for _ in range(5):
        delete()
        time.sleep(0.1)


FAULTS = {
    "throws": lambda name: lib.spoil(name, "throws"),
    "its process is killed in every run": lambda name: lib.spoil(name, "dies"),
    "hangs under its lock": lib.hold,
    "its task is renamed": lambda name: edit(name, task=f"shop.{name}"),
    "routed to a queue without a worker": lambda name: edit(name, queue="nobody"),
}
if IN_A_FILE:
    FAULTS = {
        "throws": FAULTS["throws"],
        "its process is killed in every run": FAULTS["its process is killed in every run"],
        "routed to a queue without a worker": lambda name: entries[name].update(options={"queue": "nobody"}),
        "its messages expire at once": lambda name: entries[name].update(options={"expires": -1}),
        "beat no longer has it": lambda name: entries.pop(name),
        "beat sends it once an hour": lambda name: entries[name].update(schedule=3600),
    }
elif IS_DJANGO:
    FAULTS |= {
        "routed to an exchange without a queue": lambda name: edit(name, exchange="nowhere", routing_key="lost"),
        "kwargs stored as Python text": lambda name: edit(name, kwargs={"seconds": 0}),
        "args are a number": lambda name: edit(name, args="5"),
        "headers are not JSON": lambda name: edit(name, headers="{"),
        "weekday 7": bad_weekday,
        "its messages expire at once": lambda name: edit(name, expire_seconds=0),
        "starts in the future by a fast clock": lambda name: edit(name, last_run_at=lib.now() + timedelta(days=2)),
    }
else:
    FAULTS |= {
        "dropped from the index": lambda name: keep_deleting(
            lambda: lib.store.zrem("redbeat::schedule", f"redbeat:{name}")
        ),
    }

# Beat goes on sending these, and only a result that names its task would show that they do not succeed.
STILL_SENT = {
    "throws",
    "its process is killed in every run",
    "hangs under its lock",
    "its task is renamed",
    "routed to an exchange without a queue",
    "its messages expire at once",
}


def add_to_the_file(number, fault):
    name, every = f"jobs.n{number}", 30 if IS_REAL else 2
    entries.update(lib.static(name, every, task=name))
    lib.configure(beat_schedule=entries)
    return {"name": name, "since": time.time(), "every": every + 0.5, "fault": fault, "setup": {"every": every}}


def add_job(number, fault):
    name = f"job-{number}"
    task = draw.choice(TASKS[2:] if fault == "hangs under its lock" else TASKS)
    every, seconds = (draw.choice([10, 30, 60, 180]), draw.choice([0, 1, 8])) if IS_REAL else (2, 0)
    if IS_REAL and number == 0:
        task, every, seconds = "shop.singleton", 60, 81
    is_cron = every >= 60 and draw.random() < 0.6
    if IS_DJANGO:
        timing = {"cron": {"minute": f"*/{every // 60}"}} if is_cron else {"every": every}
        lib.row(name, task, **timing, args=json.dumps([name, seconds]))
    else:
        from celery.schedules import crontab
        from redbeat import RedBeatSchedulerEntry

        timing = crontab(minute=f"*/{every // 60}") if is_cron else every
        RedBeatSchedulerEntry(name, task, timing, args=[name, seconds], app=app).save()
    is_unseen = AS_SHIPPED and not HAS_EVENTS
    unseen = {"leaves_no_trace": is_unseen and fault in STILL_SENT, "shows_only_sends": is_unseen}
    return {"name": name, "since": time.time(), "every": every + 0.5, "fault": fault, "setup": {"task": task}} | unseen


def new_worker():
    return lib.worker(*["-E"] * HAS_EVENTS, slots=5 if IS_REAL else 4)


def deploy():
    return lib.booted(new_worker()), lib.booted(lib.beat())


def keep_alive(process, start):
    """As a supervisor does. When Redis restarts RedBeat may crash, and so may a worker, which may then not exit."""
    while True:
        while process.poll() is None and "Unrecoverable error" not in lib.log_of(process):
            time.sleep(0.5)
        lib.kill(process)
        process = start()


def beat_after_a_crash():
    def is_unlocked():
        with suppress(RedisError):
            lib.store.delete("redbeat::lock")
            return True

    lib.until(is_unlocked)
    return lib.beat()


def keep_redeploying(worker, beat):
    while True:
        app.tasks["shop.plain"].apply_async(["reminder"], countdown=100)
        time.sleep(REDEPLOY_EVERY)
        lib.stop(beat)
        worker.terminate()  # It finishes its runs while the new one starts.
        worker, beat = deploy()


timers = {"beat_max_loop_interval": 0, "redbeat_lock_timeout": None} if IS_REAL else {"beat_sync_every": 1}
results = {} if IS_DJANGO else {"result_backend": lib.REDIS_URL, "result_extended": True}
if AS_SHIPPED:  # Django has django-celery-results, and RedBeat has no result backend.
    results = {"result_extended": False}
app = lib.setup(os.environ["SCHEDULER"], **timers, **results)
faults = [None] * HEALTHY_JOBS + draw.sample(sorted(FAULTS), VICTIMS)
entries = {}
schedules = [(add_to_the_file if IN_A_FILE else add_job)(number, fault) for number, fault in enumerate(faults)]
processes = deploy()
if IS_REAL:
    threading.Thread(target=keep_redeploying, args=processes, daemon=True).start()
else:
    threading.Thread(target=keep_alive, args=(processes[0], new_worker), daemon=True).start()
    if not IN_A_FILE:
        threading.Thread(target=keep_alive, args=(processes[1], beat_after_a_crash), daemon=True).start()
    lib.until(lambda: all(len(lib.runs(schedule["name"])) > 2 for schedule in schedules))
print(json.dumps({"schedules": schedules}), flush=True)
for line in sys.stdin:
    if line.strip() == "break":
        for schedule in schedules:
            if schedule["fault"]:
                FAULTS[schedule["fault"]](schedule["name"])
        if IN_A_FILE:
            lib.configure(beat_schedule=entries)
            lib.stop(processes[1])
            lib.booted(lib.beat())
        print(json.dumps({"broken": True}), flush=True)
