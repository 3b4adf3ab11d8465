import random
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.watch.night import Night
from tests.watch.reports import EMPTY, HOUR, MINUTE, NOON, PARTIAL, UNREACHABLE, failure, finding, job, report
from unjam.base.handles import handle_of
from unjam.model.incident import Snooze, job_mark
from unjam.model.report import Miss

HUNG = finding()
WELL, JAMMED = report(job("feed")), report(HUNG)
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
    assert levels_for([report(HUNG, STARVING)] * 4 + [alone] + [WELL] * 4) == [(2, "critical"), (6, "recovered")]


def test_critical_victim_of_a_cause_that_is_not_alerted_is_alerted_itself():
    [(_, notice)] = notices_for([report(finding(severity="warning"), STARVING)] * 5)
    assert "mail" in notice.title


def test_alerted_finding_that_becomes_a_victim_is_not_called_recovered():
    told = notices_for([report(finding("pending-too-long", job="mail"))] * 3 + [report(HUNG, STARVING)] * 5)
    assert [notice.level for _, notice in told] == ["critical", "critical"]


def test_warnings_are_opt_in_and_one_that_turns_critical_is_alerted_again():
    rounds = [report(finding(severity="warning"))] * 3 + [JAMMED] * 3
    assert levels_for(rounds) == [(5, "critical")]
    assert levels_for(rounds, alert_on="warning") == [(2, "warning"), (3, "critical")]


