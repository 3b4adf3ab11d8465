"""Drive the real BullMQ and CAP in Node: the scenes in tests/scenes, or a script written in the test."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress

from tests.support.programs import CHECKOUT, MissingProgram, node_binary

SCENES = CHECKOUT / "tests" / "scenes"
RELEASES = ("bullmq4", "bullmq5old", "bullmq5", "bullmq6")
DEFAULT_RELEASE = "bullmq5"
ANSWER_TIMEOUT = 90
COMPILE_CACHE = {"NODE_COMPILE_CACHE": str(SCENES / "node_modules" / ".cache")}


class NodeFailed(Exception):
    pass


class _NodeProcess:
    """A Node process that takes lines on stdin and answers with lines of JSON."""

    def __init__(self, arguments, folder, url, release, env):
        if not (SCENES / "node_modules").is_dir():
            raise MissingProgram("The scenes' node_modules")
        self._errors = tempfile.TemporaryFile("a+")  # noqa: SIM115 - closed by stop()
        self._lines = queue.SimpleQueue()
        self.process = subprocess.Popen(
            [node_binary(), *arguments],
            cwd=folder,
            env=os.environ | COMPILE_CACHE | {"REDIS_URL": url, "DATABASE_URL": url, "BULLMQ": release} | (env or {}),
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


class Scene(_NodeProcess):
    """A scene from tests/scenes, staged on the store at `url` and live until the block ends.

        with Scene("bullmq/blocked-id-completed", redis_server.url, release) as scene:
            scene.ready["expect"]   # [{"kind": ..., "queue": ..., "id": ...}]
            scene.check()           # has it recovered?

    Other names look like "medusa/2.23.1-hang" and "cap/wedge-after-kill". `applies_to` says which releases a scene has.
    """

    def __init__(self, name, url, release=DEFAULT_RELEASE, env=None):
        script = ["medusa/replay.mjs", f"{name}.json"] if name.startswith("medusa/") else [f"{name}.mjs"]
        super().__init__(script, SCENES, url, release, env)
        try:
            self.ready = self.read()
            if "skip" in self.ready:
                raise NodeFailed(f"{name} does not apply to {release}: {self.ready['skip']}")
        except BaseException:
            self.stop()
            raise
        self.threshold = self.ready.get("threshold", "2s")
        self.thresholds = ("--grace", self.threshold, "--max-runtime", self.threshold)


class Script(_NodeProcess):
    """An inline ES module that keeps running until the block ends. It can import "./lib.mjs" and the npm packages.

    with Script("import {queue, worker, ready} from './lib.mjs'; worker(queue('mail')); await ready()", url) as app:
        app.read()   # the next line of JSON that it prints
    """

    def __init__(self, source, url="", release=DEFAULT_RELEASE, env=None):
        super().__init__(["--input-type=module", "-e", source], SCENES / "bullmq", url, release, env)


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


_NOT_IN = {
    "bullmq/concurrency-held-by-abandoned": {"bullmq4"},
    "bullmq/concurrency-zero": {"bullmq4"},
    "bullmq/dedup-key-job-finished": {"bullmq4"},
    "bullmq/dedup-key-job-gone": {"bullmq4"},
    "bullmq/duplicate-after-id-and-pattern-change": {"bullmq4", "bullmq5old"},
    "bullmq/duplicate-after-migration": {"bullmq4", "bullmq5old"},
    "bullmq/duplicate-after-pattern-change": {"bullmq6"},
    "bullmq/healthy-dedup-in-flight": {"bullmq4"},
    "bullmq/healthy-dedup-released": {"bullmq4"},
    "bullmq/healthy-global-concurrency": {"bullmq4"},
    "bullmq/healthy-manual-limit-under-global-limit": {"bullmq4", "bullmq5old"},
    "bullmq/marker-missing": {"bullmq4"},
    "bullmq/paused-list-orphaned": {"bullmq6"},
    "bullmq/repeat-ignored-on-busy-queue": {"bullmq4", "bullmq5old", "bullmq5"},
    "bullmq/repeat-option-ignored": {"bullmq4", "bullmq5old", "bullmq5"},
    "bullmq/scheduler-definition-evicted-before-run": {"bullmq4", "bullmq5old"},
    "bullmq/scheduler-from-v4": {"bullmq4"},
    "bullmq/scheduler-index-evicted": {"bullmq4"},
}


def applies_to(name, release):
    """False if the release lacks the feature that the scene is about."""
    return release not in _NOT_IN.get(name, ())


def scene_names(system):
    """Every scene of "bullmq", "medusa" or "cap"."""
    files = (SCENES / system).glob("*.json" if system == "medusa" else "*.mjs")
    return sorted(f"{system}/{file.stem}" for file in files if file.stem != "lib")
