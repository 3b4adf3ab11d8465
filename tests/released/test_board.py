"""The released `unjam serve`: its options, its `[serve]` table, its routes and its metrics."""

import re

import httpx2

from tests.released.fields import REPORT, mismatches
from tests.support.waiting import wait_until
from tests.watch.serving import Served

METRICS = {
    "unjam_source_up": {"source"},
    "unjam_source_scan_age_seconds": {"source"},
    "unjam_source_scan_duration_seconds": {"source"},
    "unjam_findings": {"source", "kind", "severity"},
    "unjam_job_last_success_timestamp_seconds": {"source", "queue", "job_name"},
    "unjam_job_overdue_seconds": {"source", "queue", "job_name"},
    "unjam_alerts_undelivered": set(),
}
SERVE_TABLE = """
[serve]
interval = "0.2s"
keep_history = "14d"
host = "127.0.0.1"
port = 0
allow_repairs = true
password = "open-sesame"
user_header = "X-Forwarded-User"
trusted_proxies = ["127.0.0.0/8"]
public_url = "http://ops.invalid/unjam"
allowed_hosts = ["board.invalid"]
alert_urls = ["{receiver.url}"]
alert_on = "warning"
alert_after = "0.1s"
heartbeat_url = "{receiver.heartbeat_url}"
auto_fix = ["orphaned-run"]
auto_fix_per_hour = 5
"""
# Findings of the source erp: see test_findings.py.
WEDGE, MISSING = "59d26239", "fe565fc9"


def labels_by_metric(text):
    samples = re.findall(r"^(unjam_\w+)(?:\{(.*)\})? \S+$", text, re.MULTILINE)
    return {name: set(re.findall(r'(\w+)="', labels)) for name, labels in samples}


def newest_entries(unjam, count):
    return unjam.in_process("log", "--json", "--limit", count).json()["entries"][::-1]


def test_routes_metrics_and_buttons_work_on_the_released_state(upgraded, unjam):
    served = Served(unjam, "erp", "--allow-repairs", interval="1m")

    pages = ("", "?q=import&source=erp&page=1", "audit", "audit?before=5", f"findings/{WEDGE}", "healthz")
    assert {page: served.http.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
    assert served.http.get("findings/00000000").status_code == 404
    assert "oncall@app.invalid" in served.http.get("audit").text
    assert mismatches(served.report(), REPORT) == []

    metrics = served.http.get("metrics").text
    labels = labels_by_metric(metrics)
    assert {name: labels.get(name) for name in METRICS} == METRICS
    assert all(f"# TYPE {name} gauge" in metrics for name in METRICS)
    assert re.search(r'^unjam_source_up\{source="erp"\} 1(\.0)?$', metrics, re.MULTILINE)

    run_now = re.search(r"jobs/\w+/run", served.http.get("?q=update-prices").text)[0]
    undo = f"audit/{upgraded.entries['close-run-in-mapped-table']['id']}/undo"
    for button in (f"findings/{WEDGE}/repair", f"findings/{MISSING}/retire", run_now, undo):
        assert served.press(button).status_code < 400, button
    assert [(entry["action"], entry["job"], entry["outcome"]) for entry in newest_entries(unjam, 4)] == [
        ("force-unwedge", "import-returns", "unwedged"),
        ("retire", "sync-vendors", "retired"),
        ("run-now", "update-prices", "queued"),
        ("undo", "rebuild-index", "undone"),
    ]
    assert upgraded.sqlite.contents()["task_runs 1"] == upgraded.before_repairs("sqlite")["task_runs 1"]
    assert served.stop() == 0


def test_options_and_password_of_serve_take_effect(jammed, unjam, receiver):
    options = ("--host", "127.0.0.1", "--public-url", "http://ops.invalid/unjam", "--auto-fix", "dangling-reference")
    destinations = ("--alert", receiver.url, "--heartbeat", receiver.heartbeat_url)
    source = ("shop", "--queue", "uploads", "--queue", "reminders", "--prefix", "bull", "--config", "unjam.toml")
    settings = ("--grace", "1s", "--max-runtime", "1h", "--timezone", "UTC", "--max-attempts", 5)
    login = {"env": {"UNJAM_PASSWORD": "open-sesame"}, "auth": ("ada", "open-sesame")}

    served = Served(unjam, *source, *settings, *options, *destinations, interval="0.1s", **login)

    wait_until(lambda: receiver.pings and any("uploads" in alert["title"] for alert in receiver.alerts))
    [alert] = [alert for alert in receiver.alerts if "uploads" in alert["title"]]
    assert alert["type"] == "failure"
    assert "c582b0e0" in alert["message"]
    assert "http://ops.invalid/unjam/incidents/" in alert["message"]
    wait_until(lambda: not jammed.redis.client.exists("bull:reminders:delayed"))
    assert served.http.get("api/report", auth=None).status_code == 401
    assert served.http.get("healthz", auth=None).status_code == 200
    assert served.http.get("findings/c582b0e0/repair").status_code == 403  # Without --allow-repairs


def test_alert_and_heartbeat_urls_are_taken_from_the_environment(jammed, unjam, receiver):
    variables = {"UNJAM_ALERT_URLS": receiver.url, "UNJAM_HEARTBEAT_URL": receiver.heartbeat_url}

    Served(unjam, "shop", "--queue", "uploads", interval="0.1s", env=variables)

    assert wait_until(lambda: receiver.pings and receiver.types)[0] == "failure"


def test_every_key_of_the_serve_table_is_taken(jammed, unjam, receiver):
    jammed.allow_closing_runs(unjam.folder)
    with (unjam.folder / "unjam.toml").open("a") as config:
        config.write(SERVE_TABLE.format(receiver=receiver))

    url = unjam.start("serve", "erp").stdout.readline().split()[-1]

    wait_until(lambda: receiver.pings and receiver.alerts)
    wait_until(lambda: jammed.sqlite.contents()["task_runs 1"]["state"] == "error")
    assert newest_entries(unjam, 1)[0]["actor"] == "auto-fix"
    with httpx2.Client(base_url=re.match(r"http://127\.0\.0\.1:\d+", url)[0], timeout=60) as http:
        dialog = f"unjam/findings/{WEDGE}/repair"
        assert http.get(dialog).status_code == 401
        assert http.get(dialog, auth=("ada", "open-sesame")).status_code == 200
        assert http.get(dialog, headers={"X-Forwarded-User": "ada", "Host": "board.invalid"}).status_code == 200
