"""Runs the programs in tests/scenes/python-schedulers, and tells what their jobs really did."""

import os
import signal
import subprocess
import sysconfig
from contextlib import suppress

from tests.stores.sql.store import Store
from tests.support.programs import CHECKOUT

FOLDER = CHECKOUT / "tests" / "scenes" / "python-schedulers"
DATABASES = ["sqlite", "postgres", "mysql"]
PAYLOAD = "IBAN-DE02"


class Program:
    def __init__(self, python, name, url, folder, **env):
        self.command, self.url, self.folder, self.sql = [python, FOLDER / name], url, folder, Store(url).sql
        self.env = os.environ | {"DATABASE_URL": url, "UNJAM_PACKAGES": sysconfig.get_path("purelib")} | env
        self.processes = []
        (folder / "done").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def run(self, *code):
        subprocess.run([*self.command, "\n".join(code)], cwd=self.folder, env=self.env, check=True, timeout=180)

    def start(self, *arguments):
        process = subprocess.Popen([*self.command, *arguments], cwd=self.folder, env=self.env, start_new_session=True)
        self.processes.append(process)
        return process

    def kill(self, *processes):
        """Kills these or all of its processes, with their children."""
        for process in processes or self.processes[:]:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self.processes.remove(process)

    def tell(self, does, *jobs):
        """From now on these jobs "work", "throw", "throw once" or "hang"."""
        for job in jobs:
            switch = self.folder / f"{job}.does"
            switch.unlink() if does == "work" else switch.write_text(does)

    def times(self, job, did="work"):
        return (self.folder / "done").read_text().splitlines().count(f"{job} {did}")


def scan_of(url, unjam, *flags):
    report = unjam.in_process("scan", url, "--json", *flags).json()
    assert not any(source["error"] for source in report["sources"]), report["sources"]
    return report


def statuses(report):
    """Gives each job's status, and checks that no job is listed twice."""
    names = [job["name"] for job in report["jobs"]]
    assert len(names) == len(set(names)), names
    return {job["name"]: job["status"] for job in report["jobs"]}


def alarms(report):
    return {(finding["kind"], finding["job"]) for finding in report["findings"] if finding["severity"] != "info"}


def job_in(report, name):
    [job] = [job for job in report["jobs"] if job["name"] == name]
    return job
