"""Time one process from start to exit, with its peak memory and its longest command."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from tests.support.command import UNJAM

# A child's peak memory starts at its parent's, so a bare interpreter starts it rather than this process.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as figures:
    print(time.perf_counter() - started, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=figures)
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
LOGGED_FROM_MICROSECONDS = 1000
SLOWLOG = ("--slowlog-log-slower-than", LOGGED_FROM_MICROSECONDS, "--slowlog-max-len", 100_000)


class WrongAnswer(Exception):
    """A fast wrong answer is no result."""


def require(found, wanted, what):
    if found != wanted:
        raise WrongAnswer(f"{what}: {found!r:.300}, not {wanted!r:.300}")


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    status: int
    output: object


def measure(command, env=None, parse=json.loads, **options):
    """Run a command, and parse what it prints."""
    with tempfile.NamedTemporaryFile("r") as figures:
        launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER, figures.name, *map(str, command)]
        done = subprocess.run(launcher, env=os.environ | (env or {}), capture_output=True, check=True, **options)
        seconds, peak, status = figures.read().split()
    if int(status) not in (0, 1) or not done.stdout:
        raise WrongAnswer(f"exit status {status}: {done.stderr.decode()[-500:]}")
    return Run(float(seconds), int(peak) * _RSS_UNIT / 1e6, int(status), parse(done.stdout))


def measure_scan(url, *flags):
    with tempfile.TemporaryDirectory() as folder:
        return measure([UNJAM, "scan", url, "--json", *flags], env={"UNJAM_STATE": f"{folder}/state.db"}, cwd=folder)


def longest_command(server):
    entries = [entry for entry in server.client.slowlog_get(-1) if entry["client_name"] in ("unjam", b"unjam")]
    if not entries:
        return f"under {LOGGED_FROM_MICROSECONDS / 1000:g} ms"
    slowest = max(entries, key=lambda entry: entry["duration"])
    command = slowest["command"].split()[0]
    return f"{slowest['duration'] / 1000:.1f} ms ({command.decode() if isinstance(command, bytes) else command})"
