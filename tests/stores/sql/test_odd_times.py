"""One time that cannot be read costs its row, and no more."""

import pytest
from sqlalchemy import text

from tests.stores.sql.store import LAST_RUN, LOG, OUTBOX, Store, ago, ahead, notes, verdicts
from unjam.stores.sql.database import Database
from unjam.stores.sql.times import read_moment

ODD = ("infinity", "-infinity", "12000-01-01", "0044-03-15 BC", "9999-12-31")


def test_postgres_times_beyond_pythons_are_no_moments(postgres_url):
    values = ", ".join(f"'{odd}'::{type}" for odd in ODD for type in ("timestamp", "timestamptz", "date"))
    with Database(postgres_url).reading() as connection:
        now, *odd = connection.execute(text(f"SELECT now(), {values}")).one()
    assert read_moment(now)
    assert not any(map(read_moment, odd))


@pytest.mark.parametrize("odd", ["infinity", pytest.param("-infinity", marks=pytest.mark.soak), None])
def test_outbox_row_is_named(odd, postgres):
    postgres.schedule("import", ago("2h"), status="processing")
    postgres.schedule("retried", ahead("5m"), lastAttemptTimestamp=odd)
    postgres.schedule("parked", odd)
    postgres.queue("mail", odd)
    report = postgres.scan()
    assert (verdicts(report), "parked (" in notes(report)) == ([("outbox-wedge", "import", "critical")], True)
    assert sorted(job.name for job in report.jobs) == ["import", "retried"]
    postgres.sql(f"UPDATE {OUTBOX} SET lastAttemptTimestamp = ?", odd)
    assert postgres.repair("outbox-wedge").outcome == "unwedged"


@pytest.mark.parametrize(
    ("brand", "odd"),
    [("postgres", "infinity"), ("postgres", "-infinity"), pytest.param("mysql", "9999-12-31", marks=pytest.mark.soak)],
)
def test_run_is_named_and_hides_no_later_failure(brand, odd, database_of):
    store = Store(database_of(brand)).deploy()
    store.log("sync", "SUCCESS", ago("5h"), "1s")
    [run] = store.log("sync", "SUCCESS", ago("4h"), "1s")
    store.sql(f"UPDATE {LOG} SET startedAt = ?, finishedAt = ? WHERE ID = ?", odd, odd, run)
    store.sql(f"INSERT INTO {LAST_RUN} VALUES ('sync', ?, ?, NULL)", odd, odd)
    for hours in "321":
        store.log("sync", "FAILED", ago(f"{hours}h"), "1s", errorDetails="boom")
    for watching in (False, True):
        report = store.scan(watching=watching)
        assert f"{run} of sync" in notes(report)
        assert ("exhausted-retries", "sync", "critical") in verdicts(report)


def test_open_run_that_finishes_at_infinity_is_closed_and_put_back(postgres):
    postgres.log("sync", "RUNNING", ago("2h"), finishedAt="infinity")
    entry = postgres.repair("orphaned-run")
    assert entry.outcome == "force-closed"
    postgres.undo(entry)
    assert postgres.sql(f"SELECT status, finishedAt::text FROM {LOG}") == [("RUNNING", "infinity")]


def test_log_whose_every_start_is_infinity_is_still_read(postgres):
    [run] = postgres.log("sync", "FAILED", "infinity")
    assert f"{run} of sync" in notes(postgres.scan(watching=True))
