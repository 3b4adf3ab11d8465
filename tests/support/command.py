"""Run the real command line in a process of its own."""

import json
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from typer.testing import CliRunner

from tests.support.forked import Forked, run_forked
from unjam.__main__ import COMMANDS
from unjam.cli import application

UNJAM = Path(sys.executable).with_name("unjam")
_NOT_INHERITED = ("REDIS_URL", "DATABASE_URL", "FORCE_COLOR", "NO_COLOR", "COLUMNS", "GITHUB_ACTIONS")
_PROGRESS = re.compile(r"^(?!unjam: ).*: (reading |looking for |comparing |[\d,]+ done).*\n", re.MULTILINE)


def without_progress(stderr):
    """On a busy machine any command can take long enough to say what it is doing."""
    return _PROGRESS.sub("", stderr)


class Result(subprocess.CompletedProcess):
    @property
    def errors(self):
        """For counting lines. Look for passwords in `stderr`, which is whole."""
        return without_progress(self.stderr)

    def json(self):
        """What it printed with --json."""
        assert self.stdout, f"no output; exit status {self.returncode}, stderr:\n{self.stderr}"
        return json.loads(self.stdout)


class Unjam:
    """`unjam("scan", url, "--json")` gives `.returncode`, `.stdout`, `.stderr` and `.json()`.

    It runs in `folder` with its state there, and sees no REDIS_URL or DATABASE_URL unless `env` sets them.
    """

    def __init__(self, folder, program=UNJAM):
        self.folder, self.program = folder, program
        self.state = folder / "state.db"
        self._started = []

    def _options(self, env):
        inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        env = inherited | {"UNJAM_STATE": str(self.state)} | (env or {})
        return {"cwd": self.folder, "env": env}

    def can_fork(self, env):
        """Whether a forked process would do. Python reads its own variables only as it starts."""
        return self.program == UNJAM and not any(name.startswith("PYTHON") for name in env or ())

    def __call__(self, *args, env=None, input="", timeout=90):
        command = [self.program, *map(str, args)]
        options = {"input": input, "timeout": timeout, **self._options(env)}
        if self.can_fork(env):
            done = run_forked(command, **options)
        else:
            done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        return Result(done.args, done.returncode, done.stdout, done.stderr)

    def in_process(self, *args, env=None):
        """Runs it in this process, where a test can patch it. An `UnjamError` is raised, not printed."""
        with chdir(self.folder):
            env = self._options(env)["env"]
            done = CliRunner().invoke(
                application(args[0], COMMANDS), list(map(str, args)), env=env, catch_exceptions=False
            )
        return Result(args, done.exit_code, done.stdout, done.stderr)

    def start(self, *args, env=None, **options):
        """Start it and return the Popen, for `serve` and for signals. It is killed when the test ends."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        process = subprocess.Popen([self.program, *map(str, args)], **(pipes | self._options(env) | options))
        self._started.append(process)
        return process

    def fork(self, *args, streams, env=None):
        """As `start`, with its imports done. `streams` are the files of its input, output and errors."""
        self._started.append(process := Forked([self.program, *args], streams, **self._options(env)))
        return process

    def kill_started(self):
        for process in self._started:
            with process:
                process.kill()
