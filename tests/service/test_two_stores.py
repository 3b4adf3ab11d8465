"""A source with a database and a Redis, and a lone one of each on one command line."""

import socket
import sqlite3
import time
from contextlib import closing
from select import select

import pytest

import unjam
from tests.stores.sql.store import Store, ahead, notes
from tests.support.judging import a_source
from tests.support.ports import free_port
from tests.watch.serving import add_daily_schedules
from unjam.base.errors import UnjamError
from unjam.service.session import Session
from unjam.service.sources import load_settings
from unjam.stores.redis.store import RedisStore
from unjam.stores.sql.backends import mysql_connection, postgres_connection

DATABASE, BROKER = "postgresql://app:hunter2@db/shop", "redis://:hunter2@cache/1"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: (tmp_path / "unjam.toml").write_text(f"[sources.shop]\n{text}")


def test_source_takes_urls_and_variables_in_any_order(configure, monkeypatch):
    monkeypatch.setenv("SHOP_DB", f'"{DATABASE}"')
    configure(f'urls = ["{BROKER}"]\nurl_envs = ["SHOP_DB"]\nschema = "eu"')
    (source,) = load_settings().sources
    assert source.addresses == ("db:5432/shop/eu", "cache:6379/1")
    assert source.shown_url == "postgresql://app:***@db/shop and redis://:***@cache/1"


@pytest.mark.parametrize("words", [[BROKER], [DATABASE], [BROKER, DATABASE], ["shop"]])
def test_either_url_stands_for_the_whole_source(configure, words):
    configure(f'urls = ["{BROKER}", "{DATABASE}"]')
    assert [(source.name, source.urls) for source in load_settings(words).sources] == [("shop", (DATABASE, BROKER))]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (f'urls = ["{BROKER}", "redis://other"]', "one database and one Redis"),
        (f'urls = ["{BROKER}"]\nurl = "{DATABASE}"', "needs one of"),
        ('url_envs = ["NOT_THERE"]', "NOT_THERE, which is not set"),
        (f'urls = ["{DATABASE}", "mongodb://guest:hunter2@mongo"]', "not a store URL"),
        ('urls = ["amqp://guest:hunter2@rabbit"]', "does not read RabbitMQ"),
    ],
)
def test_wrong_stores_are_refused(configure, keys, problem):
    configure(keys)
    with pytest.raises(UnjamError, match=problem) as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


def test_only_a_lone_pair_that_is_given_together_is_joined(configure):
    configure(f'url = "{DATABASE}"\n[sources.cache]\nurl = "{BROKER}"')
    assert [(s.name, s.joined.name) for s in load_settings([DATABASE, BROKER]).sources] == [
        ("shop", "cache"),
        ("cache", "shop"),
    ]
    for words in ([], [BROKER, "redis://other"], [DATABASE, BROKER, "redis://other"]):
        assert not any(source.joined for source in load_settings(words).sources)


@pytest.mark.parametrize("scheme", ["amqp", "amqps", "pyamqp"])
def test_rabbitmq_beside_a_database_is_passed_over_and_alone_is_refused(scheme, configure, tmp_path):
    store = Store(f"sqlite:///{tmp_path}/app.db").deploy()
    store.schedule("import", ahead("5m"))
    with socket.create_server(("127.0.0.1", free_port())) as listener:
        rabbit = f"{scheme}://guest:hunter2@127.0.0.1:{listener.getsockname()[1]}//"
        reports = [unjam.scan(rabbit, store.url)]
        configure(f'urls = ["{store.url}", "{rabbit}"]')
        reports += [unjam.scan(), unjam.scan(store.url, rabbit)]
        for report in reports:
            assert (report.exit_status, len(report.sources), "RabbitMQ" in notes(report)) == (0, 1, True)
        configure(f'url = "{rabbit}"')
        reports.append(unjam.scan())
        assert "does not read RabbitMQ" in reports[-1].sources[0].error
        assert not select([listener], [], [], 0)[0]
    assert "hunter2" not in str([report.to_json() for report in reports])


def test_redis_is_not_taken_for_the_rabbitmq_on_its_host(configure):
    configure(f'urls = ["{DATABASE}", "amqp://cache"]')
    assert [source.name for source in load_settings(["redis://cache"]).sources] == ["cache"]


@pytest.mark.parametrize("queue", ["celery", "mail"])
def test_database_without_queues_points_to_the_one_with_celerys(queue, configure, tmp_path, redis_server):
    redis_server.client.set("celery-task-meta-1", "{}")
    redis_server.client.sadd(f"_kombu.binding.{queue}", queue)
    redis_server.client.move(f"_kombu.binding.{queue}", 3)
    store = Store(f"sqlite:///{tmp_path}/app.db").deploy()
    store.schedule("import", ahead("5m"))
    reports = [unjam.scan(f"{redis_server.url}/{number}") for number in (0, 1)]
    reports.append(unjam.scan(redis_server.url, store.url))
    configure(f'urls = ["{store.url}", "{redis_server.url}"]')
    for report in (*reports, unjam.scan()):
        assert "database 3 has Celery's queues" in report.sources[0].error


@pytest.mark.parametrize("brand", ["postgres", pytest.param("mysql", marks=pytest.mark.soak)])
def test_database_that_waits_for_a_slow_redis_is_still_read(brand, database_of, redis_server, monkeypatch):
    def slowly(*arguments, **options):
        time.sleep(1.3)
        return scan_keys(*arguments, **options)

    store, scan_keys = Store(database_of(brand)).deploy(), RedisStore.scan_keys
    store.schedule("import", ahead("5m"))
    add_daily_schedules(redis_server.url, "nightly")
    monkeypatch.setattr(RedisStore, "scan_keys", slowly)
    monkeypatch.setitem(postgres_connection.SETTINGS, "idle_in_transaction_session_timeout", "1s")
    monkeypatch.setenv("PGOPTIONS", "-c idle_session_timeout=1s")
    monkeypatch.setattr(mysql_connection, "SETTINGS", f"{mysql_connection.SETTINGS}, wait_timeout = 1")
    report = Session(a_source(store.url, urls=(store.url, redis_server.url))).scan()
    assert (report.sources[0].error, sorted(job.name for job in report.jobs)) == (None, ["import", "nightly"])


def test_store_that_does_not_answer_leaves_the_other_judged(configure, tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.executescript(
            "create table runs (id, job, status, began);"
            "insert into runs values (1, 'export', 'RUNNING', '2020-01-01 10:00')"
        )
    configure(
        f'urls = ["redis://127.0.0.1:{free_port()}", "sqlite:///app.db"]\n'
        '[[sources.shop.run_tables]]\ntable = "runs"\nstarted = "began"'
    )
    report = unjam.scan()
    assert report.exit_status == 2
    assert "refused" in report.sources[0].error
    assert [finding.job for finding in report.findings] == ["export"]


def test_store_that_holds_nothing_known_beside_one_that_does_is_an_error(configure, tmp_path, redis_server):
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.execute("create table orders (id)")
    add_daily_schedules(redis_server.url, "nightly")
    configure(f'urls = ["{redis_server.url}", "sqlite:///app.db"]')
    report = unjam.scan()
    assert (report.exit_status, [job.name for job in report.jobs]) == (2, ["nightly"])
    assert "app.db holds nothing that unjam knows" in report.sources[0].error
