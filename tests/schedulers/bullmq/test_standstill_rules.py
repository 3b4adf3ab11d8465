from datetime import timedelta

import pytest

from tests.schedulers.bullmq.snapshots import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    a_queue,
    add_running,
    add_schedule,
    add_waiting,
    findings_on,
    rules_for,
    verdict_on,
    verdicts,
)
from tests.support.cadences import cron
from tests.support.judging import judged
from unjam.model.facts import MemoryUse, StoreHealth
from unjam.schedulers.bullmq.snapshot import Server, Worker
from unjam.settings.source import JobSettings, QueueSettings


def test_a_run_may_take_an_hour_when_nothing_is_known_of_it():
    queue = a_queue()
    add_running(queue, age=59 * MINUTE)
    add_waiting(queue, age=58 * MINUTE)
    assert verdicts(queue) == []


def test_a_hung_run_is_the_cause_of_what_starves_behind_it():
    queue = a_queue()
    add_running(queue, age=91 * MINUTE)
    add_schedule(queue, due=NOW - 80 * MINUTE)
    cause, victim = findings_on(queue)
    assert (cause.kind, cause.severity, cause.job) == ("stuck-active", "critical", "report")
    assert (victim.kind, victim.job, victim.caused_by, victim.repair) == ("pending-too-long", "digest", cause.id, None)
    assert victim.summary == "digest has been due for 1h 20m, 9 runs missed"
    assert victim.evidence["schedule"] == "*/10 * * * *"


@pytest.mark.parametrize(
    ("running", "starving", "severity"),
    [
        (2 * MINUTE, None, "info"),
        (10 * MINUTE, 9 * MINUTE, "warning"),
        (20 * MINUTE, 16 * MINUTE, "critical"),
        (61 * MINUTE, None, "critical"),
    ],
)
def test_a_run_past_only_a_learned_limit_gets_louder_with_the_harm_it_does(running, starving, severity):
    queue = a_queue(durations={"report": (5, 2 * SECOND)})
    add_running(queue, age=running)
    if starving:
        add_waiting(queue, age=starving)
    assert {finding.severity for finding in findings_on(queue)} == {severity}


def test_one_slow_run_in_an_old_backlog_is_not_critical_at_once():
    queue = a_queue(durations={"report": (5, 2 * SECOND)})
    add_running(queue, age=2 * MINUTE)
    add_waiting(queue, age=5 * HOUR)
    assert verdicts(queue) == [("pending-too-long", "warning"), ("stuck-active", "warning")]


@pytest.mark.parametrize(("kept", "longest", "age"), [(4, SECOND, 59 * MINUTE), (5, 1, MINUTE), (5, HOUR, 3 * HOUR)])
def test_the_learned_limit_needs_five_runs_and_is_thrice_the_longest_and_a_minute_at_least(kept, longest, age):
    queue = a_queue(durations={"report": (kept, longest)})
    add_running(queue, age=age)
    assert verdicts(queue) == []


def test_a_jobs_own_limit_overrules_the_sources():
    queue = a_queue()
    add_running(queue, age=10 * MINUTE)
    limit, own = timedelta(minutes=1), {"report": JobSettings(max_runtime=timedelta(minutes=11))}
    assert verdicts(queue, max_runtime=limit) == [("stuck-active", "critical")]
    assert verdicts(queue, max_runtime=limit, jobs=own) == []


def test_progress_that_a_busy_event_log_may_have_forgotten_lowers_the_alarm():
    queue = a_queue()
    add_running(queue, age=2 * HOUR, has_progress=True)
    queue.events.oldest = NOW - MINUTE
    assert verdicts(queue) == [("stuck-active", "info")]
    queue.events.oldest = NOW - 30 * MINUTE
    assert verdicts(queue) == [("stuck-active", "warning")]
    queue.events.oldest = NOW - 3 * HOUR
    assert verdicts(queue) == [("stuck-active", "critical")]


def test_workers_that_cannot_be_seen_are_not_called_absent():
    queue = a_queue(workers=None)
    add_waiting(queue, age=HOUR)
    assert verdicts(queue, server=Server()) == [("pending-too-long", "critical")]


def test_a_worker_on_another_database_is_pointed_out():
    queue = a_queue(workers=[])
    add_waiting(queue, age=HOUR)
    (finding,) = findings_on(queue, server=Server(clients={"bull:bWFpbA==": [Worker(3, 0, "bzpopmin")]}))
    assert (finding.kind, finding.evidence["workers_elsewhere"]) == ("no-worker", ["on database 3"])


def test_a_held_lock_shows_a_worker_that_has_no_name():
    queue = a_queue(workers=[])
    add_running(queue, age=2 * HOUR)
    add_waiting(queue, age=HOUR)
    assert verdicts(queue) == [("pending-too-long", "critical"), ("stuck-active", "critical")]


def test_a_job_that_was_retried_a_moment_ago_is_not_late():
    queue = a_queue()
    add_waiting(queue, age=DAY)
    queue.events.enqueued["1"] = NOW - SECOND
    assert verdicts(queue) == []


def test_a_pause_within_the_grace_is_not_reported():
    queue = a_queue(is_paused=True)
    add_waiting(queue, age=HOUR)
    queue.events.paused_at = NOW - 10 * SECOND
    assert verdicts(queue) == []


