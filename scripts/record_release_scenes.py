"""The part of a release's recording for Bull, Celery and Quartz: one repair each, on a scene with its own state."""

import os
import signal
import socket
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.released.recording import Addresses, moved, rewritten
from tests.released.stores import RedisStore, SqliteStore, changes_between
from tests.schedulers.quartz.store import JobStore
from tests.support.command import Unjam
from tests.support.programs import CHECKOUT
from tests.support.scenes import SCENES, Scene, urls_to_scan
from tests.support.servers import RedisServer
from unjam.base.clock import to_ms, utcnow

THRESHOLDS = "--grace", "2s", "--max-runtime", "2s"
# The recording's name: the scene, and the kind that is repaired or else the job that is run once more.
REPAIRS = {
    "bull-extra-run": ("bull/repeat-tick-evicted", "run-now poll"),
    "bull-re-arm": ("bull/repeat-tick-evicted", "scheduler-not-armed"),
    "bull-resume": ("bull/paused-by-obliterate", "queue-paused"),
    "celery-release-lock": ("celery/singleton-lock-after-oom", "stale-lock"),
    "celery-requeue": ("celery/unacked-after-kill", "abandoned-active"),
    "celery-reset-row": ("celery/last-run-in-the-future", "scheduler-not-armed"),
    "celery-extra-row": ("celery/last-run-in-the-future", "run-now sync-stock"),
    "redbeat-re-arm": ("celery/redbeat-keys-evicted", "scheduler-not-armed"),
    "redbeat-extra-entry": ("celery/redbeat-keys-evicted", "run-now tenant-report"),
    "quartz-reset": ("quartz/error-after-rolling-deploy", "trigger-error"),
    "quartz-resume": ("quartz/paused-group-swallows-trigger", "queue-paused"),
    "quartz-recover-node": ("quartz/dead-node-never-recovered", "abandoned-active"),
    "quartz-extra-run": ("quartz/error-after-rolling-deploy", "run-now export-orders"),
}


@contextmanager
def frozen_scene(name, urls, client, database):
    """Gives its ready line. Its processes keep their connections, and take up nothing that a repair releases."""
    with Scene(name, urls, "bull4") as scene:
        processes = family_of(scene.process.pid)
        with closing(sqlite3.connect(database.path, timeout=30)) as connection:
            connection.execute("BEGIN EXCLUSIVE")  # So that none is stopped while it holds a lock.
            for process in processes:
                os.kill(process, signal.SIGSTOP)
        try:
            # Or the server would hand a job to one that waits. Bull sends several such commands at once.
            while any(client.client_unblock(connection["id"]) for connection in client.client_list()):
                pass
            yield scene.ready
        finally:
            for process in reversed(processes):
                os.kill(process, signal.SIGKILL)


def family_of(pid):
    children = [int(word) for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()]
    return [pid, *(member for child in children for member in family_of(child))]


def load_quartz_dump(name, url, database):
    """Gives its ready line. The times are moved to now."""
    _, ready, dumped = JobStore.from_dump(url, name.partition("/")[2])
    age = to_ms(utcnow() - dumped)
    for table in database.sql("SELECT name FROM sqlite_master WHERE type = 'table'"):
        for column in database.sql(f"PRAGMA table_info({table['name']})"):
            if (time := column["name"]).endswith("_time"):
                database.sql(f"UPDATE {table['name']} SET {time} = {time} + {age} WHERE {time} > 0")
    return ready


def record_scene(scene, order, unjam):
    with ExitStack() as stack:
        server, database = stack.enter_context(RedisServer()), SqliteStore(unjam.folder / "app.db")
        urls = {"REDIS_URL": server.url, "DATABASE_URL": f"sqlite:///{database.path}"}
        if scene.startswith("quartz/"):
            ready = load_quartz_dump(scene, urls["DATABASE_URL"], database)
        else:
            ready = stack.enter_context(frozen_scene(scene, urls, server.client, database))
        stores = {"redis": RedisStore(server.client), "sqlite": database}
        before = {name: store.contents() for name, store in stores.items()}
        scanned = [server.url] if scene.startswith("bull/") else urls_to_scan(ready, urls)
        if order.startswith("run-now "):
            done = unjam("run-now", scanned[-1], order.split()[1], "--yes")
        else:
            done = unjam("fix", *scanned, "--apply", "--only", order, "--also", order, *THRESHOLDS)
        entries = unjam("log", "--json").json()["entries"]
        assert entries, f"{scene}, {order}: {done.stdout}\n{done.stderr}"
        assert all(entry["can_undo"] for entry in entries), entries
        file = {"log": entries, "state": SqliteStore(unjam.state).contents(), "sqlite_schema": database.schema()}
        for name, store in stores.items():
            file |= {f"{name}_before": before[name], f"{name}_changes": changes_between(before[name], store.contents())}
    neutral = {
        server.url.removeprefix("redis://"): Addresses.redis,
        str(database.path): Addresses.sqlite,
        str((SCENES / "node_modules").resolve()): "/srv/app/node_modules",
        str(CHECKOUT): "/srv/app",
        f"@{socket.gethostname()}": "@app.invalid",
    }
    return rewritten(file, lambda text: moved(text, neutral.keys(), neutral.values()))


def record_scenes(program, folder):
    """Returns the files to save, by name."""
    files = {}
    for name, (scene, order) in REPAIRS.items():
        (folder / name).mkdir()
        files[f"scenes/{name}"] = record_scene(scene, order, Unjam(folder / name, program))
    return files
