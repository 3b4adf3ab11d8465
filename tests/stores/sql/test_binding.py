"""Service keys and VCAP_SERVICES, as Cloud Foundry gives them and as people save them."""

import json

import pytest

from tests.stores.sql.store import ago
from unjam import UnjamError
from unjam.base.urls import mask
from unjam.service.sources import load_settings
from unjam.stores.sql.binding import bound
from unjam.stores.sql.database import Database

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nMIIDrzCC+ApegA/wIB==\n-----END CERTIFICATE-----"
HANA = {
    "certificate": CERTIFICATE,
    "driver": "com.sap.db.jdbc.Driver",
    "hdi_user": "DEPLOYER",
    "hdi_password": "other",
    "host": "db.hana.example",
    "password": "p@ss/wörd:#?& %41",
    "port": "443",
    "schema": "A1B2",
    "url": "jdbc:sap://db.hana.example:443?encrypt=true&currentschema=A1B2",
    "user": "A1B2_RT",
    "validate_certificate": True,
    "hostname_in_certificate": "*.hana.example",
}
POSTGRES = {"hostname": "pg.example", "port": 5432, "username": "app", "password": "hunter2", "dbname": "shop"}
KEY = json.dumps(HANA, indent=2, ensure_ascii=False)
HEADING = "Getting key unjam for service instance shop-db as ops@example.com...\n\n"
SAVED = {
    "with cf's heading": (HEADING + KEY).encode(),
    "with a coloured heading and OK": f"Getting key \x1b[36;1munjam\x1b[0m...\n{KEY}\nOK\n".encode(),
    "wrapped in credentials": f'{HEADING}{{"credentials": {KEY}}}'.encode(),
    "by Notepad": KEY.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": (HEADING + KEY).replace("\n", "\r\n").encode("utf-16"),
    "with real line breaks in the certificate": KEY.replace("\\n", "\n").encode(),
    "as default-env.json": f'{{"VCAP_SERVICES": {{"hana": [{{"name": "db", "credentials": {KEY}}}]}}}}'.encode(),
}


@pytest.fixture
def from_key(tmp_path):
    def read(content):
        (tmp_path / "key.json").write_bytes(content)
        return load_settings(service_key=tmp_path / "key.json").sources[0]

    return read


def test_hana_key_reaches_the_driver_as_cap_maps_it(from_key):
    source = from_key(KEY.encode())
    engine = Database(source.url).reader
    options = engine.dialect.create_connect_args(engine.url)[1]
    assert (
        options.items()
        >= {
            "address": "db.hana.example",
            "port": 443,
            "user": "A1B2_RT",
            "password": HANA["password"],
            "encrypt": "true",
            "sslValidateCertificate": "true",
            "sslHostNameInCertificate": "*.hana.example",
            "sslTrustStore": CERTIFICATE,
        }.items()
    )
    assert "databaseName" not in options
    assert (source.schema, source.address) == ("A1B2", "db.hana.example:443/A1B2")
    assert "A1B2_RT:***@" in source.shown_url
    assert "MIID" not in source.shown_url


@pytest.mark.parametrize("how", SAVED)
def test_key_gives_the_same_source_however_it_was_saved(from_key, how):
    assert from_key(SAVED[how]) == from_key(KEY.encode())


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "empty"),
        (b"FAILED\nNo service key unjam found", "holds no JSON object"),
        (KEY[:-40].encode(), "not valid JSON"),
        (KEY.encode("cp1252"), "save it as UTF-8"),
        (b'{"clientid": "x", "url": "https://uaa.example"}', "names no host"),
        (b'{"host": "h", "driver": "com.sap.db.jdbc.Driver"}', "HDI container"),
        (json.dumps(POSTGRES | {"port": "five"}).encode(), "port is not a number"),
        (b'{"a":' * 100_000, "not valid JSON"),
        (KEY.encode() + b" " * 2**20, "limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "key",
)
def test_unusable_key_is_refused_with_its_cause(from_key, content, problem):
    with pytest.raises(UnjamError, match=rf"key\.json: .*{problem}"):
        from_key(content)


def test_binding_is_the_only_database_or_the_one_that_is_named(monkeypatch):
    def url_of(binding, **services):
        listed = {label: [{"name": f"my-{label}", "credentials": given}] for label, given in services.items()}
        monkeypatch.setenv("VCAP_SERVICES", json.dumps(listed))
        return mask(bound(None, binding)[0])

    redis = {"hostname": "cache.example", "port": 6379, "password": "x", "uri": "rediss://cache.example"}
    assert url_of("", redis=redis, postgresql=POSTGRES) == "postgresql://app:***@pg.example:5432/shop"
    assert url_of("", other={"uri": "postgres://pg.example/shop"}) == "postgres://pg.example/shop"
    assert url_of("my-hana", hana=HANA, postgresql=POSTGRES).startswith("hana://")
    with pytest.raises(UnjamError, match=r"several databases; .* my-hana and my-postgresql"):
        url_of("", hana=HANA, postgresql=POSTGRES)
    with pytest.raises(UnjamError, match="each tenant"):
        url_of("", **{"service-manager": {"clientid": "x"}})


def test_postgres_key_is_scanned_and_one_with_a_ca_insists_on_tls(postgres, postgres_server, unjam, tmp_path):
    postgres.schedule("import", ago("5m"))
    key = {"hostname": "127.0.0.1", "port": str(postgres_server.port), "username": "postgres"}
    key |= {"password": "p@ss/word", "dbname": postgres.url.rpartition("/")[2]}
    (tmp_path / "plain.json").write_text(HEADING + json.dumps({"credentials": key}))
    (tmp_path / "tls.json").write_text(json.dumps(key | {"sslrootcert": CERTIFICATE}))
    assert unjam.in_process("scan", "--service-key", "plain.json", "--json").json()["findings"][0]["job"] == "import"
    assert "SSL was required" in unjam.in_process("scan", "--service-key", "tls.json").stderr