def test_an_open_rate_limit_does_not_hide_a_missing_worker():
    queue = a_queue(workers=[], limited_for=HOUR)
    add_waiting(queue, age=HOUR)
    assert verdicts(queue) == [("no-worker", "critical")]


@pytest.mark.parametrize(("check_in", "severity"), [(20 * SECOND, "info"), (HOUR, "warning"), (None, "warning")])
def test_a_crashed_run_is_old_news_only_while_a_stalled_check_is_about_to_take_it_back(check_in, severity):
    queue = a_queue(stalled_check_in=check_in)
    add_running(queue, age=10 * MINUTE, locked=False)
    assert verdicts(queue) == [("abandoned-active", severity)]


def test_a_crashed_run_that_fills_the_global_cap_is_the_cause():
    queue = a_queue(concurrency=1)
    add_running(queue, age=10 * MINUTE, locked=False)
    add_waiting(queue, age=9 * MINUTE)
    cause, victim = findings_on(queue)
    assert (cause.kind, cause.severity, victim.caused_by) == ("abandoned-active", "critical", cause.id)


@pytest.mark.parametrize(
    ("command", "is_pending", "action"),
    [("bzpopmin", False, "wake-workers"), ("bzpopmin", True, None), ("brpoplpush", False, None), ("info", False, None)],
)
def test_only_a_worker_that_sleeps_on_the_marker_is_woken(command, is_pending, action):
    queue = a_queue(workers=[Worker(0, 600, command)], is_wake_pending=is_pending)
    add_waiting(queue, age=HOUR)
    (finding,) = findings_on(queue)
    assert (finding.repair and finding.repair.action) == action


def test_a_backlog_that_was_only_sampled_is_counted_whole():
    queue = a_queue()
    add_waiting(queue, "1", "receipt", age=HOUR)
    add_waiting(queue, "2", "invoice", age=HOUR)
    queue.counts["wait"] = 1_000_000
    (finding,) = findings_on(queue)
    assert (finding.job, finding.count) == (None, 1_000_000)


def test_a_full_server_is_the_cause_of_a_queue_that_stands_still():
    queue = a_queue()
    add_waiting(queue, age=HOUR)
    store = StoreHealth(memory=[MemoryUse(used=101, cap=100, policy="noeviction")])
    full, victim = judged(rules_for(queue), store=store).findings
    assert (full.kind, victim.caused_by, victim.repair) == ("out-of-memory", full.id, None)


def test_a_tick_behind_a_moving_backlog_is_overdue_with_no_finding():
    queue = a_queue()
    add_schedule(queue, due=NOW - 10 * MINUTE)
    queue.events.last_start = NOW - SECOND
    verdict = verdict_on(queue)
    assert verdict.findings == ()
    assert [(job.status, job.missed_runs) for job in verdict.jobs] == [("overdue", 2)]


def test_a_queue_has_its_own_thresholds_and_may_be_worked_on_demand():
    queue = a_queue(workers=[])
    add_waiting(queue, age=10 * MINUTE)
    assert verdicts(queue) == [("no-worker", "critical")]
    assert "on_demand = true" in findings_on(queue)[0].next_step
    assert verdicts(queue, queue={"mail": QueueSettings(grace=timedelta(hours=1))}) == []
    assert verdicts(queue, queue={"mail": QueueSettings(on_demand=True)}) == []


def test_two_findings_whose_ids_collide_are_both_reported():
    def findings_for(*names):
        queue = a_queue()
        for name in names:
            add_schedule(queue, name, due=NOW - HOUR, armed=False)
        return {finding.job: finding.id for finding in findings_on(queue)}

    first, second = "tenant-28445", "tenant-140175"
    assert findings_for(first)[first] == findings_for(second)[second]
    together = findings_for(first, second)
    assert set(together) == {first, second}
    assert together[first] != together[second]


@pytest.mark.parametrize(
    ("name", "severity"),
    [
        *((name, "info") for name in ("mail-dlq", "DLQ_mail", "ordersDeadLetter", "dead-letters", "{mail}.dead")),
        *((name, "critical") for name in ("parking-reminders", "send-rejection-emails", "payment-failed", "deadlines")),
        *((name, "critical") for name in ("dead-link-check", "poison-alerts", "error-reports", "file-quarantine")),
    ],
)
def test_only_a_name_that_plainly_says_so_is_a_dead_letter_queue(name, severity):
    queue = a_queue(name, workers=[])
    add_waiting(queue, age=HOUR)
    assert verdicts(queue) == [("no-worker", severity)]


@pytest.mark.parametrize(("minutes", "severity"), [(9, None), (11, "warning"), (41, "critical")])
def test_new_job_that_outlasts_many_intervals_and_its_known_runs_hangs(minutes, severity):
    queue = a_queue(durations={"digest": (2, 50)})
    add_schedule(queue, due=NOW - 2 * MINUTE, cadence=cron("*/2 * * * *"))
    add_running(queue, "repeat:digest:1", "digest", age=minutes * MINUTE, member="digest")
    assert [found for kind, found in verdicts(queue) if kind == "stuck-active"] == [severity] * bool(severity)
