"""The watcher goes on from what the released commit remembered and alerted."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.released.recording import SECOND
from tests.support.waiting import wait_until
from tests.watch.serving import Served
from unjam.service.sources import load_settings
from unjam.state.database import open_state
from unjam.watch.watcher import Watcher

# The schedules that go while no watcher runs: the source, name, schedule and zone.
LOST = [
    ("shop", "nightly-report", "0 3 * JAN-DEC *", "Europe/Berlin"),
    ("shop", "poll-feeds", "every 1h", None),
    ("erp", "update-prices", "0 0-24 * * *", None),
    ("erp", "fetch-rates", "every 2h", None),
    ("erp", "nightly-export", "0 3 * * *", "Europe/Berlin"),
    ("tenant-a", "report-of-a", "0 8 * * *", None),
    ("tenant-b", "report-of-b", "0 8 * * *", None),
]
ALERTED = ("invoices", "charge-cards", "close-books", "post-ledger")
UNSENT = "refunds"


def lose_schedules(installation):
    """Leaves no trace of them in the stores."""
    client = installation.redis.client
    client.delete(*client.keys("bull:cron:*"))
    installation.sqlite.sql("DELETE FROM cds_outbox_Messages WHERE msg LIKE '%update-prices%' OR msg LIKE '%rates%'")
    installation.sqlite.sql("DELETE FROM app_JobLastRun WHERE jobName = 'fetch-rates'")
    for table in ("unjam_guard_jobs", "unjam_guard_runs"):
        installation.sqlite.sql(f"DELETE FROM {table} WHERE job = 'nightly-export'")
    for schema in "ab":
        installation.postgres.sql(f"DELETE FROM {schema}.cds_outbox_Messages WHERE task = 'report-of-{schema}'")


def age_of(moment):
    return datetime.now(UTC) - datetime.fromisoformat(moment)


def test_memory_of_schedules_and_retirements_is_kept(upgraded_with_tenants, unjam):
    lose_schedules(upgraded_with_tenants)

    report = Served(unjam, interval="1m").report()

    jobs = {(job["source"], job["name"]): job for job in report["jobs"]}
    missing = {(f["source"], f["job"]): f for f in report["findings"] if f["kind"] == "missing-schedule"}
    for source, name, schedule, zone in LOST:
        job = jobs[source, name]
        assert (job["status"], job["schedule"], job["timezone"]) == ("missing", schedule, zone)
        assert (source, name) in missing
    assert not {("tenant-a", "report-of-b"), ("tenant-b", "report-of-a")} & jobs.keys()

    # Two to three days have passed. Each of the two patterns can be read only in its own dialect.
    assert 1 <= jobs["shop", "nightly-report"]["missed_runs"] <= 4
    assert 46 <= jobs["erp", "update-prices"]["missed_runs"] <= 74
    assert 46 <= jobs["shop", "poll-feeds"]["missed_runs"] <= 74
    assert jobs["erp", "fetch-rates"]["last_error"] == "the bank timed out"
    for job in (("shop", "poll-feeds"), ("erp", "fetch-rates"), ("erp", "nightly-export")):
        assert timedelta(days=2) < age_of(jobs[job]["last_success"]) < timedelta(days=4)

    # These two vanished while the release was watching.
    for name, severity, finding_id in (("export-feed", "critical", "f5430669"), ("trial-cleanup", "info", "b1814eb6")):
        assert (missing["shop", name]["severity"], missing["shop", name]["id"]) == (severity, finding_id)
        assert age_of(missing["shop", name]["since"]) > timedelta(days=2)

    # Of two jobs that are missing in the same way, the first was retired.
    for source, retired, other in (("shop", "old-newsletter", "renew-tokens"), ("erp", "old-export", "sync-vendors")):
        assert (source, retired) not in missing
        assert (source, other) in missing


@pytest.mark.parametrize("commit", [SECOND])
def test_incidents_and_snoozes_go_on_under_another_spelling_of_the_url(upgraded_with_tenants, unjam):
    installation, config = upgraded_with_tenants, unjam.folder / "unjam.toml"
    snooze = installation.entries["snooze-in-schema-of-url"]["id"]

    def open_incidents():
        incidents = unjam.in_process("incidents", "--json", "--limit", 200).json()["incidents"]
        return {each["id"]: each for each in incidents if each["source"] == "tenant-a" and not each["ended"]}

    before = open_incidents()
    assert {each["kind"] for each in before.values()} == {"outbox-wedge", "orphaned-run"}
    assert unjam.in_process("undo", installation.entries["close-run-in-schema-of-url"]["id"]).returncode == 0
    Watcher(load_settings(["tenant-a"], config), open_state())
    config.write_text(config.read_text().replace("?currentSchema=a", "?schema=a"))

    served = Served(unjam, "tenant-a", "--allow-repairs", interval="0.1s")
    served.wait_for_rounds(3)

    assert open_incidents().keys() == before.keys()
    assert "orphaned-run can wait" in served.http.get("").text
    assert served.press(f"audit/{snooze}/undo").status_code < 400
    assert "orphaned-run can wait" not in served.http.get("").text


@pytest.mark.parametrize("commit", [SECOND])
def test_last_findings_and_their_snooze_are_shown_while_the_store_is_down(upgraded, unjam, redis_server):
    redis_server.kill()

    served = Served(unjam, "shop", interval="1m")

    assert "uploads" in served.http.get("findings/c582b0e0").text
    wait_until(lambda: "queue-paused can wait" in served.http.get("findings/c582b0e0").text)  # When the round ends.


def alerts_about(receiver, name, alert_type):
    return [alert for alert in receiver.alerts if name in alert["title"] and alert["type"] == alert_type]


def test_alerts_go_on_without_a_repeat_or_a_loss(install, unjam, postgres_url, state_url, receiver):
    installation = install(postgres_url, receiver.url)
    installation.load_repaired_stores_and_state(state_url)
    redis, postgres = installation.redis, installation.postgres

    served = Served(unjam, "billing", "tenant-a", "--alert", receiver.url, interval="0.2s")
    wait_until(lambda: alerts_about(receiver, UNSENT, "failure"))
    # A new fault in each source. Alerts go in order, so a repeat of an old one would come before these.
    redis.remove_tick("billing:timers:", "send-statements")
    postgres.sql("DELETE FROM a.cds_outbox_Messages WHERE task = 'rotate-keys'")
    wait_until(lambda: all(alerts_about(receiver, name, "failure") for name in ("send-statements", "rotate-keys")))

    assert [alert for alert in receiver.alerts if any(name in alert["title"] for name in ALERTED)] == []
    assert len(alerts_about(receiver, UNSENT, "failure")) == 1
    assert "success" not in receiver.types

    cure = redis.client.pipeline().hdel("billing:invoices:meta", "paused").hdel("billing:refunds:meta", "concurrency")
    cure.delete("billing:invoices:paused", "billing:invoices:1", "billing:invoices:2")
    cure.delete("billing:refunds:wait", "billing:refunds:2").execute()
    redis.remove_schedule("billing:timers:", "charge-cards")
    postgres.sql("UPDATE a.cds_outbox_Messages SET status = NULL, timestamp = now() + interval '1 day'")

    cured = ("invoices", UNSENT, "charge-cards")
    wait_until(lambda: all(alerts_about(receiver, name, "info") for name in cured))
    wait_until(lambda: served.findings("missed-run"))  # The row of post-ledger has moved, and it has not run.
    assert (receiver.types.count("info"), receiver.types.count("success")) == (len(cured), 0)  # Nothing has run.
