import os
import re
import signal
import subprocess
import sys

import httpx2
import pytest
import redis

from tests.support import redis_binary, valkey_binary
from tests.support.ports import free_port
from tests.support.waiting import wait_until
from unjam.schedulers.registry import kinds

pytestmark = pytest.mark.live
REDIS_KINDS = ("blocked-job-id", "stuck-active", "pending-too-long", "scheduler-not-armed", "orphaned-not-found")
SQL_KINDS = ("outbox-wedge", "orphaned-run")


@pytest.fixture
def scratch(tmp_path):
    """Where the demo keeps its temporary files."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def machine(tmp_path, scratch):
    """The environment of a machine with that server, or none, on PATH."""

    def with_server(binary):
        (tmp_path / "bin").mkdir()
        if binary:
            (tmp_path / "bin" / binary.name).symlink_to(binary)
        return {"PATH": str(tmp_path / "bin"), "TMPDIR": str(scratch)}

    return with_server


def kinds_in(output):
    return set(re.findall(r"[a-z-]+", output)) & kinds().keys()


def said(result):
    return " ".join(result.stdout.split())


@pytest.mark.parametrize("binary", [valkey_binary, pytest.param(redis_binary, marks=pytest.mark.soak)])
def test_demo_finds_each_jam_repairs_it_and_leaves_nothing_behind(unjam, machine, scratch, binary):
    result = unjam("demo", env=machine(binary()))
    assert (result.returncode, result.errors) == (0, "")
    assert kinds_in(said(result)) == {*REDIS_KINDS, *SQL_KINDS}
    for outcome in ("send-reminders is running again", "import-orders is running again", "compute-cohorts ran once"):
        assert outcome in said(result), result.stdout
    assert not list(scratch.iterdir())
    assert not unjam.state.exists()


def test_without_a_server_it_says_so_and_runs_the_sqlite_part(unjam, machine):
    result = unjam("demo", env=machine(None))
    assert result.returncode == 0, result.stderr
    assert "needs valkey-server or redis-server on PATH" in said(result)
    assert kinds_in(said(result)) == set(SQL_KINDS)
    assert "import-orders is running again" in said(result)


def test_without_the_extra_it_says_so_and_runs_the_sqlite_part(machine):
    without_bullmq = "import sys; sys.modules['bullmq'] = None; from unjam.__main__ import main; main()"
    env = os.environ | machine(valkey_binary())
    result = subprocess.run([sys.executable, "-c", without_bullmq, "demo"], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 'needs the extra "demo"' in said(result)
    assert kinds_in(said(result)) == set(SQL_KINDS)


def test_server_that_does_not_start_is_one_line(unjam, machine, scratch, tmp_path):
    broken = tmp_path / "valkey-server"
    broken.write_text("#!/bin/sh\necho 'no memory left'\n")
    broken.chmod(0o755)
    result = unjam("demo", env=machine(broken))
    assert result.returncode == 2
    assert re.fullmatch(r"unjam: the demo's queues did not start: .*no memory left\n", result.stderr)
    assert not list(scratch.iterdir())


def is_listening(url):
    try:
        with redis.Redis.from_url(url, retry=None) as client:
            return client.ping()
    except redis.ConnectionError:
        return False


def board_report(port):
    try:
        answer = httpx2.get(f"http://127.0.0.1:{port}/api/report", trust_env=False)
    except httpx2.TransportError:
        return None
    scanned = {job["source"] for job in answer.json()["jobs"]} if answer.status_code == 200 else ()
    return answer.json() if len(scanned) == 3 else None


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_while_staging_leaves_nothing_behind(unjam, machine, scratch, ending):
    demo = unjam.start("demo", env=machine(valkey_binary()))
    wait_until(lambda: list(scratch.glob("*/cap-app.db")))
    demo.send_signal(ending)
    _, errors = demo.communicate(timeout=60)
    assert demo.returncode == 128 + ending
    assert "Traceback" not in errors
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "ending",
    [signal.SIGINT, *(pytest.param(each, marks=pytest.mark.soak) for each in (signal.SIGTERM, signal.SIGKILL))],
)
def test_board_shows_live_jams_and_the_server_ends_with_the_demo(unjam, machine, scratch, ending):
    port = free_port()
    demo = unjam.start("demo", "--serve", "--port", port, env=machine(valkey_binary()))
    report = wait_until(lambda: board_report(port), timeout=90)
    assert {finding["kind"] for finding in report["findings"]} >= {*REDIS_KINDS, *SQL_KINDS}
    (url,) = (source["url"] for source in report["sources"] if source["name"] == "shop")
    assert is_listening(url)
    wait_until(lambda: any(job["name"] == "backup" and job["last_success"] for job in board_report(port)["jobs"]))
    demo.send_signal(ending)
    demo.wait(60)
    wait_until(lambda: not is_listening(url))
    assert ending == signal.SIGKILL or not list(scratch.iterdir())
