"""The released public imports, with their keywords and attributes."""

import asyncio
from datetime import datetime, timedelta

import pytest

from tests.released import fields
from unjam import Finding, Job, Repair, Report, SourceReport, UnjamError, classify_job, scan
from unjam.runlog import guard, reconcile


def test_report_has_the_fields_of_the_json_as_attributes(jammed, unjam):
    report = scan("shop", "erp", config=unjam.folder / "unjam.toml")

    assert report.exit_status == 1
    assert fields.mismatches(report.to_json(), fields.REPORT) == []
    assert isinstance(report, Report)
    assert isinstance(report.scanned_at, datetime)
    repairs = [finding.repair for finding in report.findings if finding.repair]
    for records, record_type, names in (
        (report.sources, SourceReport, fields.SOURCE),
        (report.jobs, Job, fields.JOB),
        (report.findings, Finding, fields.FINDING),
        (repairs, Repair, fields.REPAIR),
    ):
        assert records
        assert all(isinstance(record, record_type) for record in records)
        assert {name for record in records for name in names if not hasattr(record, name)} == set()

    [wedge] = [finding for finding in report.findings if finding.id == "df587e29"]
    assert (wedge.kind, wedge.severity, wedge.job, wedge.count) == ("outbox-wedge", "critical", "import-orders", 1)
    assert (wedge.repair.action, wedge.repair.safety) == ("force-unwedge", "confirm")
    [job] = [job for job in report.jobs if job.name == "nightly-export"]
    assert (job.status, job.schedule, job.timezone) == ("overdue", "0 3 * * *", "Europe/Berlin")
    assert wedge.since < job.last_success < job.next_run < report.scanned_at


def test_scan_takes_every_released_keyword(install, unjam, redis_server, postgres_url):
    install(postgres_url).load_jammed_stores()
    limits = {"grace": "2m", "max_runtime": timedelta(hours=1), "timezone": "UTC"}
    queues = ["invoices", "medusa-workflows-jobs"]

    on_redis = scan(redis_server.url, queues=queues, prefixes=["bull"], app_dir=unjam.folder / "shop", **limits)
    on_postgres = scan(postgres_url, schema="b", max_attempts=5, **limits)

    assert "leftover-schedule" in {finding.kind for finding in on_redis.findings}
    assert not {"invoices", "uploads"} & {finding.queue for finding in on_redis.findings}
    assert "report-of-b" in {job.name for job in on_postgres.jobs}


def test_wrong_argument_raises_and_unreadable_store_does_not(tmp_path):
    url = f"sqlite:///{tmp_path}/absent.db"
    with pytest.raises(UnjamError):
        scan(url, grace="soon")

    report = scan(url)
    assert report.exit_status == 2
    assert report.sources[0].error


@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        ({"failedReason": 'Workflow with id "job-sync" not found'}, "orphaned-not-found"),
        ({"timestamp": 1, "processedOn": 2}, "stuck-active"),
        ({"failedReason": "boom", "attemptsMade": 3, "opts": {"attempts": 3}}, "exhausted-retries"),
        ({"timestamp": 1}, "pending-too-long"),
        ({"timestamp": 99_000}, "healthy"),
        ({"timestamp": 1, "processedOn": 2, "state": "completed"}, "healthy"),
    ],
)
def test_classify_job_gives_the_released_outcomes(job, outcome):
    assert classify_job(job, 100_000, 60_000) == outcome
    assert classify_job(job=job, now=100_000, step_timeout_ms=60_000) == outcome


def test_reconcile_returns_how_many_runs_it_closed(install, unjam, postgres_url):
    postgres = install(postgres_url).load_jammed_stores().postgres

    assert reconcile(postgres_url, schema="a", max_runtime="30d") == 0
    assert reconcile(url="tenant-a", config=unjam.folder / "unjam.toml") == 1

    closed = postgres.sql("SELECT status, errorDetails FROM a.app_PipelineLog")
    assert closed == [("FAILED", "interrupted by restart")]


def test_guard_works_as_a_decorator_and_as_a_block(tmp_path):
    url = f"sqlite:///{tmp_path}/guard.db"

    @guard("export", url, cron="0 3 * * *", timezone="Europe/Berlin", lease="30s", keep="30d", schema=None)
    def export():
        return "exported"

    @guard(job="poll", url=url, every=timedelta(hours=1))
    async def poll():
        async with guard("inner", url, every="1h") as run:
            return run.lost

    assert export() == "exported"
    assert asyncio.run(poll()) is False
    with guard("export", url) as run:
        assert run.lost is False
        assert export() is None
        with pytest.raises(guard.Busy), guard("export", url):
            pass
    assert {job.name for job in scan(url).jobs if job.last_success} == {"export", "poll", "inner"}
