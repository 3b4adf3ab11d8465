"""Every key of the released unjam.toml. For `run_tables` see recording.py, and for `[serve]` test_board.py."""

import json

CONFIG = """
grace = "2m"
max_runtime = "90m"
timezone = "Europe/Berlin"

[sources.shop]
url_env = "SHOP_URL"
grace = "1s"
max_runtime = "1h"
timezone = "UTC"
expect = ["renew-tokens", "old-newsletter"]
queues = ["medusa-workflows-jobs", "uploads", "invoices", "reports", "labels", "search"]
prefixes = ["bull"]
app_dir = "shop"

[sources.erp]
url = "sqlite:///erp.db"
max_attempts = 50

[sources.erp.jobs.nightly-export]
grace = "30d"
timezone = "Europe/Berlin"

[sources.by-key]
service_key = "key.json"
schema = "a"

[sources.by-key.jobs.count-stock]
max_runtime = "30d"

[sources.by-binding]
binding = "tenants"
schema = "b"

[[ignore]]
id = "36352bac"
reason = "reports is stopped on purpose"

[[ignore]]
kind = "missing-schedule"
source = "shop"
job = "old-newsletter"

[[ignore]]
queue = "labels"
"""


def test_every_key_of_a_source_a_job_and_an_ignore_takes_effect(install, unjam, redis_server, postgres_url):
    install(postgres_url).load_jammed_stores()
    (unjam.folder / "unjam.toml").write_text(CONFIG)
    (unjam.folder / "key.json").write_text(json.dumps({"uri": postgres_url}))
    services = {"postgresql-db": [{"name": "tenants", "credentials": {"uri": postgres_url}}]}

    report = unjam("scan", "--json", env={"SHOP_URL": redis_server.url, "VCAP_SERVICES": json.dumps(services)}).json()

    errors = {source["name"]: source["error"] for source in report["sources"]}
    assert errors == dict.fromkeys(("shop", "erp", "by-key", "by-binding"))
    jobs = {(job["source"], job["name"]) for job in report["jobs"]}
    assert jobs >= {("by-key", "report-of-a"), ("by-binding", "report-of-b")}
    assert [finding["source"] for finding in report["findings"] if finding["job"] == "count-stock"] == ["by-binding"]
    found = {(f["kind"], f["job"] or f["queue"]) for f in report["findings"] if f["source"] in ("shop", "erp")}
    assert found >= {
        ("missing-schedule", "renew-tokens"),  # expect
        ("leftover-schedule", "legacy-cleanup"),  # app_dir
        ("queue-paused", "uploads"),
        ("outbox-wedge", "import-orders"),
        ("overdue-task", "upload-backup"),
    }
    hidden = {
        ("exhausted-retries", "receipt"),  # queues
        ("queue-paused", "invoices"),  # prefixes
        ("dead-letter", "send-invoices"),  # max_attempts
        ("overdue-task", "nightly-export"),  # The job's grace
        ("concurrency-zero", "reports"),  # The three ignores
        ("missing-schedule", "old-newsletter"),
        ("stranded-job", "print"),
    }
    assert found & hidden == set()
