"""A source with a database and a Redis, and a lone one of each on one command line."""

import sqlite3
from contextlib import closing

import pytest

import unjam
from tests.support.servers import free_port
from tests.watch.serving import add_daily_schedules
from unjam.base.errors import UnjamError
from unjam.service.sources import load_settings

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
        (f'urls = ["{DATABASE}", "amqp://guest:hunter2@rabbit"]', "not a store URL"),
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
