"""Certificates for the servers that tests start."""

import shutil
import subprocess

from tests.support.programs import valkey_binary


def self_signed(path, names):
    """Makes a certificate at `path` for names such as "DNS:localhost,IP:127.0.0.1". Gives it and its key."""
    key, openssl = path.with_suffix(".key"), shutil.which("openssl") or valkey_binary().with_name("openssl")
    subject = ("-subj", f"/CN={path.stem}", "-addext", f"subjectAltName={names}")
    curve = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1")
    make = (openssl, "req", "-x509", *curve, "-nodes", "-keyout", key, "-out", path, *subject)
    subprocess.run(make, check=True, capture_output=True)
    return path, key


def redis_tls(path, names):
    """A Redis server's options for a new certificate at `path`."""
    certificate, key = self_signed(path, names)
    trust = "--tls-ca-cert-file", certificate  # A sentinel is a client too.
    return "--tls-cert-file", certificate, "--tls-key-file", key, *trust, "--tls-auth-clients", "no"
