"""Store URLs as they may be shown: only the parts known to be harmless, and none of one that does not parse."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

MASK = "***"
HOST = r"(?:[\w.%~-]*|\[[\da-fA-F:.%]+\w*\])(?::\d{0,5})?"
REDIS_PLACE = rf"{HOST}(?:/\d*/?)?"
SENTINEL_PLACE = rf"{HOST}(?:, ?{HOST})*(?:/[\w.%-]*(?:/\d*/?)?)?"
SQL_PLACE = rf"{HOST}(?:,{HOST})*(?:/(?!.* -)[\w.%$+ -]*/?)?"
SECRET_NAME = r"[\w-]*(?:pass|pwd|secret|token|auth|truststore)[\w-]*"
PASSWORD_OPTIONS = "password", "sentinel_password", "ssl_password", "sslpassword"
FILE_PLACE = rf"(?i)/(?!.*[;,&\s]{SECRET_NAME}=).*"
HARMLESS_OPTION = (
    r"(?i)(?:db|port|family|protocol|connection_limit|\w*timeout|keepalives\w*)=[\d.]*"
    r"|(?:host|hostaddr|user|username|sentinel_username|dbname|databaseName|schema|currentSchema|application_name|mode"
    r"|uri|immutable|cache|charset|client_encoding|pgbouncer|encrypt|tls|ssl|useSSL|ssl[_-]?mode|sslaccept|gssencmode"
    r"|channel_binding|target_session_attrs|service|socket|unix_socket|ssl_cert_reqs|ssl_check_hostname|ssl[_-]?ca"
    r"|sslValidateCertificate|sslrootcert|ssl[_-]?cert|ssl[_-]?key|ssl_ca_certs|ssl_ca_path|ssl_certfile|ssl_keyfile)"
    r"=[\w./%~+\\ -]*"
    r"|(?:useUnicode|autoReconnect|allowPublicKeyRetrieval|requireSSL|verifyServerCertificate|trustServerCertificate"
    r"|reWriteBatched\w+|tcpKeepAlive|uselibpqcompat)=(?:true|false)"
    r"|(?:serverTimezone|characterEncoding|ApplicationName|stringtype|targetServerType|channelBinding|sslfactory)=[\w./%+-]*"
    r"|options=(?:-c|--)(?:%20|[ +])?search_path(?:=|%3D)[\w,%]*"
)
# StackExchange.Redis's form, which Azure's portal gives.
CONNECTION_STRING = re.compile(
    r"(?i)(?:(?P<scheme>rediss?)://)?(?P<host>[\w.-]+(?::\d+)?)(?P<options>(?:,\s*\w+=[^,]*)+),?"
)
AMQP_SCHEMES = "amqp", "amqps", "pyamqp", "librabbitmq"
MAY_HOLD_SECRET = rf"(?i)@|:/|:\d+[:,;\s]|\s--?\w|{SECRET_NAME}\s*="


class Parts(NamedTuple):
    scheme: str
    credentials: str | None
    place: str  # Host, port and path.
    options: list[str]

    def __str__(self) -> str:
        login = "" if self.credentials is None else f"{self.credentials}@"
        return f"{self.scheme}://{login}{self.place}{'?' * bool(self.options)}{'&'.join(self.options)}"


def scheme_of(url: str) -> str:
    """Gives `postgresql` for `PostgreSQL+psycopg://...`."""
    scheme, separator, _ = url.partition("://")
    return scheme.lower().partition("+")[0] if separator else ""


def is_amqp(url: str) -> bool:
    return scheme_of(url) in AMQP_SCHEMES


def parts_of(url: str) -> Parts | None:
    """Splits a URL, or gives None if the password's end is uncertain. URL parsers guess, and quote it in errors."""
    scheme, separator, rest = url.partition("://")
    if not separator or not re.fullmatch(r"[a-zA-Z][\w+.-]*", scheme):
        return None
    # An @ in a path or in a secret option does not end the credentials.
    first_secret = re.search(rf"(?i)(?:[,;]|\?(?:(?:user(?:name)?=[\w.-]+@|[^@])*&)?){SECRET_NAME}=", rest)
    at = -1 if rest.startswith("/") else rest.rfind("@", 0, first_secret.start() if first_secret else None)
    if at >= 0 and re.fullmatch(r"(?s)[^@?]*\?(?:[^@]*&)?user(?:name)?=[\w.-]+", rest[:at]):
        at = -1  # Azure's PostgreSQL logins are `user@server`.
    place, _, query = rest[at + 1 :].partition("?")
    is_redis = scheme_of(url).startswith(("redis", "valkey", "unix"))
    pattern = SENTINEL_PLACE if "sentinel" in scheme.lower() else REDIS_PLACE if is_redis else SQL_PLACE
    if not re.fullmatch(FILE_PLACE if place.startswith("/") else pattern, place):
        return None
    return Parts(scheme, rest[:at] if at >= 0 else None, place, query.split("&") if query else [])


