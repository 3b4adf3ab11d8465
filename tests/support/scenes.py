"""Drive the real schedulers: the scenes in tests/scenes, or a script written in the test."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress

from tests.support.programs import CHECKOUT, MissingProgram, node_binary, python_of, redis_binary
from tests.support.servers import PostgresServer, RedisServer

SCENES = CHECKOUT / "tests" / "scenes"
RELEASES = ("bullmq4", "bullmq5old", "bullmq5", "bullmq6")
DEFAULT_RELEASE = "bullmq5"
BULL_RELEASES = ("bull3", "bull4")
SYSTEMS = ("bullmq", "bull", "bullmq-postgres", "medusa", "cap", "tables", "quartz", "celery")
OLDER_CAP = ("cap/cds8-", "cap/cds9-")  # They run on PostgreSQL, where their row locks show.
ON_TWO_STORES = ("celery/",)
OLDER_CELERY = "celery-old"  # Celery 5.4, with django-celery-beat 2.7 and django-celery-results 2.5.
ANSWER_TIMEOUT = 90
COMPILE_CACHE = {"NODE_COMPILE_CACHE": str(SCENES / "node_modules" / ".cache")}


class NodeFailed(Exception):
    pass


class SceneDoesNotApply(NodeFailed):
    """The release lacks the feature that the scene is about."""


class _Process:
    """A process that takes lines on stdin and answers with lines of JSON."""

    def __init__(self, command, folder, url, release, env):
        if not (SCENES / "node_modules").is_dir():
            raise MissingProgram("The scenes' node_modules")
        self._errors = tempfile.TemporaryFile("a+")  # noqa: SIM115 - closed by stop()
        self._lines = queue.SimpleQueue()
        path = f"{redis_binary().parent}{os.pathsep}{os.environ['PATH']}"  # A scene may start a second server.
        variables = variables_of(url) | {"BULLMQ": release, "BULL": release, "PATH": path}
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | COMPILE_CACHE | variables | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            encoding="utf-8",
            start_new_session=True,
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._lines.put(line)
        self._lines.put(None)

    def _failure(self, what):
        self._errors.seek(0)
        return NodeFailed(f"{what}; its stderr ends:\n{self._errors.read()[-3000:]}")

    def _next_line(self, timeout):
        try:
            return self._lines.get(timeout=timeout)
        except queue.Empty:
            raise self._failure(f"Node said nothing for {timeout} s") from None

    def read(self, timeout=ANSWER_TIMEOUT):
        """The next line that it prints, parsed as JSON."""
        line = self._next_line(timeout)
        if line is None:
            raise self._failure(f"Node exited with status {self.process.wait()}")
        return json.loads(line)

    def send(self, line):
        """Write a line and return the answer. CAP scenes take "runs", "flush" and "restart"."""
        print(line, file=self.process.stdin, flush=True)
        return self.read()

    def check(self):
        """Whether the real library's work flows again: True, False, or None if the scene cannot tell."""
        return self.send("check")["recovered"]

    def stop(self):
        """Kill it and its children, as a crash would."""
        if not self._errors.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            with suppress(BrokenPipeError):
                self.process.stdin.close()
            self._errors.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Scene(_Process):
    """A scene from tests/scenes, staged on the store at `url` and live until the block ends.

        with Scene("bullmq/blocked-id-completed", redis_server.url, release) as scene:
            scene.ready["expect"]   # [{"kind": ..., "queue": ..., "id": ...}]
            scene.check()           # has it recovered?

    Other names look like "medusa/2.23.1-hang" and "cap/wedge-after-kill". For a scene on several stores, `url` is
    `{"REDIS_URL": ..., "DATABASE_URL": ...}`.
    """

    def __init__(self, name, url, release=DEFAULT_RELEASE, env=None):
        super().__init__(command_of(name, release), SCENES, url, release, env)
        try:
            self.ready = self.read()
            if "skip" in self.ready:
                raise SceneDoesNotApply(f"{name} does not apply to {release}: {self.ready['skip']}")
        except BaseException:
            self.stop()
            raise
        self.threshold = self.ready.get("threshold", "2s")
        self.thresholds = flags_of(self.ready)


def variables_of(url):
    return url if isinstance(url, dict) else {"REDIS_URL": url, "DATABASE_URL": url}


def urls_to_scan(ready, url):
    """A scene on several stores may name some of them."""
    return [url[name] for name in ready.get("scan", url)] if isinstance(url, dict) else [url]


def flags_of(ready):
    """The thresholds that a scene is to be scanned with."""
    threshold = ready.get("threshold", "2s")
    return tuple(ready.get("flags", ("--grace", threshold, "--max-runtime", threshold)))


class Script(_Process):
    """An inline ES module that keeps running until the block ends. It can import "./lib.mjs" and the npm packages.

    with Script("import {queue, worker, ready} from './lib.mjs'; worker(queue('mail')); await ready()", url) as app:
        app.read()   # the next line of JSON that it prints
    """

    def __init__(self, source, url="", release=DEFAULT_RELEASE, env=None):
        super().__init__([node_binary(), "--input-type=module", "-e", source], SCENES / "bullmq", url, release, env)


def node(source, url="", release=DEFAULT_RELEASE, env=None, input=""):
    """Run an inline ES module, as `Script` does, to its last statement; open connections do not keep it alive.

    Returns the last line that it printed, parsed as JSON, or None. `input` is its stdin.
    """
    with Script(f"{source}\n;process.stdout.write('', () => process.exit(0));", url, release, env) as script:
        with suppress(BrokenPipeError), script.process.stdin as stdin:
            stdin.write(input)
        lines = list(iter(lambda: script._next_line(ANSWER_TIMEOUT), None))
        if status := script.process.wait():
            raise script._failure(f"Node exited with status {status}")
    return json.loads(lines[-1]) if lines else None


def scene_names(system):
    """Every scene in that folder of tests/scenes."""
    files = (file for file in (SCENES / system).glob("*.*") if file.stem not in ("lib", "replay", "truth"))
    return sorted(f"{system}/{file.stem}" for file in files if file.suffix in (".mjs", ".json", ".py"))


def command_of(name, release=DEFAULT_RELEASE):
    if (SCENES / f"{name}.py").exists():
        system = OLDER_CELERY if release == OLDER_CELERY else name.partition("/")[0]
        has_requirements = (SCENES / system / "requirements.txt").exists()
        return [python_of(system) if has_requirements else sys.executable, f"{name}.py"]
    return [node_binary(), *(["medusa/replay.mjs", f"{name}.json"] if name.startswith("medusa/") else [f"{name}.mjs"])]


def releases_of(system):
    return {"bullmq": RELEASES, "bull": BULL_RELEASES, "bullmq-postgres": ("bullmq6",)}.get(system, (DEFAULT_RELEASE,))


@contextmanager
def store_for(name, folder):
    """The URL of an empty store of the kind that a scene is usually staged on."""
    if name.startswith(("quartz/", "bullmq-postgres/", *OLDER_CAP)):
        with PostgresServer() as server, server.database() as url:
            yield url
    elif name.startswith(("cap/", "tables/")):
        yield f"sqlite:///{folder}/app.db"
    else:
        with RedisServer() as server:
            both = {"DATABASE_URL": f"sqlite:///{folder}/app.db", "REDIS_URL": server.url}
            yield both if name.startswith(ON_TWO_STORES) else server.url
