"""Databases that are absent, locked, forbidden, silent or on another clock."""

import hashlib
import json
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from sqlalchemy import text

from tests.stores.sql.store import LAST_RUN, LOG, OUTBOX, Store, ago, ahead, journal, verdicts
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from unjam import UnjamError
from unjam.base import clock
from unjam.runlog import guard
from unjam.service.repairing import Repairer
from unjam.stores.sql.backends import postgres as postgres_backend
from unjam.stores.sql.backends import postgres_connection, time_limits
from unjam.stores.sql.backends import sqlite as sqlite_backend
from unjam.stores.sql.database import Database


def jam(store):
    store.schedule("import", ago("2h"), status="processing")
    store.log("sync", "RUNNING", ago("2h"))
    return [("orphaned-run", "sync", "warning"), ("outbox-wedge", "import", "critical")]


def test_database_with_none_of_the_tables_is_one_line_and_exit_2(empty, unjam):
    empty.sql("CREATE TABLE orders (id integer)")
    result = unjam.in_process("scan", empty.url)
    [line] = result.errors.splitlines()
    assert result.returncode == 2
    assert "unjam knows no scheduler in this database. Check that the URL" in line


LOOKING = """
import json, sys, unjam
from sqlalchemy import Engine, event
from unjam.schedulers.registry import declarations
statements = []
event.listen(Engine, "before_cursor_execute", lambda _, __, statement, *___: statements.append(statement))
for url in sys.argv[1:]:
    unjam.scan(url)
    imported = [d.name for d in declarations() if d.scheduler.partition(":")[0] in sys.modules]
    print(json.dumps([statements, imported + [name for name in sys.modules if ".mapped." in name]]))
    statements.clear()
"""


@pytest.mark.live
def test_absent_schedulers_share_one_query_of_the_catalogue_and_are_not_imported(postgres_url, sqlite, tmp_path):
    empty = [f"sqlite:///{tmp_path}/empty.db", postgres_url]
    for url in empty:
        for table in ("job", "alembic_version", "work_schedule"):  # Near the names of a mapping's tables.
            Store(url).sql(f"CREATE TABLE {table} (id integer)")
    sqlite.sql(f"DROP TABLE {LOG}")
    sqlite.sql(f"DROP TABLE {LAST_RUN}")
    lines = subprocess.check_output([sys.executable, "-c", LOOKING, *empty, sqlite.url], cwd=tmp_path).splitlines()
    *of_empty, (_, imported_for_cap) = map(json.loads, lines)
    for url, (statements, imported) in zip(empty, of_empty, strict=True):
        reads = [statement for statement in statements if "FROM" in statement]
        assert (reads, imported) == ([Database(url, None).backend.catalog_query], [])
    assert imported_for_cap == ["cap"]


def test_missing_sqlite_file_is_not_created(tmp_path):
    assert Store(f"sqlite:///{tmp_path}/app.db").error() == f"there is no SQLite file {tmp_path}/app.db"
    assert list(tmp_path.iterdir()) == []


def test_what_is_not_a_database_is_called_that(tmp_path):
    (tmp_path / "app.db").write_text("name,city\n" * 100)
    assert Store(f"sqlite:///{tmp_path}/app.db").error().endswith("is not a SQLite database")
    assert Store(f"sqlite:///{tmp_path}").error().endswith("is a folder, not a SQLite file")
    assert "names a file" in Store("sqlite://app.db").error()


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_scan_leaves_a_sqlite_file_with_any_name_and_its_folder_as_they_were(tmp_path, journal_mode):
    store = Store(f"sqlite:///{tmp_path}/50% größe #1.db").deploy()
    store.sql(f"PRAGMA journal_mode = {journal_mode}")
    expected, file = jam(store), Path(store.path)
    before = hashlib.sha256(file.read_bytes()).digest()
    assert verdicts(store.scan()) == expected
    assert (hashlib.sha256(file.read_bytes()).digest(), list(tmp_path.iterdir())) == (before, [file])


def test_connection_of_a_scan_cannot_write(store):
    with pytest.raises(UnjamError, match=r"read-only|permission to write"), Database(store.url).reading() as connection:
        connection.execute(text(f"DELETE FROM {OUTBOX}"))


def test_scan_does_not_wait_for_the_applications_open_write(store):
    expected = jam(store)
    if store.is_sqlite:
        store.sql("PRAGMA journal_mode = WAL")
    with closing(store.connect()) as app:
        app.execute("BEGIN")
        app.execute(f"UPDATE {LOG} SET initiator = 'x'")
        assert verdicts(store.scan()) == expected


def test_locked_database_is_called_that(store, monkeypatch):
    monkeypatch.setattr(sqlite_backend, "LOCK_SECONDS", 0.1)
    monkeypatch.setattr(postgres_backend, "LOCK_SECONDS", 0.1)
    with closing(store.connect()) as app:
        app.execute("BEGIN EXCLUSIVE" if store.is_sqlite else f"BEGIN; LOCK {OUTBOX}")
        assert "locked" in store.error()


