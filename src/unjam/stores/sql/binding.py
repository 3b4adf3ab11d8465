"""Turns a Cloud Foundry binding or service key of HANA or PostgreSQL into a URL."""

import json
import os
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.base.urls import scheme_of
from unjam.settings.file import read_small_file

HANA_OPTIONS = {
    "encrypt": "encrypt",
    "validate_certificate": "sslValidateCertificate",
    "hostname_in_certificate": "sslHostNameInCertificate",
    "certificate": "sslTrustStore",
}

Json = dict[str, Any]


def bound(service_key: Path | None, binding: str | None) -> tuple[str, str | None]:
    """Returns the URL and the schema, from the service key or else from VCAP_SERVICES."""
    try:
        text = read_key(service_key) if service_key else os.environ.get("VCAP_SERVICES", "")
        credentials = credentials_in(first_object(text), binding)
        url = hana_url(credentials) if is_hana(credentials) else postgres_url(credentials)
    except UnjamError as error:
        raise UnjamError(f"{service_key or 'VCAP_SERVICES'}: {error}") from None
    return url, field(credentials, "schema")


def read_key(path: Path) -> str:
    try:
        content = read_small_file(path)
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UnjamError(error.strerror) from None
    except UnicodeDecodeError:
        raise UnjamError("not UTF-8 or UTF-16 text; save it as UTF-8") from None


def first_object(text: str) -> Json:
    """Returns the first JSON object in the text. `cf service-key` and `cf env` print other lines around it."""
    if "{" not in text:
        raise UnjamError("holds no JSON object" if text.strip() else "empty or not set")
    try:
        document: Json = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError) as error:
        raise UnjamError(f"not valid JSON: {error}") from None
    return document


def credentials_in(document: Json, wanted: str | None) -> Json:
    for wrapper in ("VCAP_SERVICES", "credentials"):
        if isinstance(document.get(wrapper), dict):
            document = document[wrapper]
    services = [
        (str(service.get("name", label)), label, service["credentials"])
        for label, instances in document.items()
        if isinstance(instances, list)
        for service in instances
        if isinstance(service, dict) and isinstance(service.get("credentials"), dict)
    ]
    if not services:
        return document
    databases: dict[str, Json] = {name: found for name, label, found in services if is_database(label, found)}
    if wanted in databases or (not wanted and len(databases) == 1):
        return databases[wanted or next(iter(databases))]
    if databases:
        problem = f"no database named {wanted}" if wanted else "several databases"
        raise UnjamError(f"{problem}; set binding in unjam.toml to one of {listed(list(databases), 10)}")
    if any(label == "service-manager" for _, label, _ in services):
        raise UnjamError("service-manager is not a database: give a service key of each tenant's container")
    raise UnjamError("no HANA or PostgreSQL service is bound")


def is_database(label: str, credentials: Json) -> bool:
    return "postgres" in label or is_hana(credentials) or postgres_uri(credentials) is not None


def is_hana(credentials: Json) -> bool:
    if f"{credentials.get('url')}".startswith("jdbc:sap:") or "com.sap.db" in f"{credentials.get('driver')}":
        return True
    names_a_database = field(credentials, "dbname", "database") or postgres_uri(credentials)
    return not names_a_database and {"host", "schema"} <= credentials.keys()


def postgres_uri(credentials: Json) -> str | None:
    uri = field(credentials, "uri", "url")
    return uri if uri and scheme_of(uri) in ("postgres", "postgresql") else None


def hana_url(credentials: Json) -> str:
    options = {option: value for name, option in HANA_OPTIONS.items() if (value := field(credentials, name))}
    return rendered("hana", credentials, None, {"encrypt": "true", **options})


def postgres_url(credentials: Json) -> str:
    authority = field(credentials, "sslrootcert")
    options = {"sslmode": "verify-ca", "truststore": authority} if authority else {}
    if not field(credentials, "hostname", "host") and (uri := postgres_uri(credentials)):
        return uri
    database = field(credentials, "dbname", "database", "db_name", "name")
    return rendered("postgresql", credentials, database, options)


def rendered(scheme: str, credentials: Json, database: str | None, options: dict[str, str]) -> str:
    host, user = field(credentials, "hostname", "host"), field(credentials, "username", "user")
    port, password = field(credentials, "port"), field(credentials, "password")
    if not host:
        raise UnjamError("not a key of a HANA or PostgreSQL service: it names no host")
    if not user:
        raise UnjamError("it names no user; on HANA, use a key of the application's HDI container")
    if port and not (port.strip().isdecimal() and len(port) < 7):
        raise UnjamError("its port is not a number")
    url = URL.create(scheme, user, password, host.strip(), int(port) if port else None, database, options)
    return url.render_as_string(hide_password=False)


def field(credentials: Json, *names: str) -> str | None:
    """Returns the first of these fields that is set, as text."""
    value = next((credentials[name] for name in names if credentials.get(name) not in (None, "")), None)
    return value if value is None or isinstance(value, str) else json.dumps(value)
