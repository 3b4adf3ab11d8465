"""Drives App.java, one process per Quartz node, and speaks the scene protocol.

Needs a JDK (17 or later), $DATABASE_URL (an empty postgresql:// or mysql:// database), and $QUARTZ_CLASSPATH:
Quartz, slf4j-api, HikariCP and the database's JDBC driver. Debian's jars are the default, which `make test-all`
unpacks.
"""

import atexit
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[2] / ".tools"
JARS = next(filter(lambda f: (f / "quartz2.jar").exists(), [TOOLS / "quartz/usr/share/java"]), Path("/usr/share/java"))
DEBIAN_JARS = ("quartz2", "slf4j-api", "HikariCP", "postgresql", "mariadb-java-client")
CLASSPATH = os.environ.get("QUARTZ_CLASSPATH") or os.pathsep.join(f"{JARS}/{jar}.jar" for jar in DEBIAN_JARS)
JAVA = shutil.which("java", path=TOOLS / "java/bin") or "java"
SMALL_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx128m")
EVERY_SECOND = "* * * * * ?"
FOR_EVER = 86_400_000
PAST_THRESHOLD = 3.0  # seconds for which a fault ages, against a threshold of 2 s
FAILOVER = 1 + 7.5  # seconds without a check-in after which Quartz calls one of these nodes dead

runs: list[tuple[str, str, int]] = []  # job, node and scheduled time of every handler that started
listeners: list[Callable[..., None]] = []  # told the word, job, run and time of each handler's start and end
_nodes: list["Node"] = []
_prefixes: set[tuple[str, str]] = set()


@atexit.register
def kill_nodes() -> None:
    while _nodes:
        _nodes.pop().kill()


def _classes(without: str | None = None, program: str = "App") -> Path:
    """Compiled once for each version of the program."""
    source = HERE / f"{program}.java"
    target = TOOLS / "cache" / f"quartz-{zlib.crc32(source.read_bytes())}-{without or 'all'}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            classes = Path(folder, "classes")
            command = [f"{JAVA}c", "-proc:none", "-cp", CLASSPATH, "-d", classes, source]
            subprocess.run(command, check=True, stdout=sys.stderr)
            (classes / f"App${without}.class").unlink(missing_ok=True)
            with suppress(OSError):  # Another scene was faster.
                classes.rename(target)
    return target


def _jdbc() -> dict[str, str]:
    url = urlsplit(os.environ["DATABASE_URL"])
    driver, user = ("postgresql", "postgres") if url.scheme.startswith("postgres") else ("mariadb", "root")
    return {
        "JDBC_URL": f"jdbc:{driver}://{url.netloc.rpartition('@')[2]}{url.path}",
        "JDBC_USER": unquote(url.username or user),
        "JDBC_PASSWORD": unquote(url.password or ""),
    }


