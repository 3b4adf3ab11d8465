"""Recognised and mapped run logs in real databases."""

import json
from datetime import datetime, timedelta
from uuid import uuid4

import pytest

from tests.stores.sql.store import LAST_RUN, LOG, OUTBOX, Store, ago, ahead, journal, notes, verdicts
from unjam import UnjamError
from unjam.model.report import Tally
from unjam.runlog import reconcile
from unjam.schedulers.runlog import queries
from unjam.schedulers.runlog.run_table import RunTable
from unjam.service.repairing import Repairer
from unjam.stores.sql.times import read_moment

ENDING = f"SELECT status, errorDetails, startedAt, finishedAt, durationMs FROM {LOG} WHERE ID = ?"


@pytest.fixture
def log(empty):
    """A run log without an outbox."""
    return empty.deploy(LOG)


def test_only_scheduled_runs_past_the_floor_are_orphans(log):
    old = log.log("import", "RUNNING", ago("3h")) + log.log("import", "RUNNING", ago("2h"))
    log.log("import", "RUNNING", ago("59m"))
    log.log("site", "RUNNING", ago("9h"), pipelineType="HUGO_BUILD")
    report = log.scan()
    [finding] = report.findings
    assert (finding.kind, finding.job, finding.ids, finding.repair.safety) == (
        "orphaned-run",
        "import",
        (*old,),
        "safe",
    )
    assert [(job.name, job.status) for job in report.jobs] == [("import", "running")]


def test_verdict_names_a_job_whose_latest_run_failed(log, unjam):
    log.log("import", "FAILED", ago("1h"), "1s", errorDetails="upstream answered 503")
    done = unjam.in_process("scan", log.url)
    assert done.returncode == 0
    assert " ".join(done.stdout.split()).endswith("import failed its last run.")


def test_logs_and_last_run_tables_feed_the_job_list(store):
    success = ago("1h").replace(microsecond=0)
    store.log("healed", "FAILED", ago("2h"), "1s", errorDetails="old trouble")
    store.log("healed", "SUCCESS", success, "5s")
    store.log("broken", "SUCCESS", ago("3h"), "1s")
    store.log("broken", "FAILED", ago("2h"), "1s", errorDetails="first")
    store.log("broken", "FAILED", ago("1h"), "1s", errorDetails="cannot reach postgres://app:hunter2@db/x")
    store.add(LAST_RUN, {"jobName": "pruned", "lastErrorAt": ago("1s"), "lastErrorMessage": "timeout"})
    jobs = store.scan().jobs
    assert [(job.name, job.status, job.last_error) for job in jobs] == [
        ("broken", "failing", "cannot reach postgres://app:***@db/x"),
        ("healed", "unproved", "old trouble"),
        ("pruned", "failing", "timeout"),
    ]
    assert jobs[1].last_success == success + timedelta(seconds=5)


def test_usual_duration_from_the_log_quiets_a_wedge_warning(store):
    for job, long_runs in (("usual", 3), ("freak", 1)):
        store.schedule(job, ago("15m"), 60_000, status="processing")
        store.log(job, "SUCCESS", ago("5h"), "2s", count=20)
        store.log(job, "SUCCESS", ago("4h"), "14m", count=long_runs)
    assert verdicts(store.scan()) == [("outbox-wedge", "freak", "warning")]


def test_watcher_gets_the_last_days_runs_by_hour(log):
    hour = ago("3h").replace(minute=0, second=0, microsecond=0)
    log.log("import", "SUCCESS", hour, "1s", count=3)
    log.log("import", "FAILED", hour + timedelta(minutes=59), "1s")
    log.log("import", "SUCCESS", hour + timedelta(hours=1), "1s")
    log.log("import", "SUCCESS", ago("3d"), "1s")
    assert log.scan(watching=True).jobs[0].activity == {hour: Tally(3, 1), hour + timedelta(hours=1): Tally(1, 0)}


