"""What a user installs works outside the checkout. `make check-install` runs this; the git URL is the last commit."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx2
import pytest

from tests.support import valkey_binary
from tests.support.command import Unjam
from tests.support.ports import free_port
from tests.support.programs import CHECKOUT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.install

EXTRA_MODULES = {
    "postgres": "unjam.stores.sql.backends.postgres, psycopg",
    "mysql": "unjam.stores.sql.backends.mysql, pymysql",
    "hana": "sqlalchemy_hana.dialect, hdbcli.dbapi",
    "mcp": "unjam.mcp.server",
    "demo": "bullmq",
}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, tmp_path_factory):
    """A clean virtual environment with unjam and every extra."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, cwd=folder)
        origin = next(folder.glob("*.whl")).as_uri()
    else:
        origin = CHECKOUT.as_uri().replace("file://", "git+file://localhost")  # older pips insist on a host
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    pip = (folder / "venv/bin/python", "-m", "pip", "install", "--quiet", "--no-compile")
    run(*pip, "--constraint", CHECKOUT / "constraints.txt", f"unjam[{','.join(EXTRA_MODULES)}] @ {origin}", cwd=folder)
    return folder / "venv"


@pytest.fixture
def installed(environment, tmp_path):
    command = Unjam(tmp_path, program=environment / "bin" / "unjam")
    yield command
    command.kill_started()


@pytest.fixture
def paused_queue(environment, redis_server, tmp_path):
    script = """
import asyncio, sys, bullmq
async def main():
    queue = bullmq.Queue("mail", {"connection": sys.argv[1]})
    await queue.pause()
    await queue.add("send", {})
    await queue.close()
asyncio.run(main())
"""
    run(environment / "bin/python", "-c", script, redis_server.url, cwd=tmp_path)
    return redis_server.url, "--grace", "1ms"


def test_every_committed_file_of_the_package_is_installed(environment, tmp_path):
    package = Path(run(environment / "bin/python", "-c", "import unjam; print(*unjam.__path__)", cwd=tmp_path).strip())
    assert package.is_relative_to(environment)
    committed = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=CHECKOUT / "src" / "unjam").splitlines()
    assert {".lua", ".html"} <= {Path(name).suffix for name in committed}
    assert [name for name in committed if not (package / name).is_file()] == []


def test_every_extra_brings_what_it_needs(environment, tmp_path):
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras) - {"dev"} == set(EXTRA_MODULES)
    run(environment / "bin/python", "-c", f"import {', '.join(EXTRA_MODULES.values())}", cwd=tmp_path)


def test_scan_finds_a_fault_and_fix_repairs_and_journals_it(installed, paused_queue, redis_server):
    scan = installed("scan", *paused_queue, "--json")
    assert "queue-paused" in [finding["kind"] for finding in scan.json()["findings"]]
    fix = installed("fix", *paused_queue, "--apply", "--also", "queue-paused")
    assert not redis_server.client.hexists("bull:mail:meta", "paused"), fix.stdout + fix.stderr
    assert "queue-paused" in installed("log", "--json").stdout


def test_serve_shows_the_fault_on_the_board(installed, paused_queue):
    port = free_port()
    server = installed.start("serve", *paused_queue, "--port", port)
    (finding, *_) = installed("scan", *paused_queue, "--json").json()["findings"]

    def board_shows_it():
        assert server.poll() is None, server.communicate()
        try:
            return finding["id"] in httpx2.get(f"http://127.0.0.1:{port}/", trust_env=False).text
        except httpx2.TransportError:
            return False

    wait_until(board_shows_it, timeout=60)


def test_demo_gets_jobs_running_again_in_both_stores(installed):
    demo = installed("demo", env={"PATH": f"{valkey_binary().parent}{os.pathsep}{os.defpath}"})
    assert demo.returncode == 0, demo.stderr
    assert "send-reminders is running again" in demo.stdout
    assert "import-orders is running again" in demo.stdout
