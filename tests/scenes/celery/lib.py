"""A small Celery application, and the means to drive it into a state.

Scenes import this file. Run as a program it is the application's `celery` command: `python lib.py worker`.
Handlers note their runs in a temporary folder, so the stores hold only what the libraries themselves write.
"""

import atexit
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pymysql
import redis

pymysql.install_as_MySQLdb()

REDIS_URL = os.environ["REDIS_URL"]
BOTH = ("REDIS_URL", "DATABASE_URL")
SCHEDULERS = {
    "file": "celery.beat:PersistentScheduler",
    "django": "django_celery_beat.schedulers:DatabaseScheduler",
    "redbeat": "redbeat.RedBeatScheduler",
}
STAGING_LIMIT_S = 90
CHECK_LIMIT_S = 8
TRUTH_EVENTS = {"start": "start", "end": "success", "threw": "failure"}

store = redis.Redis.from_url(REDIS_URL, decode_responses=True)
children: list[subprocess.Popen] = []


def folder() -> Path:
    return Path(os.environ["SCENE_FOLDER"])


def now() -> datetime:
    return datetime.now(UTC)


# The application


def work(task, job, seconds=0):
    """Every handler. `job` is the schedule's name; it blocks while `hold(job)` is in force, and see `spoil`."""

    def note(event):
        with (folder() / "runs").open("a") as runs:
            print(json.dumps({"job": job, "event": event, "id": task.request.id, "pid": os.getpid()}), file=runs)
        if "TRUTH_LOG" in os.environ and event in TRUTH_EVENTS:
            line = {"at": time.time(), "schedule": job, "run": task.request.id, "event": TRUTH_EVENTS[event]}
            line["id"] = task.request.id
            with Path(os.environ["TRUTH_LOG"]).open("a") as log:
                log.write(json.dumps(line) + "\n")

    note("start")
    if (folder() / f"throws-{job}").exists():
        note("threw")
        raise ConnectionError("upstream answered 503")
    if (folder() / f"dies-{job}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    if (flag := folder() / f"hold-{job}").exists():
        note("held")
        while flag.exists():
            time.sleep(0.1)
    time.sleep(seconds)
    note("end")


def build_app():
    from celery import Celery
    from celery_once import QueueOnce
    from celery_singleton import Singleton

    app = Celery("shop", broker=REDIS_URL)
    app.conf.update(json.loads((folder() / "celery.json").read_text()))

    for name, options in {
        "shop.plain": {},
        **{f"jobs.n{number}": {} for number in range(12)},
        "shop.quiet": {"ignore_result": True},
        "shop.late_ack": {"acks_late": True},
        "shop.singleton": {"base": Singleton},
        "shop.once": {"base": QueueOnce, "once": {"graceful": True}},
    }.items():
        app.task(name=name, bind=True, **options)(work)

    @app.task(name="shop.broken", bind=True, autoretry_for=(ConnectionError,), max_retries=1, default_retry_delay=0)
    def broken(task, job):
        work(task, job)
        raise ConnectionError("the supplier's feed refused the connection")

    return app


# Setting up


def database() -> dict:
    url = urlsplit(os.environ["DATABASE_URL"])
    if url.scheme == "sqlite":
        from django.db.backends.sqlite3.base import DatabaseWrapper

        # A transaction that reads before it writes is refused at once if another is writing, whatever the timeout.
        # Django has a setting for this only from 5.1.
        DatabaseWrapper._start_transaction_under_autocommit = lambda self: self.cursor().execute("BEGIN IMMEDIATE")
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.path[1:], "OPTIONS": {"timeout": 20}}
    is_mysql = url.scheme in ("mysql", "mariadb")
    return {
        "ENGINE": "django.db.backends.mysql" if is_mysql else "django.db.backends.postgresql",
        "NAME": url.path[1:],
        "USER": unquote(url.username or ""),
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port or "",
    }


