"""The record of runs in the state, on SQLite and PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from sqlalchemy import func, select

from unjam.base.clock import utcnow
from unjam.model.facts import Run
from unjam.model.record import RUNS_IN_FULL, PlainJob
from unjam.service.past_runs import trend_of
from unjam.state import tables
from unjam.state.run_writing import SPARE_ROWS, prune_runs, writing
from unjam.state.runs import RunRecord

NOW = utcnow().replace(microsecond=0)
MONTH = timedelta(days=30)


def ran(id, ago, seconds=1, error=None):
    ended = NOW - ago
    outcome = "failed" if error else "succeeded"
    return Run(id=id, outcome=outcome, started=ended - timedelta(seconds=seconds), ended=ended, error=error)


def add(engine, runs, subject="sync"):
    with writing(engine, "shop", "bullmq") as changes:
        changes.add({subject: runs})


def summary(engine, subject="sync"):
    return RunRecord(engine, "shop").of("bullmq").jobs.get(subject)


def rows(engine):
    with engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(tables.runs))


def test_latest_thousand_are_kept_in_full_and_older_ones_as_counts_that_a_replay_leaves_alone(any_state):
    runs = [ran(str(n), timedelta(seconds=2500 - n), error=None if n % 5 else "refused") for n in range(2500)]
    for first in (*range(0, 2500, 100), 0, 2400):
        add(any_state, runs[first : first + 100])
    listed, details = RunRecord(any_state, "shop").in_full(job := summary(any_state), RUNS_IN_FULL)
    assert listed == runs[::-1][:RUNS_IN_FULL]
    assert rows(any_state) == details.rows <= RUNS_IN_FULL + SPARE_ROWS
    assert (job.ever.succeeded, job.ever.failed, details.errors["refused"].runs) == (2000, 500, 500)


def test_replicas_that_tell_the_same_runs_at_once_record_each_once(any_state):
    runs = [ran(str(n), timedelta(seconds=40 - n)) for n in range(40)]
    with ThreadPoolExecutor(3) as replicas:
        list(replicas.map(lambda _: [add(any_state, [run]) for run in runs], range(3)))
    assert (summary(any_state).ever.succeeded, rows(any_state)) == (40, 40)


def test_job_that_gets_slower_shows_it_by_the_day_and_the_kept_time_is_all_that_stays(any_state):
    add(any_state, [ran(str(day), timedelta(days=day), seconds=100 - day) for day in range(45, -1, -1)])
    prune_runs(any_state, NOW, MONTH, in_use=())
    listed, details = RunRecord(any_state, "shop").in_full(job := summary(any_state), 100)
    trend = trend_of(job, details, None)
    assert [run.id for run in listed] == [str(day) for day in range(30)]
    assert (trend.unit, job.ever.succeeded) == ("day", 46)
    assert [totals.mean_duration.seconds for _, totals in trend.periods] == list(range(70, 101))


def test_job_that_is_gone_leaves_nothing_and_one_that_is_listed_keeps_its_last_success(any_state):
    for subject in ("gone", "yearly", PlainJob("bull:mail:", "receipt")):
        add(any_state, [ran("1", timedelta(0))], subject)
    prune_runs(any_state, NOW + 2 * MONTH, MONTH, in_use={summary(any_state, "yearly").id})
    jobs = RunRecord(any_state, "shop").of("bullmq").jobs
    assert ({key: job.last_success for key, job in jobs.items()}, rows(any_state)) == ({"yearly": NOW}, 0)


def test_names_ids_and_errors_of_any_bytes_are_stored(any_state):
    key, run = (
        "bull:\udcff\x00:job",
        ran("repeat:\udcff\x00" + "x" * 5000 + ":1", timedelta(0), error="NUL \x00 \udc80"),
    )
    for _ in range(2):
        add(any_state, [run], key)
    assert (summary(any_state, key).failures, summary(any_state, key).last_error) == (1, "NUL \\x00 \\udc80")


def test_reader_sees_what_another_process_has_added_since_its_last_look(any_state):
    record = RunRecord(any_state, "shop")
    for count in (1, 2):
        add(any_state, [ran(str(count), timedelta(seconds=5 - count))])
        assert record.of("bullmq").jobs["sync"].ever.succeeded == count
