"""Masks the credentials and payloads that an error's text quotes, and leaves the rest to be read."""

import re
from collections.abc import Mapping
from typing import Any

from unjam.base.credentials import STEMS
from unjam.base.named_values import named_values
from unjam.base.urls import MASK

# Patterns are compiled on first use, since most scans meet no error.
URL = r"""\b[a-zA-Z][\w+.-]{1,30}:\\*/[^\s]*[^\s'".,)]"""
SECRET_OPTION = r"(?i)([?&;,](?:\w*(?:pass|pwd|secret|token|truststore)\w*|auth)=)(?!\*\*\*)[^&]*"
LOGIN = r"(?s)^([\w+.-]+:(?:\\*/){1,2}+)(?!/)(?![\w.-]+\.\w+/[^:]*$)([^:]*?)(:.*)?@(?=[^@]*$)"

# What needs no name to be known. Each has a word that it cannot lack, and a group for what is masked.
SHAPES = {
    "bearer": r"(?i:\bbearer) +(?!\w+=\w)((?=[\w~+/.-]*[\d_~+/=]|[\w-]+\.\w|\w+[A-Z]|\w{16})[\w~+/.=-]*[\w=])",
    "basic ": r"\bBasic +((?=\w*[\d+/=]|\w+[a-z][A-Z])(?:[A-Za-z\d+/]{4})+[A-Za-z\d+/=]{4})(?![\w=])",
    "eyj": r"\b(eyJ[\w-]{8,}+\.[\w.-]*)",
    "private key": r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----((?s:.*?))(?:-----END|\Z)",
    "_live_|sk-|gh[opsu]_|xox|aiza": r"\b(?:AIza|[rs]k_live_|sk-|gh[opsu]_|xox[abp]-)((?=[\w-]{,80}\d)[\w-]{16,})",
    "/bot|/services/|/webhooks/": r"/(?:bot\d+:|services/T\w+/B\w+/|api/webhooks/\d+/)([\w-]{16,})",
    "curl": r"""\bcurl\b.{0,300}? ['"]?(?:-u|--user)['",]* ['"]?[^\s:]+:([^\s'"]+)""",
    r"@tcp\(": r"(?<!\S)[^\s:]+:(\S+)@tcp\(",
    "mysql|mariadb": r"""\b(?:mysql|mariadb)[\w-]*\b.{0,300}?[ '"]-p([^\s'"]+)""",
    "sshpass|redis-cli": r"""\b(?:sshpass['", ]+-p|redis-cli\b.{0,300}?[ '"]-a)['", ]+([^\s'"]+)""",
    "auth": r"""(?:name: 'auth',\s+args: \[|\(AUTH |'AUTH', with args beginning with: )([^\])]+)""",
    "header value": r"""[Hh]eader value:? b?['"](.+)['"]""",
    "rejected value": r"(?i)(?:pass|secret|token|key)\w*': rejected value \[(.*?)(?:\];|\]?$)",
    r"key \(": r"(?i)\bKey \([^)]{,200}(?:pass|secret|token|api_?key)[^)]{,200}\)=\((.*?)(?:\) |\)?$)",
    "oracle:": r"jdbc:oracle:\w+:[\w$#]+/(\S+)@",
    # Celery, kombu, billiard, SQLAlchemy and pydantic quote a call's arguments or its result in these.
    " args:": r"t retry \S*\[[^\s\]]*\] args:(.+(?:\n.+)*)",
    "sending result|encodingerror": r"(?:Error sending result: |MaybeEncodingError(?:\(|: (?!Error sending)))(.+)",
    "with payload|instead got": r"(?:exception class, got \S+ with payload|a dictionary\.(?:\s|\\n)Instead got:) (.+)",
    "message body was": r"message body was:\s(.+)",
    "unsupported type": r"Unsupported type(?:: <class [^>]*>|'?, '?[\w.]+'?,) (.+)",
    r"\[parameters: ": r"\[parameters: (.+?)(?=\](?:\s|\\n)\(Background|\]?(?:\n|$))",
    "input_value=": r"\binput_value=(.+?)(?:, input_type=|$)",
}
ANY_SIGN = "|".join((STEMS, r":\\*/", *SHAPES))
REST_OF_A_NAME = r"(?<=\w:)[A-Za-z][A-Za-z:._-]*"


def without_secrets(text: str, *, has_names: bool = False) -> str:
    """Masks the value of every credential-like name, the passwords of URLs, and payloads that libraries quote.

    A sentence that `has_names` of jobs beside an error keeps those such as `password:reset`.
    """
    if not re.search(ANY_SIGN, lower := text.lower()):
        return text
    shapes = (shape for sign, shape in SHAPES.items() if re.search(sign, lower))
    spans = [*named_values(text), *(found.span(1) for shape in shapes for found in re.finditer(shape, text))]
    if has_names:
        spans = [span for span in spans if not re.compile(REST_OF_A_NAME).fullmatch(text, *span)]
    pieces, end = [], -1
    for start, stop in sorted(spans):
        if start > end:
            pieces += [text[max(end, 0) : start], MASK]
        end = max(end, stop)
    return mask_urls("".join(pieces) + text[max(end, 0) :])


def without_secrets_in(value: Any, *, has_names: bool = False) -> Any:
    """Masks every text in a JSON-like value."""
    match value:
        case str():
            return without_secrets(value, has_names=has_names)
        case Mapping():
            return {key: without_secrets_in(item, has_names=has_names) for key, item in value.items()}
        case list() | tuple():
            items = [without_secrets_in(item, has_names=has_names) for item in value]
            return items if isinstance(value, list) else tuple(items)
    return value


def mask_urls(text: str) -> str:
    """Masks the logins and secret options of URLs, and nothing else."""

    def login(found: re.Match[str]) -> str:
        scheme, user, password = found.groups()
        is_user = password or scheme.startswith(("postgres", "hana"))
        return f"{scheme}{user if is_user else MASK}{f':{MASK}' if password else ''}@"

    return re.sub(URL, lambda url: re.sub(LOGIN, login, re.sub(SECRET_OPTION, rf"\1{MASK}", url[0])), text)
