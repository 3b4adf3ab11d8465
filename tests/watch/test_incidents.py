from dataclasses import replace
from datetime import timedelta

import pytest

from tests.watch.night import Night
from tests.watch.reports import EMPTY, HOUR, MINUTE, NOON, PARTIAL, UNREACHABLE, failure, finding, job, report
from unjam.base.handles import handle_of
from unjam.model.incident import Snooze
from unjam.model.memory import PastRepair
from unjam.model.report import Miss

HUNG = finding()
WELL, JAMMED = report(job("feed", last_success=NOON + 24 * HOUR)), report(HUNG)
STARVING = finding("pending-too-long", job="mail", caused_by=HUNG.id)


def notices_for(reports, **settings):
    """With the number of their round."""
    return Night(**settings).see(*reports).notices


def levels_for(reports, **settings):
    return [(number, notice.level) for number, notice in notices_for(reports, **settings)]


def test_cause_is_alerted_in_its_third_round_and_its_recovery_too():
    assert levels_for([JAMMED] * 6 + [WELL] * 6) == [(2, "critical"), (8, "recovered")]


@pytest.mark.parametrize("blip", [JAMMED, UNREACHABLE, EMPTY])
def test_blip_of_two_rounds_is_not_alerted(blip):
    assert levels_for([blip, blip, WELL] * 4) == []


def test_fault_that_goes_for_a_moment_is_not_called_recovered():
    assert levels_for([JAMMED] * 3 + [WELL, WELL, JAMMED] * 3) == [(2, "critical")]


def test_victims_are_named_in_the_alert_of_their_cause_and_have_none_of_their_own():
    [(_, notice)] = notices_for([report(HUNG, STARVING)] * 5, public_url="https://ops.example/unjam/")
    assert notice.title == "Critical: feed has stopped (shop)"
    assert "1 more finding because of it: mail." in notice.lines
    assert notice.link == f"https://ops.example/unjam/incidents/{notice.incident}"


def test_victim_that_outlasts_its_cause_by_a_moment_is_not_alerted():
    alone = report(finding("pending-too-long", job="mail"))
    assert levels_for([report(HUNG, STARVING)] * 4 + [alone] + [WELL] * 4) == [(2, "critical"), (7, "recovered")]


def test_critical_victim_of_a_cause_that_is_not_alerted_is_alerted_itself():
    [(_, notice)] = notices_for([report(finding(severity="warning"), STARVING)] * 5)
    assert "mail" in notice.title


def test_alerted_finding_that_becomes_a_victim_is_not_called_recovered():
    told = notices_for([report(finding("pending-too-long", job="mail"))] * 3 + [report(HUNG, STARVING)] * 5)
    assert [notice.level for _, notice in told] == ["critical", "critical"]


def test_cause_that_is_found_later_in_the_same_job_is_not_alerted_again():
    dead, stranded = finding("scheduler-not-armed", job_key="cron:feed"), finding("stranded-job", job_key=None)
    night = Night().stay(report(dead)).stay(report(stranded, replace(dead, caused_by=stranded.id)), 6)
    assert (len(night.titles), len(night.open)) == (1, 1)
    assert (len(night.stay(WELL, 6).titles), night.open) == (2, [])


def test_warnings_are_opt_in_and_one_that_turns_critical_is_alerted_again():
    rounds = [report(finding(severity="warning"))] * 3 + [JAMMED] * 3
    assert levels_for(rounds) == [(5, "critical")]
    assert levels_for(rounds, alert_on="warning") == [(2, "warning"), (3, "critical")]


@pytest.mark.parametrize(
    ("blind", "words", "well"),
    [(UNREACHABLE, "cannot be checked", "can be checked"), (EMPTY, "has no jobs", "has jobs")],
)
def test_source_that_stays_unread_is_alerted_and_clears_nothing(blind, words, well):
    titles = [notice.title for _, notice in notices_for([JAMMED] * 3 + [blind] * 9 + [JAMMED] * 4)]
    assert titles == [
        "Critical: feed has stopped (shop)",
        f"Critical: shop {words}",
        f"Recovered: shop {well} again after 4m 30s",
    ]


def test_emptied_store_with_missing_schedules_is_one_alert():
    assert levels_for(
        [report(finding("missing-schedule"), error="no queues", coverage={"was_read": True, "is_empty": True})] * 5
    ) == [(2, "critical")]