@pytest.mark.parametrize(
    ("blind", "words", "well"),
    [(UNREACHABLE, "cannot be checked", "can be checked"), (EMPTY, "holds no jobs", "holds jobs")],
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


@pytest.mark.parametrize("seed", range(30))
def test_each_incident_alternates_between_alert_and_recovery_and_ends_recovered(seed):
    chance = random.Random(seed)
    choices = [
        WELL,
        JAMMED,
        UNREACHABLE,
        EMPTY,
        report(HUNG, STARVING),
        report(finding("pending-too-long", job="mail")),
    ]
    rounds = [each for _ in range(40) for each in [chance.choice(choices)] * chance.randint(1, 5)] + [WELL] * 3
    groups = {}
    for number, notice in notices_for(rounds):
        groups.setdefault(notice.incident, []).append(notice.level)
        if notice.title.startswith("Recovered: feed"):
            assert all(HUNG not in each.findings and not each.sources[0].error for each in rounds[number - 2 : number])
    assert groups
    assert all(levels == ["critical", "recovered"] * (len(levels) // 2) for levels in groups.values())


NO_WORKER = finding("no-worker", job=None, summary="cron has no worker")
FAILING = finding("exhausted-retries", job="mail", job_key="cron:mail", summary="mail keeps failing")


@pytest.mark.parametrize("sequel", [NO_WORKER, finding("abandoned-active"), finding("missing-schedule", queue=None)])
def test_fault_that_goes_on_as_another_kind_is_not_called_recovered_before_that_is(sequel):
    told = levels_for([JAMMED] * 3 + [report(sequel)] * 6 + [WELL] * 3)
    assert told == [(2, "critical"), (5, "critical"), (11, "recovered"), (11, "recovered")]


def test_jam_that_is_flushed_away_with_its_schedule_is_not_called_recovered():
    gone = finding("missing-schedule", job_key="k")
    rounds = (
        [JAMMED] * 3
        + [report(gone, error="no queues", coverage={"was_read": True, "is_empty": True})] * 5
        + [report(gone)] * 5
    )
    assert levels_for(rounds) == [(2, "critical"), (5, "critical")]


def test_wipe_is_not_called_recovered_while_one_of_its_schedules_is_missing():
    wipe = finding("missing-schedule", queue=None, job=None)
    rounds = [report(wipe)] * 3 + [report(finding("missing-schedule", job_key="k"))] * 6
    assert levels_for(rounds) == [(2, "critical"), (5, "critical")]


def test_fault_that_keeps_changing_its_kind_is_alerted_once_for_each():
    asleep = report(finding("pending-too-long", job=None))
    assert levels_for([report(NO_WORKER), asleep] * 2) == [(2, "critical")]
    assert levels_for(([report(NO_WORKER)] * 4 + [asleep] * 4) * 3) == [(2, "critical"), (6, "critical")]


def test_schedule_that_fails_with_ever_new_messages_is_one_incident():
    rounds = [report(finding("exhausted-retries", job_key="k", scope=reason)) for reason in "abcdddeeefff"]
    assert levels_for(rounds) == [(2, "critical")]


def test_older_fault_in_the_queue_and_newer_one_of_another_job_hold_no_recovery_back():
    older = [report(FAILING, NO_WORKER)] * 3 + [UNREACHABLE] + [report(FAILING)] * 3
    assert levels_for(older)[2:] == [(6, "recovered")]
    assert levels_for([JAMMED] * 3 + [report(FAILING)] * 3)[1:] == [(5, "recovered"), (5, "critical")]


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
    assert night.titles == [ALERT, "Recovered: feed has succeeded again after 1h 2m (shop)"]
    [incident] = night.ended
    assert (incident.began, incident.noticed, incident.ended) == (NOON - HOUR, NOON, NOON + 2 * MINUTE)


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
    assert (night.titles, night.open[0].status) == ([ALERT], "Waiting for a successful run")
    assert night.stay(STOPPED).titles[1:] == ["Critical again: feed has stopped (shop)"]


def test_schedule_whose_runs_leave_no_trace_is_cleared_and_not_recovered():
    night = Night().stay(STOPPED).stay(report(job("feed", status="unproved", last_start=NOON, to_prove="Log it.")))
    assert night.titles[1:] == ["Cleared: feed starts again, and is not proved by a success (shop)"]


def test_fault_that_goes_on_as_a_warning_is_not_called_well():
    night = Night().stay(report(NO_WORKER)).stay(report(replace(NO_WORKER, severity="warning")))
    assert night.titles[1:] == ["Recovered: queue cron is no longer critical after 1m 30s (shop)"]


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
    night = Night().stay(report(*tenants(300))).stay(report(*tenants(1)), 10)
    [title] = night.titles
    assert title.startswith("Critical: 300 jobs fail with the same error: sync-0, ")
    assert (
        night.stay(report(*(job(f"sync-{n}") for n in range(300))))
        .titles[1]
        .startswith("Recovered: 300 jobs (sync-0, ")
    )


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


def snoozed(night, *marks, length=10 * MINUTE):
    night.snoozes.append(
        Snooze(subject="", marks=frozenset(marks), reason="", actor="", at=night.now, until=night.now + length)
    )
    return night


def test_snooze_holds_back_the_alert_of_its_job_alone_until_it_runs_out():
    night = snoozed(Night(), job_mark("cron", "feed")).stay(report(HUNG, FAILING), 20)
    assert night.titles == ["Critical: mail keeps failing (shop)"]
    assert night.stay(report(HUNG, FAILING), 1).titles[1:] == [ALERT]


def test_incident_that_outlasts_its_snooze_is_alerted_once_more():
    night = Night().stay(JAMMED)
    assert snoozed(night, night.open[0].id).stay(JAMMED, 40).titles[1:] == [
        "Still critical after its snooze: feed has stopped (shop)"
    ]


def test_recovery_goes_out_during_a_snooze_and_a_return_does_not():
    night = Night().stay(JAMMED)
    snoozed(night, *night.open[0].faults).stay(WELL).stay(JAMMED).stay(WELL)
    assert ([notice.level for _, notice in night.notices], len(night.ended)) == (["critical", "recovered"], 2)


def test_snoozed_job_does_not_silence_an_outage_that_it_is_part_of():
    assert len(snoozed(Night(), job_mark("cron", "sync-0")).stay(report(*tenants(5))).titles) == 1


def test_schedule_that_is_switched_off_has_not_recovered():
    night = Night().stay(STOPPED).stay(report(job("feed", status="paused")))
    assert night.titles[1:] == ["Paused: feed has been switched off, and does not run (shop)"]


def test_schedule_that_ends_without_a_success_has_not_recovered():
    night = Night().stay(STOPPED).stay(report(job("feed", status="ended")))
    assert night.titles[1:] == ["Removed: feed no longer has a schedule (shop)"]
