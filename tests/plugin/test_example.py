"""The manual's example, built and installed as a package of its own."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.programs import CHECKOUT

EXAMPLE = CHECKOUT / "examples" / "unjam-apscheduler"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.live
@pytest.mark.parametrize(
    "database", ["sqlite", *(pytest.param(name, marks=pytest.mark.soak) for name in ("postgres", "mysql"))]
)
def test_its_own_tests_pass_against_the_real_library(database, request, tmp_path):
    python("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", EXAMPLE)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    if database == "postgres":
        env["JOB_STORE_URL"] = request.getfixturevalue("postgres_url")
    elif database == "mysql":
        server = request.getfixturevalue("mysql_servers")("mysql").database()
        env["JOB_STORE_URL"] = server.__enter__()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
    python("pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path / "runs", cwd=EXAMPLE, env=env)


def test_the_manual_quotes_it_as_it_is():
    page = (CHECKOUT / "docs" / "plugins.md").read_text(encoding="utf-8")
    quotes = re.findall(r"\]\(\.\./(examples/[^)]+)\)[^\n]*\n\n```\w+[^\n]*\n(.*?)```", page, re.DOTALL)
    assert len(quotes) >= 5
    for path, quote in quotes:
        assert quote in (CHECKOUT / path).read_text(encoding="utf-8"), path