def setup(scheduler: str, settings: dict | None = None, **conf):
    """Configure the application for "django", "redbeat" or "file". Beat wakes every second, to keep scenes short."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    # Beside the test's own files, which are removed even if the scene is killed.
    beside = Path(os.environ["UNJAM_STATE"]).parent if "UNJAM_STATE" in os.environ else None
    os.environ["SCENE_FOLDER"] = tempfile.mkdtemp(prefix="celery-scene-", dir=beside)
    atexit.register(finish)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    (folder() / "runs").touch()

    defaults = {
        "beat_scheduler": SCHEDULERS[scheduler],
        "beat_max_loop_interval": 1,
        "singleton_backend_url": REDIS_URL,
        "ONCE": {"backend": "celery_once.backends.Redis", "settings": {"url": REDIS_URL}},
    }
    if scheduler == "redbeat":
        # 1500 s is what the default loop interval gives.
        defaults |= {"redbeat_redis_url": REDIS_URL, "redbeat_lock_timeout": 1500}
    elif scheduler == "django":
        defaults |= {"result_backend": "django-db", "result_extended": True}
        start_django(settings or {})
    (folder() / "celery.json").write_text(json.dumps(defaults | conf))
    return build_app()


def start_django(settings: dict) -> None:
    import django
    from django.core.management import call_command

    settings = {
        "SECRET_KEY": "scene",
        "INSTALLED_APPS": ["django_celery_beat", "django_celery_results"],
        "DATABASES": {"default": database()},
        "USE_TZ": True,
        "TIME_ZONE": "UTC",
    } | settings
    (folder() / "shop_settings.py").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    os.environ["DJANGO_SETTINGS_MODULE"] = "shop_settings"
    sys.path.append(str(folder()))
    django.setup()
    call_command("migrate", verbosity=0)


def row(name: str, task: str = "shop.plain", every: int | None = None, cron: dict | None = None, **fields):
    """Add a django-celery-beat schedule the way an application does."""
    from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask

    if every:
        fields["interval"] = IntervalSchedule.objects.get_or_create(every=every, period="seconds")[0]
    if cron:
        fields["crontab"] = CrontabSchedule.objects.create(**cron)
    return PeriodicTask.objects.create(name=name, task=task, **{"args": json.dumps([name])} | fields)


def has_older_beat() -> bool:
    """Up to 2.7, django-celery-beat loads every row, and goes on sending one that has expired."""
    from importlib.metadata import version

    return tuple(map(int, version("django-celery-beat").split(".")[:2])) <= (2, 7)


def reread(schedule):
    schedule.refresh_from_db()
    return schedule


def results(**where):
    from django_celery_results.models import TaskResult

    return TaskResult.objects.filter(**where)


def static(name: str, every: float, task: str = "shop.plain") -> dict:
    """One item of `beat_schedule`."""
    return {name: {"task": task, "schedule": every, "args": [name]}}


def configure(**conf) -> None:
    """For the processes that start from now on."""
    file = folder() / "celery.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | conf))


def entry(app, name: str, schedule, **fields) -> None:
    """Add a RedBeat schedule the way an application does at run time."""
    from redbeat import RedBeatSchedulerEntry

    RedBeatSchedulerEntry(name, "shop.plain", schedule, args=[name], app=app, **fields).save()


# Processes


def spawn(*arguments: str) -> subprocess.Popen:
    def die_with_the_scene():
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG

    with (folder() / f"{len(children)}.log").open("w") as log:
        child = subprocess.Popen(
            [sys.executable, str(Path(__file__).resolve()), *arguments, "--loglevel", "INFO"],
            cwd=folder(), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            start_new_session=True, preexec_fn=die_with_the_scene,
        )  # fmt: skip
    children.append(child)
    return child


def beat() -> subprocess.Popen:
    return spawn("beat")


def worker(*flags: str, slots: int = 1) -> subprocess.Popen:
    return spawn("worker", "-n", f"w{len(children)}@shop", "-c", str(slots), "--without-mingle", *flags)


def log_of(child: subprocess.Popen) -> str:
    return (folder() / f"{children.index(child)}.log").read_text()


def booted(child: subprocess.Popen) -> subprocess.Popen:
    until(lambda: " ready." in log_of(child) or "beat: Starting" in log_of(child))
    return child


def kill(child: subprocess.Popen) -> None:
    """kill -9 of a process and its pool, as when a container is stopped hard."""
    if child.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def stop(child: subprocess.Popen) -> None:
    child.terminate()
    child.wait(STAGING_LIMIT_S)


def finish() -> None:
    for child in children:
        kill(child)
    shutil.rmtree(folder(), ignore_errors=True)


# Watching and steering


def hold(job: str) -> None:
    (folder() / f"hold-{job}").touch()


def spoil(job: str, how: str) -> None:
    """From now on each run "throws" or "dies"."""
    (folder() / f"{how}-{job}").touch()


def release(job: str) -> None:
    (folder() / f"hold-{job}").unlink()


def runs(job: str, event: str = "end") -> list[dict]:
    whole_lines = (folder() / "runs").read_text().split("\n")[:-1]
    return [run for run in map(json.loads, whole_lines) if (run["job"], run["event"]) == (job, event)]


def within(seconds: float, condition) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def until(condition) -> None:
    if not within(STAGING_LIMIT_S, condition):
        raise TimeoutError("\n".join(["the state was not reached", *(log_of(child)[-1500:] for child in children)]))


def ticks_pass(job: str, count: int) -> None:
    """Wait until a job has finished `count` more runs."""
    before = len(runs(job))
    until(lambda: len(runs(job)) >= before + count)


def catch(job: str) -> dict:
    """Hold a job, and return the run that is caught."""
    hold(job)
    until(lambda: runs(job, "held"))
    return runs(job, "held")[-1]


def drained() -> bool:
    """No message is left, and every run that started has its result row."""
    started = (folder() / "runs").read_text().count('"event": "start"')
    return not store.exists("celery", "unacked") and results().count() == started


def runs_again(job: str):
    """A check: has the job finished a run since this call?"""
    before = len(runs(job))
    return lambda: len(runs(job)) > before


def age_rows(seconds: int, **where) -> None:
    """Stand in for waiting: move django-celery-beat's and the results' times back. Beat is not told."""
    from django.db.models import F
    from django_celery_beat.models import PeriodicTask, PeriodicTasks

    def back(*columns):
        return {column: F(column) - timedelta(seconds=seconds) for column in columns}

    PeriodicTask.objects.filter(**where).update(**back("last_run_at", "date_changed"))
    PeriodicTasks.objects.update(**back("last_update"))
    results().update(**back(*(field.name for field in results().model._meta.fields if field.name.startswith("date_"))))


def age_redbeat(seconds: int) -> None:
    """Stand in for waiting: move RedBeat's times back and run its lock down. Beat must not be running."""
    from redbeat.decoder import RedBeatJSONDecoder, RedBeatJSONEncoder

    for key, score in store.zrange("redbeat::schedule", 0, -1, withscores=True):
        meta = json.loads(store.hget(key, "meta"), cls=RedBeatJSONDecoder)
        meta["last_run_at"] -= timedelta(seconds=seconds)
        store.hset(key, "meta", json.dumps(meta, cls=RedBeatJSONEncoder))
        if score > 0:
            store.zadd("redbeat::schedule", {key: score - seconds})
    if (left := store.ttl("redbeat::lock")) > 0:
        store.expire("redbeat::lock", left - seconds)


def finding(kind: str, job: str | None = None, queue: str | None = None) -> dict:
    return {"kind": kind, "queue": queue, "id": job}


def ready(*expect: dict, scan=BOTH, threshold="2s", allow=(), repair=None, recovered=None, **more) -> None:
    """Announce the state, then answer `check` until stdin closes. `more` has the ready line's other keys."""
    state = {"ready": True, "scan": scan, "threshold": threshold, "expect": expect, "allow": allow, "repair": repair}
    print(json.dumps(state | more), flush=True)
    for line in sys.stdin:
        if line.strip() == "check":
            print(json.dumps({"recovered": recovered and within(CHECK_LIMIT_S, recovered)}), flush=True)


if __name__ == "__main__":
    sys.path.append(str(folder()))
    build_app().start(sys.argv[1:])