def test_rows_with_unreadable_metadata_are_reported_and_still_closed(log):
    for metadata in ('{"jobName":"imp', "", None, "[1]", '{"jobName":null,"by":"x"}', '{"jobName":7}'):
        log.log(None, "RUNNING", ago("3h"), metadata=metadata)
    log.log("import", "SUCCESS", ago("1h"), "1s")
    report = log.scan()
    assert (verdicts(report), [job.name for job in report.jobs]) == ([("orphaned-run", None, "warning")], ["import"])
    assert "6 rows with unreadable JSON" in notes(report)
    assert log.repair("orphaned-run").count == 6


def test_name_is_found_wherever_and_however_the_json_has_it(log):
    for metadata in ({"jobName": "größe"}, {"user": 'a "b"', "jobName": "größe", "n": 1}):
        for style in ({}, {"separators": (",", ":")}, {"ensure_ascii": False, "indent": 1}):
            log.log(None, "RUNNING", ago("3h"), metadata=json.dumps(metadata, **style))
    assert [(finding.job, finding.count) for finding in log.scan().findings] == [("größe", 6)]


def test_name_is_not_taken_from_a_nested_object(log):
    metadata = {"by": {"note": "}", "runs": [{"jobName": "parent"}]}, "jobName": "child", "then": {"jobName": "next"}}
    for style in ({}, {"separators": (",", ":")}, {"indent": 1}):
        log.log(None, "RUNNING", ago("3h"), metadata=json.dumps(metadata, **style))
    assert [(finding.job, finding.count) for finding in log.scan().findings] == [("child", 3)]


def test_job_without_a_known_schedule_is_unproved(log):
    for job in ("import", "export"):
        log.log(job, "SUCCESS", ago("20d"), "1s")
    assert [(job.status, "`cron` or `every`" in job.to_prove) for job in log.scan().jobs] == [("unproved", True)] * 2
    log.deploy(OUTBOX).schedule("import", ahead("1m"))
    assert ["`cron` or `every`" in job.to_prove for job in log.scan().jobs] == [True, False]


@pytest.mark.parametrize(("here", "there"), [(LOG, OUTBOX), (OUTBOX, LOG)])
def test_tables_in_another_schema_are_said_unless_a_schema_was_chosen(postgres_url, here, there):
    store = Store(postgres_url).deploy(here)
    store.sql("CREATE SCHEMA t1")
    Store(f"{postgres_url}?options=-csearch_path%3Dt1").deploy(there)
    assert notes(store.scan()) == "Another schema has a scheduler's tables: scan t1 with --schema."
    assert notes(store.scan(schema="t1")) == ""


def test_reconcile_closes_old_runs_leaves_young_ones_and_can_be_undone(log):
    [old], [young] = log.log("import", "RUNNING", ago("2h")), log.log("import", "RUNNING", ago("10m"))
    before = log.dump(LOG)
    assert reconcile(log.url) == 1
    [(status, error, started, finished, duration)] = log.sql(ENDING, old)
    assert (status, error) == ("FAILED", "interrupted by restart")
    assert duration == pytest.approx((read_moment(finished) - read_moment(started)).total_seconds() * 1000, abs=2)
    assert ago("1m") < read_moment(finished) <= ago("0s")
    assert log.sql(ENDING, young)[0][0] == "RUNNING"
    assert reconcile(log.url) == 0
    [entry] = journal().latest()
    assert (entry.action, entry.outcome) == ("force-close", "force-closed")
    assert log.undo(entry).outcome == "undone"
    assert log.dump(LOG) == before
    assert reconcile(log.url, max_runtime="5m") == 2


def test_reconcile_raises_when_it_cannot_look(tmp_path):
    with pytest.raises(UnjamError, match="no SQLite file"):
        reconcile(f"sqlite:///{tmp_path}/absent.db")


def test_young_run_is_closed_only_when_its_job_is_named(sqlite, unjam):
    [run] = sqlite.log("import", "RUNNING", ago("1m"))
    [other] = sqlite.log("export", "RUNNING", ago("1m"))
    unjam.in_process("fix", sqlite.url, "--apply", "--also", "orphaned-run")
    assert sqlite.sql(ENDING, run)[0][0] == "RUNNING"
    unjam.in_process("fix", sqlite.url, "--apply", "--also", "orphaned-run", "--job", "import")
    assert [sqlite.sql(ENDING, id)[0][0] for id in (run, other)] == ["FAILED", "RUNNING"]


