from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cadences import cron
from tests.support.judging import judged
from unjam.cron import Cadence
from unjam.guard.lease import is_same_tick
from unjam.schedulers.runlog.facts import facts_of
from unjam.schedulers.runlog.rules import RunLogRules
from unjam.schedulers.runlog.snapshot import GuardedJob, History, OpenRun, RunLogSnapshot
from unjam.settings.source import Source

NOW = datetime(2026, 3, 10, 12, 5, tzinfo=UTC)
SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)
SOURCE = Source(name="app")


def guarded(cadence, last_start, ended=None, **fields):
    job = GuardedJob(name="a", cadence=cadence, last_start=last_start, **fields)
    return RunLogSnapshot(now=NOW, guarded={"a": job}, histories={"a": History(last_success=ended)})


def report_on(log, source=SOURCE):
    return judged(RunLogRules(facts_of(log, source), source))


def kinds(log):
    return [finding.kind for finding in report_on(log).findings]


def test_guarded_job_that_is_no_longer_started_is_overdue():
    log = guarded(cron("0 * * * *", zone="UTC"), NOW - 3 * HOUR - 5 * MINUTE)
    [job] = report_on(log).jobs
    assert (kinds(log), job.missed_runs, job.overdue_since) == (["overdue-task"], 3, NOW - 2 * HOUR - 5 * MINUTE)


def test_tick_that_started_a_moment_early_is_not_missed():
    assert kinds(guarded(cron("0 * * * *", zone="UTC"), NOW - 5 * MINUTE - SECOND)) == []


def test_ticks_that_fell_into_a_long_run_are_not_missed():
    assert kinds(guarded(cron("*/5 * * * *"), NOW - 50 * MINUTE, ended=NOW - 2 * MINUTE)) == []


@pytest.mark.parametrize(("age", "expected"), [(59 * MINUTE, []), (61 * MINUTE, ["stuck-active"])])
def test_run_with_a_live_lease_is_never_overdue_and_hangs_past_the_limit(age, expected):
    assert kinds(guarded(Cadence(every=MINUTE), NOW - age, lease_until=NOW + SECOND)) == expected


@pytest.mark.parametrize(
    ("cadence", "first", "second", "is_same"),
    [
        (cron("5 * * * *"), 0, 1, True),
        (cron("5 * * * *"), -2, 1, True),
        (cron("5 * * * *"), 0, 3000, True),
        (cron("5 * * * *"), 0, 3598, False),
        (cron("5 * * * *"), -2, 3598, False),
        (cron("5 * * * *"), -600, 0, False),
        (cron("* * * * * *"), 0.3, 0.6, True),
        (cron("* * * * * *"), 0.6, 1, False),
        (Cadence(every=MINUTE), 0, 30, True),
        (Cadence(every=MINUTE), 5, 60, False),
    ],
)
def test_starts_share_a_tick_even_if_one_is_early_or_late(cadence, first, second, is_same):
    assert is_same_tick(cadence, NOW + first * SECOND, NOW + second * SECOND) == is_same


moments = st.timedeltas(-2 * HOUR, 5 * HOUR).map(lambda age: NOW - age)
runs = st.builds(
    OpenRun,
    table=st.sampled_from(["x", "y"]),
    id=st.uuids().map(str),
    job=st.sampled_from([None, "a", "b"]),
    started=moments,
    is_guarded=st.booleans(),
    lease_until=st.none() | moments,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(runs, max_size=10, unique_by=lambda run: run.id), st.timedeltas(timedelta(0), 3 * HOUR))
def test_live_lease_is_never_closed_and_a_young_run_only_on_request(open_runs, floor):
    open_runs = [replace(r, table="guard") if r.is_guarded else replace(r, lease_until=None) for r in open_runs]
    log, source = RunLogSnapshot(now=NOW, open_runs=open_runs), Source(name="app", max_runtime=floor)
    report = report_on(log, source)
    findings = [*report.findings, *report.optional_repairs]
    safety = {run.id: finding.repair.safety for finding in findings for run in finding.repair.target}
    assert len({finding.id for finding in findings}) == len(findings)
    for run in open_runs:
        if run.is_guarded:
            assert safety.get(run.id) == (None if run.lease_until and run.lease_until >= NOW else "safe")
        else:
            assert safety[run.id] == ("safe" if run.started < NOW - floor else "confirm")
