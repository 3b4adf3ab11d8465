"""Runs unjam in a process that is forked from one which has done the imports. They take most of a command's time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = "scan", "fix", "retry", "show", "log", "undo", "incidents", "serve"
LIBRARIES = (
    "pytest",
    "psycopg",
    "pymysql",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "rich.console",
)
SCHEDULERS = "bullmq.redis.scheduler", "cap.scheduler", "runlog.scheduler"

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *LIBRARIES,
        "typer._adapters",
        *(f"unjam.cli.{name}" for name in COMMANDS),
        *(f"unjam.schedulers.{name}" for name in SCHEDULERS),
    ]
)


class Forked:
    """It has the methods of `Popen` that the tests use. `streams` are the files of its input, output and errors."""

    def __init__(self, command, streams, *, cwd, env):
        self._command = list(map(str, command))
        self._process = _context.Process(target=_become_unjam, args=(self._command, cwd, env, streams))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._command, timeout)
        return self.poll()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()


def run_forked(command, *, input, timeout, cwd, env):
    """Does what `subprocess.run` does with captured output."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(streams, (input, "", ""), strict=True):
            path.write_text(text, encoding="utf-8")
        with Forked(command, streams, cwd=cwd, env=env) as process:
            status = process.wait(timeout)
        output = (path.read_text(encoding="utf-8") for path in streams[1:])
        return subprocess.CompletedProcess(command, status, *output)


def _become_unjam(command, cwd, env, streams):
    from unjam.__main__ import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.argv, sys.stdin = command, os.fdopen(0, encoding="utf-8")
    main()
