"""One store has one address, however its URL is spelled."""

import pytest

from unjam.base.address import address_of
from unjam.service.sources import load_settings

SPELLINGS = {
    "db:3306/shop": "mysql://db/shop mariadb://root:pw@DB:3306/shop/ mysql+pymysql://db:/sh%6Fp?charset=utf8",
    "db:3307/shop": "mysql://db:3307/shop",
    "/run/mysql.sock/shop": "mysql://localhost/shop?socket=/run/mysql.sock mysql:///shop?unix_socket=%2Frun/mysql.sock",
    "db:5432/shop": """postgres://a@db/shop postgresql+psycopg://b:c@db:5432/shop?sslmode=require postgres://shop@db
        postgres:///shop?host=db postgres://other/x?host=db&dbname=shop postgres://db:6432/shop?port=5432""",
    "db:5432/shop/eu": "postgres://db/shop?schema=eu postgres://db/shop?currentSchema=eu",
    "a:5432,b:5433/shop": "postgres://b:5433,a/shop postgres:///shop?host=a&host=b:5433",
    "/run/pg:5432/shop": "postgres:///shop?host=/run/pg postgres://%2Frun%2Fpg/shop",
    "127.0.0.1:6379": "redis://localhost rediss://ops:pw@127.0.0.1:6379/0 valkey:// redis://localhost/1?db=0",
    "cache:6379/1": "redis://cache/1 redis://cache:6379?db=1 redis+cluster://cache/01",
    "cache:6379/10": "redis://cache/10",
    "[::1]:6379": "redis://[::1] redis://[::1]:6379/",
    "/run/redis.sock/2": "unix:///run/redis.sock?db=2 redis+socket:///run/redis.sock?db=2",
    "a:26379,b:26379/main": "redis+sentinel://a,b/main rediss+sentinel://:pw@b:26379,a:26379/main/0",
    "db:30015": "hana://db hana://u:pw@db:30015",
    "db:30013/erp": "hana://db/erp hana://db:30013?databaseName=erp",
    "/srv/app.db": "sqlite:////srv/app.db sqlite:////srv/old/../app.db?mode=ro",
    "": "shop redis://:pass/word",
}


@pytest.mark.parametrize(("address", "url"), [(at, url) for at, urls in SPELLINGS.items() for url in urls.split()])
def test_every_spelling_gives_the_address_that_is_stored(address, url):
    """A change to one of these addresses needs a migration."""
    assert str(address_of(url)) == address


def test_port_that_cannot_be_one_is_left_for_the_driver_to_refuse():
    assert address_of("mysql://db:99999/shop").server.startswith("db:99999")


def test_store_that_is_given_in_two_spellings_is_one_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    urls = "mysql://db/shop", "mysql://db:3306/shop", "mysql://db:3307/shop"
    assert [source.name for source in load_settings(urls).sources] == ["db/shop", "db:3307/shop"]


def test_another_spelling_of_a_configured_url_brings_its_settings(tmp_path):
    (config := tmp_path / "unjam.toml").write_text('[sources.shop]\nurl = "mysql://db/shop"\nexpect = ["billing"]')
    [source] = load_settings(["mariadb://db:3306/shop"], config).sources
    assert (source.name, source.expect) == ("shop", ("billing",))
