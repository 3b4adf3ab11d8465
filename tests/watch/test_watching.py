"""`unjam serve` on real stores, with a webhook on loopback."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.proxy import Proxy
from tests.support.scenes import Scene, node
from tests.support.waiting import wait_until
from tests.watch.receiver import SECRET, Receiver
from tests.watch.serving import Served, add_daily_schedules, message_in
from unjam.state.alerts import DELIVERY_LEASE

LONG_ENOUGH = 6  # Rounds in which a repeated alert would have been sent.


def test_one_alert_and_one_end_across_a_failed_delivery_and_restarts_of_unjam_and_redis(unjam, redis_server, receiver):
    add_daily_schedules(redis_server.url, "nightly")
    lose_ticks(redis_server)
    (unjam.folder / "unjam.toml").write_text('[serve]\nalert_after = "4s"')

    def start():
        return Served(unjam, redis_server.url, "--grace", "1s", env={"UNJAM_ALERT_URLS": receiver.url})

    receiver.status = 503
    first = start()
    wait_until(lambda: "could not be sent" in first.http.get("").text)
    assert "unjam_alerts_undelivered 1.0" in first.http.get("metrics").text
    first.process.kill()
    first.process.wait()

    receiver.status = 200
    second = start()
    wait_until(lambda: receiver.alerts)
    assert second.stop() == 0

    third = start()
    redis_server.restart(keep_data=True)
    third.wait_for_rounds(LONG_ENOUGH)
    assert receiver.types == ["failure"]
    assert "nightly" in receiver.alerts[0]["title"]

    assert unjam("fix", redis_server.url, "--grace", "1s", "--apply").returncode == 0
    wait_until(lambda: len(receiver.alerts) > 1)
    third.wait_for_rounds(LONG_ENOUGH)
    assert receiver.types == ["failure", "info"]  # It has not been due since, so it has not succeeded.
    assert SECRET not in first.log + second.log + third.log
    assert SECRET.encode() not in unjam.state.read_bytes()


@pytest.mark.soak
def test_redis_that_comes_back_empty_while_unjam_is_down_is_one_alert_until_it_is_retired(
    unjam, redis_server, receiver
):
    add_daily_schedules(redis_server.url, "nightly", "weekly", "yearly")
    assert Served(unjam, redis_server.url).stop() == 0
    redis_server.restart()

    served = Served(unjam, redis_server.url, "--alert", receiver.url, "--allow-repairs")
    cause, *victims = served.findings("missing-schedule")
    assert [(victim["job"], victim["caused_by"]) for victim in victims] == [
        (name, cause["id"]) for name in ("nightly", "weekly", "yearly")
    ]
    wait_until(lambda: receiver.alerts)
    add_daily_schedules(redis_server.url, "nightly")
    wait_until(lambda: len(served.findings()) == 3)
    assert message_in(served.press(f"findings/{cause['id']}/retire")) == "Done: Retire weekly and yearly."
    assert served.findings() == []
    wait_until(lambda: len(receiver.alerts) > 1)
    assert served.stop() == 0
    assert receiver.types == ["failure", "info"]
    assert Served(unjam, redis_server.url).findings() == []
    assert "retired" in unjam("log").stdout


def test_scheduler_that_is_removed_is_info_unless_it_is_declared(unjam, redis_server):
    add_daily_schedules(redis_server.url, "declared", "plain", "stays")
    (unjam.folder / "unjam.toml").write_text(f'[sources.shop]\nurl = "{redis_server.url}"\nexpect = ["declared"]')
    served = Served(unjam)
    removal = "for (const id of ['declared', 'plain']) await queue('cron').removeJobScheduler(id)"
    node(f"import {{ queue }} from './lib.mjs'; {removal}", redis_server.url)
    wait_until(lambda: len(served.findings()) > 1)
    assert [(f["job"], f["severity"]) for f in served.findings()] == [("declared", "critical"), ("plain", "info")]


def test_narrowed_watch_does_not_miss_the_other_queues(unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    add_daily_schedules(redis_server.url, "digest", queue="mail")
    Served(unjam, redis_server.url).stop()
    report = Served(unjam, redis_server.url, "--queue", "mail").report()
    assert ([job["name"] for job in report["jobs"]], report["findings"]) == (["digest"], [])


def test_deleted_outbox_row_is_missing_once_and_a_ticking_one_never(unjam, tmp_path):
    url = f"sqlite:///{tmp_path}/app.db"
    with Scene("cap/healthy-ticking", url):
        served = Served(unjam, url, interval="0.1s")
        for _ in range(20):
            served.wait_for_rounds(1)
            assert served.findings("missing-schedule") == []
    with closing(sqlite3.connect(tmp_path / "app.db")) as database, database:
        database.execute("delete from cds_outbox_Messages where task = 'import-orders'")
    [missing] = wait_until(lambda: served.findings("missing-schedule"))
    assert (missing["job"], missing["severity"]) == ("import-orders", "critical")


def test_source_that_stays_down_is_alerted_at_every_destination_that_works_and_nothing_is_missing(
    unjam, redis_server, receiver
):
    add_daily_schedules(redis_server.url, "nightly")
    with Receiver() as broken:
        broken.status = 500
        served = Served(unjam, redis_server.url, "--alert", broken.url, "--alert", receiver.url)
        redis_server.client.save()
        redis_server.kill()
        wait_until(lambda: receiver.alerts and broken.refusals > 1)
        assert "cannot be checked" in receiver.alerts[0]["title"]
        assert served.findings() == []
        redis_server.restart(keep_data=True)
        wait_until(lambda: len(receiver.alerts) > 1)
        broken.status = 200
        wait_until(lambda: len(broken.alerts) > 1, 60)
    assert receiver.types == broken.types == ["failure", "success"]


def test_silent_source_delays_the_heartbeat_but_no_other_source_nor_the_exit(unjam, redis_server, receiver):
    add_daily_schedules(redis_server.url, "nightly")
    with Proxy(redis_server.port) as slow:
        served = Served(unjam, redis_server.url, slow.url, env={"UNJAM_HEARTBEAT_URL": receiver.heartbeat_url})
        wait_until(lambda: receiver.pings > 2)
        slow.silent = True
        served.wait_for_rounds(2)
        pings = receiver.pings
        served.wait_for_rounds(LONG_ENOUGH)
        assert receiver.pings <= pings + 1
        assert served.stop() == 0


@pytest.mark.soak
def test_blocked_id_is_kept_running_up_to_the_hourly_limit_and_then_alerted(unjam, redis_server, receiver):
    (unjam.folder / "unjam.toml").write_text('[serve]\nauto_fix_per_hour = 2\nalert_after = "2s"')
    with Scene("bullmq/blocked-id-completed", redis_server.url) as scene:
        options = ("--auto-fix", "blocked-job-id", "--alert", receiver.url)
        served = Served(unjam, redis_server.url, *scene.thresholds, *options)
        assert scene.check()
        wait_until(lambda: receiver.alerts, 60)
        [finding] = served.findings("blocked-job-id")
    assert finding["evidence"]["came_back_after_repairs"] == 2
    assert "It has come back after 2 repairs" in receiver.alerts[0]["message"]
    assert [(e["actor"], e["outcome"]) for e in audit_trail(unjam)] == [("auto-fix", "repaired")] * 2


def test_orphaned_run_is_closed_and_a_wedge_is_left_to_people(unjam, tmp_path):
    url = f"sqlite:///{tmp_path}/app.db"
    with Scene("cap/wedge-with-orphaned-run", url) as scene:
        served = Served(unjam, url, *scene.thresholds, "--auto-fix", "orphaned-run")
        wait_until(lambda: not served.findings("orphaned-run"))
        assert served.findings("outbox-wedge")
    assert [(e["actor"], e["kind"]) for e in audit_trail(unjam)] == [("auto-fix", "orphaned-run")]


def test_replicas_on_postgresql_alert_once_repair_once_and_take_over(unjam, redis_server, postgres_url, receiver):
    add_daily_schedules(redis_server.url, "nightly", "weekly")
    env = {"UNJAM_STATE": postgres_url, "UNJAM_ALERT_URLS": receiver.url}
    options = (redis_server.url, "--grace", "1s", "--auto-fix", "scheduler-not-armed")
    first, *others = (Served(unjam, *options, env=env) for _ in range(3))

    lose_ticks(redis_server)
    wait_until(lambda: redis_server.client.zcard("bull:cron:delayed") == 2)
    others[0].wait_for_rounds(LONG_ENOUGH)
    assert sorted(entry["job"] for entry in audit_trail(unjam, env)) == ["nightly", "weekly"]

    def told_of_the_loss():
        """If the replica that repairs is slow, another may have alerted on a lost tick too."""
        return [alert["type"] for alert in receiver.alerts if "missing-schedule" in alert["message"]]

    redis_server.client.flushall()
    wait_until(told_of_the_loss)
    others[0].wait_for_rounds(LONG_ENOUGH)
    first.process.kill()
    first.process.wait()
    add_daily_schedules(redis_server.url, "nightly", "weekly")
    # If another process gets the id of the dead one, its lease has to run out.
    wait_until(lambda: len(told_of_the_loss()) > 1, DELIVERY_LEASE.total_seconds() + 30)
    others[0].wait_for_rounds(LONG_ENOUGH)
    assert told_of_the_loss() == ["failure", "info"]


def test_state_that_fails_is_shown_stops_the_heartbeat_and_the_board_stays_current(unjam, redis_server, receiver):
    add_daily_schedules(redis_server.url, "nightly")
    served = Served(unjam, redis_server.url, "--heartbeat", receiver.heartbeat_url)
    aside = unjam.state.rename(unjam.folder / "aside.db")
    wait_until(lambda: served.http.get("healthz").status_code == 503)
    served.wait_for_rounds(2)
    pings = receiver.pings
    redis_server.client.flushall()
    wait_until(lambda: served.findings("missing-schedule"))
    served.wait_for_rounds(2)
    assert "UNJAM_STATE" in served.http.get("").text
    assert receiver.pings == pings
    aside.rename(unjam.state)
    wait_until(lambda: served.http.get("healthz").status_code == 200 and receiver.pings > pings)


def lose_ticks(server):
    server.client.delete("bull:cron:delayed", *server.client.keys("bull:cron:repeat:*:*"))


def audit_trail(unjam, env=None):
    return unjam("log", "--json", env=env).json()["entries"]