def test_closing_an_orphan_does_not_make_a_healthy_job_look_failing(log):
    log.log("import", "RUNNING", ago("90d"))
    log.log("import", "SUCCESS", ago("5m"), "1s")
    assert log.repair("orphaned-run").outcome == "force-closed"
    assert log.scan().jobs[0].is_healthy


def test_run_that_ends_during_the_repair_keeps_its_own_ending(log):
    [run] = log.log("import", "RUNNING", ago("2h"))
    session = log.session()
    system, repair = session.scheduler("runlog"), session.scan().findings[0].repair
    [change] = system.changes(repair)
    log.sql(f"UPDATE {LOG} SET status = 'SUCCESS'")
    assert system.apply(change).applied == ()
    assert log.sql(ENDING, run)[0][:2] == ("SUCCESS", None)


def test_many_orphans_are_closed_in_batches_and_a_cap_is_said(log, monkeypatch):
    monkeypatch.setattr(queries, "MAX_OPEN_RUNS", 55)
    log.log("import", "RUNNING", ago("2h"), count=60)
    assert "only the oldest 55 open runs" in notes(log.scan())
    assert [log.repair("orphaned-run").count for _ in range(2)] == [55, 5]


def test_view_of_the_log_is_not_a_second_log(log):
    log.log("import", "RUNNING", ago("2h"))
    log.sql(f"CREATE VIEW AdminService_PipelineLog AS SELECT * FROM {LOG}")
    assert len(log.scan().findings) == 1


MAPPED = RunTable(
    table="TASK_RUNS", job="name", status="state", started="began", finished="ended", running=1, succeeded=2, failed=3
)
TIMES = {
    "text with a space": ("text", lambda time: f"{time:%Y-%m-%d %H:%M:%S}"),
    "text with an offset": ("text", lambda time: (time + timedelta(hours=9)).strftime("%Y-%m-%dT%H:%M:%S.%f+09:00")),
    "seconds": ("bigint", lambda time: int(time.timestamp())),
    "milliseconds": ("bigint", lambda time: int(time.timestamp() * 1000)),
}


@pytest.mark.parametrize("form", TIMES)
def test_mapped_table_is_read_and_written_in_its_own_form(empty, form):
    kind, written = TIMES[form]
    empty.sql(f"CREATE TABLE task_runs (id integer PRIMARY KEY, name text, state integer, began {kind}, ended {kind})")
    runs = [(1, ago("2h"), None), (1, ago("5m"), None), (2, ago("4h"), ago("3h")), (9, ago("4h"), None)]
    for id, (state, began, ended) in enumerate(runs):
        empty.sql("INSERT INTO task_runs VALUES (?, 'a', ?, ?, ?)", id, state, written(began), ended and written(ended))
    report = empty.scan(run_tables=(MAPPED,), watching=True)
    assert [finding.ids for finding in report.findings] == [("0",)]
    assert sum(tally.succeeded for tally in report.jobs[0].activity.values()) == 1
    assert "1 row with the status 9" in notes(report)
    empty.repair("orphaned-run", run_tables=(MAPPED,))
    [(state, ended)] = empty.sql("SELECT state, ended FROM task_runs WHERE id = 0")
    assert (state, ended) == (3, written(read_moment(ended)))
    assert ago("1m") < read_moment(ended) <= ago("0s")


PLAIN = RunTable(table="runs", finished="ended", error="error")


def with_runs(store, *rows, key="integer", text="text"):
    store.sql(f"CREATE TABLE runs (id {key}, job {text}, status {text}, started_at text, ended text, error text)")
    for id, started in rows:
        started = started.isoformat() if isinstance(started, datetime) else started
        store.sql("INSERT INTO runs VALUES (?, 'sync', 'RUNNING', ?, '', NULL)", id, started)
    return store


def test_runs_with_binary_keys_padded_words_and_an_empty_end_are_closed_and_put_back(empty):
    key = "bytea" if empty.url.startswith("postgres") else "blob"
    before = with_runs(empty, (b"\xff\x01", ago("2h")), key=key, text="char(10)").dump("runs")
    entry = empty.repair("orphaned-run", job="sync", run_tables=(PLAIN,))
    assert (entry.outcome, entry.ids) == ("force-closed", ("ff01",))
    assert empty.undo(entry).outcome == "undone"
    assert empty.dump("runs") == before