def test_missing_job_is_one_incident_whether_memory_or_the_scan_misses_it():
    by_memory, by_scan = (report(finding("missing-schedule", job_key="k", scope=scope)) for scope in ("k", ""))
    assert levels_for([by_memory] * 4 + [by_scan] * 4) == [(2, "critical")]


def test_one_round_is_never_enough_even_without_patience():
    assert levels_for([JAMMED, WELL, JAMMED, JAMMED], alert_after=timedelta(0)) == [(3, "critical")]


NO_WORKER = finding("no-worker", job=None, summary="cron has no worker")
FAILING = finding("exhausted-retries", job="mail", job_key="cron:mail", summary="mail keeps failing")


def test_hung_job_whose_worker_dies_is_not_called_recovered_before_its_queue_is():
    told = levels_for([JAMMED] * 3 + [report(NO_WORKER)] * 6 + [WELL] * 3)
    assert told == [(2, "critical"), (5, "critical"), (11, "recovered"), (11, "recovered")]


def test_job_that_stays_down_under_another_kind_is_one_incident():
    night = Night().stay(JAMMED).stay(report(finding("abandoned-active", summary="feed lost its worker")), 6)
    assert (len(night.titles), night.open[0].description.headline) == (1, "feed lost its worker")
    assert len(night.stay(WELL).titles) == 2


def test_jam_that_is_flushed_away_with_its_schedule_is_not_called_recovered():
    gone = finding("missing-schedule", job_key="k")
    emptied = report(gone, error="no queues", coverage={"was_read": True, "is_empty": True})
    assert levels_for([report(finding(job_key="k"))] * 3 + [emptied] * 5 + [report(gone)] * 5) == [(2, "critical")]


def test_fault_that_keeps_changing_its_kind_is_alerted_once():
    asleep = report(finding("pending-too-long", job=None))
    for rounds in (1, 4):
        assert levels_for(([report(NO_WORKER)] * rounds + [asleep] * rounds) * 3) == [(2, "critical")]


def test_faults_of_a_job_and_of_its_queue_that_take_turns_are_alerted():
    late = job("feed", status="overdue", overdue_since=NOON - HOUR)
    turns = [report(finding(job_key=late.key), late), report(NO_WORKER, late)]
    assert levels_for(turns * 3) == [(2, "critical")]


def test_schedule_that_fails_with_ever_new_messages_is_one_incident():
    rounds = [report(finding("exhausted-retries", job_key="k", scope=reason)) for reason in "abcdddeeefff"]
    assert levels_for(rounds) == [(2, "critical")]


def test_older_fault_in_the_queue_and_newer_one_of_another_job_hold_no_recovery_back():
    older = [report(FAILING, NO_WORKER)] * 3 + [UNREACHABLE] + [report(FAILING)] * 3
    assert levels_for(older)[2:] == [(6, "closed")]
    assert levels_for([JAMMED] * 3 + [report(FAILING)] * 3)[1:] == [(5, "closed"), (5, "critical")]


def test_failing_schedule_recovers_when_it_succeeds_and_not_when_its_failed_records_are_removed():
    failed = {"next_run": NOON + HOUR, "last_error_at": NOON}
    tidied, well = report(job("mail", **failed)), report(job("mail", **failed, last_success=NOON + MINUTE))
    assert levels_for([report(FAILING, job("mail", **failed))] * 3 + [tidied] * 5 + [well] * 3) == [
        (2, "critical"),
        (10, "recovered"),
    ]


UNARMED = finding("scheduler-not-armed", job_key="cron:feed", since=NOON - HOUR)
OWING = job("feed", status="stopped", miss=Miss(since=NOON - HOUR), proof="success", last_success=NOON - 2 * HOUR)
STOPPED = report(UNARMED, OWING)
SUCCEEDED = job("feed", proof="success", last_success=NOON + MINUTE)
ALERT = "Critical: feed has stopped (shop)"


def test_recovery_says_what_is_well_again_and_how_long_it_was_not():
    night = Night().stay(STOPPED, 4).stay(report(SUCCEEDED))
    assert night.titles == [ALERT, "Recovered: feed has succeeded again after 1h 1m (shop)"]
    [incident] = night.ended
    assert (incident.began, incident.noticed, incident.ended) == (NOON - HOUR, NOON, NOON + MINUTE)