def start(program: str) -> subprocess.Popen:
    """Runs another Java program of this folder with the database's URL and user, until its stdin closes."""
    jdbc, classpath = _jdbc(), f"{_classes(program=program)}{os.pathsep}{CLASSPATH}"
    command = [JAVA, *SMALL_JVM, "-cp", classpath, program, jdbc["JDBC_URL"], jdbc["JDBC_USER"]]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Node:
    """A scheduler that is built but not started. Quartz's waits are cut to a second, so that scenes are short."""

    def __init__(
        self,
        name: str,
        *,
        clustered: bool = True,
        scheduler: str = "shop",
        prefix: str = "QRTZ_",
        threads: int = 4,
        misfire_ms: int = 1000,
        idle_ms: int = 1000,
        without: str | None = None,
        default_timers: bool = False,
        more: dict[str, str] | None = None,
        env: dict[str, str] | None = None,
    ) -> None:
        self.name = name
        self._answers: queue.Queue[list[str]] = queue.Queue()
        self.process = subprocess.Popen(
            [JAVA, *SMALL_JVM, "-cp", f"{_classes(without)}{os.pathsep}{CLASSPATH}", "App"],
            env=os.environ | _jdbc() | (env or {}), text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        )  # fmt: skip
        _nodes.append(self)
        threading.Thread(target=self._listen, daemon=True).start()
        if (tables := (os.environ["DATABASE_URL"], prefix)) not in _prefixes:
            _prefixes.add(tables)
            self.do("tables", prefix=prefix)
        settings = {
            "scheduler.instanceName": scheduler,
            "scheduler.instanceId": name,
            "threadPool.threadCount": threads,
            "jobStore.tablePrefix": prefix,
            "jobStore.isClustered": str(clustered).lower(),
        }
        timers = {
            "scheduler.idleWaitTime": idle_ms,
            "jobStore.clusterCheckinInterval": 1000,
            "jobStore.misfireThreshold": misfire_ms,
            "scheduler.dbFailureRetryInterval": 1000,
        }
        self.do("open", **settings, **({} if default_timers else timers), **(more or {}))

    def _listen(self) -> None:
        for line in self.process.stdout:
            word, *rest = line.rstrip("\n").split("\t")
            if word == "run":
                runs.append((rest[0], self.name, int(rest[1])))
            if word in ("run", "success", "failure"):
                for listener in listeners:
                    listener(word, rest[0], rest[2], int(rest[3]) / 1000)
            elif word in ("ok", "error"):
                self._answers.put([word, *rest])
        self._answers.put(["error", "the process ended"])

    def do(self, verb: str, **args: object) -> list[str]:
        print(verb, *(f"{key}={value}" for key, value in args.items()), sep="\t", file=self.process.stdin, flush=True)
        word, *rest = self._answers.get(timeout=120)
        if word == "error":
            raise RuntimeError(f"{self.name}: {verb}: {rest}")
        return [value for value in rest if value]

    def sql(self, text: str) -> list[str]:
        return self.do("sql", text=text)

    def schedule(self, job: str, type: str = "Plain", millis: int = 0, group: str = "DEFAULT", **when: object) -> None:
        """Store a job and its trigger, JOB-trigger. Without `when` it fires every second."""
        self.do("job", name=job, type=type, millis=millis)
        self.do("trigger", name=f"{job}-trigger", group=group, job=job, **(when or {"cron": EVERY_SECOND}))

    def column(self, job: str, name: str) -> str:
        return self.sql(f"SELECT {name} FROM QRTZ_TRIGGERS WHERE JOB_NAME = '{job}'")[0]

    def late(self, job: str) -> float:
        """Seconds since the stored next fire time."""
        return (now() - int(self.column(job, "NEXT_FIRE_TIME"))) / 1000

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def clock(seconds: int) -> dict[str, str]:
    """The `env` of a node whose clock is that far ahead."""
    found = (
        file for root in (TOOLS / "faketime", Path("/")) for file in root.glob("usr/lib/*/faketime/libfaketime.so.1")
    )
    library = os.environ.get("LIBFAKETIME") or next(found, None) or sys.exit("needs libfaketime: run `make test-all`")
    real_timers = {"DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    return {"LD_PRELOAD": str(library), "FAKETIME": f"{seconds:+}", **real_timers}


def now() -> int:
    return int(time.time() * 1000)


def count(job: str) -> int:
    return sum(run[0] == job for run in runs)


def happens(condition: Callable[[], object], within: float) -> bool:
    deadline = time.monotonic() + within
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def until(condition: Callable[[], object]) -> None:
    if not happens(condition, 45):
        raise TimeoutError("the scene did not reach its state")


def ticks(*jobs: str, within: float = 8) -> bool:
    """Whether each job starts twice more: once could be a leftover, twice is a schedule."""
    before = {job: count(job) for job in jobs}
    return happens(lambda: all(count(job) >= before[job] + 2 for job in jobs), within)


def ready(
    expect: Sequence[tuple[str, str | None]] = (),
    *,
    allow: Sequence[str] = (),
    repair: str | None = None,
    threshold: str = "2s",
    flags: Sequence[str] | None = None,
    check: Callable[[], bool | None] = lambda: None,
    says: str = "",
    **more: object,
) -> None:
    """Announce the scene and answer `check` until stdin closes. `more` has the ready line's other keys."""
    wanted = [{"kind": kind, "queue": None, "id": job, "says": says} for kind, job in expect]
    scene = {"scan": ["DATABASE_URL"], "threshold": threshold, "expect": wanted, "allow": list(allow), "repair": repair}
    flags = ("--grace", threshold, "--max-runtime", threshold) if flags is None else flags
    scene["flags"] = [*flags, "--lag", "0s"] if flags else []  # Quartz's own timers are shortened too.
    print(json.dumps({"ready": True} | scene | more), flush=True)
    for line in sys.stdin:
        if line.strip() == "check":
            print(json.dumps({"recovered": check()}), flush=True)
