"""Each fault and its healthy look-alike, under the default thresholds."""

from datetime import timedelta

import pytest

from tests.schedulers.quartz.store import NOW, ago, clock_at
from tests.stores.sql.store import notes, verdicts

DOWN = ("scheduler-down", None, "critical")


def kinds_in(report):
    return {(finding.kind, finding.job) for finding in report.findings}


def test_a_trigger_may_be_two_minutes_late_on_top_of_the_grace(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("misfired", "175s", "235s")
    sqlite.trigger("stalled", "185s", "245s")
    assert verdicts(sqlite.scan()) == [("overdue-task", "stalled", "critical")]
    assert verdicts(sqlite.scan(grace=timedelta(seconds=90))) == []
    assert len(sqlite.scan(grace=timedelta(seconds=30)).findings) == 2


def test_only_lag_changes_those_two_minutes(sqlite, unjam):
    sqlite.heartbeat()
    sqlite.trigger("misfired", "100s", "160s")
    assert verdicts(sqlite.scan(grace=timedelta(seconds=2))) == []
    assert verdicts(sqlite.scan(lag=timedelta(0))) == [("overdue-task", "misfired", "critical")]
    assert unjam.in_process("scan", sqlite.url, "--lag", "30s").returncode == 1
    (unjam.folder / "unjam.toml").write_text(f'[sources.app]\nurl = "{sqlite.url}"\nlag = "0s"')
    assert [unjam.in_process("scan", *flags).returncode for flags in ((), ("--lag", "1m"))] == [1, 0]


def test_a_stalled_misfire_handler_is_one_cause_that_names_the_oldest_class(sqlite):
    sqlite.trigger("hourly", "-40m", "20m", every="1h")
    sqlite.trigger("oldest", "3h", "4h", every="1h")
    sqlite.trigger("behind", "2h", "3h", every="1h")
    cause, victim = sqlite.scan().findings
    assert (cause.kind, cause.job, victim.caused_by) == ("overdue-task", "oldest", cause.id)
    assert "shop.Job" in cause.next_step


@pytest.mark.parametrize(("checked_in", "says"), [("10m", "last node checked in"), (None, "without clustering")])
def test_a_scheduler_that_is_gone_is_the_cause_of_its_late_triggers(sqlite, checked_in, says):
    if checked_in:
        sqlite.node(checked_in=checked_in)
    sqlite.trigger("sync", "9m", "10m")
    sqlite.trigger("other", "-50s", "10s", sched_name="billing")
    [down] = sqlite.scan().findings
    assert (down.kind, down.queue, down.schedules, down.ids) == ("scheduler-down", "shop", ("sync",), ())
    assert says in down.details[0]


def test_silent_nodes_with_nothing_due_are_said_and_are_no_alarm(sqlite):
    sqlite.node(checked_in="1h")
    sqlite.trigger("nightly", "-14h", "10h", cron="0 0 2 * * ?")
    report = sqlite.scan()
    assert verdicts(report) == []
    assert "No node of shop has checked in since 1h ago" in notes(report)


@pytest.mark.parametrize("next", ["20s", "-0.2s", "-60s"], ids=["fire-now", "during-the-scan", "skip"])
def test_standby_shows_though_the_next_fire_time_is_fresh(sqlite, next):
    sqlite.node()
    sqlite.trigger("sync", next, "10m", cron="0 * * * * ?")
    report = sqlite.scan()
    assert DOWN in verdicts(report)
    assert "standby" in report.findings[0].details[0]


@pytest.mark.parametrize(
    ("cron", "zone", "next"),
    [
        ("0 0 9 * * ?", "AGT", "-1d"),
        ("0 0 13 * * ?", "W. Europe Standard Time", "-1d"),
        ("0 0 12 1,L * ?", "UTC", "-21d"),
        ("0 0 12 1W,15W * ?", "UTC", "-5d"),
        ("0 * * * * ?", "Mars Standard Time", "-1m"),
    ],
)
def test_standby_shows_in_every_zone_and_pattern(sqlite, cron, zone, next):
    sqlite.node()
    sqlite.trigger("sync", next, "60d", cron=cron, start_time=ago("90d"))
    sqlite.sql("UPDATE QRTZ_CRON_TRIGGERS SET time_zone_id = ?", zone)
    assert DOWN in verdicts(sqlite.scan())


def test_what_cannot_be_read_is_never_ok_and_may_still_be_late(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("hashed", "-1m", "9d", cron="0 H * * * ?")
    sqlite.trigger("hashed-and-late", "1h", "2h", cron="0 H * * * ?")
    sqlite.trigger("on-mars", "-1h", cron="0 0 2 * * ?")
    sqlite.sql("UPDATE QRTZ_CRON_TRIGGERS SET time_zone_id = 'Mars Standard Time' WHERE trigger_name = 'on-mars'")
    sqlite.trigger("paced", "-1m", "9d", trigger_type="PACED")
    sqlite.sql("DELETE FROM QRTZ_SIMPLE_TRIGGERS WHERE trigger_name = 'paced'")
    statuses = [job.status for job in sqlite.scan(proof="start").jobs]
    assert statuses == ["unknown", "overdue", "ok", "unknown", "unproved"]


@pytest.mark.parametrize("step", ["waiting", "behind-a-run", "claimed", "misfired", "due-after-a-skip"])
def test_a_trigger_that_is_rebuilt_with_its_old_start_is_no_alarm(sqlite, step):
    sqlite.node()
    sqlite.heartbeat()
    next = {"misfired": "0.2s", "due-after-a-skip": "0s"}.get(step, "30d")
    state = {"behind-a-run": "BLOCKED", "claimed": "ACQUIRED"}.get(step, "WAITING")
    sqlite.trigger("sync", next, cron="0 0 12 * * ?", state=state, start_time=ago("30d"))
    if state != "WAITING":
        sqlite.run("sync", "5s", state="EXECUTING" if state == "BLOCKED" else state)
    report = sqlite.scan(proof="start")
    assert verdicts(report) == []
    assert report.jobs[1].status not in ("ok", "waiting")


def test_a_trigger_that_has_never_fired_is_late_once_it_outlasts_a_misfire_pass(sqlite):
    sqlite.trigger("hourly", "-40m", "20m", every="1h")
    sqlite.trigger("sync", "30d")
    session = sqlite.session()
    assert "Could not check sync" in notes(session.scan())
    with clock_at(NOW + timedelta(seconds=121)):
        assert kinds_in(session.scan()) == {("overdue-task", "sync")}


def test_a_trigger_that_has_never_fired_is_late_where_no_misfire_pass_can_be_expected(sqlite):
    sqlite.trigger("sync", "3h")
    assert DOWN in verdicts(sqlite.scan())
    sqlite.heartbeat()
    sqlite.trigger("behind", "2h", "3h", every="1h")
    assert kinds_in(sqlite.scan()) == {("overdue-task", "sync"), ("overdue-task", "behind")}


def test_standby_shows_for_a_trigger_that_has_never_fired(sqlite):
    sqlite.node()
    sqlite.trigger("nightly", "-14h", "10h", cron="0 0 2 * * ?")
    sqlite.trigger("sync", "20s", cron="0 * * * * ?", start_time=ago("30d"))
    assert DOWN in verdicts(sqlite.scan())


def test_a_start_over_a_year_past_the_next_match_is_parked(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("parked", "-400d", cron="0 0 12 * * ?")
    sqlite.trigger("next-season", "-300d", cron="0 0 12 * * ?")
    sqlite.trigger("far-year", "-1000d", cron="0 0 12 * * ? 2030")
    sqlite.trigger("paused", "-400d", cron="0 0 12 * * ?", state="PAUSED")
    assert verdicts(sqlite.scan()) == [("schedule-paused", "paused", "info"), ("trigger-parked", "parked", "warning")]


@pytest.mark.parametrize(("policy", "is_named"), [(2, True), (1, False)])
def test_the_cure_for_a_skipped_tick_names_a_policy_that_skips(sqlite, policy, is_named):
    sqlite.trigger("nightly", "-14h", "34h", cron="0 0 2 * * ?", misfire_instr=policy)
    assert ("misfire policy" in sqlite.scan().findings[0].lasting_fix) == is_named


def test_one_skipped_tick_is_a_missed_run_and_no_outage(sqlite):
    sqlite.node()
    sqlite.trigger("nightly", "-14h", "34h", cron="0 0 2 * * ?")
    [finding] = sqlite.scan().findings
    assert (finding.kind, finding.repair.action) == ("missed-run", "run-now")


def test_an_extra_run_makes_up_for_it_once_it_has_fired_and_not_if_it_was_taken_back(sqlite, monkeypatch):
    monkeypatch.setattr("unjam.service.repairing.utcnow", lambda: NOW)
    monkeypatch.setattr("unjam.service.scan.utcnow", lambda: NOW)
    sqlite.trigger("nightly", "-14h", "34h", cron="0 0 2 * * ?")
    sqlite.undo(sqlite.repair("missed-run"))
    sqlite.repair("missed-run")
    assert [(finding.kind, finding.repair) for finding in sqlite.scan().findings] == [("missed-run", None)]
    sqlite.sql("DELETE FROM QRTZ_TRIGGERS WHERE trigger_name <> 'nightly'")
    assert sqlite.scan().findings == ()


def test_a_node_that_claims_a_trigger_after_an_outage_is_not_down(sqlite):
    sqlite.trigger("sync", "-10s", "10m", state="ACQUIRED")
    sqlite.run("sync", "5s", state="ACQUIRED")
    assert verdicts(sqlite.scan()) == []


def test_ticks_that_were_never_owed_are_not_missed(sqlite):
    sqlite.trigger("backdated", "-14h", cron="0 0 2 * * ?", start_time=ago("400d"))
    sqlite.trigger("rescheduled", "-14h", "9d", cron="0 0 2 * * ?", start_time=ago("1h"))
    sqlite.trigger("other-zone-rules", "-15h", "11h", cron="0 0 2 * * ?")
    sqlite.trigger("holidays", "-14h", "58h", cron="0 0 2 * * ?", calendar_name="holidays")
    sqlite.put("calendars", calendar_name="holidays")
    report = sqlite.scan()
    assert verdicts(report) == []
    assert "not noticed for holidays" in notes(report)


def test_runs_that_take_every_thread_are_excused_within_their_limit(sqlite):
    sqlite.node()
    sqlite.trigger("export", "-14h", "10m", every="1d")
    sqlite.run("export", "10m")
    sqlite.trigger("sync", "20s", "11m")
    assert verdicts(sqlite.scan()) == []
    assert {("scheduler-down", None), ("stuck-active", "export")} <= kinds_in(
        sqlite.scan(max_runtime=timedelta(minutes=5))
    )


def test_a_run_left_by_a_killed_node_that_is_not_clustered_excuses_nothing(sqlite):
    sqlite.trigger("export", "-14h", "10m", every="1d")
    sqlite.run("export", "10m", node="NON_CLUSTERED")
    sqlite.trigger("sync", "9m", "10m")
    assert DOWN in verdicts(sqlite.scan())


def test_a_serial_job_is_late_for_a_moment_after_a_long_run(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("sync", "9m", "10m", serial=True)
    assert verdicts(sqlite.scan()) == []
    assert kinds_in(sqlite.scan(max_runtime=timedelta(minutes=5))) == {("overdue-task", "sync")}


def test_a_long_serial_run_meets_the_deadline_unless_its_limit_is_set(sqlite):
    sqlite.node()
    sqlite.heartbeat()
    sqlite.trigger("sync", "29m", "30m", state="BLOCKED", serial=True)
    sqlite.run("sync", "30m")
    report = sqlite.scan()
    assert (verdicts(report), "max_runtime" in report.findings[0].next_step) == (
        [("missed-run", "sync", "warning")],
        True,
    )
    assert verdicts(sqlite.scan(max_runtime=timedelta(hours=1))) == []


def test_a_watcher_excuses_the_ticks_that_fell_into_a_serial_run_and_no_later_ones(sqlite):
    def scan_after(minutes, next_in):
        sqlite.sql(f"UPDATE QRTZ_TRIGGERS SET trigger_state = 'WAITING', next_fire_time = {ago(f'-{next_in}m')}")
        with clock_at(NOW + timedelta(minutes=minutes)):
            return verdicts(session.scan())

    sqlite.trigger("sync", "6m", "11m", every="5m", state="BLOCKED", serial=True)
    sqlite.run("sync", "11m")
    session = sqlite.session()
    assert verdicts(session.scan()) == []
    sqlite.sql("DELETE FROM QRTZ_FIRED_TRIGGERS")  # The run ends, and the misfire policy skips two ticks.
    assert scan_after(1, next_in=4) == scan_after(3, next_in=4) == []
    assert scan_after(15, next_in=19) == [DOWN]


def test_a_watcher_does_not_excuse_a_trigger_by_the_runs_of_another_of_its_job(sqlite):
    sqlite.trigger("often", "-30s", "30s", state="BLOCKED", serial=True)
    sqlite.trigger("seldom", "-5m", "2h", every="10m", state="BLOCKED", serial=True, job_name="often")
    sqlite.run("often", "30s")
    session = sqlite.session()
    session.scan()
    sqlite.sql("DELETE FROM QRTZ_FIRED_TRIGGERS")
    sqlite.sql("UPDATE QRTZ_TRIGGERS SET trigger_state = 'WAITING'")
    assert [(kind, severity) for kind, _, severity in verdicts(session.scan())] == [("missed-run", "critical")]


@pytest.mark.parametrize(("silent_for", "kinds"), [("30s", set()), ("5m", {("abandoned-active", "sync")})])
def test_a_failover_gets_the_grace(sqlite, silent_for, kinds):
    sqlite.node()
    sqlite.node("node-b", checked_in=silent_for)
    sqlite.heartbeat()
    sqlite.trigger("sync", "-50m", "10m", every="1h")
    sqlite.run("sync", "10m", node="node-b")
    assert kinds_in(sqlite.scan()) == kinds


def test_a_stray_node_that_still_starts_runs_is_not_dead(sqlite):
    sqlite.node()
    sqlite.heartbeat()
    sqlite.trigger("sync", "-50m", "10m", every="1h")
    sqlite.run("sync", "10m", node="stray")
    assert kinds_in(sqlite.scan()) == {("abandoned-active", "sync")}
    sqlite.run("heartbeat", "10s", node="stray")
    assert verdicts(sqlite.scan()) == []


def test_a_dead_strays_claim_can_be_recovered(sqlite):
    sqlite.node()
    sqlite.heartbeat()
    sqlite.trigger("sync", "9m", "10m", state="ACQUIRED")
    sqlite.run("sync", "9m", node="stray", state="ACQUIRED")
    [finding] = sqlite.scan().findings
    assert (finding.kind, finding.repair.action, finding.repair.safety) == ("overdue-task", "recover-node", "confirm")


def test_a_paused_group_is_one_cause_and_does_not_explain_other_groups(sqlite):
    sqlite.heartbeat()
    sqlite.put("paused_trigger_grps", trigger_group="reports")
    for job in ("sales", "stock"):
        sqlite.trigger(job, "2h", "121m", state="PAUSED", trigger_group="reports")
    sqlite.trigger("sync", "2h", "121m", state="BLOCKED")
    [paused] = (finding for finding in sqlite.scan().findings if finding.kind == "queue-paused")
    assert (paused.schedules, paused.repair.action) == (("sales", "stock"), "resume")


def test_releasing_a_trigger_that_makes_up_every_tick_needs_confirming(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("once", "1h", "61m", state="BLOCKED")
    sqlite.trigger("sixty-times", "1h", "61m", state="BLOCKED", misfire_instr=-1)
    assert {f.job: f.repair.safety for f in sqlite.scan().findings} == {"once": "safe", "sixty-times": "confirm"}


def test_one_shots_are_judged_and_not_listed(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("reminder", "-1h", every=None)
    sqlite.trigger("refund", "1h", every=None, state="ACQUIRED")
    sqlite.trigger("used-up", "1h", every=None, state="ERROR", next_fire_time=-1)
    report = sqlite.scan()
    assert [job.name for job in report.jobs] == ["heartbeat"]
    assert {(f.kind, f.job, bool(f.repair)) for f in report.findings} == {
        ("trigger-blocked", "refund", True),
        ("trigger-error", "used-up", False),
    }


def test_a_job_that_unscheduled_itself_has_stopped_and_one_past_its_end_has_ended(sqlite):
    sqlite.heartbeat()
    sqlite.trigger("gave-up", "20m", "21m", state="COMPLETE")
    sqlite.trigger("finished", "20m", "21m", state="COMPLETE", next_fire_time=-1)
    report = sqlite.scan()
    assert {job.name: job.status for job in report.jobs} == {
        "heartbeat": "unproved",
        "gave-up": "stopped",
        "finished": "ended",
    }
    assert verdicts(report) == [("missed-run", "gave-up", "warning")]


def test_a_missing_calendar_may_return_so_its_repair_needs_confirming(sqlite):
    sqlite.trigger("payroll", "-1h", "1h", every="2h", calendar_name="holidays")
    [finding] = sqlite.scan().findings
    assert (finding.kind, finding.repair.safety) == ("dangling-reference", "confirm")


def test_namesakes_in_other_groups_are_told_apart(sqlite):
    for tenant in ("acme", "globex"):
        sqlite.trigger("sync", "-50s", "10s", job_group=tenant, trigger_group=tenant)
    sqlite.trigger("export", "-50s", "10s", job_group="acme")
    assert [job.name for job in sqlite.scan().jobs] == ["acme.sync", "export", "globex.sync"]


def test_a_trigger_that_works_off_its_lag_is_not_overdue(sqlite, monkeypatch):
    sqlite.heartbeat()
    sqlite.trigger("replay", "9m", "10m", misfire_instr=-1)
    assert kinds_in(sqlite.scan()) == {("overdue-task", "replay")}
    fire = (
        f"UPDATE QRTZ_TRIGGERS SET prev_fire_time = {ago('9m')}, next_fire_time = {ago('8m')} WHERE job_name = 'replay'"
    )
    monkeypatch.setattr("time.sleep", lambda _: sqlite.sql(fire))
    assert verdicts(sqlite.scan()) == []