def test_warning_is_an_incident_though_nobody_is_told_and_a_blip_is_none():
    night = Night().stay(report(finding(severity="warning"))).stay(WELL).stay(JAMMED, 2).stay(WELL)
    assert ([incident.level for incident in night.ended], night.open, night.titles) == (["warning"], [], [])


def test_fault_that_returns_later_is_a_new_incident():
    night = Night().stay(JAMMED).stay(WELL).stay(JAMMED)
    assert night.ended[0].id != night.open[0].id


@pytest.mark.parametrize(
    "blind",
    [
        report(coverage=PARTIAL),
        report(job("feed", status="unknown")),
        report(SUCCEEDED, coverage={"kinds": {UNARMED.kind}}),
        report(job("mail"), error="BullMQ failed", coverage=PARTIAL | {"was_read": True, "failed": {"bullmq"}}),
    ],
    ids=["past-a-cap", "listed-but-unread", "kind-not-checked", "scheduler-failed"],
)
def test_what_a_scan_did_not_judge_is_not_recovered(blind):
    night = Night().stay(STOPPED).stay(blind, 10)
    assert (night.open[0].phase, night.ended) == ("unjudged", [])
    assert "Recovered: feed" in " ".join(night.stay(report(SUCCEEDED)).titles)


@pytest.mark.parametrize("fault", [NO_WORKER, finding("dead-letter", queue=None)])
def test_fault_without_a_schedule_is_not_recovered_by_a_scan_that_did_not_reach_it(fault):
    night = Night().stay(report(fault)).stay(report(coverage=PARTIAL | {"queues": {"mail"}}), 10)
    assert len(night.titles) == 1


def test_partial_scan_that_read_the_schedule_does_recover_it():
    assert Night().stay(STOPPED).stay(report(SUCCEEDED, coverage=PARTIAL)).ended[0].outcome == "recovered"


def test_what_is_never_judged_again_is_closed_and_not_recovered():
    night = Night(keep_history=5 * MINUTE).stay(STOPPED).stay(report(coverage=PARTIAL), 15)
    assert night.titles == [ALERT, "Closed: feed can no longer be checked (shop)"]


def test_job_of_a_run_log_that_is_no_longer_read_is_closed_and_not_recovered():
    assert Night().stay(STOPPED).stay(report(job("mail"))).titles[1:] == [
        "Closed: feed can no longer be checked (shop)"
    ]


def test_repaired_schedule_recovers_only_once_it_has_run_and_a_relapse_is_alerted():
    repaired = report(replace(OWING, status="unproved", miss=None))
    night = Night().stay(STOPPED).stay(repaired, 10)
    assert (night.open[0].status, night.stay(STOPPED).titles) == ("Waiting for a successful run", [ALERT])
    night.repairs.append(PastRepair(night.now, "ada", "bullmq", "arm", UNARMED.kind, "cron", "feed", "cron:feed"))
    assert night.stay(repaired, 10).open[0].status == "Repaired, and waiting for a successful run"
    assert night.stay(STOPPED).titles[1:] == ["Critical again: feed has stopped (shop)"]


def test_schedule_whose_runs_leave_no_trace_is_cleared_and_not_recovered():
    night = Night().stay(STOPPED).stay(report(job("feed", status="unproved", last_start=NOON, to_prove="Log it.")))
    assert night.titles[1:] == ["Cleared: feed no longer has this fault, and no success has been seen (shop)"]


def test_fault_that_goes_on_as_a_warning_is_not_called_well():
    night = Night().stay(report(NO_WORKER)).stay(report(replace(NO_WORKER, severity="warning")))
    assert night.titles[1:] == ["Cleared: queue cron is no longer critical, and no success has been seen (shop)"]


def test_retiring_ignoring_and_removing_are_no_recoveries():
    gone = report(finding("missing-schedule", job_key="cron:feed"), job("feed", status="missing"))
    retiring = Night().stay(gone)
    retiring.retired.add(handle_of("cron:feed"))
    nights = (
        retiring.stay(report()),
        Night().stay(STOPPED).stay(replace(report(replace(OWING, is_ignored=True)), hidden=(UNARMED,))),
    )
    assert [
        night.titles[1:] for night in (*nights, Night().stay(STOPPED).stay(report(job("feed", status="missing"))))
    ] == [
        ["Retired: feed has been retired, and does not run (shop)"],
        ["Ignored: feed is now hidden by [[ignore]] (shop)"],
        ["Removed: feed no longer has a schedule (shop)"],
    ]


