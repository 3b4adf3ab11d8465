"""What a scan makes of rows in real databases."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.stores.sql.store import LAST_RUN, OUTBOX, SECRET, ago, ahead, message, notes, verdicts
from unjam.schedulers.cap import queries, reader
from unjam.settings.source import JobSettings

ERROR = f"Error: upstream answered 503\n    at run (app.js:1:1) {{\n  data: '{SECRET}'\n}}"


def test_wedge_is_named_by_its_task_and_starves_its_neighbour(store):
    row = store.schedule("import", ago("2h 5m"), status="processing")
    store.schedule("heartbeat", ago("2h"))
    report = store.scan()
    wedge, victim = report.findings
    assert (wedge.kind, wedge.job, wedge.severity, wedge.ids) == ("outbox-wedge", "import", "critical", (row,))
    assert (victim.kind, victim.job, victim.caused_by) == ("overdue-task", "heartbeat", wedge.id)
    assert [(job.name, job.status, job.missed_runs) for job in report.jobs] == [
        ("heartbeat", "overdue", 13),
        ("import", "stuck", 13),
    ]


def test_plain_messages_go_by_their_event_and_their_data_stays_out_of_the_report(store):
    store.queue("sendInvoice", ago("2h"), count=3, status="processing")
    store.queue("ship", ago("2h"), count=2, attempts=10, lastAttemptTimestamp=ago("1h"), lastError=ERROR)
    store.queue("remind", ahead("2h"))
    report = store.scan()
    assert [(f.kind, f.job, f.count) for f in report.findings] == [
        ("outbox-wedge", "sendInvoice", 3),
        ("dead-letter", "ship", 2),
    ]
    assert report.findings[1].evidence["last_error"] == "Error: upstream answered 503"
    assert SECRET not in json.dumps(report.to_json()) + repr(report)
    assert not report.jobs


def test_data_that_looks_like_a_schedule_is_not_one(store):
    store.queue(None, ahead("1h"), msg=message("mail", {"queue": {"every": 5, "task": "x"}, "event": "other"}))
    report = store.scan()
    assert (report.jobs, report.findings) == ((), ())


def test_event_is_read_whatever_it_holds(store):
    events = ['say "hi"', "back\\slash\\", "größe/#succeeded", "50%"]
    for event in events:
        store.queue(event, ago("5m"), attempts=10)
        store.queue(None, ago("5m"), attempts=10, msg=json.dumps({"event": event}, indent=2) + "\n")
    assert {f.job: f.count for f in store.scan().findings} == dict.fromkeys(events, 2)


def test_unreadable_json_is_reported_and_only_its_batch_mates_can_be_released(store):
    [broken] = store.queue(None, ago("2h"), msg='{"event":"x', status="processing")
    store.queue("sendInvoice", ago("2h"), status="processing")
    store.schedule("export", ahead("1h"), msg=None)
    store.add(LAST_RUN, {"jobName": "export", "lastSuccessAt": ago("1h")})
    report = store.scan()
    assert {f.job: bool(f.repair) for f in report.findings} == {None: False, "sendInvoice": True}
    assert "2 outbox rows with unreadable JSON" in notes(report)
    assert broken in notes(report)


def test_row_without_a_time_is_named_and_the_scan_goes_on(store):
    [undated] = store.queue("mail", None)
    store.schedule("import", ago("5m"))
    report = store.scan()
    assert verdicts(report) == [("overdue-task", "import", "critical")]
    assert undated in notes(report)


def test_message_in_back_off_is_overdue_only_after_it(store):
    for event, attempts, failed in (("waits", 9, "70s"), ("ninth", 9, "110s"), ("first", 1, "70s")):
        store.queue(event, ago("3h"), attempts=attempts, lastAttemptTimestamp=ago(failed))
    assert verdicts(store.scan()) == [("overdue-task", "first", "critical"), ("overdue-task", "ninth", "critical")]


def test_max_attempts_can_be_set_lower_or_higher(store):
    store.queue("three", ago("1h"), attempts=3, lastAttemptTimestamp=ago("1s"))
    store.queue("ten", ago("2s"), attempts=10, lastAttemptTimestamp=ago("1s"))
    assert {f.job for f in store.scan(max_attempts=3).findings} == {"ten", "three"}
    assert [f.job for f in store.scan().findings] == ["ten"]
    assert not store.scan(max_attempts=11).findings


def test_cds_9_table_without_task_has_twenty_attempts_and_takes_names_from_the_run_log(store):
    for column in ("task", "appid"):
        store.sql(f"ALTER TABLE {OUTBOX} DROP COLUMN {column}")
    store.add(LAST_RUN, {"jobName": "import", "lastSuccessAt": ago("3h")})
    store.queue(None, ago("2h"), msg=message("cron.import", queue={"every": 60_000}), status="processing")
    store.queue("retrying", ago("1h"), attempts=10, lastAttemptTimestamp=ago("1s"))
    store.queue("dead", ago("1h"), attempts=20, lastAttemptTimestamp=ago("1s"))
    report = store.scan()
    assert verdicts(report) == [("dead-letter", "dead", "warning"), ("outbox-wedge", "import", "critical")]
    assert [(job.name, job.schedule) for job in report.jobs] == [("import", "every 1m")]


def test_cds_8_table_without_status_is_read_and_revived(store):
    for column in ("task", "appid", "status"):
        store.sql(f"ALTER TABLE {OUTBOX} DROP COLUMN {column}")
    store.queue("dead", ago("1h"), attempts=20, lastAttemptTimestamp=ago("1m"))
    assert store.repair("dead-letter").outcome == "revived"


def test_row_that_cds_9_holds_by_a_lock_is_running_and_then_hung_but_never_overdue(postgres):
    postgres.schedule("import", ago("5m"), "0 3 * * *")
    with closing(postgres.connect()) as app, app.transaction():
        app.execute(f"SELECT * FROM {OUTBOX} FOR UPDATE")
        running, hung = postgres.scan(), postgres.scan(max_runtime=timedelta(minutes=1))
    assert (running.findings, running.jobs[0].status) == ((), "running")
    assert [(f.kind, f.repair) for f in hung.findings] == [("outbox-wedge", None)]
    assert verdicts(postgres.scan()) == [("overdue-task", "import", "critical")]


@pytest.mark.parametrize(
    ("due", "logged_runs", "status"), [("20m", 0, "unproved"), ("62m", 0, "overdue"), ("20m", 5, "overdue")]
)
def test_due_schedule_of_cds_9_may_be_running_where_locks_do_not_show(sqlite, due, logged_runs, status):
    sqlite.sql(f"ALTER TABLE {OUTBOX} DROP COLUMN task")
    sqlite.queue(None, ago(due), msg=message("import", queue={"every": 86_400_000}))
    sqlite.log("import", "SUCCESS", ago(f"1d {due}"), "2s", count=logged_runs)
    report = sqlite.scan()
    assert [job.status for job in report.jobs] == [status]
    assert verdicts(report) == [("overdue-task", "import", "critical")] * (status == "overdue")


@pytest.mark.parametrize(("due", "is_overdue"), [("50m", False), ("70m", True)])
def test_tenant_marker_may_wait_for_the_hourly_sweep(store, due, is_overdue):
    store.queue(None, ago(due), msg=message("flush", {"target": "queue", "tenant": "t1"}, service="scheduling"))
    report = store.scan()
    assert verdicts(report) == [("overdue-task", "flush", "critical")] * is_overdue
    assert "scan each tenant's database" in notes(report)


def test_one_task_name_in_two_applications_is_two_jobs(store):
    store.schedule("cleanup", ago("2h"), status="processing", appid="shop")
    store.schedule("cleanup", ago("10m"), appid="billing")
    report = store.scan()
    assert [(job.queue, job.status) for job in report.jobs] == [("billing", "overdue"), ("shop", "stuck")]
    assert [finding.caused_by for finding in report.findings] == [None, None]


def test_a_job_has_its_own_limits(store):
    store.schedule("slow", ago("2h"), f"0 3 1 {ahead('180d').month} *", status="processing", target="a")
    store.queue("urgent", ago("20s"), target="b")
    jobs = {"slow": JobSettings(max_runtime=timedelta(hours=3)), "urgent": JobSettings(grace=timedelta(seconds=5))}
    assert verdicts(store.scan(jobs=jobs)) == [("overdue-task", "urgent", "critical")]


def test_times_are_utc_whatever_the_zone_of_the_server_and_of_this_machine(postgres, unjam):
    postgres.sql(f"ALTER DATABASE {postgres.url.rpartition('/')[2]} SET timezone = 'America/Los_Angeles'")
    due = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=10)
    postgres.schedule("late", due)
    postgres.schedule("early", ahead("10m"))
    [finding] = unjam("scan", postgres.url, "--json", env={"TZ": "Asia/Tokyo"}).json()["findings"]
    assert (finding["job"], datetime.fromisoformat(finding["since"])) == ("late", due)


def test_large_piles_are_counted_exactly_and_revived_in_full(store, monkeypatch):
    monkeypatch.setattr(queries, "MAX_TROUBLED", 5)
    monkeypatch.setattr(queries, "MAX_ROWS", 40)
    store.queue("late", ago("1h"), count=70)
    store.queue("dead", ago("1h"), count=120, attempts=10, lastAttemptTimestamp=ago("1h"), lastError=ERROR)
    store.queue("dead", ago("1h"), task="named", attempts=10, lastAttemptTimestamp=ago("1h"))
    store.queue("later", ahead("1h"), count=30)
    found = {finding.job: finding for finding in store.scan().findings}
    assert {job: finding.count for job, finding in found.items()} == {"late": 70, "dead": 120, "named": 1}
    assert found["dead"].evidence["last_error"] == "Error: upstream answered 503"
    assert store.repair("dead-letter", job="dead").count == 120
    assert store.sql(f"SELECT task FROM {OUTBOX} WHERE attempts > 0") == [("named",)]


def test_groups_past_the_cap_are_the_newest_and_their_kinds_are_not_checked(store, monkeypatch):
    monkeypatch.setattr(queries, "MAX_TROUBLED", 1)
    monkeypatch.setattr(queries, "MAX_GROUPS", 2)
    for hours, event in enumerate("badce", start=1):
        store.queue(event, ago(f"{hours}h"), attempts=10)
    report = store.scan()
    assert {finding.job for finding in report.findings} == {"e", "c", "d"}
    assert "dead-letter" in report.sources[0].coverage.kinds


def test_marker_gets_its_hour_whatever_else_the_providers_table_holds(sqlite):
    sqlite.queue("mail", ahead("1h"), ID="0")
    sqlite.queue(None, ago("50m"), msg=message("flush", {"tenant": "t1"}, service="scheduling"))
    assert not sqlite.scan().findings


def test_countless_named_one_offs_are_one_finding(sqlite):
    row = {"timestamp": ago("1h"), "target": "queue", "msg": message("remind")}
    sqlite.add(OUTBOX, *({"ID": str(n), "task": f"remind-{n}"} | row for n in range(700)))
    report = sqlite.scan()
    assert ([(f.job, f.count) for f in report.findings], report.jobs) == ([("remind", 700)], ())


def test_wedge_that_is_due_last_is_within_the_cap(sqlite, monkeypatch):
    monkeypatch.setattr(queries, "MAX_ROWS", 1)
    sqlite.schedule("a", ahead("1m"))
    sqlite.schedule("b", ahead("1d"), status="processing")
    assert verdicts(sqlite.scan()) == [("outbox-wedge", "b", "critical")]


def test_schedules_beyond_the_cap_are_said_and_not_called_missing(sqlite, monkeypatch):
    monkeypatch.setattr(queries, "MAX_ROWS", 2)
    for name in "abc":
        sqlite.schedule(name, ahead("1m"))
        sqlite.add(LAST_RUN, {"jobName": name, "lastSuccessAt": ago("9m")})
    report = sqlite.scan()
    assert not report.findings
    assert "Only 2 of the outbox's schedules" in notes(report)


@pytest.mark.parametrize("data", [{"delivery": 7}, {"every": "month"}])
def test_messages_whose_data_reads_like_every_do_not_crowd_out_schedules_and_wedges(store, monkeypatch, data):
    monkeypatch.setattr(queries, "MAX_ROWS", 3)
    store.queue(None, ahead("1h"), count=5, msg=message("ship", data))
    store.queue("pay", ago("3h"), status="processing")
    store.schedule("weekly", ahead("5d"))
    report = store.scan()
    assert (verdicts(report), report.sources[0].coverage.partial) == ([("outbox-wedge", "pay", "critical")], set())
    assert [job.name for job in report.jobs] == ["weekly"]


def test_backlog_that_drains_is_neither_wedged_nor_overdue_but_a_row_left_far_behind_is(store, monkeypatch):
    store.queue("lost", ago("9h"), status="processing")
    [done] = store.queue("mail", ago("3h"), status="processing")
    store.queue("mail", ago("3h"), status="processing")
    store.queue("mail", ago("2h"), count=5)
    store.schedule("import", ago("30m"))
    monkeypatch.setattr(reader, "sleep", lambda _: store.sql(f"DELETE FROM {OUTBOX} WHERE ID = ?", done))
    assert verdicts(store.scan()) == [
        ("outbox-wedge", "lost", "critical"),
        ("overdue-task", "import", "warning"),
        ("overdue-task", "mail", "info"),
    ]
