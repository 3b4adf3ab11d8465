"""Reads the options of a MySQL URL, as written for JDBC, Prisma, the mysql client, Python, Node or Go."""

import re
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

from unjam.base.address import MYSQL_SOCKET_OPTIONS
from unjam.base.errors import UnjamError

YES, NO = ("true", "1", "yes"), ("false", "0", "no")
STRENGTHS = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
# What each value asks for. Names and values are in lower case, without `-`, `_` and spaces.
MODES: dict[str, dict[str, str]] = {
    "sslmode": {mode.replace("_", ""): mode for mode in STRENGTHS}
    | {"disable": "disabled", "prefer": "preferred", "require": "required"}
    | {"trust": "required", "verifyfull": "verify_identity"},
    "sslaccept": {"strict": "verify_identity", "acceptinvalidcerts": "required"},
    "ssldisabled": dict.fromkeys(YES, "disabled") | dict.fromkeys(NO, "preferred"),
    "tls": {"true": "verify_identity", "false": "disabled", "skipverify": "required", "preferred": "preferred"},
    **{name: dict.fromkeys(YES, "required") | dict.fromkeys(NO, "disabled") for name in ("ssl", "usessl")},
}
# Node's mysql2 takes JSON.
MODES["ssl"] |= {'{"rejectunauthorized":true}': "verify_identity", '{"rejectunauthorized":false}': "required"}
# These only add a check, so a "no" asks for nothing.
CHECKS = {
    "requiressl": "required",
    "verifyservercertificate": "verify_ca",
    "sslverifycert": "verify_ca",
    "sslverifyidentity": "verify_identity",
    "sslcheckhostname": "verify_identity",
}
PATHS = {"sslca": "ca", "serversslcert": "ca", "sslcert": "cert", "sslkey": "key", "sslcapath": "capath"}
# JDBC's lists of protocols and ciphers are left to Python's defaults.
ABOUT_TLS = re.compile(r"(?!enabled|tlsversions).*(?:ssl|tls|cert|keystore|truststore)")


class Tls(NamedTuple):
    """The TLS settings that a URL asks for."""

    mode: str
    ca: str | None = None
    capath: str | None = None
    cert: str | None = None
    key: str | None = None

    def context(self) -> ssl.SSLContext:
        """Builds the context from the files. PyMySQL's own context checks no host name unless it has a CA."""
        context = ssl.create_default_context(cafile=self.ca, capath=self.capath)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes for itself fail that.
        context.check_hostname = self.mode == "verify_identity"
        context.verify_mode = ssl.CERT_NONE if self.mode == "required" else ssl.CERT_REQUIRED
        if self.cert:
            context.load_cert_chain(self.cert, self.key)
        return context


def driver_options(options: Mapping[str, str]) -> dict[str, Any]:
    """Returns PyMySQL's arguments, with a `Tls` under `ssl`. Options that only tune another driver are dropped."""
    files: dict[str, str] = {}
    modes, socket = [], None
    for name, value in options.items():
        key = plain(name)
        if key in PATHS:
            files[PATHS[key]] = value
        elif key in MYSQL_SOCKET_OPTIONS:
            socket = value
        elif plain(value) in MODES.get(key, ()):
            modes.append(MODES[key][plain(value)])
        elif key in CHECKS and plain(value) in YES + NO:
            modes += [CHECKS[key]] * (plain(value) in YES)
        elif ABOUT_TLS.match(key) and (key, plain(value)) != ("trustservercertificate", "true"):
            raise UnjamError("the URL has a TLS option that unjam does not support: use ssl-mode, and ssl-ca=FILE.pem")
    if "cert" in files and not files.keys() & {"key", "ca"}:  # Prisma's name for the CA.
        files["ca"] = files.pop("cert")
    implied = "verify_ca" if files.keys() & {"ca", "capath"} else "required" if files else "preferred"
    mode = max(modes, key=STRENGTHS.index, default=implied)
    if mode in ("disabled", "preferred"):
        return {"unix_socket": socket, "ssl_disabled": mode == "disabled"}
    return {"unix_socket": socket, "ssl": Tls(max(mode, implied, key=STRENGTHS.index), **files)}


def plain(word: str) -> str:
    return re.sub("[-_ ]", "", word.lower())
