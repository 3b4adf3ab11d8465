"""Every verifying mode of every store, against a trusted certificate that is for `localhost` and no other name."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.certificates import redis_tls, self_signed
from tests.support.servers import MySQLServer, PostgresServer, RedisServer
from unjam import scan

pytestmark = pytest.mark.live

RIGHT, WRONG = "localhost", "127.0.0.1"
MYSQL_CHECKS_THE_NAME = (
    "ssl-mode=VERIFY_IDENTITY", "sslMode=verify-full", "sslaccept=strict", "tls=true", "ssl_verify_identity=true",
    "ssl_check_hostname=true",
)  # fmt: skip
MYSQL_CHECKS_THE_SIGNER = ("ssl-mode=VERIFY_CA", "verifyServerCertificate=true", "ssl_verify_cert=true")


def logs_in(url):
    """Where it does not, the error must be about the certificate."""
    [source] = scan(url).sources
    assert source.coverage.is_empty or "certificate" in source.error, source.error
    return source.coverage.is_empty


@pytest.fixture
def trust(monkeypatch):
    """Makes a certificate one that this machine trusts."""
    return lambda certificate: monkeypatch.setenv("SSL_CERT_FILE", str(certificate))


@pytest.mark.parametrize("brand", ["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def test_mysql(brand, tmp_path, trust):
    certificate, key = self_signed(tmp_path / "server.pem", f"DNS:{RIGHT}")
    with MySQLServer(brand, f"--ssl-cert={certificate}", f"--ssl-key={key}") as server, server.database() as wrong:
        right = wrong.replace(WRONG, RIGHT)
        assert logs_in(f"{wrong}?ssl-mode=REQUIRED")
        assert not [mode for mode in (*MYSQL_CHECKS_THE_NAME, *MYSQL_CHECKS_THE_SIGNER) if logs_in(f"{right}?{mode}")]
        for is_named in (True, False):
            ca = f"&ssl-ca={certificate}" if is_named else trust(certificate) or ""
            assert not [mode for mode in MYSQL_CHECKS_THE_NAME if logs_in(f"{wrong}?{mode}{ca}")]
            assert all(logs_in(f"{right}?{mode}{ca}") for mode in MYSQL_CHECKS_THE_NAME)
            assert all(logs_in(f"{wrong}?{mode}{ca}") for mode in MYSQL_CHECKS_THE_SIGNER)
        assert "TLS file" in scan(f"{right}?ssl-ca=missing.pem").sources[0].error


def test_postgres(trust):
    with tempfile.TemporaryDirectory() as folder:  # The server may run as a user who cannot enter tmp_path.
        certificate, key = self_signed(Path(folder, "server.pem"), f"DNS:{RIGHT}")
        other, _ = self_signed(Path(folder, "other.pem"), f"DNS:{RIGHT}")
        for path in (folder, key) if os.geteuid() == 0 else ():
            shutil.chown(path, "nobody")
        settings = "ssl=on", f"ssl_cert_file={certificate}", f"ssl_key_file={key}"
        with PostgresServer(*settings) as server, server.database() as wrong:
            right = wrong.replace(WRONG, RIGHT)
            trust(certificate)
            for mode in (f"sslmode=verify-full&sslrootcert={certificate}", "sslrootcert=system", "ssl=true"):
                assert (logs_in(f"{right}?{mode}"), logs_in(f"{wrong}?{mode}")) == (True, False)
            assert logs_in(f"{wrong}?sslmode=verify-ca&sslrootcert={certificate}")
            assert not logs_in(f"{right}?sslmode=verify-ca&sslrootcert={other}")
            trust(other)
            assert not logs_in(f"jdbc:{right}?ssl=true")
            assert logs_in(f"{wrong}?sslmode=no-verify")


def test_redis_and_sentinel(tmp_path, trust):
    certificate = tmp_path / "server.pem"
    tls = "--port", "0", "--tls-port", "{port}", *redis_tls(certificate, f"DNS:{RIGHT}")
    with RedisServer(*tls) as master:
        assert not logs_in(f"rediss://{RIGHT}:{master.port}")
        trust(certificate)
        for mode in ("", f"?ssl_ca_certs={certificate}", "?ssl_cert_reqs=required", "?ssl_cert_reqs=optional"):
            assert logs_in(f"rediss://{RIGHT}:{master.port}{mode}")
            assert not logs_in(f"rediss://{WRONG}:{master.port}{mode}")
        assert (logs_in(f"{RIGHT}:{master.port},ssl=True"), logs_in(f"{WRONG}:{master.port},ssl=True")) == (True, False)

        for announced in (RIGHT, WRONG):
            config = "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes\n"
            config += f"sentinel monitor shop {announced} {master.port} 1\n"
            with RedisServer("--sentinel", *tls, "--tls-replication", "yes", config=config) as sentinel:
                assert logs_in(f"rediss+sentinel://{RIGHT}:{sentinel.port}/shop") == (announced == RIGHT)
                assert not logs_in(f"rediss+sentinel://{WRONG}:{sentinel.port}/shop")
