"""A user's own mapping: what it finds, its bounds, and its mistakes."""

from datetime import timedelta

import pytest
from sqlalchemy import Engine, event

import unjam
from tests.schedulers.mapped.shop import MAPPING, STEPS, Shop, alarms, statuses, with_query
from unjam.model.memory import Memory
from unjam.schedulers.mapped import BUILT_IN, FOLDER, reader
from unjam.schedulers.mapped.mapping import read_mapping
from unjam.service.session import Session
from unjam.service.sources import load_settings
from unjam.stores.sql.backends import sqlite

pytestmark = pytest.mark.live

TRACEBACK = (
    'Traceback (most recent call last):\n  File "jobs.py", line 7, in run\nOSError: no way to ftp://app:hunter2@feed'
)


@pytest.fixture
def shop(tmp_path):
    return Shop(f"sqlite:///{tmp_path}/app.db", tmp_path)


@pytest.fixture(params=["sqlite", "postgres", "mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def any_shop(request, database_of, tmp_path):
    return Shop(database_of(request.param), tmp_path)


def minutes(*ages):
    return [timedelta(minutes=age) for age in ages]


def test_each_step_of_the_manual_does_what_it_says(any_shop):
    shop = any_shop.job(1, "report").ran(1, "ok", "23h").job(2, "feed").job(3, "old", "2d", enabled=False)
    shop.ran(2, "ok", "10h").ran(2, "error", *minutes(*range(10, 110)), message=TRACEBACK).ran(3, "error", "3d")
    shop.job(4, "import").ran(4, "ok", "47h").ran(4, "busy", "23h")
    first = shop.scan(STEPS[0])
    assert (first.exit_status, set(statuses(first).values())) == (0, {"unproved", "paused"})

    second = shop.scan()
    assert statuses(second) == {"report": "ok", "feed": "failing", "old": "paused", "import": "stuck"}
    assert alarms(second) == [("exhausted-retries", "feed", "critical"), ("stuck-active", "import", "critical")]
    failure = next(finding for finding in second.findings if finding.job == "feed")
    assert (failure.count, failure.details[0]) == (100, "OSError: no way to ftp://app:***@feed")

    shop.job(5, "sync", "10m")
    down = next(finding for finding in shop.scan().findings if "sync" in (finding.job, *finding.schedules))
    assert (down.kind, down.next_step) == ("scheduler-down", "Run `systemctl restart shop-cron`.")


def test_show_lists_the_runs_with_their_stack(any_shop, unjam):
    any_shop.job(1, "feed").job(2, "other").ran(1, "ok", "3h", "2h").ran(1, "busy", "1m").ran(2, "ok", "1h")
    any_shop.ran(1, "error", "1h", message="x" * 20_000 + "\n" + TRACEBACK).configure()
    shown = unjam.in_process("show", "feed", "--json")
    assert [run["outcome"] for run in shown.json()["job"]["runs"]] == ["failed", "succeeded", "succeeded"]
    assert "running" in unjam.in_process("show", "feed").stdout.lower()
    assert ("jobs.py" in shown.stdout, "hunter2" in shown.stdout) == (True, False)


def test_a_late_job_beside_one_that_was_started_since_is_passed_over(shop):
    shop.job(1, "sync", "10m").job(2, "mail").ran(2, "ok", "2m")
    assert alarms(shop.scan()) == [("overdue-task", "sync", "critical")]


def test_a_schedule_that_catches_up_is_not_late(shop):
    shop.job(1, "history", "90d").ran(1, "ok", "20s", "10s").job(2, "mail").ran(2, "ok", "5s")
    assert alarms(shop.scan()) == []


def test_a_long_run_is_not_missed(shop):
    shop.job(1, "export", timedelta(hours=-23.5)).ran(1, "ok", timedelta(hours=24.5)).ran(1, "busy", "30m")
    report = shop.scan()
    assert (statuses(report), alarms(report)) == ({"export": "running"}, [])


def test_an_old_tick_that_still_fails_does_not_undo_a_later_success(shop):
    shop.job(1, "sync").ran(1, "error", "47h", took=timedelta(hours=46)).ran(1, "ok", "23h")
    assert statuses(shop.scan()) == {"sync": "ok"}


def test_a_row_that_was_left_running_is_a_hazard_and_then_passed_over(shop):
    shop.job(1, "fresh").ran(1, "busy", "5h").ran(1, "ok", "4h").job(2, "stale").ran(2, "busy", "9d").ran(2, "ok", "4h")
    report = shop.scan()
    assert (statuses(report), alarms(report)) == (
        {"fresh": "ok", "stale": "ok"},
        [("stuck-active", "fresh", "warning")],
    )


@pytest.mark.parametrize(("age", "found"), [("2h", ["critical"]), ("9d", [])])
def test_failures_of_a_job_without_times_stop_counting_when_it_may_be_retired(shop, age, found):
    shop.job(1, "sync").ran(1, "error", "11d", "10d", age)
    report = shop.scan(with_query("schedules", 'SELECT id AS "key", name FROM {cron_jobs}'))
    assert ([severity for *_, severity in alarms(report)], statuses(report)) == (found, {"sync": "failing"})


@pytest.mark.parametrize(("age", "found"), [("5s", []), ("40s", []), ("3m", ["warning"]), ("20m", ["critical"])])
def test_a_heartbeat_that_stops_is_told_before_any_run_is_late(shop, age, found):
    shop.job(1, "report").ran(1, "ok", "23h")
    report = shop.scan(with_query("dispatchers", f"SELECT '{shop.ago(age)}' AS last_seen, 10 AS every"))
    assert alarms(report) == [("scheduler-down", "", severity) for severity in found]


def test_a_schedule_is_given_its_times_by_the_settings(shop):
    shop.job(1, "sync").ran(1, "ok", "30m")
    untimed = with_query("schedules", 'SELECT id AS "key", name FROM {cron_jobs}')
    assert "`cron` or `every`" in shop.scan(untimed).jobs[0].to_prove
    assert statuses(shop.scan(untimed, 'jobs.sync.every = "1h"')) == {"sync": "ok"}
    assert alarms(shop.scan(untimed, 'jobs.sync.every = "5m"')) == [("scheduler-down", "", "critical")]


def test_names_of_schemas_are_quoted_and_each_schema_is_judged_alone(postgres_url, tmp_path):
    odd = 'a"; DROP :x %s {y}'
    shop = Shop(postgres_url, tmp_path).job(1, "sync").ran(1, "ok", "23h")
    shop.sql("CREATE SCHEMA plain")
    Shop(postgres_url, tmp_path, "plain").job(1, "sync", "30m")
    shop.sql('ALTER SCHEMA plain RENAME TO "' + odd.replace('"', '""').replace(":", r"\:") + '"')
    report = shop.scan()
    assert sorted(job.status for job in report.jobs) == ["ok", "overdue"]
    assert [(finding.kind, finding.queue) for finding in report.findings] == [("scheduler-down", odd)]


def test_text_in_a_query_is_left_as_it_is(any_shop):
    sql = """SELECT '{a} :b 100% ; -- c' AS "key" FROM {cron_jobs}; """.replace(
        "FROM", "/* a job's */ -- {no}; one\nFROM"
    )
    assert list(statuses(any_shop.job(1, "sync").scan(with_query("schedules", sql)))) == ["{a} :b 100% ; -- c"]


def test_a_query_cannot_write(postgres_url, tmp_path):
    shop = Shop(postgres_url, tmp_path).job(1, "sync")
    shop.sql("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM cron_jobs RETURNING id'")
    assert "read-only" in shop.error(with_query("schedules", 'SELECT wipe() AS "key"'))
    hidden = "SELECT $$'$$ AS \"key\") m; COMMIT; DELETE FROM cron_jobs; COMMIT; SELECT * FROM (SELECT $$'$$"
    assert "multiple commands" in shop.error(with_query("schedules", hidden))
    assert list(statuses(shop.scan())) == ["sync"]


def test_a_query_that_never_ends_is_cut_off_on_sqlite_too(shop, monkeypatch):
    monkeypatch.setattr(sqlite, "STATEMENT_SECONDS", 0)
    endless = 'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) AS "key" FROM n'
    assert "the query schedules: a query took longer" in shop.error(with_query("schedules", endless))


def test_the_cap_on_runs_leaves_schedules_unproved(shop, monkeypatch):
    monkeypatch.setattr(reader, "MAX_RUN_ROWS", 3)
    for id in (1, 2, 3):
        shop.job(id, f"job{id}").ran(id, "error", "47h").ran(id, "ok", "23h")
    report = shop.scan()
    assert (statuses(report), alarms(report)) == ({"job1": "ok", "job2": "unproved", "job3": "unproved"}, [])


def test_the_cap_on_schedules_is_an_error_and_makes_none_missing(shop, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROWS", 1)
    report = shop.job(1, "first").job(2, "second").scan(settings='expect = ["second"]')
    assert (report.exit_status, list(statuses(report)), report.findings) == (2, ["first"], ())


@pytest.mark.parametrize(
    ("query", "sql", "said"),
    [
        ("schedules", "SELECT name FROM {cron_jobs}", "it needs the column key"),
        ("schedules", 'SELECT id AS "key", payload FROM {cron_jobs}', "its column payload is unknown; it can have key"),
        ("schedules", 'SELECT id AS "key", nme AS name FROM {cron_jobs}', "no such column: nme"),
        ("schedules", 'SELECT 1 AS "key" FROM {cron_jobs}', "its column key has '1' 2 times"),
        ("schedules", 'SELECT NULL AS "key"', "its column key is NULL"),
        ("schedules", 'SELECT id AS "key", payload AS next_due FROM {cron_jobs}', "its column next_due has a value"),
        ("schedules", 'SELECT id AS "key" FROM {jobs}', "{jobs} is neither a key of [sql] nor a table"),
        ("schedules", 'SELECT 1 AS "key"; DELETE FROM cron_jobs', "it must be one SELECT"),
        ("runs", "SELECT job_id AS schedule, started_at AS due, state AS outcome FROM {cron_runs}", "not running, "),
        ("schedules", 'SELECT id AS "key", {"isOff"} AS paused FROM {cron_jobs}', "no such column: isOff"),
        ("waiting", "SELEKT 1", "syntax error"),
    ],
)
def test_a_mistake_in_a_query_gets_one_line(shop, query, sql, said):
    report = shop.job(1, "sync").job(2, "mail").ran(1, "ok", "23h").scan(with_query(query, sql))
    error = report.sources[0].error
    assert error.startswith(f"{shop.folder}/shop-cron.toml: the query {query}: ")
    assert said in error
    assert ("\n" in error, "s3cret" in error, statuses(report).get("sync", "unknown")) == (False, False, "unknown")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('lag = "10s"', "lag = 10", "lag: '10' is not a duration"),
        ('lag = "10s"', 'lga = "10s"', "unknown key `lga`"),
        ('lag = "10s"', 'dialect = "unix"', "dialect must be crontab, "),
        ("runs = ", "run = ", "sql.run is not schedules, runs, waiting or dispatchers"),
        ("[signs]", "[signs", "not valid TOML"),
        ("scheduler-down", "scheduler-dead", "a mapping can find only missed-run, "),
        ("cron_jobs = ", "jobs = ", "no schema has all the tables of its signs: jobs"),
        ('"pattern"]', '"patern"]', "not there: cron_jobs.patern"),
    ],
)
def test_a_broken_mapping_costs_its_own_part_alone(shop, old, new, said):
    (shop.folder / "good.toml").write_text("\ufeff" + MAPPING.replace("\n", "\r\n"), encoding="utf-8")
    report = (
        shop.job(1, "sync").ran(1, "ok", "23h").scan(MAPPING.replace(old, new), files=["shop-cron.toml", "good.toml"])
    )
    assert (report.exit_status, statuses(report)) == (2, {"sync": "ok"})
    assert report.sources[0].error.startswith(f"{shop.folder}/shop-cron.toml: ")
    assert said in report.sources[0].error


def test_a_missing_file_and_a_taken_name_are_named(shop):
    assert shop.error(files=["lost.toml"]) == "lost.toml: No such file or directory"
    with pytest.raises(unjam.UnjamError, match="the name celery is taken"):
        shop.scan(files=["celery.toml"])
    with pytest.raises(unjam.UnjamError, match="takes only airflow, "):
        shop.scan(settings='skip_mappings = ["airflo"]')


def test_a_built_in_mapping_can_be_left_out_or_replaced(shop):
    shop.job(1, "sync").sql("CREATE TABLE apscheduler_jobs (id, next_run_time)")
    shop.sql("INSERT INTO apscheduler_jobs VALUES ('tick', NULL)")
    (shop.folder / "apscheduler.toml").write_text(MAPPING)
    assert set(statuses(shop.scan())) == {"sync", "tick"}
    assert set(statuses(shop.scan(settings='skip_mappings = ["apscheduler"]'))) == {"sync"}
    assert set(statuses(shop.scan(files=["apscheduler.toml"]))) == {"sync"}


def test_a_refused_table_names_the_grant_and_the_pickle_needs_none(postgres_url, tmp_path):
    user = f"reader_{postgres_url.rpartition('/')[2]}"
    shop, url = Shop(postgres_url, tmp_path), postgres_url.replace("postgres@", f"{user}@")
    shop.sql("CREATE TABLE apscheduler_jobs (id text, next_run_time float, job_state bytea)", f"CREATE USER {user}")
    error = unjam.scan(url).sources[0].error
    assert error.endswith('needs SELECT on its tables, or set skip_mappings = ["apscheduler"] for this source')
    shop.sql(
        "INSERT INTO apscheduler_jobs VALUES ('sync')",
        f"GRANT SELECT (id, next_run_time) ON apscheduler_jobs TO {user}",
    )
    assert statuses(unjam.scan(url)) == {"sync": "paused"}


def test_an_unknown_database_gets_a_next_step(shop):
    assert unjam.scan(shop.url).sources[0].error == (
        "unjam knows no scheduler in this database. These tables may hold schedules: cron_jobs and cron_runs. "
        "Describe them in a mapping (docs/mappings.md)"
    )
    shop.sql("DROP TABLE cron_jobs", "DROP TABLE cron_runs")
    assert "Check that the URL is the application's" in unjam.scan(shop.url).sources[0].error


def test_a_store_without_signs_costs_no_query(shop):
    shop.sql("CREATE TABLE job (id)", "CREATE TABLE alembic_version (id)", "CREATE TABLE work_schedule (id)")
    asked = []
    event.listen(Engine, "before_cursor_execute", note := lambda *arguments: asked.append(arguments[2]))
    try:
        unjam.scan(shop.url)
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert ["sqlite_master" in statement for statement in asked] == [True]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_mapping_is_declared_as_its_file_has_it(name):
    mapping, (title, *signs) = read_mapping(FOLDER / f"{name}.toml"), BUILT_IN[name]
    assert mapping.title == title
    assert {path.stem for path in FOLDER.iterdir()} == set(BUILT_IN)
    first = {names.partition("|")[0] for names in mapping.signs}
    assert any(all(any(table.endswith(part) for table in first) for part in sign.split("+")) for sign in signs)


def test_a_due_time_that_passed_during_its_last_run_counts_from_the_end_of_that(shop):
    shop.job(1, "export", "30m").ran(1, "ok", "1h", took=timedelta(minutes=59, seconds=58))
    assert alarms(shop.scan()) == []


def test_the_settings_stand_in_for_a_pattern_that_cannot_be_read(shop):
    shop.job(1, "sync", None, pattern="FREQ=HOURLY").ran(1, "ok", "30m")
    assert statuses(shop.scan()) == {"sync": "unproved"}
    assert statuses(shop.scan(settings='jobs.sync.every = "1h"')) == {"sync": "ok"}


@pytest.mark.parametrize(("age", "status"), [("23h", "ok"), ("24h30m", "ok"), ("25h10m", "overdue")])
def test_a_pattern_without_a_zone_is_late_only_when_it_is_in_every_zone(shop, age, status):
    in_tokyo = shop.ago(age) + timedelta(hours=9)
    shop.job(1, "report", None, pattern=f"{in_tokyo.minute} {in_tokyo.hour} * * *").ran(1, "ok", age)
    assert statuses(shop.scan(MAPPING.replace('timezone = "UTC"', ""))) == {"report": status}


def test_a_tick_that_waits_for_a_later_time_is_not_lost(shop):
    shop.job(1, "digest").ran(1, "ok", "47h")
    sent = with_query("schedules", f"""SELECT id AS "key", name, '{shop.ago("23h")}' AS last_tick FROM {{cron_jobs}}""")
    assert alarms(shop.scan(sent)) == [("missed-run", "digest", "critical")]
    assert alarms(shop.scan(with_query("waiting", "SELECT 1 AS schedule, '2999-01-01 00:00' AS due", sent))) == []


@pytest.mark.parametrize(("age", "found"), [("50s", []), ("20m", ["missed-run"])])
def test_ticks_that_are_sent_and_leave_no_row_are_missed(shop, age, found):
    shop.job(1, "sync", timedelta(minutes=-1), pattern="* * * * *").ran(1, "ok", age)
    sql = 'SELECT id AS "key", name, pattern AS cron, next_run_at AS next_due, 1 AS unanswered FROM {cron_jobs}'
    assert [kind for kind, *_ in alarms(shop.scan(with_query("schedules", sql)))] == found


def test_an_old_tick_that_succeeds_late_does_not_hide_later_failures(shop):
    shop.job(1, "sync").ran(1, "ok", "71h", took=timedelta(hours=70)).ran(1, "error", "47h", "23h")
    assert statuses(shop.scan()) == {"sync": "failing"}


def test_a_due_time_that_moves_on_without_runs_is_missed_unless_the_schedule_is_newer(shop):
    shop.job(1, "sync", timedelta(minutes=-1), pattern="* * * * *").ran(1, "ok", "5d")
    assert alarms(shop.scan()) == [("missed-run", "sync", "critical")]
    assert alarms(shop.scan(MAPPING.replace(" AS paused", f" AS paused, '{shop.now}' AS known_since"))) == []


def test_a_row_that_was_left_running_does_not_excuse_later_ticks(shop):
    shop.job(1, "sync", timedelta(minutes=-1), pattern="* * * * *").ran(1, "busy", "9d").ran(1, "ok", "5d")
    assert alarms(shop.scan()) == [("missed-run", "sync", "critical")]


def test_a_due_time_that_moves_only_when_the_run_ends_is_not_late(shop):
    shop.job(1, "export", "5m").ran(1, "ok", "24h5m", took=timedelta(minutes=30)).ran(1, "busy", "5m")
    assert alarms(shop.scan()) == []


@pytest.mark.parametrize(("first", "then", "status"), [("error", "ok", "ok"), ("ok", "error", "failing")])
def test_the_last_attempt_at_a_tick_decides(shop, first, then, status):
    shop.job(1, "sync").ran(1, first, "23h").ran(1, then, "22h")
    assert statuses(shop.scan(MAPPING.replace("started_at AS due", f"'{shop.ago('23h')}' AS due"))) == {"sync": status}


def test_a_run_in_the_future_proves_nothing_until_the_zone_is_given(shop):
    shop.now += timedelta(hours=9)
    report = shop.job(1, "sync").ran(1, "ok", "8h").scan()
    assert (statuses(report), "use_tz = false" in report.sources[0].error) == ({"sync": "unknown"}, True)
    assert statuses(shop.scan(settings='use_tz = false\ntimezone = "Asia/Tokyo"')) == {"sync": "ok"}


def test_a_scheduler_without_a_row_is_a_warning_and_one_that_cannot_be_read_is_not_down(shop):
    shop.job(1, "report").ran(1, "ok", "23h")
    [absent] = shop.scan(with_query("dispatchers", "SELECT NULL AS last_seen WHERE 0")).findings
    assert (absent.severity, absent.summary) == ("warning", "The scheduler is not running")
    unread = shop.scan(with_query("dispatchers", "SELECT 'soon' AS last_seen"))
    assert (unread.exit_status, unread.findings) == (2, ())


def test_runs_that_match_no_schedule_are_pointed_out(shop):
    report = shop.job(1, "sync").ran(7, "error", "1h").scan()
    assert "its column schedule never has a schedule's key" in report.sources[0].not_checked[0]


def test_a_remembered_failure_ends_when_its_own_row_succeeds(shop):
    shop.job(1, "sync").ran(1, "error", "23h")
    with Session(load_settings(config=shop.configure()).sources[0]) as session:
        failing, memory = session.scan_with(Memory())
        shop.sql("UPDATE cron_runs SET state = 'ok'")
        assert [statuses(failing), statuses(session.scan_with(memory)[0])] == [{"sync": "failing"}, {"sync": "ok"}]
