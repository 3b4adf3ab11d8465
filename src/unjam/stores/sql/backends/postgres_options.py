"""Translates the options of a PostgreSQL URL from the spelling of JDBC and Node's pg to libpq's."""

import os
import re
import ssl
from collections.abc import Mapping, Sequence

from unjam.base.errors import UnjamError

Options = dict[str, Sequence[str]]

MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify")
# By the value of `ssl`. In JDBC and in Node a plain yes checks the certificate and its name.
SSL = dict.fromkeys(("true", "1"), "verify-full") | dict.fromkeys(("false", "0"), "") | {mode: mode for mode in MODES}
NO_CHECK, JAVAS_CAS = "org.postgresql.ssl.NonValidatingFactory", "org.postgresql.ssl.DefaultJavaSSLFactory"
FACTORIES = ("", "org.postgresql.ssl.LibPQFactory", NO_CHECK, JAVAS_CAS)
RENAMED = {
    "sslMode": "sslmode",
    "sslNegotiation": "sslnegotiation",
    "channelBinding": "channel_binding",
    "gssEncMode": "gssencmode",
    "requireAuth": "require_auth",
}
SERVER_TYPES = {"primary": "primary", "master": "primary", "secondary": "standby", "slave": "standby"}
# libpq's own names are in lower case, and it refuses one that it does not know.
OF_ANOTHER_DRIVER = re.compile(r"[a-z]*[A-Z][a-zA-Z]*|stringtype|autosave|uselibpqcompat")
ABOUT_TLS = re.compile(r"(?i)(?!sslResponseTimeout).*(?:ssl|tls|cert|socketFactory)")
UNSUPPORTED_TLS = "the URL has a TLS option that unjam does not support: use sslmode, and sslrootcert=FILE.pem"


def libpq_options(given: Mapping[str, Sequence[str]]) -> Options:
    """Returns the options for libpq. Those that only tune another driver are dropped."""
    options = with_libpq_tls({RENAMED.get(name, name): values for name, values in given.items()})
    if server_type := SERVER_TYPES.get(options.get("targetServerType", ("",))[-1]):
        options["target_session_attrs"] = (server_type,)
    others = set(filter(OF_ANOTHER_DRIVER.fullmatch, options))
    if any(map(ABOUT_TLS.match, others)):
        raise UnjamError(UNSUPPORTED_TLS)
    return {name: values for name, values in options.items() if name not in others}


def with_libpq_tls(options: Options) -> Options:
    """Translates the TLS options. As in both drivers, `sslmode` overrides `ssl`."""
    switch, factory = options.pop("ssl", ("false",))[-1].lower(), options.pop("sslfactory", ("",))[-1]
    if switch not in SSL or factory not in FACTORIES:
        raise UnjamError(UNSUPPORTED_TLS)
    named = options.pop("sslmode", ("",))[-1].lower()
    mode = named or ("no-verify" if factory == NO_CHECK and SSL[switch] else SSL[switch])
    if mode == "no-verify":
        mode = "require"
        options.pop("sslrootcert", None)  # With one, libpq would check the signer.
    elif mode == "verify-full" and (factory == JAVAS_CAS or not (named or has_own_ca())):
        # Python knows better where this machine's CAs are than the OpenSSL that comes with psycopg.
        options.setdefault("sslrootcert", (ssl.get_default_verify_paths().cafile or "system",))
    return options | ({"sslmode": (mode,)} if mode else {})


def has_own_ca() -> bool:
    """Tells whether the user has a CA file where libpq and JDBC look for one."""
    file = os.path.expanduser("~/.postgresql/root.crt")  # noqa: PTH111 - pathlib raises for a user without a home
    return "PGSSLROOTCERT" in os.environ or os.access(file, os.F_OK)
