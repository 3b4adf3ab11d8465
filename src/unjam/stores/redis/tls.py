"""Opens a TLS connection to Redis, and explains why a certificate is not trusted."""

import ssl
from collections.abc import Callable
from socket import socket

from unjam.base.errors import UnjamError
from unjam.stores.redis.url import RedisUrl, certificate_need

NAME_MISMATCH = (62, 64)  # OpenSSL's codes, for a host name and for an IP address.
OFF = ("0", "f", "false", "n", "no", "off")


class Untrusted(UnjamError):
    """The server's certificate failed the check."""


def open_tls(open_socket: Callable[[], socket], server: RedisUrl, url_host: str) -> socket:
    """Opens a socket with TLS. A cluster node's certificate may be for the URL's host, as on Azure, or for its own."""
    options = server.tls or {}
    try:
        return context_for(options).wrap_socket(open_socket(), server_hostname=url_host)
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in NAME_MISMATCH and url_host != server.host:
            return open_tls(open_socket, server, server.host)
        reason = error.verify_message.rstrip(".")
        raise Untrusted(
            f"the certificate of {server.place} is not trusted ({reason}); {ways_to_trust(reason, options)}"
        ) from None


def context_for(options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.check_hostname = options.get("ssl_check_hostname", "").lower() not in OFF
    if certificate_need(options) == "none":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if "ssl_certfile" in options:
        context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password"))
    if "ssl_ca_certs" in options or "ssl_ca_path" in options:
        context.load_verify_locations(options.get("ssl_ca_certs"), options.get("ssl_ca_path"))
    return context


def ways_to_trust(reason: str, options: dict[str, str]) -> str:
    if "mismatch" in reason:
        return "put a host name that it is for in the URL, or check only who signed it with ssl_check_hostname=false"
    if "expired" in reason or "not yet valid" in reason:
        return "renew it, or correct this machine's clock"
    given = next((name for name in ("ssl_ca_certs", "ssl_ca_path") if name in options), None)
    trust = f"{given} must hold it or the CA that signed it" if given else "trust it or its CA with ?ssl_ca_certs=FILE"
    return f"{trust}, or skip the check with ssl_cert_reqs=none, which lets anyone on the way pose as the server"
