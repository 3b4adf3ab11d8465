"""What goes wrong with one scheduler, store or schema costs that part alone."""

import pytest

from tests.stores.sql.store import OUTBOX, TABLES, Store, ago, verdicts
from unjam import UnjamError, scan
from unjam.runlog import guard
from unjam.schedulers.cap.rules import CapRules
from unjam.service import session

PASSWORD = "s3cr3t-Passw0rd"


def test_guard_tables_of_a_later_release_do_not_hide_a_wedge(store, unjam):
    store.schedule("import", ago("2h"), status="processing")
    guard("backup", store.url)(lambda: None)()
    store.sql("INSERT INTO unjam_guard_version VALUES (99)")
    result = unjam.in_process("scan", store.url)
    assert result.returncode == 2
    said = " ".join(result.stdout.split())
    assert "outbox-wedge" in said
    assert "NOT CHECKED IN FULL: the guard's tables have format 99" in said
    assert "1 critical problem, " in said


def test_failed_query_of_one_scheduler_leaves_the_connection_usable_for_the_next(postgres):
    postgres.schedule("import", ago("2h"), status="processing")
    postgres.sql("ALTER TABLE ims_PipelineLog ALTER durationMs TYPE text")
    report = postgres.session().scan()
    assert (report.exit_status, verdicts(report)) == (2, [("outbox-wedge", "import", "critical")])


def test_finding_of_an_unknown_kind_is_an_error_of_its_scheduler_alone(sqlite, monkeypatch):
    monkeypatch.setattr(CapRules, "own_findings", lambda rules: [rules.finding("no-such-kind", "info", summary="")])
    sqlite.log("import", "RUNNING", ago("2h"))
    report = scan(sqlite.url)
    assert "no-such-kind" in report.sources[0].error
    assert verdicts(report) == [("orphaned-run", "import", "warning")]


@pytest.mark.parametrize("error", [KeyError, SystemExit])
def test_scan_ends_whatever_is_raised_outside_a_scheduler(sqlite, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(session, "Scan", fail)
    assert scan(sqlite.url).exit_status == 2


def test_jobs_of_two_schedulers_with_one_name_have_a_row_each(sqlite):
    sqlite.schedule("sync", ago("2h"), status="processing")
    guard("sync", sqlite.url, every="1h")(lambda: None)()
    jobs = sqlite.scan().jobs
    assert [(job.system, job.status, job.last_success is not None) for job in jobs] == [
        ("cap", "stuck", False),
        ("guard", "ok", True),
    ]
    assert len({job.key for job in jobs}) == 2


@pytest.mark.parametrize("option", ["schema={}", "options=-csearch_path%3D{}"])
def test_two_schemas_of_one_database_are_two_sources(postgres_url, option):
    database = Store(postgres_url)
    for schema in "ab":
        database.sql(
            f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.{OUTBOX} ({TABLES[OUTBOX]})".format(time="timestamp")
        )
    Store(f"{postgres_url}?options=-csearch_path%3Db").schedule("import", ago("2h"), status="processing")
    report = scan(*(f"{postgres_url}?{option.format(schema)}" for schema in "aba"))
    assert (len(report.sources), report.exit_status) == (2, 1)


@pytest.mark.parametrize("url", [f"redis://:{PASSWORD}@127.0.0.1:1", f"postgresql://app:{PASSWORD}@127.0.0.1:1/db"])
def test_debug_shows_the_traceback_and_no_password(unjam, url):
    plain, debug = unjam("scan", url), unjam("scan", url, "--debug")
    assert ("Traceback" in plain.stderr, "Traceback" in debug.stderr, debug.returncode) == (False, True, 2)
    assert PASSWORD not in debug.stderr + debug.stdout


def test_guard_takes_ordinary_cron_only(tmp_path):
    with pytest.raises(UnjamError, match="5 or 6 fields"):
        guard("backup", f"sqlite:///{tmp_path}/app.db", cron="0 3 * *", timezone="UTC")
