"""URLs as Celery, Django, JDBC and Node's drivers have them."""

import pytest

import unjam
from tests.stores.sql.store import Store, ahead
from tests.support.certificates import redis_tls
from tests.support.ports import free_port
from tests.support.servers import RedisServer
from tests.watch.serving import add_daily_schedules
from unjam.base.errors import UnjamError
from unjam.base.urls import mask_word, store_url
from unjam.service.sources import load_settings
from unjam.stores.sql.backends.mysql_options import Tls, driver_options
from unjam.stores.sql.database import Database

NO_CHECK = "sslfactory=org.postgresql.ssl.NonValidatingFactory"


def jobs_at(url):
    report = unjam.scan(url)
    assert report.sources[0].error is None
    return [job.name for job in report.jobs]


@pytest.mark.parametrize(
    ("spelling", "address"),
    [
        ("db+postgresql+psycopg2://app:hunter2@db/shop", "db:5432/shop"),
        ("db+mysql://app:hunter2@db/shop", "db:3306/shop"),
        ("db+sqlite:////srv/app.db", "/srv/app.db"),
        ("postgis://app:hunter2@db/shop", "db:5432/shop"),
        ("jdbc:postgresql://db:5432/shop?user=app@azure&password=x@hunter2", "db:5432/shop"),
        ("jdbc:postgresql://db/shop?password=hunter2&amp;currentSchema=eu,public", "db:5432/shop/eu"),
        ("jdbc:mariadb://db/shop?user=app&password=hunter2&useSSL=false", "db:3306/shop"),
        ("redis+socket:///run/redis.sock?virtual_host=1", "/run/redis.sock/1"),
        ("sentinel://:hunter2@b/1;sentinel://:hunter2@a:26379/1?master_name=main", "a:26379,b:26379/main/1"),
    ],
)
def test_spelling_has_its_plain_address_wherever_it_is_given(spelling, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", spelling)
    sources = [*load_settings([spelling]).sources, *load_settings().sources]
    for key in (f'url = "{spelling}"', f'urls = ["{spelling}"]', 'url_envs = ["DATABASE_URL"]'):
        (tmp_path / "unjam.toml").write_text(f"[sources.shop]\n{key}")
        sources += load_settings().sources
    assert {source.address for source in sources} == {address}
    assert "hunter2" not in repr([sources, mask_word(spelling)])


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ("ssl=true", {"sslmode": "verify-full", "sslrootcert": "machine"}),
        ("ssl", {"sslmode": "verify-full", "sslrootcert": "machine"}),
        ("ssl=1&sslrootcert=ca.pem", {"sslmode": "verify-full", "sslrootcert": "ca.pem"}),
        ("ssl=false", {}),
        ("ssl=false&sslmode=require", {"sslmode": "require"}),
        ("ssl=require", {"sslmode": "require"}),
        ("sslmode=no-verify&sslrootcert=ca.pem", {"sslmode": "require"}),
        ("sslmode=verify-full&uselibpqcompat=true", {"sslmode": "verify-full"}),
        (f"ssl=true&{NO_CHECK}", {"sslmode": "require"}),
        (f"sslmode=verify-full&{NO_CHECK}", {"sslmode": "verify-full"}),
        ("channelBinding=require&ApplicationName=shop&stringtype=unspecified", {"channel_binding": "require"}),
        ("targetServerType=primary", {"target_session_attrs": "primary"}),
    ],
)
def test_postgres_options_of_other_drivers(given, taken, tmp_path, monkeypatch):
    (cas := tmp_path / "machine").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(cas))
    monkeypatch.setenv("HOME", str(tmp_path))
    options = Database(f"postgresql://db/shop?{given}").url.query
    assert {name: value.removeprefix(f"{tmp_path}/") for name, value in options.items()} == taken