@pytest.mark.parametrize(("url", "module", "extra"), [("postgres", "psycopg", "postgres"), ("hana", "hdbcli", "hana")])
def test_missing_driver_names_its_extra(url, module, extra, unjam, tmp_path):
    (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError")
    result = unjam("scan", f"{url}://u@127.0.0.1:{free_port()}", env={"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.errors.count("\n")) == (2, 1)
    assert f"pip install 'unjam[{extra}]'" in result.stderr


@pytest.mark.parametrize("scheme", ["postgresql", "hana"])
def test_refused_connection_is_one_line_without_the_password(scheme):
    port = free_port()
    error = Store(f"{scheme}://app:hunter2@127.0.0.1:{port}").error()
    assert error.startswith(f"127.0.0.1:{port}: ")
    assert "refused" in error
    assert "hunter2" not in error


@pytest.mark.parametrize("login", ["app:hun@ter2", "app:hun/ter2@x"])
def test_password_with_an_unescaped_at_sign_is_not_shown(login):
    assert "ter2" not in Store(f"postgresql://{login}@127.0.0.1:{free_port()}/db").error()


def test_tables_are_found_in_any_letter_case_and_schema(postgres):
    expected = jam(postgres)
    postgres.sql('CREATE SCHEMA "App"')
    for table in (OUTBOX, LOG, LAST_RUN):
        postgres.sql(f'ALTER TABLE {table} SET SCHEMA "App"')
        postgres.sql(f'ALTER TABLE "App".{table} RENAME TO "{table.upper()}"')
    postgres.sql(f'ALTER TABLE "App"."{OUTBOX.upper()}" RENAME status TO "STATUS"')
    assert "but one in the schema App: use --schema" in postgres.error()
    assert verdicts(postgres.scan(schema="app")) == expected
    prisma = Store(postgres.url.replace("postgresql:", "postgresql+asyncpg:") + "?schema=App&pgbouncer=true")
    assert prisma.repair("outbox-wedge").outcome == "unwedged"


@contextmanager
def user_with(postgres, *grants):
    name = f"user_{uuid4().hex}"
    postgres.sql(f"CREATE ROLE {name} LOGIN")
    try:
        for grant in grants:
            postgres.sql(f"GRANT {grant} TO {name}")
        yield Store(postgres.url.replace("postgres@", f"{name}@"))
    finally:
        postgres.sql(f"DROP OWNED BY {name}")
        postgres.sql(f"DROP ROLE {name}")


SCANNING = f"SELECT ON {OUTBOX}, {LOG}, {LAST_RUN}"
REPAIRING = (
    f"UPDATE (status, attempts, lastAttemptTimestamp) ON {OUTBOX}",
    f"UPDATE (status, finishedAt, durationMs, errorDetails) ON {LOG}",
)
RUNNING_NOW = f"INSERT, DELETE ON {OUTBOX}"


def test_select_is_enough_to_scan_and_its_repairs_are_refused(postgres):
    expected = jam(postgres)
    with user_with(postgres, SCANNING) as user:
        assert verdicts(user.scan()) == expected
        entry = user.repair("outbox-wedge")
    assert entry.outcome == "refused"
    assert "ermission denied for table cds_outbox_messages" in entry.detail


def test_the_documented_grants_are_enough_for_every_repair_and_its_undo(postgres):
    jam(postgres)
    postgres.queue("mail", ago("1h"), attempts=10, lastAttemptTimestamp=ago("1h"))
    with user_with(postgres, SCANNING, *REPAIRING, RUNNING_NOW) as user:
        entries = [user.repair(kind) for kind in ("outbox-wedge", "orphaned-run", "dead-letter")]
        session = user.session()
        entries.append(Repairer(session, journal(), "tester").run_now(session.scan().jobs[0]))
        assert [entry.outcome for entry in entries] == ["unwedged", "force-closed", "revived", "queued"]
        assert [user.undo(entry).outcome for entry in entries] == ["undone"] * 4


def test_guard_needs_no_right_to_create_once_its_tables_exist(postgres):
    guard("first", postgres.url)(lambda: None)()
    grants = (
        "SELECT ON unjam_guard_version",
        "SELECT, INSERT, UPDATE ON unjam_guard_jobs",
        "SELECT, INSERT, UPDATE, DELETE ON unjam_guard_runs",
    )
    with user_with(postgres, *grants) as user:
        guard("second", user.url)(lambda: None)()
    assert postgres.sql("SELECT status FROM unjam_guard_runs") == [("SUCCESS",)] * 2


@pytest.mark.parametrize("forbidden", [OUTBOX, LOG, LAST_RUN])
def test_one_forbidden_table_is_an_error_and_not_an_absence(postgres, forbidden):
    with user_with(postgres, f"SELECT ON {', '.join({OUTBOX, LOG, LAST_RUN} - {forbidden})}") as user:
        assert user.error().startswith(f"permission denied for table {forbidden.lower()}")


def test_row_security_that_would_hide_rows_is_an_error(postgres):
    jam(postgres)
    postgres.sql(f"ALTER TABLE {OUTBOX} ENABLE ROW LEVEL SECURITY")
    with user_with(postgres, SCANNING) as user:
        assert "row-level security" in user.error()


@contextmanager
def through(postgres, postgres_server, **faults):
    with Proxy(postgres_server.port, **faults) as proxy:
        yield Store(postgres.url.replace(f":{postgres_server.port}/", f":{proxy.port}/")), proxy


def test_connection_dropped_at_any_point_is_an_error_and_never_an_all_clear(postgres, postgres_server):
    expected = jam(postgres)
    with through(postgres, postgres_server) as (store, proxy):
        for proxy.cut_after in range(0, 100_000, 331):
            report = store.session().scan()
            if report.sources[0].error is None:
                break
            assert report.sources[0].error == f"the connection to 127.0.0.1:{proxy.port} was lost"
    assert proxy.cuts > 5
    assert verdicts(report) == expected


@pytest.mark.parametrize("fault", [{"silent": True}, {"silent_after": 1500}], ids=["at once", "in mid-scan"])
def test_silent_server_is_given_up_on(postgres, postgres_server, fault, monkeypatch):
    monkeypatch.setitem(postgres_connection.DEFAULTS, "connect_timeout", 2)  # The least that psycopg takes.
    monkeypatch.setattr(time_limits, "REPLY_SECONDS", 0.5)
    with through(postgres, postgres_server, **fault) as (store, proxy):
        assert store.error() == f"127.0.0.1:{proxy.port} does not answer"


@pytest.mark.parametrize("step", ["commit", "rollback", "stream"])
def test_server_that_goes_silent_between_queries_is_given_up_on(postgres_url, postgres_server, step, monkeypatch):
    with through(Store(postgres_url), postgres_server) as (store, proxy):  # noqa: SIM117
        with pytest.raises(UnjamError, match="does not answer"), Database(store.url).reading() as connection:  # noqa: PT012
            rows = connection.exec_driver_sql("SELECT generate_series(1, 9)", execution_options={"yield_per": 2})
            monkeypatch.setattr(time_limits, "REPLY_SECONDS", 0.2)
            proxy.silent = True
            with rows:
                list(rows) if step == "stream" else getattr(connection, step)()


def test_time_limit_is_for_each_reply_and_not_for_the_connection(postgres_url, monkeypatch):
    with Database(postgres_url).reading() as connection:
        monkeypatch.setattr(time_limits, "REPLY_SECONDS", 1)
        assert [connection.scalar(text("SELECT 7 FROM pg_sleep(0.1)")) for _ in range(11)] == [7] * 11


@pytest.mark.parametrize(("cut_on", "outcome", "count"), [(b"UPDATE ", "refused", 0), (b"COMMIT", "failed", 1)])
def test_connection_dropped_in_mid_repair_is_settled_from_the_row(postgres, postgres_server, cut_on, outcome, count):
    jam(postgres)
    with through(postgres, postgres_server, cut_on=cut_on) as (store, _):
        entry = store.repair("outbox-wedge")
        wait_until(lambda: len(postgres.sql(f"SELECT 1 FROM {OUTBOX} WHERE status IS NULL")) == count)
        Repairer(store.session(), journal())
    assert (entry.outcome, journal().entry(entry.id).count) == (outcome, count)


@pytest.mark.parametrize("minutes", [-10, 10])
def test_this_machines_clock_does_not_matter(postgres, monkeypatch, minutes):
    postgres.scan()  # Every module that reads the clock is then loaded.
    true_time = clock.utcnow
    for module in [
        module for module in sys.modules.values() if getattr(module, "__dict__", {}).get("utcnow") is true_time
    ]:
        monkeypatch.setattr(module, "utcnow", lambda: true_time() + timedelta(minutes=minutes))
    assert abs(clock.utcnow() - datetime.now(UTC)) > timedelta(minutes=9)
    postgres.schedule("soon", ahead("5m"), target="a")
    postgres.schedule("late", ago("5m"), target="b")
    postgres.schedule("wedged", ago("2h"), status="processing")
    postgres.log("young", "RUNNING", ago("55m"))
    with guard("guarded", postgres.url):
        assert [finding.job for finding in postgres.scan().findings] == ["wedged", "late"]
    postgres.repair("outbox-wedge")
    assert [kind for kind, job, _ in verdicts(postgres.scan()) if job == "wedged"] == ["missed-run"]
    assert [kind for kind, job, _ in verdicts(postgres.scan(grace=timedelta(0))) if job == "wedged"] == ["overdue-task"]
