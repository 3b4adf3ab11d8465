"""The applications that the truth test runs, and its side of their protocol: see docs/development.md."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

import unjam
from tests.support.programs import CHECKOUT, node_binary, python_of
from tests.support.proxy import Proxy
from tests.support.scenes import ANSWER_TIMEOUT, BULL_RELEASES, COMPILE_CACHE, RELEASES, SCENES
from tests.support.servers import RedisServer
from tests.truth.oracle import Period, Schedule, read_log

Mode = Literal["varied", "defaults", "slow", "serve"]
DURABLE = ("--appendonly", "yes")  # A Redis that a kill costs nothing.
SLOW_ROUND_TRIP = 0.2


@dataclass(frozen=True)
class Driver:
    script: str  # A file in tests/scenes/truth, a Python file in another folder of scenes, or a Python module.
    store: Literal["redis", "sqlite", "postgres"]
    env: dict[str, str] = field(default_factory=dict)
    has_broker: bool = False  # It also gets a Redis, beside its database.
    lag: str | None = None  # Where the driver shortens the scheduler's own timers.
    has_defaults: bool = True  # Whether it can use a library as that is shipped.
    is_heard: bool = False  # Under `serve`, every run is.
    needs_serve: bool = False  # No scan shows what it is for.
    settings: str = ""  # More keys for its source.
    declares: bool = False  # Its jobs are given their intervals in the settings.

    @property
    def modes(self) -> list[Mode]:
        """Of the test that scans."""
        if self.needs_serve:
            return []
        return ["varied", *["defaults"] * self.has_defaults, *["slow"] * (self.store != "sqlite")]

    @property
    def command(self):
        if self.script.endswith(".mjs"):
            return [node_binary(), SCENES / "truth" / self.script]
        if self.script.endswith(".py"):
            return [python_of(self.script.partition("/")[0]), SCENES / self.script]
        return [sys.executable, "-m", self.script]


BY_EVENTS = {"is_heard": True, "needs_serve": True}
DRIVERS = {
    **{release: Driver("bullmq.mjs", "redis", {"BULLMQ": release}, is_heard=True) for release in RELEASES},
    **{
        release: Driver("bullmq.mjs", "redis", {"LAYOUT": "bull", "BULL": release}, is_heard=True)
        for release in BULL_RELEASES
    },
    "bullmq-postgres": Driver("bullmq.mjs", "postgres", {"LAYOUT": "postgres", "BULLMQ": "bullmq6"}, is_heard=True),
    "cap-sqlite": Driver("cap.mjs", "sqlite"),
    "cap-sqlite-log": Driver("cap.mjs", "sqlite", {"RUN_LOG": "1"}, has_defaults=False),
    "cap-postgres": Driver("cap.mjs", "postgres"),
    "cap-postgres-log": Driver("cap.mjs", "postgres", {"RUN_LOG": "1"}, has_defaults=False),
    "celery-django": Driver("celery/truth.py", "postgres", {"SCHEDULER": "django"}, has_broker=True),
    "celery-redbeat": Driver("celery/truth.py", "redis", {"SCHEDULER": "redbeat"}),
    "celery-django-events": Driver(
        "celery/truth.py", "postgres", {"SCHEDULER": "django", "EVENTS": "1"}, has_broker=True, **BY_EVENTS
    ),
    "celery-redbeat-events": Driver("celery/truth.py", "redis", {"SCHEDULER": "redbeat", "EVENTS": "1"}, **BY_EVENTS),
    "celery-file-declared": Driver(
        "celery/truth.py", "redis", {"SCHEDULER": "file", "EVENTS": "1"}, declares=True, **BY_EVENTS
    ),
    "celery-file-asked": Driver(
        "celery/truth.py", "redis", {"SCHEDULER": "file"}, settings="ask_workers = true", **BY_EVENTS
    ),
    "quartz": Driver("tests.truth.quartz_driver", "postgres", lag="0s"),
    "guard-sqlite": Driver("tests.truth.guard_driver", "sqlite", has_defaults=False),
    "guard-postgres": Driver("tests.truth.guard_driver", "postgres", has_defaults=False),
}


class DriverFailed(Exception):
    pass


class Application:
    """A driver that runs on the store at `url` until the block ends, with its files in `folder`."""

    def __init__(self, name, seed, url, folder, pace="fast", mode: Mode = "varied"):
        self.name, self._proxies = name, []
        self.log, self._errors = folder / f"{name}.log", folder / f"{name}.stderr"
        self.config = folder / f"{name}.toml"
        self.log.write_text("")
        env = {"TRUTH_SEED": f"{name} {seed}", "TRUTH_LOG": str(self.log), "TRUTH_PACE": pace}
        env["TRUTH_SETTINGS"] = "default" if mode in ("defaults", "serve") else "varied"
        self.broker = RedisServer(*DURABLE) if DRIVERS[name].has_broker else None
        env |= {"REDIS_URL": self.broker.url} if self.broker else {}
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                DRIVERS[name].command,
                cwd=CHECKOUT,
                env=os.environ | COMPILE_CACHE | {"REDIS_URL": url, "DATABASE_URL": url} | env | DRIVERS[name].env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                encoding="utf-8",
                start_new_session=True,
            )
        try:
            self.schedules = [Schedule(**fields) for fields in self._answer()["schedules"]]
        except BaseException:
            self.stop()
            raise
        expect = [schedule.name for schedule in self.schedules if schedule.expect]
        urls = [url, self.broker.url] if self.broker else [url]
        urls = list(map(self._over_a_slow_link, urls)) if mode == "slow" else urls
        self.url = urls[0]
        stores = f"urls = {json.dumps(urls)}" if self.broker else f"url = {json.dumps(self.url)}"
        lines = [f"[sources.{name}]", stores, f"expect = {json.dumps(expect)}", DRIVERS[name].settings]
        if DRIVERS[name].declares:
            lines += (f'jobs."{each.name}".every = "{each.setup["every"]}s"' for each in self.schedules)
        self.config.write_text("\n".join(lines))

    def _over_a_slow_link(self, url):
        """The URL for unjam. The application keeps its own fast one."""
        port = urlsplit(url).port
        self._proxies.append(proxy := Proxy(port, latency=SLOW_ROUND_TRIP))
        return url.replace(f":{port}", f":{proxy.port}")

    def _failure(self, what):
        return DriverFailed(f"{self.name} {what}; its stderr ends:\n{self._errors.read_text()[-3000:]}")

    def _answer(self):
        if not select.select([self._process.stdout], [], [], ANSWER_TIMEOUT)[0]:
            raise self._failure(f"said nothing for {ANSWER_TIMEOUT} s")
        if not (line := self._process.stdout.readline()):
            raise self._failure(f"exited with status {self._process.wait()}")
        return json.loads(line)

    def cause_faults(self):
        print("break", file=self._process.stdin, flush=True)
        self._answer()

    def runs(self):
        """The handlers' log. A driver that has died would make every schedule look stopped, so that is an error."""
        if self._process.poll() is not None:
            raise self._failure(f"exited with status {self._process.returncode}")
        return read_log(self.log)

    def scan(self, **thresholds):
        """The report as JSON, and the period in which the store was read."""
        began = time.time()
        report = unjam.scan(self.url, config=self.config, **thresholds).to_json()
        return report, Period(began, time.time())

    def stop(self):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError), self._process:
            pass
        for proxy in self._proxies:
            proxy.stop()
        if self.broker:
            self.broker.stop()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
