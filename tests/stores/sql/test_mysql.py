"""MySQL and MariaDB: run logs, the guard, grants and broken connections."""

from contextlib import closing, contextmanager
from uuid import uuid4

import pytest
from sqlalchemy import text

from tests.stores.sql.store import LOG, Store, ago, notes, verdicts
from tests.support.proxy import Proxy
from unjam import UnjamError
from unjam.runlog import guard
from unjam.schedulers.runlog.run_table import RunTable
from unjam.stores.sql.backends import mysql_connection, time_limits
from unjam.stores.sql.backends.mysql_options import Tls, driver_options
from unjam.stores.sql.database import Database

ORPHAN = [("orphaned-run", "sync", "warning")]


@pytest.fixture
def mysql(mysql_url):
    store = Store(mysql_url).deploy(LOG)
    store.log("sync", "RUNNING", ago("2h"))
    return store


@contextmanager
def user_with(mysql, *grants, password="p%40ss"):
    name = f"u{uuid4().hex[:20]}"
    mysql.sql(f"CREATE USER {name} IDENTIFIED BY 'p@ss'")
    for grant in grants:
        mysql.sql(f"GRANT {grant} TO {name}")
    yield Store(mysql.url.replace("root@", f"{name}:{password}@"))


def test_orphan_is_closed_and_put_back(mysql):
    mysql.log("sync", "SUCCESS", ago("3h"), "1s")
    mysql.log("Sync", "RUNNING", ago("5m"))
    mysql.log(None, "SUCCESS", ago("1h"), "1s", metadata='{"jobName":"imp')
    before, report = mysql.dump(LOG), mysql.scan(watching=True)
    assert (verdicts(report), sorted(job.name for job in report.jobs)) == (ORPHAN, ["Sync", "sync"])
    entry = mysql.repair("orphaned-run")
    assert (entry.outcome, verdicts(mysql.scan())) == ("force-closed", [])
    assert (mysql.undo(entry).outcome, mysql.dump(LOG)) == ("undone", before)


def test_timestamp_columns_are_read_whatever_the_servers_zone(mysql_url):
    store, runs = Store(mysql_url), RunTable(table="runs", finished="ended")
    store.sql("""CREATE TABLE runs (id int PRIMARY KEY, job tinytext, status enum('RUNNING', 'SUCCESS', 'FAILED'),
        started_at timestamp NULL, ended timestamp NULL)""")
    store.sql(
        "INSERT INTO runs VALUES (1, 'sync', 'RUNNING', ?, NULL), (2, 'sync', 'RUNNING', ?, NULL)", ago("2h"), ago("5m")
    )
    before, entry = store.dump("runs"), store.repair("orphaned-run", job="sync", run_tables=(runs,))
    assert (entry.outcome, entry.ids) == ("force-closed", ("1",))
    assert (store.undo(entry).outcome, store.dump("runs")) == ("undone", before)


def test_guard_lets_one_run_in_at_a_time(mysql_url):
    with guard("nightly", mysql_url):
        assert guard("nightly", mysql_url)(lambda: True)() is None
        assert guard("Nightly", mysql_url)(lambda: True)() is True
        assert {job.name: job.status for job in Store(mysql_url).scan().jobs} == {"nightly": "running", "Nightly": "ok"}
    assert guard("nightly", mysql_url)(lambda: True)() is True


def test_select_is_enough_to_scan_and_a_repair_is_refused(mysql):
    with user_with(mysql, f"SELECT ON {LOG}") as user:
        assert verdicts(user.scan()) == ORPHAN
        entry = user.repair("orphaned-run")
    assert (entry.outcome, "UPDATE command denied" in entry.detail) == ("refused", True)


def test_wrong_password_is_named_and_not_shown(mysql):
    with user_with(mysql, f"SELECT ON {LOG}", password="hunter2") as user:
        assert "Access denied" in user.error()
        assert "hunter2" not in user.error()


def test_connection_of_a_scan_cannot_write(mysql):
    with pytest.raises(UnjamError, match="read-only"), Database(mysql.url).reading() as connection:
        connection.execute(text(f"DELETE FROM {LOG}"))


@pytest.mark.soak
def test_locked_table_is_called_that(mysql):
    with closing(mysql.connect()) as app:
        app.query(f"LOCK TABLES {LOG} WRITE")
        assert "locked" in mysql.error()


def test_connection_dropped_at_any_point_is_an_error_and_never_an_all_clear(mysql, mysql_server):
    with Proxy(mysql_server.port) as proxy:
        store = Store(mysql.url.replace(f":{mysql_server.port}/", f":{proxy.port}/") + "?ssl-mode=DISABLED")
        for proxy.cut_after in range(0, 100_000, 331):
            report = store.session().scan()
            if report.sources[0].error is None:
                break
            assert report.sources[0].error == f"the connection to 127.0.0.1:{proxy.port} was lost"
    assert (proxy.cuts > 5, verdicts(report)) == (True, ORPHAN)


@pytest.mark.parametrize("fault", [{"silent": True}, {"silent_after": 1500}], ids=["at once", "in mid-scan"])
def test_silent_server_is_given_up_on(mysql, mysql_server, fault, monkeypatch):
    monkeypatch.setattr(mysql_connection, "CONNECT_SECONDS", 0.25)
    monkeypatch.setattr(time_limits, "REPLY_SECONDS", 0.5)
    with Proxy(mysql_server.port, **fault) as proxy:
        store = Store(mysql.url.replace(f":{mysql_server.port}/", f":{proxy.port}/") + "?ssl-mode=DISABLED")
        assert store.error() == f"127.0.0.1:{proxy.port} does not answer"


def test_user_with_a_password_logs_in_over_a_unix_socket(mysql, mysql_server):
    with user_with(mysql, f"SELECT ON {LOG}") as user:
        assert verdicts(Store(f"{user.url}?socket={mysql_server.socket}&ssl-mode=DISABLED").scan()) == ORPHAN


def test_user_who_may_not_see_every_table_is_told_so(mysql):
    mysql.sql("CREATE TABLE orders (id int)")
    with user_with(mysql, f"SELECT ON {LOG}") as user:
        assert "hides the others" in notes(user.scan())
    with user_with(mysql, "SELECT ON orders") as user:
        assert "grant SELECT on the whole database" in user.error()
    with user_with(mysql, f"SELECT ON {mysql.url.rpartition('/')[2]}.*") as user:
        assert "hides the others" not in notes(user.scan())


@pytest.mark.parametrize(
    ("options", "tls"),
    [
        ({"serverTimezone": "UTC", "useSSL": "false"}, None),
        ({"ssl-mode": "REQUIRED"}, Tls("required")),
        ({"ssl_ca": "ca.pem"}, Tls("verify_ca", ca="ca.pem")),
        ({"sslaccept": "strict", "sslcert": "ca.pem"}, Tls("verify_identity", ca="ca.pem")),
    ],
)
def test_tls_is_asked_for_in_each_drivers_words(options, tls):
    assert driver_options(options).get("ssl") == tls


def test_tls_option_that_cannot_be_followed_is_refused():
    with pytest.raises(UnjamError, match="TLS option"):
        driver_options({"trustCertificateKeyStoreUrl": "file:store.jks"})
