"""The deadline for jobs that are known only from a run log."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from tests.stores.sql.store import Store, ago, notes, verdicts
from unjam.base.clock import parse_duration
from unjam.health.verdict import verdict_on
from unjam.schedulers.runlog import reader
from unjam.schedulers.runlog.run_table import RunTable
from unjam.service.sources import load_settings
from unjam.settings.source import JobSettings

RUNS = RunTable(table="runs", finished="ended", error="error", timezone="UTC")
MISSED = [("missed-run", "a", "critical")]
UNEVEN = ("3h", "5h", "10h", "31h", "99h")


class Runs:
    def __init__(self, store):
        self.store, self.count = store, 0
        time = "text" if store.is_sqlite else "datetime(3)" if store.is_mysql else "timestamp"
        store.sql(f"CREATE TABLE runs (id integer, job text, status text, started_at {time}, ended {time}, error text)")

    def add(self, status, last, every="1h", times=1, job="a", took="1s", **columns):
        """Runs that started `last` ago and before."""
        starts = [ago(last) - n * parse_duration(every) for n in reversed(range(times))]
        rows = [{"started_at": start, "ended": took and start + parse_duration(took)} | columns for start in starts]
        self.store.add("runs", *({"id": self.count + n, "job": job, "status": status} | r for n, r in enumerate(rows)))
        self.count += times
        return self

    def scan(self, table=RUNS, **settings):
        return self.store.scan(run_tables=(table,), **settings)


@pytest.fixture
def runs(empty):
    return Runs(empty)


@pytest.fixture
def few(tmp_path):
    """On one database, for what no query decides."""
    return Runs(Store(f"sqlite:///{tmp_path}/app.db"))


def wording(report):
    return " ".join(detail for finding in report.findings for detail in finding.details)


def test_learned_schedule_is_late_only_past_its_longest_gap(runs):
    late = f"{25 + (datetime.now(UTC).minute - 35) % 30}m"  # At 10 or 40 past, where no night can begin.
    runs.add("SUCCESS", "9d", "5m", 30).add("SUCCESS", "4m", "5m", 30, job="on time").add(
        "SUCCESS", late, "5m", 30, job="late"
    )
    runs.add("SUCCESS", "9h", "5m", 30, job="rests").add("SUCCESS", "3h", "5m", 30, job="rests")
    report = runs.add("SUCCESS", "9d", "5m", 19, job="too few").scan()
    assert verdicts(report) == [*MISSED, ("missed-run", "late", "warning")]
    assert "30 kept runs came about every 5m, and at most 5m apart" in wording(report)
    statuses = {job.name: job.status for job in report.jobs if job.status != "ok"}
    assert statuses == {"a": "overdue", "late": "overdue", "too few": "unproved"}


@pytest.mark.parametrize(("silence", "found"), [("30s", []), ("9d", MISSED)])
def test_busy_job_gets_the_same_answer_without_its_runs_being_sorted(few, monkeypatch, silence, found):
    monkeypatch.setattr(reader, "BUSY_RUNS", 20)
    assert verdicts(few.add("SUCCESS", silence, "5m", 30).scan()) == found


@pytest.mark.parametrize(
    ("silence", "zone", "is_late"), [("25h", None, False), ("26h", None, True), ("25h", "UTC", True)]
)
def test_learned_daily_job_may_lose_an_hour_to_the_clocks_unless_its_zone_is_known(few, silence, zone, is_late):
    assert bool(few.add("SUCCESS", silence, "1d", 25).scan(timezone=zone).findings) == is_late


@pytest.mark.parametrize("kept", [4, 30])
@pytest.mark.parametrize(("failed", "severity"), [("10m", None), ("20m", "warning"), ("61m", "critical")])
def test_daily_job_that_fails_turns_critical_that_night(few, kept, failed, severity):
    report = few.add("SUCCESS", f"1d {failed}", "1d", kept).add("FAILED", failed, error="disk full").scan()
    assert verdicts(report) == [("missed-run", "a", severity)] * bool(severity)
    assert (report.jobs[0].status, "disk full" in wording(report)) == ("failing", bool(severity))


def test_job_that_keeps_failing_is_one_finding_with_its_count_and_one_that_recovered_is_none(runs):
    runs.add("FAILED", "90h", times=5).add("SUCCESS", "49h", times=40).add("FAILED", "1m", times=48, error="disk full")
    [finding] = runs.add("FAILED", "1h", times=9, job="b").add("SUCCESS", "1m", job="b").scan().findings
    assert (finding.kind, finding.severity, finding.count, finding.details[0]) == (
        "exhausted-retries",
        "critical",
        48,
        "disk full",
    )


def test_status_that_is_not_mapped_is_no_success_until_it_is_listed(runs):
    report = runs.add("SUCCESS", "10h", times=30).add("SKIPPED", "1m", times=10).scan()
    assert verdicts(report) == MISSED
    assert "have the status SKIPPED, which is not mapped" in wording(report)
    assert not runs.scan(replace(RUNS, succeeded=("SUCCESS", "SKIPPED"))).findings
    assert runs.scan(replace(RUNS, failed=("FAILED", "SKIPPED"))).findings[0].kind == "exhausted-retries"


@pytest.mark.parametrize("ending", [{}, {"ended": None}], ids=["with a finish", "with only an id"])
def test_failures_without_a_start_count_if_they_came_after_the_last_success(runs, ending):
    runs.add("FAILED", "9h", times=3, job="b", started_at=None, **ending).add("SUCCESS", "5h", job="b")
    runs.add("SUCCESS", "5h").add("FAILED", "1m", times=3, started_at=None, error="no connection", **ending)
    report = runs.scan()
    assert verdicts(report) == [("exhausted-retries", "a", "critical")]
    assert [job.status for job in report.jobs] == ["failing", "unproved"]


def test_failure_that_nothing_places_in_time_leaves_its_job_unknown(few):
    few.add("SUCCESS", "5h", id="x").add("FAILED", "1m", id="y", started_at=None, ended=None)
    report = few.scan()
    assert (report.jobs[0].status, verdict_on(report).tone) == ("unknown", "unknown")
    assert "Failed runs of a have no time" in notes(report)


def test_job_that_is_run_by_hand_owes_nothing_for_one_failure_nor_for_old_ones(few):
    for started in UNEVEN:
        few.add("SUCCESS", started).add("FAILED", f"90d {started}", job="retired")
    report = few.add("FAILED", "2h").scan()
    assert (report.findings, [job.status for job in report.jobs]) == ((), ["failing"] * 2)


@pytest.mark.parametrize(("last", "found"), [("6d", []), ("400d", MISSED)])
def test_one_ancient_row_does_not_satisfy_expect(few, last, found):
    assert verdicts(few.add("SUCCESS", last).scan(expect=("a",))) == found


def test_expect_holds_on_a_database_although_queue_is_given(few):
    [source] = load_settings([few.store.url], queues=("mail",), expect=("b",)).sources
    assert source.expect == ("b",)


def test_schedule_in_the_settings_needs_no_history(few):
    tick = ago("3h").astimezone(ZoneInfo("Asia/Tokyo")).replace(second=0, microsecond=0)
    daily = JobSettings(cron=f"{tick.minute} {tick.hour} * * *", timezone="Asia/Tokyo")
    for job, start in (("a", tick - timedelta(days=1)), ("ran", tick), ("early", tick - timedelta(seconds=9))):
        few.add("SUCCESS", "0s", job=job, started_at=start, ended=start + timedelta(seconds=1))
    few.add("FAILED", "2h", job="ran").add("SUCCESS", "80m", job="hourly")
    jobs = dict.fromkeys(("a", "ran", "early", "never"), daily) | {"hourly": JobSettings(every=timedelta(hours=1))}
    report = few.scan(jobs=jobs)
    assert verdicts(report) == [*MISSED, ("missed-run", "hourly", "warning")]
    assert (report.jobs[0].missed_runs, report.jobs[0].overdue_since) == (1, tick)
    assert {job.name: job.status for job in report.jobs}["never"] == "unproved"


def test_orphan_that_is_the_last_run_is_why_its_job_is_late_and_closing_it_proves_nothing(few):
    few.add("SUCCESS", "27h", "1d", 25).add("RUNNING", "3h", took=None)
    assert verdicts(few.scan()) == [("orphaned-run", "a", "critical")]
    few.store.repair("orphaned-run", run_tables=(RUNS,))
    assert verdicts(few.scan()) == MISSED


def test_long_run_is_left_alone_only_while_it_is_usual(runs):
    for job, age in (("usual", "2h"), ("a", "10h")):
        runs.add("SUCCESS", f"1d {age}", "1d", 25, job=job, took="3h").add("RUNNING", age, job=job, took=None)
    assert verdicts(runs.scan()) == [("orphaned-run", "a", "critical")]


def test_success_in_the_future_proves_nothing(few):
    few.add("SUCCESS", "9d", times=30).add("SUCCESS", "0s", started_at=datetime(2999, 1, 1, tzinfo=UTC))
    assert few.scan().jobs[0].status == "unknown"


def test_a_job_whose_runs_are_pruned_between_two_queries_is_still_judged(runs, monkeypatch):
    runs.add("FAILED", "2h", times=3)
    read_sequences = reader.Reader.read_sequences

    def after_pruning(*arguments):
        runs.store.sql("DELETE FROM runs")
        read_sequences(*arguments)

    monkeypatch.setattr(reader.Reader, "read_sequences", after_pruning)
    assert [(f.job, f.severity) for f in runs.scan(expect=("a",)).findings] == [("a", "critical")]


def test_jobs_past_the_cap_are_left_out_whole_and_none_is_called_missing(runs, monkeypatch):
    monkeypatch.setattr(reader, "MAX_GROUPS", 3)
    for job in "cba":
        runs.add("SUCCESS", "2h", job=job).add("FAILED", "1h", job=job)
    report = runs.store.session(run_tables=(RUNS,), expect=("c",)).scan()
    assert ([(job.name, job.status) for job in report.jobs], report.findings) == ([("a", "failing")], ())
    assert report.sources[0].error.startswith("could not check c")