def tenants(count, error="connect ECONNREFUSED 10.0.0.5:5432"):
    return [failure(f"sync-{n}", error, job_key=f"cron:sync-{n}") for n in range(count)]


def test_outage_across_many_schedules_is_one_alert_and_recovers_with_the_last():
    well = [job(f"sync-{n}", last_success=NOON + MINUTE) for n in range(300)]
    night = Night().stay(report(*tenants(300))).stay(report(*tenants(1), *well[1:]), 10)
    [title] = night.titles
    assert title.startswith("Critical: 300 jobs fail with the same error: sync-0, ")
    assert night.stay(report(*well)).titles[1].startswith("Recovered: 300 jobs (sync-0, ")
    assert night.ended[0].description.size == 300


def test_outage_that_spreads_is_told_again_only_at_ten_times_its_size():
    night = Night()
    for count in (3, 10, 29, 30, 100, 299):
        night.stay(report(*tenants(count)))
    assert [title.partition(" fail")[0] for title in night.titles] == [
        "Critical: 3 jobs",
        "Critical and spreading: 30 jobs",
    ]


def test_other_error_and_a_like_fault_much_later_are_alerts_of_their_own():
    night = Night().stay(report(*tenants(5), failure("mail", "quota exceeded")), 25)
    assert len(night.titles) == 2
    assert night.stay(report(*tenants(6), failure("mail", "quota exceeded"))).titles[2:] == [
        "Critical: sync-5 has stopped (shop)"
    ]


def snoozed(night, subject, length=10 * MINUTE):
    """`subject` is an incident, or a job's key."""
    work, incident = ({subject}, "") if isinstance(subject, str) else (subject.open_work, subject.id)
    times = {"at": night.now, "until": night.now + length}
    night.snoozes.append(Snooze(subject="", work=frozenset(work), incident=incident, reason="", actor="", **times))
    return night


def test_snooze_holds_back_the_alert_of_its_job_alone_until_it_runs_out():
    night = snoozed(Night(), "feed in cron").stay(report(HUNG, FAILING), 20)
    assert night.titles == ["Critical: mail keeps failing (shop)"]
    assert night.stay(report(HUNG, FAILING), 1).titles[1:] == [ALERT]


def test_incident_that_outlasts_its_snooze_is_alerted_once_more():
    night = Night().stay(JAMMED)
    assert snoozed(night, night.open[0]).stay(JAMMED, 40).titles[1:] == [
        "Still critical after its snooze: feed has stopped (shop)"
    ]


def test_recovery_goes_out_during_a_snooze_which_does_not_cover_the_next_incident():
    night = Night().stay(JAMMED)
    snoozed(night, night.open[0]).stay(WELL).stay(JAMMED)
    assert [notice.level for _, notice in night.notices] == ["critical", "recovered", "critical"]


def test_snoozed_job_does_not_silence_an_outage_that_it_is_part_of():
    assert len(snoozed(Night(), "cron:sync-0").stay(report(*tenants(5))).titles) == 1


def test_schedule_that_is_switched_off_has_not_recovered():
    night = Night().stay(STOPPED).stay(report(job("feed", status="paused")))
    assert night.titles[1:] == ["Paused: feed has been switched off, and does not run (shop)"]


def test_schedule_that_ends_without_a_success_has_not_recovered():
    night = Night().stay(STOPPED).stay(report(job("feed", status="ended")))
    assert night.titles[1:] == ["Removed: feed no longer has a schedule (shop)"]


def idle(*queues):
    return [replace(NO_WORKER, queue=queue, queue_key=queue, summary=f"{queue} has no worker") for queue in queues]


def test_dead_process_pages_once_also_for_a_queue_that_is_due_much_later():
    lost = {"idle_queues": frozenset({"mail", "feeds", "reports"})}
    night = Night().stay(report(*idle("mail"), **lost)).stay(report(*idle("mail", "feeds"), **lost), 60)
    night.stay(report(*idle("mail", "feeds", "reports"), **lost), 30)
    assert night.titles == ["Critical: mail has no worker (shop)"]
    assert "Also without a worker, and not late yet: feeds and reports." in night.notices[0][1].lines
    night.stay(report(*idle("mail", "feeds", "reports", "billing"), **lost))
    assert night.titles[1:] == ["Critical: billing has no worker (shop)"]


