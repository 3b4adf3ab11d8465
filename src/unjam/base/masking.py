"""Masks the credentials and payloads that an error's text quotes, and leaves the rest to be read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from unjam.base.credentials import STEMS, Sort, is_error_class, sort_of
from unjam.base.urls import MASK

Span = tuple[int, int]

NEARBY = 1000  # How far the end of a value is looked for.

URL = re.compile(r"""\b[a-zA-Z][\w+.-]{1,30}:\\*/[^\s]*[^\s'".,)]""")
SECRET_OPTION = re.compile(r"(?i)([?&;,](?:\w*(?:pass|pwd|secret|token|truststore)\w*|auth)=)[^&]*")
LOGIN = re.compile(r"(?s)^([\w+.-]+:(?:\\*/){1,2}+)(?!/)(?![\w.-]+\.\w+/[^:]*$)([^:]*?)(:.*)?@(?=[^@]*$)")

# What needs no name to be known. Each has a word that it cannot lack, and a group for what is masked.
SHAPES = {
    "bearer": r"(?i:\bbearer) +(?!\w+=\w)((?=[\w~+/.-]*[\d_~+/=]|[\w-]+\.\w|\w+[A-Z]|\w{16})[\w~+/.=-]*[\w=])",
    "basic ": r"\bBasic +((?=\w*[\d+/=]|\w+[a-z][A-Z])(?:[A-Za-z\d+/]{4})+[A-Za-z\d+/=]{4})(?![\w=])",
    "eyj": r"\b(eyJ[\w-]{8,}+\.[\w.-]*)",
    "private key": r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----((?s:.*?))(?:-----END|\Z)",
    "_live_|sk-|gh[opsu]_|xox": r"\b(?:[rs]k_live_|sk-|gh[opsu]_|xox[abp]-)((?=[\w-]{,80}\d)[\w-]{16,})",
    "/bot|/services/|/webhooks/": r"/(?:bot\d+:|services/T\w+/B\w+/|api/webhooks/\d+/)([\w-]{16,})",
    "curl": r"""\bcurl\b.{0,300}? ['"]?(?:-u|--user)['",]* ['"]?[^\s:]+:([^\s'"]+)""",
    r"@tcp\(": r"(?<!\S)[^\s:]+:(\S+)@tcp\(",
    "oracle:": r"jdbc:oracle:\w+:[\w$#]+/(\S+)@",
    # Celery, kombu, billiard and pydantic quote a call's arguments or its result in these.
    " args:": r"t retry \S*\[[^\s\]]*\] args:(.+(?:\n.+)*)",
    "sending result|encodingerror": r"(?:Error sending result: |MaybeEncodingError(?:\(|: (?!Error sending)))(.+)",
    "with payload|instead got": r"(?:exception class, got \S+ with payload|a dictionary\.(?:\s|\\n)Instead got:) (.+)",
    "unsupported type": r"Unsupported type(?:: <class [^>]*>|'?, '?[\w.]+'?,) (.+)",
    "input_value=": r"\binput_value=(.+?)(?:, input_type=|$)",
}
ANY_SIGN = re.compile("|".join((STEMS, r":\\*/", *SHAPES)))

QUOTE = r"""(?:\\*+["'`]|&quot;|&\#x27;|&\#39;)"""
NAMED = rf"""
    (?: %[0-9A-F]{{2}} | (?<![\w.%-]) ) (?P<name>(?:\\[nrt])?+[\w.-]++)
    (?: (?: {QUOTE}[\])]? | [\])] | %22 | \ provided )? [ \t]*+ (?P<sign>=>|:=|=(?!=\s)|:(?!:|//)|%3[AD]) (?:%22)?
      | (?P<pair>{QUOTE},) (?=\s*[bu]?{QUOTE})
      | (?P<tag>>) (?=[^<]*</(?P=name)>)
      | (?:\ BY)? (?P<space>[ ]) )
    (?P<gap> \s++(?=[bu]?{QUOTE}) | [ \t]*+ )
"""
OPENING_QUOTE = rf"[bru]?({QUOTE})"
OPENING_BRACKET = r"[\w.]*[(\[{]|<(?=\w)"
# A value without quotes ends at a space, at the next name, or with the string that holds it.
AFTER_VALUE = rf"[;&,|][\w.-]+=|&amp;|%26[a-z_]+%3D|\\+r\\+n|\\+n[\w-]+:|{QUOTE}(?:[\s,:;)\]}}]|$)"
BARE = rf"(?:(?!{AFTER_VALUE})\S){{1,{NEARBY}}}(?:(?<=\S{{{NEARBY}}})\S*)?"
# Java and connection strings print a password's spaces as they are.
UP_TO_NEXT_FIELD = r"[^\n;]*?(?=,\ ?[\w.]+=|;)|[^\n;(\[{]*?(?=[)\]}](?!\w))"
SCHEME = r"(?i)(?:bearer|basic|token|api-?key|key|bot|jwt|negotiate|ntlm|splunk|ssws|[\w-]*-(?:key|token)) +(?=\S)"
WHOLE_HEADER = rf"(?:(?!\\+r\\+n|{QUOTE}[)\]}}]|{QUOTE}, ?{QUOTE}).)+"
LOOKS_RANDOM = r"(?=[^/:.]*$)(?=.*\d)(?=.*[A-Za-z])\S{16,}|\S{16,}="
NO_VALUE = frozenset(("", "none", "null", "nil", "undefined", "true", "false", "yes", "no"))
# A colon also joins two sentences: `Could not refresh token: connection refused`. Only these are taken for prose.
FIRST_WORDS = frozenset(
    """a access an at authentication bad can cannot connect connection context could dial does empty error expected
    expired failed fetch field forbidden incorrect input invalid invalid_client invalid_grant is it jwt malformed may
    missing must network not permission request required revoked server service should socket status the this timed
    timeout too unable unauthorized unexpected unknown user value was wrong""".split()  # noqa: SIM905
)
FIRST_CODE = r"[1-5]\d\d|E(?:CONN[A-Z]+|TIMEDOUT|NOTFOUND|NOENT|ACCES)|[A-Za-z.]+(?:Error|Exception)"


def without_secrets(text: str) -> str:
    """Masks the value of every credential-like name, the passwords of URLs, and payloads that libraries quote."""
    if not ANY_SIGN.search(lower := text.lower()):
        return text
    shapes = (shape for sign, shape in SHAPES.items() if re.search(sign, lower))
    spans = [*named_values(text), *(found.span(1) for shape in shapes for found in re.finditer(shape, text))]
    pieces, end = [], -1
    for start, stop in sorted(spans):
        if start > end:
            pieces += [text[max(end, 0) : start], MASK]
        end = max(end, stop)
    return mask_logins("".join(pieces) + text[max(end, 0) :])


def without_secrets_in(value: Any) -> Any:
    """The same for every text in a JSON-like value."""
    match value:
        case str():
            return without_secrets(value)
        case Mapping():
            return {key: without_secrets_in(item) for key, item in value.items()}
        case list() | tuple():
            return (list if isinstance(value, list) else tuple)(map(without_secrets_in, value))
    return value


def mask_urls(text: str) -> str:
    """Masks the passwords of URLs alone, for unjam's own sentences about what a user has typed."""
    return mask_logins(URL.sub(lambda url: SECRET_OPTION.sub(rf"\1{MASK}", url[0]), text))


def mask_logins(text: str) -> str:
    def login(found: re.Match[str]) -> str:
        scheme, user, password = found.groups()
        is_user = password or scheme.startswith(("postgres", "hana"))
        return f"{scheme}{user if is_user else MASK}{f':{MASK}' if password else ''}@"

    return URL.sub(lambda url: LOGIN.sub(login, url[0]), text)


def named_values(text: str) -> Iterator[Span]:
    """Names inside a value count too, so that a quote which is misread cannot hide the next name."""
    end = 0
    for found in re.finditer(NAMED, text, re.VERBOSE):
        is_covered = found.end() < end and (text[end : end + 1] in "\n" or not at(OPENING_QUOTE, text, found.end()))
        if not is_covered and (sort := sort_in_place(found)) and (span := value_of(found, sort)):
            end = max(end, span[1])
            yield span


def sort_in_place(found: re.Match[str]) -> Sort | None:
    """What the name stands for here, where the words before it and the sign after it have a say."""
    name, before = found["name"], found.string[max(found.start("name") - 24, 0) : found.start("name")]
    if before.endswith("\\") and name[0] in "nrt":  # An escaped line break.
        name = name[1:]
    if name.lower() == "key" and (qualifier := re.search(r"(?i)\b(api|access|secret|private|license) $", before)):
        name = f"{qualifier[1]}_key"
    sort = "password" if name == "IDENTIFIED" else sort_of(name.removeprefix("-D"))
    if sort is None or before.lower().endswith("unexpected ") or (found["sign"] == ":" and is_error_class(name)):
        return None
    if sort in ("key", "option") and re.search(r"(?:[?&]|&amp;|%3F|%26|\\u0026)$", before):
        return "token"
    if found["pair"]:  # Any other may be one of a list of names.
        return sort if "-" in name or re.search(rf"[(\[]\s*[bu]?{QUOTE}$", before) else None
    if found["space"] and not name.startswith("-"):  # `secret "db" not found` quotes a name.
        is_value = re.search(r"(?i)(?:password|token|_key|identified)$", name)
        return sort if is_value and at(OPENING_QUOTE, found.string, found.end()) else None
    return None if sort == "option" else sort


def value_of(found: re.Match[str], sort: Sort) -> Span | None:
    text, start = found.string, found.end()
    if found["tag"]:
        span = start, text.index("</", start)
    elif quote := at(OPENING_QUOTE, text, start):
        span = quote.end(), closing_quote(text, quote)
    elif (
        sort != "key"
        and (bracket := at(OPENING_BRACKET, text, start))
        and (end := closing_bracket(text, bracket.end() - 1))
    ):
        span = start, max(end, bare_end(text, start))
    else:
        span = bare_value(found, sort)
    value = text[slice(*span)]
    return None if value.lower() in NO_VALUE or (sort == "key" and not re.fullmatch(LOOKS_RANDOM, value)) else span


def bare_value(found: re.Match[str], sort: Sort) -> Span:
    """An empty span where what follows the name is prose or a place."""
    text, start, name = found.string, found.end(), found["name"].lower()
    end = bare_end(text, start)
    if name.endswith(("authorization", "cookie", "auth", "token")) and (scheme := at(SCHEME, text, start)):
        return scheme.end(), bare_end(text, scheme.end())
    word = text[start:end].rstrip(":")
    if (
        found["sign"] == ":"
        and found["gap"]
        and (word.lower() in FIRST_WORDS or is_code(word, text[end : end + 3], sort))
    ):
        return start, start
    if found["sign"] == ":" and not found["gap"] and sort != "password" and text[found.end("name")] == ":":
        is_place = re.fullmatch(r"[\d:]+|[a-z:_-]{,15}(?::.*)?", word)  # `auth:8080`, or the job `token:refresh`.
        return start, start if is_place else end
    if (
        name.endswith(("authorization", "cookie"))
        and found["sign"] == ":"
        and (header := at(WHOLE_HEADER, text, start))
    ):
        return header.span()
    if sort == "password" and re.search(r"[(\[{,;] ?$", text[max(found.start() - 2, 0) : found.start()]):
        is_last = text[found.start() - 1] == ";"
        field = at(UP_TO_NEXT_FIELD + ("|.*" if is_last else ""), text[: start + 200], start)
        end = max(end, field.end() if field else end)
    return start, end


def is_code(word: str, after: str, sort: Sort) -> bool:
    """A number may be a password, unless words such as `Forbidden` follow."""
    may_be_password = sort == "password" and word.isdigit() and not re.fullmatch(" [A-Z][a-z]", after)
    return re.fullmatch(FIRST_CODE, word) is not None and not may_be_password


def bare_end(text: str, start: int) -> int:
    bare = at(BARE, text, start)
    return start + len(bare[0].rstrip(",;.)]}")) if bare else start


def closing_quote(text: str, opening: re.Match[str]) -> int:
    """Where the same quote ends a value. One with more backslashes, or that no delimiter follows, is part of it."""
    quote = re.escape(opening[1])
    delimiter = rf"[\s,;:&)\]}}>/\\]|\.(?!\w)|(?!{quote}){QUOTE}|$"
    value = rf"(?m)(?:{quote}{quote}(?=\w)|.){{,{NEARBY}}}?(?=(?<!\\){quote}(?:{delimiter}))|.*"
    found = at(value, text, opening.end())
    return found.end() if found else len(text)


def closing_bracket(text: str, start: int) -> int | None:
    """Just past the bracket that matches the one at `start`. None if there is none nearby."""
    depth = 0
    for found in re.finditer(r"""'[^'\n]*'|"[^"\n]*"|=>|([(\[{<])|([)\]}>])""", text[start : start + NEARBY]):
        depth += bool(found[1]) - bool(found[2])
        if not depth:
            return start + found.end()
    return None


def at(pattern: str, text: str, place: int) -> re.Match[str] | None:
    """Compiles on first use, since most scans meet no error."""
    return re.compile(pattern).match(text, place)
