"""The demo's Redis part: starts `shop.py` and listens to it."""

import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread

from unjam.base.errors import UnjamError
from unjam.service.session import scan_sources
from unjam.settings.source import JobSettings, Source
from unjam.settings.table import Duration

THRESHOLD = Duration(seconds=2)
JAMMED_JOBS = {"compute-cohorts", "export-feed", "update-rates", "send-reminders", "inventory-sync"}
START_LIMIT_SECONDS = 60


def server_program() -> Path | None:
    found = shutil.which("valkey-server") or shutil.which("redis-server")
    return Path(found).absolute() if found else None  # It is started in another folder.


def what_is_missing() -> str | None:
    missing = [] if server_program() else ["valkey-server or redis-server on PATH"]
    if not find_spec("bullmq"):
        missing.append('the extra "demo" (in the checkout: pip install ".[demo]")')
    return " and ".join(missing) or None


class RunningShop:
    def __init__(self, process: "subprocess.Popen[str]", log: Path) -> None:
        self.runs: Counter[str] = Counter()  # Finished since the jam, by job.
        self._process, self._log = process, log
        self._url = ""
        self._spoke = Event()
        Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        lines = (line.strip() for line in self._process.stdout or ())
        self._url = next(lines, "")
        self._spoke.set()
        for name in lines:
            self.runs[name] += 1

    def jammed(self) -> Source:
        """Waits until the faults are old enough to be told from a busy queue."""
        self._spoke.wait(START_LIMIT_SECONDS)
        if not self._url:
            cause = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise UnjamError(f"the demo's queues did not start: {cause or 'no answer'}")
        unhurried = JobSettings(grace=Duration(seconds=60), max_runtime=Duration(seconds=60))
        shop = Source(name="shop", url=self._url, grace=THRESHOLD, max_runtime=THRESHOLD, jobs={"heartbeat": unhurried})
        deadline = time.monotonic() + START_LIMIT_SECONDS
        while missing := JAMMED_JOBS - {f.job for f in scan_sources([shop]).findings if f.needs_attention}:
            if time.monotonic() > deadline:
                raise UnjamError(f"the demo's job {min(missing)} did not jam")
            time.sleep(0.5)
        return shop


@contextmanager
def running_shop(folder: Path) -> Iterator[RunningShop]:
    log = folder / "shop.log"
    command = [sys.executable, "-P", "-m", "unjam.demo.shop", str(server_program()), str(folder)]
    with log.open("w") as errors:
        # In a session of its own, Ctrl-C does not reach it: it ends when its stdin closes.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
        )
    try:
        yield RunningShop(process, log)
    finally:
        assert process.stdin
        process.stdin.close()
        process.wait()
