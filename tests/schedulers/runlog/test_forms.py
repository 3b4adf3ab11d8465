"""Each column of a mapped table is read and written in its own type, form and zone."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from tests.stores.sql.store import ago, verdicts
from tests.support.judging import a_source
from unjam import UnjamError
from unjam.schedulers.runlog.run_table import RunTable
from unjam.service.fixing import fix
from unjam.stores.sql.times import read_moment

RUNS = RunTable(table="runs", finished="ended", error="error", repair=True)
WEST = ZoneInfo("America/Los_Angeles")
CLOSED = "SELECT status, ended, error FROM runs WHERE id = 0"


def local_runs(store, *ages):
    time = "timestamp" if store.url.startswith("postgres") else "datetime"
    store.sql(f"CREATE TABLE runs (id integer, job text, status text, started_at {time}, ended {time}, error text)")
    for id, age in enumerate(ages):
        store.sql(
            "INSERT INTO runs VALUES (?, 'a', 'RUNNING', ?, NULL, NULL)", id, f"{ago(age).astimezone(WEST):%F %T}"
        )


def test_local_times_are_read_and_written_in_the_tables_zone(empty):
    local_runs(empty, "3h", "1m")
    entry = empty.repair("orphaned-run", run_tables=(replace(RUNS, timezone=WEST.key),))
    [(status, ended, _)] = empty.sql(CLOSED)
    assert (entry.ids, status) == (("0",), "FAILED")
    assert any(ago("1m") < read_moment(ended, WEST, fold) <= ago("0s") for fold in (0, 1))
    assert empty.undo(entry).outcome == "undone"


@pytest.mark.parametrize(("ages", "safety"), [(["1m"], "confirm"), (["3h", "1m"], "confirm"), (["7h"], "safe")])
def test_run_that_an_unknown_zone_could_make_young_is_not_closed_unasked(sqlite, ages, safety):
    local_runs(sqlite, *ages)
    [finding] = sqlite.scan(run_tables=(RUNS,)).findings
    assert (finding.repair.safety, "`timezone`" in finding.details[-1]) == (safety, safety == "confirm")


def test_later_run_in_the_same_table_shows_a_runs_age_in_any_zone(sqlite):
    local_runs(sqlite, "3h", "1m")
    sqlite.sql("UPDATE runs SET status = 'SUCCESS' WHERE id = 1")
    assert sqlite.scan(run_tables=(RUNS,)).findings[0].repair.safety == "safe"


@pytest.mark.parametrize(
    ("success", "max_runtime", "safety"),
    [("1d", None, "confirm"), ("1d", timedelta(hours=1), "safe"), ("5m", None, "safe")],
    ids=["unknown length", "limit is set", "overtaken"],
)
def test_run_is_not_closed_unasked_where_nothing_shows_how_long_its_job_takes(sqlite, success, max_runtime, safety):
    local_runs(sqlite, "2h", success)
    sqlite.sql("UPDATE runs SET status = 'SUCCESS' WHERE id = 1")
    [finding] = sqlite.scan(
        run_tables=(RunTable(table="runs", timezone=WEST.key, repair=True),), max_runtime=max_runtime
    ).findings
    assert (finding.repair.safety, "`finished`" in finding.details[-1]) == (safety, safety == "confirm")


@pytest.mark.parametrize(("repair", "closed"), [(None, 0), (True, 1), (False, 0)])
def test_run_is_closed_unasked_only_if_the_mapping_says_that_its_table_is_just_a_log(sqlite, repair, closed):
    local_runs(sqlite, "2d")
    source = a_source(sqlite.url, run_tables=(replace(RUNS, repair=repair),))
    assert len(fix([source], apply=True, pauses=()).entries) == closed
    fix([source], apply=True, also=["orphaned-run"], pauses=())
    assert sqlite.sql("SELECT status FROM runs") == [("RUNNING" if repair is False else "FAILED",)]


def test_repeated_hour_is_read_as_asked():
    readings = [read_moment("2026-11-01 01:30:00", WEST, fold) for fold in (0, 1)]
    assert readings == [datetime(2026, 11, 1, hour, 30, tzinfo=UTC) for hour in (8, 9)]
    assert read_moment("2026-11-01 01:30:00 UTC", WEST).hour == 1


@pytest.mark.parametrize("has_ended_before", [True, False])
def test_numeric_finish_gets_a_number_or_nothing_and_a_numeric_error_is_left(empty, has_ended_before):
    empty.sql(
        "CREATE TABLE runs (id integer, job text, status text, started_at text, ended decimal(15, 2), error integer)"
    )
    empty.sql("INSERT INTO runs VALUES (0, 'a', 'RUNNING', ?, NULL, NULL)", f"{ago('3h'):%FT%T}Z")
    if has_ended_before:
        empty.sql(
            "INSERT INTO runs VALUES (1, 'a', 'SUCCESS', ?, ?, NULL)", f"{ago('9m'):%FT%T}Z", ago("8m").timestamp()
        )
        assert empty.session(run_tables=(RUNS,)).scan().jobs[0].last_success > ago("8m 30s")
    before, entry = empty.dump("runs"), empty.repair("orphaned-run", run_tables=(RUNS,))
    [(status, ended, error)] = empty.sql(CLOSED)
    assert (status, error) == ("FAILED", None)
    assert abs(float(ended) - ago("0s").timestamp()) < 60 if has_ended_before else ended is None
    assert empty.scan(run_tables=(RUNS,)).jobs[0].status == ("unproved" if has_ended_before else "failing")
    assert (empty.undo(entry).outcome, empty.dump("runs")) == ("undone", before)


def test_any_running_status_is_closed_with_the_first_failed_one(sqlite):
    local_runs(sqlite, "2d", "3d")
    sqlite.sql("UPDATE runs SET status = 'it''s 50% done' WHERE id = 0")
    table = replace(RUNS, running=("RUNNING", "it's 50% done"), failed=("LOST", "FAILED"))
    assert sqlite.repair("orphaned-run", run_tables=(table,)).count == 2
    assert sqlite.sql(CLOSED)[0][0] == "LOST"


def test_table_with_repair_off_gets_findings_and_no_offer(sqlite):
    local_runs(sqlite, "2d", "1m")
    report = sqlite.scan(run_tables=(replace(RUNS, repair=False),), max_runtime=timedelta(days=1))
    assert (verdicts(report), report.findings[0].repair) == ([("orphaned-run", "a", "warning")], None)
    assert not report.optional_repairs


@pytest.mark.parametrize(
    ("keys", "problem"),
    [({"failed": ("x", "SUCCESS")}, "must differ"), ({"failed": ()}, "need a status"), ({"timezone": "Mars"}, "zone")],
)
def test_wrong_mapping_is_refused(keys, problem):
    with pytest.raises(UnjamError, match=problem):
        RunTable(table="runs", **keys)
