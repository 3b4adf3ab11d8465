"""How runs add up in a job's record."""

import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.support.judging import a_source
from unjam.base.clock import format_interval, format_runtime
from unjam.health.memory import Past
from unjam.health.rules import Rules
from unjam.model.detail import percent
from unjam.model.facts import Facts, Run, Schedule
from unjam.model.heard_runs import MAX_PLAIN_NAMES, HeardRuns
from unjam.model.record import Details, Hearing, PlainJob, Record, Recorded
from unjam.model.recording import MAX_ERRORS, JobRecord
from unjam.settings.serve import ServeSettings
from unjam.watch.recorder import Recorder

START = datetime(2026, 3, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def start(id, seconds):
    return Run(id=id, outcome="running", started=at(seconds))


def end(id, seconds, error=None, **more):
    return Run(id=id, outcome="failed" if error else "succeeded", ended=at(seconds), error=error, **more)


def record_of(*runs):
    job = JobRecord(Recorded(), Details(), {})
    job.add(runs)
    return job


@pytest.mark.parametrize("seed", range(50))
def test_runs_that_are_told_again_and_by_a_second_witness_count_once(seed):
    draw, told, truth = random.Random(seed), [], []
    for number in range(draw.randint(1, 60)):
        began, took, error = 10 * number, draw.choice([0.25, 1.5, 4]), draw.choice([None, None, "timeout"])
        truth.append((took, error))
        told += [start(str(number), began), end(str(number), began + took, error)]
    skew = timedelta(milliseconds=draw.randint(-200, 200))
    from_the_store = [
        Run(id=run.id, outcome=run.outcome, ended=run.ended + skew, error=run.error) for run in told[1::2]
    ]
    again = [*told[draw.randrange(len(told)) :], *draw.sample(from_the_store, len(from_the_store))]
    summary = record_of(*told, *again).summary

    successes = [took for took, error in truth if not error]
    streak = next((count for count, (_, error) in enumerate(reversed(truth)) if not error), len(truth))
    assert (summary.ever.succeeded, summary.ever.failed) == (len(successes), len(truth) - len(successes))
    assert (summary.ever.total_ms, summary.failures, summary.unfinished) == (1000 * sum(successes), streak, ())


def test_attempts_are_one_run_whose_duration_is_that_of_the_last():
    job = record_of(start("a", 0), start("a", 30), end("a", 32))
    assert (job.changed["a"].attempts, job.changed["a"].duration, job.summary.ever.runs) == (2, timedelta(seconds=2), 1)


def test_failure_that_is_retried_by_hand_and_succeeds_is_over():
    summary = record_of(start("a", 0), end("a", 1, "refused"), start("a", 60), end("a", 61)).summary
    assert (summary.has_failed, summary.failures, summary.ever.failed, summary.ever.succeeded) == (False, 0, 1, 1)


def test_old_failure_that_the_store_tells_late_does_not_end_a_running_retry():
    job = record_of(start("a", 0), end("a", 1, "refused"), start("a", 60), end("a", 1.1, "refused"))
    assert ([run.id for run in job.summary.unfinished], job.summary.ever.failed) == (["a"], 1)


def test_run_without_an_end_is_let_go_only_when_a_later_one_ends():
    job = record_of(start("old", 0), start("hung", 10), end("old", 20))
    assert [run.id for run in job.summary.unfinished] == ["hung"]
    job.add([start("new", 30), end("new", 31)])
    assert job.summary.unfinished == ()


def test_each_distinct_error_is_counted_and_their_number_is_bounded():
    job = record_of(*(end(str(n), n, f"order {n} was not found") for n in range(7)), end("x", 9, "timeout"))
    assert sorted((error.runs, error.message) for error in job.details.errors.values()) == [
        (1, "timeout"),
        (7, "order 6 was not found"),
    ]
    job.add([end(f"w{n}", 10 + n, "fault " + "x" * n) for n in range(3 * MAX_ERRORS)])
    assert len(job.details.errors) == len(job.summary.repeats) == MAX_ERRORS
    assert job.summary.failures == 8 + 3 * MAX_ERRORS


def test_plain_jobs_whose_names_never_repeat_are_counted_together():
    heard = HeardRuns()
    for number in range(10 * MAX_PLAIN_NAMES):
        heard.count("bull:mail:", f"mail-{number}", at(number))
    counts = {job: sum(run.count for run in runs) for job, runs in heard.take().items()}
    assert (len(counts), counts[PlainJob("bull:mail:", "")]) == (MAX_PLAIN_NAMES + 1, 9 * MAX_PLAIN_NAMES)


@pytest.mark.parametrize(
    ("seconds", "runtime", "interval"),
    [
        (0.057, "57ms", "57ms"),
        (1, "1s", "1s"),
        (1.04, "1s", "1.04s"),
        (1.9, "1.9s", "1.9s"),
        (2.5, "2.5s", "2.5s"),
        (59.99, "59s", "59.99s"),
        (90.5, "1m 30s", "1m 30.5s"),
        (3630, "1h", "1h 30s"),
        (90_060, "1d 1h", "1d 1h 1m"),
    ],
)
def test_a_run_is_timed_to_a_tenth_of_a_second_and_an_interval_exactly(seconds, runtime, interval):
    assert (format_runtime(timedelta(seconds=seconds)), format_interval(timedelta(seconds=seconds))) == (
        runtime,
        interval,
    )


def test_one_failure_never_reads_as_all_well():
    assert [percent(share) for share in (1, 0.99999, 139 / 173, 0)] == ["100%", "99.9%", "80.3%", "0%"]


@pytest.mark.parametrize(("hearing", "copied"), [(None, ["before", "after"]), (Hearing(), ["before"])])
def test_run_that_ends_after_the_scan_is_left_to_the_listener(hearing, copied):
    """Bull's listener dates a start when it hears it, which may be after the end that the store shows."""
    runs = Run(id="before", outcome="failed", ended=at(-1)), Run(id="after", outcome="failed", ended=at(1))
    schedule = Schedule(key="sync", name="sync")
    facts = Facts(now=START, checked=[], schedules=[schedule], extra=None)
    rules = Rules(facts, a_source(), Past(record=Record(hearing=hearing)))
    recorder, store = SimpleNamespace(settings=ServeSettings()), SimpleNamespace(past_runs=lambda *_: runs)
    assert [run.id for run in Recorder._past_runs(recorder, store, rules, schedule)] == copied
