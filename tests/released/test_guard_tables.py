"""The guard's tables in format 1, as the released guard left them."""

from datetime import UTC, datetime

import pytest

from tests.released.recording import FIRST
from tests.released.stores import PostgresStore, SqliteStore
from unjam.runlog import guard


@pytest.fixture(params=["erp", "tenant-b"])
def source(request):
    return request.param


@pytest.fixture
def where(install, request, source):
    """The guard's `url` and `schema` for that source."""
    postgres_url = request.getfixturevalue("postgres_url") if source == "tenant-b" else None
    installation = install(postgres_url).load_jammed_stores()
    return {"url": postgres_url, "schema": "b"} if postgres_url else {"url": f"sqlite:///{installation.sqlite.path}"}


def scan(unjam, source):
    report = unjam.in_process("scan", source, "--json").json()
    return {job["name"]: job for job in report["jobs"]}, {(f["kind"], f["job"]) for f in report["findings"]}


def test_scan_reads_schedules_outcomes_and_leases(unjam, source, where):
    jobs, findings = scan(unjam, source)

    export, backup = jobs["nightly-export"], jobs["upload-backup"]
    assert (export["schedule"], export["timezone"]) == ("0 3 * * *", "Europe/Berlin")
    assert export["last_success"] < export["next_run"]
    assert (backup["schedule"], backup["last_error"]) == ("every 1h", "OSError: the disk is full")
    assert findings >= {("overdue-task", "nightly-export"), ("overdue-task", "upload-backup")}
    assert ("orphaned-run", "reindex") in findings


@pytest.mark.parametrize("commit", [FIRST])
def test_stored_pattern_of_four_fields_is_unknown_until_any_guard_completes_it(unjam, source, where):
    """As in BullMQ, the missing fields are the first ones: this is the hour after midnight on the third day."""
    report = unjam.in_process("scan", source, "--json").json()

    assert [job["status"] for job in report["jobs"] if job["name"] == "four-fields"] == ["unknown"]
    assert "four-fields (the cron pattern '0 3 * *' does not have 5 or 6 fields)" in str(report["sources"])

    with guard("another", **where):
        pass
    job = scan(unjam, source)[0]["four-fields"]

    assert job["schedule"] == "* 0 3 * *"
    assert job["next_run"].endswith("-03T00:00:00Z")
    assert job["missed_runs"] is not None
    store = PostgresStore(where["url"]) if source == "tenant-b" else SqliteStore(unjam.folder / "erp.db")
    formats = [row["version"] for key, row in store.contents().items() if "unjam_guard_version" in key]
    assert formats == [1], "the guards of earlier releases would refuse to run their jobs"


def test_new_runs_keep_the_stored_schedule_and_close_the_orphan(unjam, source, where):
    began = datetime.now(UTC).replace(microsecond=0)
    schedules = {"nightly-export": "0 3 * * *", "four-fields": "* 0 3 * *", "reindex": None}
    for name in schedules:
        with guard(name, **where):
            pass

    jobs, findings = scan(unjam, source)

    for name, schedule in schedules.items():
        assert jobs[name]["schedule"] == schedule
        assert datetime.fromisoformat(jobs[name]["last_success"]) >= began
    assert not findings & {("overdue-task", "nightly-export"), ("orphaned-run", "reindex")}
    assert jobs["upload-backup"]["last_error"] == "OSError: the disk is full"