@pytest.mark.parametrize("given", ["ssl=maybe", "sslfactory=shop.Pinned", "socketFactory=com.google.SocketFactory"])
def test_postgres_tls_option_that_cannot_be_followed_is_refused(given):
    with pytest.raises(UnjamError, match="TLS option"):
        Database(f"postgresql://db/shop?{given}")


def test_nodes_json_asks_mysql_for_tls():
    assert driver_options({"ssl": '{"rejectUnauthorized": true}'})["ssl"] == Tls("verify_identity")
    assert driver_options({"ssl": '{"rejectUnauthorized":false}'})["ssl"] == Tls("required")


def test_jdbc_postgres_with_two_servers_and_the_login_in_its_options(postgres_server, postgres_url):
    Store(postgres_url).deploy().schedule("import", ahead("5m"))
    place = f"127.0.0.1:{free_port()},{postgres_url.partition('@')[2]}"
    options = "user=postgres&password=p@ss&reWriteBatchedInserts=true&connectTimeout=10&targetServerType=primary"
    assert jobs_at(f"jdbc:postgresql://{place}?{options}") == ["import"]
    assert "SSL" in unjam.scan(f"{postgres_url}?sslmode=no-verify").sources[0].error


@pytest.mark.soak
def test_jdbc_mysql_with_the_login_in_its_options(mysql_url):
    store = Store(mysql_url).deploy()
    store.schedule("import", ahead("5m"))
    store.sql("CREATE USER jdbc IDENTIFIED BY 'p@ss'")
    store.sql("GRANT SELECT ON *.* TO jdbc")
    options = "user=jdbc&password=p@ss&useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=Europe/Berlin"
    assert jobs_at(f"jdbc:{mysql_url.replace('root@', '')}?{options}") == ["import"]


@pytest.mark.live
def test_celerys_socket_and_certificate_options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    tls = redis_tls(folder / "server.pem", "DNS:localhost")
    with RedisServer("--unixsocket", folder / "s", "--tls-port", "{spare_port}", *tls) as server:
        add_daily_schedules(f"{server.url}/1", "nightly")
        assert jobs_at(f"redis+socket://{folder}/s?virtual_host=1") == ["nightly"]
        url = f"rediss://127.0.0.1:{server.spare_port}/1?ssl_cert_reqs="
        assert jobs_at(f"{url}CERT_NONE") == ["nightly"]
        for value, problem in (("CERT_REQUIRED", "not trusted"), ("CERT_OPTIONAL", "not trusted"), ("NO", "must be")):
            assert problem in unjam.scan(url + value).sources[0].error


def test_celerys_sentinels_are_asked_for_their_master(redis_server, tmp_path):
    add_daily_schedules(f"{redis_server.url}/1", "nightly")
    with RedisServer("--sentinel", config=f"sentinel monitor shop 127.0.0.1 {redis_server.port} 1\n") as sentinel:
        dead, live = f"127.0.0.1:{free_port()}", f"127.0.0.1:{sentinel.port}"
        url, plain = f"sentinel://{dead}/1;sentinel://{live}/1", f"redis+sentinel://{dead},{live}/shop/1"
        assert load_settings([url]).sources == load_settings([plain]).sources
        (config := tmp_path / "unjam.toml").write_text(f'[sources.web]\nurl = "{plain}"')
        assert load_settings([url], config).sources[0].name == "web"
        assert jobs_at(url) == jobs_at(mask_word(url)) == ["nightly"]
        sentinel.client.sentinel_monitor("blog", "127.0.0.1", free_port(), 1)
        assert "watch blog and shop: add ?master_name=NAME" in unjam.scan(url).sources[0].error
        assert jobs_at(f"{url}?master_name=shop") == ["nightly"]
    assert "no sentinel answered" in unjam.scan(url).sources[0].error


def test_tls_option_makes_celerys_sentinels_use_tls():
    url = store_url("sentinel://a?ssl_cert_reqs=required;sentinel://b?ssl_cert_reqs=required&master_name=main;")
    assert url == "rediss+sentinel://a,b/main?ssl_cert_reqs=required"
