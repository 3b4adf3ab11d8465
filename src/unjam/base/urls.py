"""Store URLs as they may be shown: only the parts known to be harmless, and none of one that does not parse."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

MASK = "***"
HOST = r"(?:[\w.%~-]*|\[[\da-fA-F:.%]+\w*\])(?::\d{0,5})?"
REDIS_PLACE = re.compile(rf"{HOST}(?:/\d*/?)?")
SENTINEL_PLACE = re.compile(rf"{HOST}(?:, ?{HOST})*(?:/[\w.%-]*(?:/\d*/?)?)?")
SQL_PLACE = re.compile(rf"{HOST}(?:,{HOST})*(?:/(?!.* -)[\w.%$+ -]*/?)?")
SECRET_NAME = r"[\w-]*(?:pass|pwd|secret|token|auth|truststore)[\w-]*"
PASSWORD_OPTIONS = ("password", "sentinel_password", "ssl_password", "sslpassword")
FILE_PLACE = re.compile(rf"(?i)/(?!.*[;,&\s]{SECRET_NAME}=).*")
HARMLESS_OPTION = re.compile(
    r"(?i)(?:db|port|family|protocol|connection_limit|\w*timeout|keepalives\w*)=[\d.]*"
    r"|(?:host|hostaddr|user|username|sentinel_username|dbname|databaseName|schema|currentSchema|application_name|mode"
    r"|uri|immutable|cache|charset|client_encoding|pgbouncer|encrypt|tls|ssl|useSSL|ssl[_-]?mode|sslaccept|gssencmode"
    r"|channel_binding|target_session_attrs|service|socket|unix_socket|ssl_cert_reqs|ssl_check_hostname|ssl[_-]?ca"
    r"|sslValidateCertificate|sslrootcert|ssl[_-]?cert|ssl[_-]?key|ssl_ca_certs|ssl_ca_path|ssl_certfile|ssl_keyfile)"
    r"=[\w./%~+\\ -]*"
    r"|options=(?:-c|--)(?:%20|[ +])?search_path(?:=|%3D)[\w,%]*"
)
# StackExchange.Redis's form, which Azure's portal gives.
CONNECTION_STRING = re.compile(
    r"(?i)(?:(?P<scheme>rediss?)://)?(?P<host>[\w.-]+(?::\d+)?)(?P<options>(?:,\s*\w+=[^,]*)+),?"
)
MAY_HOLD_SECRET = re.compile(rf"(?i)@|:/|:\d+[:,;\s]|\s--?\w|{SECRET_NAME}\s*=")


class Parts(NamedTuple):
    scheme: str
    credentials: str | None
    place: str  # Host, port and path.
    options: list[str]


def scheme_of(url: str) -> str:
    """`postgresql` for `PostgreSQL+psycopg://...`."""
    scheme, separator, _ = url.partition("://")
    return scheme.lower().partition("+")[0] if separator else ""


def parts_of(url: str) -> Parts | None:
    """None unless it is certain where the password ends. URL parsers guess, and then quote it in their errors."""
    scheme, separator, rest = url.partition("://")
    if not separator or not re.fullmatch(r"[a-zA-Z][\w+.-]*", scheme):
        return None
    # An @ in a path or in a secret option does not end the credentials.
    first_secret = re.search(rf"(?i)(?:[,;]|\?(?:[^@]*&)?){SECRET_NAME}=", rest)
    at = -1 if rest.startswith("/") else rest.rfind("@", 0, first_secret.start() if first_secret else None)
    if at >= 0 and re.fullmatch(r"(?s)[^@?]*\?(?:[^@]*&)?user(?:name)?=[\w.-]+", rest[:at]):
        at = -1  # Azure's PostgreSQL logins are `user@server`.
    place, _, query = rest[at + 1 :].partition("?")
    is_redis = scheme_of(url).startswith(("redis", "valkey", "unix"))
    pattern = SENTINEL_PLACE if "sentinel" in scheme.lower() else REDIS_PLACE if is_redis else SQL_PLACE
    if not (FILE_PLACE if place.startswith("/") else pattern).fullmatch(place):
        return None
    return Parts(scheme, rest[:at] if at >= 0 else None, place, query.split("&") if query else [])


def shown_options(options: list[str]) -> list[str]:
    """What follows a hidden value may be the rest of it, if that has an & in it."""
    shown: list[str] = []
    follows_secret = False
    for option in options:
        name, has_value, _ = option.partition("=")
        is_secret = re.fullmatch(rf"(?i){SECRET_NAME}", name) is not None
        if HARMLESS_OPTION.fullmatch(option):
            shown.append(option)
        elif has_value and re.fullmatch(r"[\w.-]+", name) and (name.lower() in PASSWORD_OPTIONS or not follows_secret):
            shown.append(f"{name}={MASK}")
            follows_secret |= is_secret
        elif not shown or not shown[-1].endswith(MASK):
            shown.append(MASK)
    return shown


def mask(url: str) -> str:
    if (parts := parts_of(url)) is None:
        return f"{scheme_of(url)}://{MASK}" if re.fullmatch(r"[a-z]+", scheme_of(url)) else MASK
    login = ""
    if parts.credentials is not None:
        user, has_password, _ = parts.credentials.partition(":")
        # redis-cli reads a lone word before the @ as the password.
        is_user = has_password or scheme_of(url).startswith(("postgres", "hana", "mysql", "mariadb"))
        is_plain = is_user and re.fullmatch(r"[\w.%@$+-]*", user)
        login = f"{user}{f':{MASK}' if has_password else ''}@" if is_plain else f"{MASK}@"
    query = "&".join(shown_options(parts.options))
    return f"{parts.scheme}://{login}{parts.place}{'?' if query else ''}{query}"


def mask_word(word: str) -> str:
    """A word of a command line, which may or may not be an address."""
    option, value = found.groups() if (found := re.fullmatch(r"(?s)(--[\w-]+=)(.*)", word)) else ("", word)
    return option + (mask(store_url(value)) if MAY_HOLD_SECRET.search(word) else value)


def without_hidden_options(message: str, url: str) -> str:
    """A driver names an option that it does not know, which may be the end of a password with an & in it."""
    parts = parts_of(url)
    names = [option.partition("=")[0] for option in parts.options] if parts else []
    for name in filter(None, names):
        if not re.search(rf"[?&]{re.escape(name)}=", mask(url)):
            message = re.sub(rf"(?<!\w){re.escape(unquote(name))}(?!\w)", MASK, message)
    return message


def location(url: str) -> str:
    """The URL without scheme, credentials or options: `cache:6379/2`."""
    parts = parts_of(url)
    return parts.place.rstrip("/") if parts else ""


def unquoted(value: str) -> str:
    """Drops the quotes that Docker's --env-file and cmd.exe leave round a value."""
    return value.strip().strip("\"'")


def store_url(value: str) -> str:
    """The URL that a value stands for. `HOST:PORT,password=X,ssl=True` is a Redis."""
    if not (found := CONNECTION_STRING.fullmatch(value := unquoted(value))):
        return value
    pairs = (option.strip().partition("=") for option in found["options"].split(",")[1:])
    options = {name.lower(): setting for name, _, setting in pairs}
    is_tls = options.get("ssl", "").lower() == "true" or (found["scheme"] or "").lower() == "rediss"
    host = found["host"] if ":" in found["host"] or not is_tls else f"{found['host']}:6380"
    user, password = (quote(options.get(name, ""), safe="") for name in ("user", "password"))
    login = f"{user}:{password}@" if password else ""
    return f"{'rediss' if is_tls else 'redis'}://{login}{host}/{options.get('defaultdatabase', '')}".rstrip("/")
