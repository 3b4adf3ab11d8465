"""What the tests need of a real application: install it, start it, break it and mend it."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from tests.support.programs import CHECKOUT, TOOLS, postgres_folder
from tests.support.servers import PostgresServer, RedisServer
from tests.support.waiting import wait_until

HERE = Path(__file__).parent
ERROR = "the ledger is locked"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "SCARF_ANALYTICS": "false"}
# Applications that are already being watched must get the processor first, or their runs would really be late.
LOW_PRIORITY = ("nice", "-n", "10")


@contextmanager
def one_at_a_time(what):
    """A lock between the test processes of this checkout."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{what}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Application:
    """One application in `folder`, with servers of its own. Entering it calls the steps from `install` to `start`.

    Its job does what jobs/switched_job.py does, which a Python application can import: while the file `throw` is in
    $JOB_FOLDER it throws ERROR, and it adds "succeeded SECONDS" or "threw SECONDS" to `runs.log` there.
    """

    name = ""  # Of its folder in .tools, and of its file in requirements/.
    title = ""  # With its release.
    python = None  # A release such as "3.12", if the tests' own will not do.
    postgres_settings = ()

    job = ""  # As unjam lists it.
    period = 60  # Seconds between its runs.
    healthy_status = "ok"  # "unproved" where the store cannot show a success.
    shows_error = True  # Whether the store keeps what the job threw.
    failure_kinds = ("exhausted-retries",)
    outage_kinds = ("scheduler-down",)
    suggested_step = None  # Words of the step that unjam must suggest before `take_suggested_step` is called.

    def __init__(self, folder):
        self.folder, self.tools = folder, TOOLS / self.name
        self.processes = {}
        self.serve_options = []
        self.settings = ""  # More lines of its source in unjam.toml.
        self._cleanup = ExitStack()

    def install(self):
        """Install requirements/NAME.txt, which pins every package. Its copy says that this has been done."""
        wanted, installed = HERE / "requirements" / f"{self.name}.txt", self.tools / "requirements.txt"
        with one_at_a_time(self.name):
            if not installed.exists() or installed.read_text() != wanted.read_text():
                self.run(self._interpreter(), "-m", "venv", "--clear", self.tools, env=os.environ)
                pip = [self.tools / "bin/python", "-m", "pip", "install", "--disable-pip-version-check"]
                self.run(*pip, "--no-deps", "--requirement", wanted, env=os.environ)
                shutil.copyfile(wanted, installed)

    def configure(self):
        """Write its files into `folder`."""

    def migrate(self):
        """Make its tables. Call `migrate_once` if that is slow."""

    def prepare(self):
        """Make its schedule, if that is a row."""

    def start(self):
        """Start its processes with `spawn`. The one whose death stops the schedules is called "scheduler"."""
        raise NotImplementedError

    def take_suggested_step(self):
        """Do what unjam suggested: add to `serve_options` or `settings`, or change the application and restart it."""
        raise NotImplementedError

    @property
    def urls(self):
        """The stores that unjam is given, as one source."""
        return [self.database_url]

    @property
    def environment(self):
        """Its own variables."""
        return {}

    @cached_property
    def postgres(self):
        return self._cleanup.enter_context(PostgresServer(*self.postgres_settings))

    @cached_property
    def database_url(self):
        """An empty database called `app`, of the user `postgres`, at `postgres.port`."""
        self.postgres.execute("create database app")
        return f"{self.postgres.url}/app"

    @cached_property
    def redis(self):
        return self._cleanup.enter_context(RedisServer())

    def make_job_throw(self):
        (self.folder / "throw").touch()

    def mend_job(self):
        (self.folder / "throw").unlink()

    def kill_scheduler(self):
        self.kill("scheduler")

    def runs(self, outcome=None, since=0.0):
        """The times at which the job itself noted a run."""
        log = self.folder / "runs.log"
        lines = [line.split() for line in log.read_text().split("\n")[:-1]] if log.exists() else []
        return [float(at) for noted, at in lines if outcome in (None, noted) and float(at) >= since]

    def run(self, *command, **options):
        """Run a command to its end, and give its output."""
        command = [*LOW_PRIORITY, *map(str, command)]
        done = subprocess.run(command, capture_output=True, text=True, **(self._options() | options))
        assert done.returncode == 0, f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done.stdout

    def spawn(self, role, *command, ready=None):
        """Start a process that logs to ROLE.log, and wait for the words `ready` there."""
        with (log := self.folder / f"{role}.log").open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = list(map(str, command))
            self.processes[role] = subprocess.Popen(command, start_new_session=True, **streams, **self._options())
        if ready:
            self.wait_for(lambda: ready in log.read_text(errors="replace"), 600)

    def kill(self, role):
        """End a process and its children as a crash would."""
        process = self.processes.pop(role)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def wait_for(self, condition, timeout):
        """Like `wait_until`, but fails at once with the log of a process that has ended by itself."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            for role, process in self.processes.items():
                assert process.poll() is None, f"{role} ended:\n{(self.folder / f'{role}.log').read_text()[-3000:]}"
            if time.monotonic() > deadline:
                return wait_until(condition, 0)
            time.sleep(1)
        return result

    def migrate_once(self, *command):
        """Run the command, or load what it left in the database the first time after the install."""
        dump, programs = self.tools / "migrated.sql", postgres_folder()
        if dump.exists():
            self.run(programs / "psql", "--quiet", "--set=ON_ERROR_STOP=1", "--file", dump, self.database_url)
        else:
            url = self.database_url
            self.run(*command)
            self.run(programs / "pg_dump", "--file", whole := self.folder / dump.name, url)
            Path(shutil.copy(whole, dump.with_suffix(f".{os.getpid()}"))).replace(dump)

    def _interpreter(self):
        if self.python is None:
            return sys.executable
        with one_at_a_time("python"):
            installer = [sys.executable, "-m", "scripts.install_tools", f"python{self.python}"]
            self.run(*installer, env=os.environ, cwd=CHECKOUT)
        return TOOLS / f"python{self.python}" / "bin" / "python"

    def _options(self):
        ours = {
            "PATH": f"{self.tools / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{self.folder}{os.pathsep}{HERE / 'jobs'}",
            "PYTHONUNBUFFERED": "1",
            "JOB_FOLDER": str(self.folder),
            "C_FORCE_ROOT": "1",
        }
        return {"cwd": self.folder, "env": os.environ | NO_TELEMETRY | ours | self.environment}

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        try:
            for step in (self.install, self.configure, self.migrate, self.prepare, self.start):
                step()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for role in list(self.processes):
            self.kill(role)
        self._cleanup.close()
