"""A hole in what was heard is never a miss, and never a success. All at the default thresholds."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.judging import a_source
from unjam.cron import Cadence
from unjam.health.declared import Declared
from unjam.health.judge import Reading, judge
from unjam.health.memory import Past
from unjam.health.parts import part_of
from unjam.health.rules import Rules
from unjam.model.facts import ALWAYS, NO_LAG, Facts, Retention, Run, RunHistory, Schedule
from unjam.model.memory import Memory
from unjam.model.record import EVERYWHERE, Details, Hearing, Record, Recorded
from unjam.model.recording import JobRecord
from unjam.schedulers.registry import kinds
from unjam.settings.source import JobSettings

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
STARTS_ONLY = Retention(starts_since=ALWAYS)


def at(minutes):
    return MIDNIGHT + timedelta(minutes=minutes)


class Hourly:
    """One job that is due on the hour. Without a `retention` it is a check; with one, its store shows each start."""

    def __init__(self, retention=None, lag=NO_LAG):
        self.retention, self.memory, self.job = retention, Memory(), JobRecord(Recorded(id=1), Details(), {})
        self.since, self.last_start, self.lag = at(-10), None, lag
        self.source = a_source(
            takes_check_ins=not retention, jobs={} if retention else {"sync": JobSettings(cron="0 * * * *")}
        )

    def runs(self, minute, error=None, *, ends=True):
        """It is heard if someone listens."""
        self.last_start, outcome = at(minute), "failed" if error else "succeeded"
        told = [Run(id=str(minute), outcome="running", started=at(minute))]
        told += [Run(id=str(minute), outcome=outcome, ended=at(minute + 0.1), error=error)] * ends
        self.job.add(told if self.since else ())

    def at(self, minute):
        """Its status, and its findings."""
        now = at(minute)
        hearing = Hearing(since={EVERYWHERE: self.since} if self.since else {}, until=now)
        record, past = Record({"sync": self.job.summary}, hearing), Past.of(self.memory, "app", kinds(), NO_LAG)
        if self.retention:
            history = RunHistory(runs=(Run(outcome="sent", started=self.last_start),), retention=self.retention)
            schedule = Schedule(
                key="sync",
                name="sync",
                cadence=Cadence(every=HOUR),
                next_due=self.last_start + HOUR,
                history=history,
                lag=self.lag,
            )
            rules = Rules(
                Facts(now=now, checked=["it"], schedules=[schedule], extra=None),
                self.source,
                replace(past, record=record),
            )
        else:
            told = {"sync": record.heard("sync", None, now, HOUR)}
            rules = Declared(["sync"], (), self.source, now, replace(past, told_elsewhere=told))
        report, self.memory = judge(
            Reading(now=now, parts=[part_of(rules, kinds(), "app")]), self.memory, self.source, kinds()
        )
        self.report = report
        return report.jobs[0].status, *((f.kind, f.severity) for f in report.findings if f.needs_attention)


@pytest.fixture(
    params=[None, STARTS_ONLY, Retention(starts_since=ALWAYS, successes_since=ALWAYS, is_optional=True)],
    ids=["check", "starts", "others-keep-results"],
)
def job(request):
    job = Hourly(request.param)
    job.runs(0)
    assert job.at(5) == ("ok",)
    return job


def test_run_in_a_hole_is_unproved_until_the_next_is_heard(job):
    job.since = None
    job.runs(60)
    assert job.at(65) == job.at(100) == ("unproved",)
    job.since = at(101)
    assert job.at(110) == ("unproved",)
    assert job.report.jobs[0].to_prove == "Wait for its next success."
    job.runs(120)
    assert job.at(121) == ("ok",)


@pytest.mark.parametrize("heard_since", [at(-10), at(60.2), None])
def test_due_run_without_a_success_is_not_ok_within_the_lag_of_the_store(heard_since):
    job = Hourly(STARTS_ONLY, lag=timedelta(minutes=5))
    job.runs(0)
    assert job.at(5) == ("ok",)
    job.since = heard_since
    assert [job.at(minute) for minute in (60.5, 63)] == [("ok",), ("unproved",)]
    assert job.at(67)[0] == "overdue"


def test_end_that_falls_into_a_hole_is_no_miss_and_no_hang(job):
    job.runs(60, ends=False)
    assert job.at(63)[1:] == ()
    job.since = at(65)
    assert job.at(66) == job.at(119) == ("unproved",)


def test_start_that_no_success_follows_is_missed_at_the_deadline_and_stays_so_across_a_hole(job):
    for minute in (60, 120):
        job.runs(minute, ends=False)
        job.at(minute + 2)
    assert job.at(140)[1] == ("missed-run" if job.retention else "stuck-active", "critical")
    job.since = at(141)
    assert "missed-run" in str(job.at(142))
    job.runs(180)
    assert job.at(181) == ("ok",)


def test_failures_are_counted_as_they_were_heard_and_only_a_success_ends_them(job):
    job.runs(60, "refused")
    assert job.at(61) == ("failing", ("exhausted-retries", "warning"))
    for hour in range(2, 21):
        job.runs(60 * hour, "refused")
    assert job.at(1201) == ("failing", ("exhausted-retries", "critical"))
    assert job.report.findings[0].summary.startswith("sync failed 20 times")
    job.since = None
    job.runs(1260)
    assert job.at(1270)[0] == "failing"
    job.since = at(1300)
    job.runs(1320)
    assert job.at(1321) == ("ok",)


def test_check_that_stays_silent_is_late_after_the_grace_and_missed_at_the_deadline():
    job = Hourly()
    job.runs(0)
    assert [job.at(minute) for minute in (60.5, 62, 76, 121)] == [
        ("ok",),
        ("overdue",),
        ("overdue", ("missed-run", "warning")),
        ("overdue", ("missed-run", "critical")),
    ]


def test_check_that_was_only_late_when_the_hole_began_may_have_run_in_it():
    job = Hourly()
    job.runs(0)
    assert job.at(63) == ("overdue",)
    job.since = at(70)
    assert job.at(71) == job.at(119) == ("unproved",)


def test_check_that_has_never_pinged_is_not_green_and_is_missed_once_it_was_due():
    job = Hourly()
    assert (job.at(-5), job.at(16)) == (("unproved",), ("overdue", ("missed-run", "warning")))


def test_listener_that_has_fallen_silent_vouches_for_nothing():
    hearing = Hearing(since={EVERYWHERE: at(0)}, until=at(10))
    assert [hearing.covers_since("sync", None, at(minute), HOUR) for minute in (10.1, 11)] == [at(0), None]
