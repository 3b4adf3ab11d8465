"""Another project uses the same Redis database and the same default queue. Its worker takes about every second tick,
does not know the task, and drops it. It has no result backend, so only its own log tells.

Beat counts about twice as many runs as there are results, with nothing queued and both workers idle.
"""

import atexit
import os
import signal
import subprocess
import sys

import lib

lib.setup("django", beat_sync_every=1)
lib.row("sync-stock", every=1)
log = lib.folder() / "blog.log"
blog = subprocess.Popen(
    [sys.executable, "-m", "celery", "-b", lib.REDIS_URL, "worker", "-n", "w@blog", "-P", "solo", "--without-mingle",
     "-l", "INFO"],
    env={name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"},
    cwd=lib.folder(), stdin=subprocess.DEVNULL, stdout=log.open("w"), stderr=subprocess.STDOUT,
)  # fmt: skip
atexit.register(blog.kill)
own = lib.booted(lib.worker())
lib.until(lambda: " ready." in log.read_text())
lib.beat()


def take_two(count, other):
    """Left to themselves, the workers may poll in step with beat, and one then takes all ticks for minutes."""
    before = count()
    other.send_signal(signal.SIGSTOP)
    lib.until(lambda: count() >= before + 2)
    other.send_signal(signal.SIGCONT)


for _ in range(4):
    take_two(lambda: log.read_text().count("Received unregistered task"), own)
    take_two(lambda: len(lib.runs("sync-stock")), blog)
lib.ready(
    lib.finding("*", "sync-stock") | {"says": r"(an)?other (worker|app|project)|ticks.*(lost|no result)"},
    flags=["--grace", "2s", "--deadline", "10s", "--max-runtime", "2s"],
)