def shown_options(options: list[str]) -> list[str]:
    """Masks all but the harmless options. What follows a hidden value may be the rest of it, if it has an &."""
    shown: list[str] = []
    follows_secret = False
    for option in options:
        name, has_value, _ = option.partition("=")
        is_secret = re.fullmatch(rf"(?i){SECRET_NAME}", name) is not None
        if re.fullmatch(HARMLESS_OPTION, option):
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
    """Masks a word of a command line, which may or may not be an address."""
    option, value = found.groups() if (found := re.fullmatch(r"(?s)(--[\w-]+=)(.*)", word)) else ("", word)
    return option + (mask(store_url(value)) if re.search(MAY_HOLD_SECRET, word) else value)


def without_hidden_options(message: str, url: str) -> str:
    """Masks a hidden option's name in a driver's error, since it may be the end of a password with an &."""
    parts = parts_of(url)
    names = [option.partition("=")[0] for option in parts.options] if parts else []
    for name in filter(None, names):
        if not re.search(rf"[?&]{re.escape(name)}=", mask(url)):
            message = re.sub(rf"(?<!\w){re.escape(unquote(name))}(?!\w)", MASK, message)
    return message


def location(url: str) -> str:
    """Gives the URL without scheme, credentials or options: `cache:6379/2`."""
    parts = parts_of(url)
    return parts.place.rstrip("/") if parts else ""


def unquoted(value: str) -> str:
    """Drops the quotes that Docker's --env-file and cmd.exe leave round a value."""
    return value.strip().strip("\"'")


def store_url(value: str) -> str:
    """Gives the plain URL for a value as Celery, Django, JDBC or Azure's portal spell it."""
    url = unquoted(value)
    if found := CONNECTION_STRING.fullmatch(url):
        return from_connection_string(found)
    if url.lower().startswith("jdbc:"):
        # XML escapes the &. `currentSchema` is a search path, and new tables go into its first schema.
        url = re.sub(r"(?i)([?&]currentSchema=\w+)(?:,|%2C)[^&]*", r"\1", url.replace("&amp;", "&"))
    url = re.sub(r"(?i)^(?:jdbc:|db\+)(?=[\w+]+://)", "", url)
    url = re.sub(r"(?i)^postgis(?=://)", "postgresql", url)
    if url.lower().startswith("redis+socket://"):
        return re.sub(r"(?<=[?&])virtual_host=", "db=", url)
    return from_sentinel_list(url) if scheme_of(url) == "sentinel" else url


def from_sentinel_list(url: str) -> str:
    """Joins Celery's `sentinel://a;sentinel://b`. As in Celery, the login and the database are those of the first.

    It keeps that scheme until its master is known, whose name Celery has in another setting.
    """
    each = [parts_of(one) for one in re.split(r"(?i)\s*;\s*(?=sentinel://)", url.rstrip("; "))]
    if len(sentinels := list(filter(None, each))) < len(each):
        return f"sentinel://{MASK}"  # It is refused as malformed. As one URL, it might pass for another.
    hosts = ",".join(sentinel.place.partition("/")[0] for sentinel in sentinels)
    options = list(dict.fromkeys(option for sentinel in sentinels for option in sentinel.options))
    names = [option for option in options if re.fullmatch(r"master_name=[\w.%-]+", option)]
    place = hosts + "".join(sentinels[0].place.partition("/")[1:])
    joined = str(Parts("sentinel", sentinels[0].credentials, place, [o for o in options if o not in names]))
    return with_master(joined, names[0].partition("=")[2]) if names else joined


def with_master(url: str, name: str) -> str:
    """Gives the plain spelling of a `sentinel://` URL. To Celery, any `ssl_` option means TLS."""
    if (parts := parts_of(url)) is None:
        return url
    hosts, slash, database = parts.place.partition("/")
    scheme = "rediss" if any(option.startswith("ssl_") for option in parts.options) else "redis"
    return str(parts._replace(scheme=f"{scheme}+sentinel", place=f"{hosts}/{name}{slash}{database}"))


def from_connection_string(found: re.Match[str]) -> str:
    """Turns `HOST:PORT,password=X,ssl=True` into a Redis URL."""
    pairs = (option.strip().partition("=") for option in found["options"].split(",")[1:])
    options = {name.lower(): setting for name, _, setting in pairs}
    is_tls = options.get("ssl", "").lower() == "true" or (found["scheme"] or "").lower() == "rediss"
    host = found["host"] if ":" in found["host"] or not is_tls else f"{found['host']}:6380"
    user, password = (quote(options.get(name, ""), safe="") for name in ("user", "password"))
    login = f"{user}:{password}@" if password else ""
    return f"{'rediss' if is_tls else 'redis'}://{login}{host}/{options.get('defaultdatabase', '')}".rstrip("/")