@pytest.mark.parametrize("ending", ["error = 'disk full'", "ended = '2026-01-05T10:00:00Z'"])
def test_undo_keeps_the_failure_that_a_live_run_has_since_recorded(sqlite, ending):
    entry = with_runs(sqlite, (1, ago("2h"))).repair("orphaned-run", run_tables=(PLAIN,))
    sqlite.sql(f"UPDATE runs SET {ending}")
    assert sqlite.undo(entry).outcome == "refused"


@pytest.mark.parametrize(("started", "note"), [("2026-01-05", "such as '2026-01-05'"), (ahead("9h"), "in the future")])
def test_start_that_gives_no_age_is_said_and_its_run_left_open(sqlite, started, note):
    report = with_runs(sqlite, (1, started)).scan(run_tables=(PLAIN,))
    assert not report.findings
    assert note in notes(report)


def test_error_column_may_hold_json(postgres):
    with_runs(postgres, (1, ago("2h"))).sql("""ALTER TABLE runs ALTER error TYPE jsonb USING '{"code": 7}'""")
    postgres.sql("UPDATE runs SET status = 'FAILED'")
    assert postgres.scan(run_tables=(PLAIN,)).jobs[0].last_error == '{"code": 7}'


def test_table_mapped_in_the_file_may_have_uuids_enums_json_and_zones(postgres, unjam, tmp_path):
    postgres.sql("CREATE TYPE state AS ENUM ('busy', 'done', 'lost')")
    postgres.sql("""CREATE TABLE "Runs" ("runId" uuid, about jsonb, status state, started_at timestamptz(0),
        ended timestamptz(0), took numeric, why varchar(50))""")
    postgres.sql("""INSERT INTO "Runs" VALUES (?, '{"name": "sync"}', 'busy', now() - interval '2h')""", str(uuid4()))
    (tmp_path / "unjam.toml").write_text(f"""
        [sources.app]
        url = "{postgres.url}"
        [[sources.app.run_tables]]
        table = "runs"
        id = "runid"
        job = "about"
        job_json_key = "name"
        finished = "ended"
        duration_ms = "took"
        error = "why"
        running = "busy"
        succeeded = "done"
        failed = "lost"
        repair = true
    """)
    before = postgres.dump('"Runs"')
    assert unjam.in_process("fix", "--apply", "--job", "sync").returncode == 0
    assert postgres.sql('SELECT status::text, why FROM "Runs"') == [("lost", "interrupted by restart")]
    assert unjam.in_process("undo", "1").returncode == 0
    assert postgres.dump('"Runs"') == before


def test_wrong_mapping_names_what_is_absent(sqlite):
    assert sqlite.error(run_tables=(MAPPED,)) == "no table TASK_RUNS"
    sqlite.sql("CREATE TABLE task_runs (id, name, state, began)")
    assert "has no ended; it has id, name, state and began" in sqlite.error(run_tables=(MAPPED,))


def test_job_known_only_from_its_log_cannot_be_run(sqlite):
    sqlite.log("import", "SUCCESS", ago("1m"), "1s")
    session = sqlite.session()
    assert Repairer(session, journal(), "tester").run_now(session.scan().jobs[0]).outcome == "refused"


@pytest.mark.parametrize("frames", [3, 60, 300])
def test_last_error_is_the_exception_at_the_end_of_a_python_traceback(log, unjam, frames):
    stack = "".join(f'  File "/app/module_{n}.py", line {n}, in step\n    step(ü)\n' for n in range(frames))
    error = f"Job failed\nTraceback (most recent call last):\n{stack}KeyError: 'sku'\n"
    log.log("import", "FAILED", ago("1h"), "1s", errorDetails=error)
    assert log.scan().jobs[0].last_error == "KeyError: 'sku'"
    [shown] = unjam.in_process("show", "import", log.url, "--json").json()["job"]["errors"]
    assert (shown["message"], shown["stack"][0], shown["stack"][-1]) == (
        "KeyError: 'sku'",
        "Job failed",
        "KeyError: 'sku'",
    )
