"""The manual's mappings, on the tables of the real django-apscheduler and pg_cron."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.stores.sql.store import Store
from tests.support.programs import pg_cron_folder
from tests.support.servers import PostgresServer
from tests.support.waiting import wait_until


def documented(heading):
    return (Path(__file__).with_name("recipes") / f"{heading}.toml").read_text()


def django(url, command):
    app = Path(__file__).with_name("apscheduler_app.py")
    return subprocess.run([sys.executable, app, url, command], stdout=subprocess.PIPE, check=True, timeout=120).stdout


@pytest.mark.parametrize("empty", ["sqlite", pytest.param("postgres", marks=pytest.mark.soak)], indirect=True)
def test_run_that_django_apscheduler_left_open_is_closed_as_django_would(empty, unjam, tmp_path):
    django(empty.url, "run")
    (tmp_path / "unjam.toml").write_text(f'[sources.app]\nurl = "{empty.url}"\n{documented("django-apscheduler")}')
    before, report = empty.dump("django_apscheduler_djangojobexecution"), unjam.in_process("scan", "--json").json()
    assert {job["name"]: job["status"] for job in report["jobs"]} == {
        "works": "ok",
        "fails": "failing",
        "hangs": "running",
    }
    assert [(f["kind"], f["job"]) for f in report["findings"]] == [("exhausted-retries", "fails")]
    assert len(report["jobs"]) == 3

    [repair] = unjam.in_process("fix", "--apply", "--max-runtime", "0s", "--json").json()["repairs"]
    runs = json.loads(django(empty.url, "load"))
    assert (repair["count"], runs["hangs"]) == (
        1,
        [runs["fails"][0], pytest.approx(time.time(), abs=120), "interrupted by restart"],
    )
    assert unjam.in_process("undo", "1").returncode == 0
    assert empty.dump("django_apscheduler_djangojobexecution") == before


@pytest.mark.soak
def test_pg_cron_jobs_go_by_their_names_and_retired_ones_are_passed_over(unjam, tmp_path):
    (tmp_path / "unjam.toml").write_text(documented("pg_cron"))
    settings = "shared_preload_libraries=pg_cron", "cron.use_background_workers=on"
    with PostgresServer(*settings, programs=pg_cron_folder()) as server:
        store = Store(f"{server.url}/postgres")
        store.sql("CREATE EXTENSION pg_cron")
        for name, command in {"works": "1", "fails": "1/0", "hangs": "pg_sleep(600)", "retired": "1/0"}.items():
            store.sql("SELECT cron.schedule(?, '* * * * *', ?)", name, f"SELECT {command}")
        statuses = "SELECT status FROM cron.job_run_details ORDER BY 1"
        wait_until(lambda: store.sql(statuses) == [("failed",), ("failed",), ("running",), ("succeeded",)], timeout=90)
        store.sql("SELECT cron.unschedule('retired')")
        store.sql("CREATE ROLE unjam LOGIN BYPASSRLS")
        store.sql("GRANT USAGE ON SCHEMA cron TO unjam")
        store.sql("GRANT SELECT ON cron.job, cron.job_run_details TO unjam")
        env = {"DATABASE_URL": store.url.replace("postgres@", "unjam@")}
        report = unjam("scan", "--json", "--max-runtime", "0s", env=env).json()
        shown = unjam("show", "fails", env=env).stdout
    assert {job["name"]: job["status"] for job in report["jobs"]} == {
        "works": "ok",
        "fails": "failing",
        "hangs": "stuck",
    }
    assert sorted((f["kind"], f["job"], f["repair"]) for f in report["findings"]) == [
        ("exhausted-retries", "fails", None),
        ("orphaned-run", "hangs", None),
        ("stuck-active", "hangs", None),
    ]
    assert "division by zero" in shown