def test_queue_that_stops_beside_a_snoozed_one_has_an_alert_of_its_own():
    night = Night().stay(report(*idle("a", "b", "c")))
    snoozed(night, night.open[0]).stay(report(*idle("a", "b", "c", "d")))
    assert night.titles[1:] == ["Critical: d has no worker (shop)"]
    assert len({notice.incident for _, notice in night.notices}) == 2


def test_what_has_joined_an_incident_is_alerted_once_all_that_was_alerted_is_over():
    night = Night().stay(report(*idle("a"))).stay(report(*idle("a", "b"))).stay(report(*idle("b")), 10)
    assert night.titles == ["Critical: a has no worker (shop)", "Still critical: b has no worker (shop)"]


def test_job_that_has_recovered_and_fails_again_is_alerted_though_its_old_incident_is_open():
    well = job("sync-2", last_success=NOON + MINUTE)
    night = Night().stay(report(*tenants(3))).stay(report(*tenants(2), well), 30).stay(report(*tenants(3)))
    assert night.titles[1:] == ["Critical: sync-2 has stopped (shop)"]


def test_held_up_job_that_then_fails_has_an_incident_of_its_own():
    late = job("mail", status="overdue", overdue_since=NOON - HOUR)
    night = Night().stay(report(NO_WORKER, late)).stay(report(replace(FAILING, kind="missed-run"), late), 6)
    assert len(night.titles) == 1
    night = Night().stay(report(NO_WORKER, late)).stay(report(FAILING, replace(late, status="failing")))
    assert night.titles[2:] == ["Critical: mail keeps failing (shop)"]


def test_watching_retired_jobs_again_does_not_recover_an_empty_store():
    gone = finding("missing-schedule", job_key="cron:feed")
    night = Night().stay(EMPTY).stay(replace(EMPTY, findings=(gone,)), 10)
    assert [notice.level for _, notice in night.notices] == ["critical", "critical"]


def test_end_of_a_wipe_says_what_became_of_each_job():
    wipe = finding("missing-schedule", queue=None, job=None)
    gone = [finding("missing-schedule", job=name, job_key=f"cron:{name}", caused_by=wipe.id) for name in "abcde"]
    night = Night().stay(report(wipe, *gone, *(job(name, status="missing") for name in "abcde")))
    night.retired.add(handle_of("cron:e"))
    night.stay(report(*(job(name, last_success=NOON + MINUTE) for name in "abcd")))
    assert (
        night.ended[0].ending
        == "4 jobs (a, b, c and 1 more) have succeeded again; e has been retired, and does not run"
    )


def test_cause_that_turns_milder_before_its_incident_is_confirmed_holds_up_no_alert():
    milder = report(*tenants(2), replace(tenants(3)[2], severity="warning"))
    assert levels_for([report(*tenants(3)), *[milder] * 4]) == [(2, "critical")]


def test_warning_that_turns_critical_is_alerted_while_the_job_that_was_alerted_only_waits():
    first, *others = tenants(3)
    waiting, mild = replace(OWING, name="sync-0", key="cron:sync-0"), [replace(f, severity="warning") for f in others]
    night = Night().stay(report(first, waiting, *mild)).stay(report(waiting, *mild), 10)
    assert len(night.titles) == 1
    assert night.stay(report(waiting, others[0], mild[1])).titles[1].startswith("Still critical: ")


def test_incident_is_not_recovered_while_one_of_its_plain_jobs_has_not_succeeded():
    plain = [replace(each, job_key=None) for each in tenants(3)[1:]]
    night = Night().stay(report(*tenants(1), *plain)).stay(report(job("sync-0", last_success=NOON + MINUTE)))
    assert night.titles[1].startswith("Cleared: sync-0 has succeeded again; sync-1 and sync-2 no longer have")


def test_snoozed_job_that_holds_up_another_is_alerted():
    behind = finding("missed-run", job="mail", job_key="cron:mail", caused_by=HUNG.id)
    assert snoozed(Night(), "feed in cron").stay(report(HUNG, behind)).titles == [ALERT]


def test_queues_that_take_turns_in_one_incident_are_alerted_once():
    night = Night().stay(report(*idle("a"))).see(report(*idle("a", "b")))
    assert len(night.see(*[report(*idle("b")), report(*idle("a"))] * 5).titles) == 1
