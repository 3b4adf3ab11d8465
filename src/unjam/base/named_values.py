"""Finds the values of credential-like names, in the forms that languages and protocols print them in."""

import re
from collections.abc import Iterator

from unjam.base.credentials import Sort, is_error_class, sort_of

Span = tuple[int, int]

NEARBY = 1000  # How far the end of a value is looked for.

QUOTE = r"""(?:\\*+["'`]|\\++u002[27]|&quot;|&\#x27;|&\#3[49];)"""
COLOUR = r"(?:\x1b|\\+u001b|\\+x1b)\[[\d;]*m"
NAMED = rf"""
    (?: %[0-9A-F]{{2}} | {COLOUR} | (?<![\w.%-]) ) (?P<name>(?:\\[nrt])?+[\w.-]++)
    (?: (?: {QUOTE}[\])]? | [\])] | %22 | %5D | {COLOUR} | \ provided | :\ str(?=\ =) )?
        (?: (?:,\s*|\ ) {QUOTE}? [vV]alue {QUOTE}? )?
        [ \t]*+ (?P<sign>=>|->|:=|=(?!=\s)|:(?!:|//)|%3[AD]) (?:%22)?
      | (?P<pair>{QUOTE},) (?=\s*[bu]?{QUOTE})
      | (?P<tag>(?:\ [^<>]{{,200}})?>) (?=(?:<!\[CDATA\[)?[^<]{{,{NEARBY}}}</(?:\w+:)?(?P=name)>)
      | (?:\ BY)? (?P<space>[ ]) )
    (?P<gap> (?:\s|\\++[nrt](?=\s))*+ )
"""
OPENING_QUOTE = rf"[bru]?({QUOTE})"
OPENING_BRACKET = r"[\w.]*[(\[{]|<(?=\w)"
# A value without quotes ends at a space, at the next name, or with the string that holds it.
AFTER_VALUE = rf"[;&,][\w.-]+=|&amp;|%26[a-z_]+%3D|\\+r\\+n|\\+n[\w-]+:|{QUOTE}(?:[\s,:;]|[)\]}}]++(?!\w)|$)"
BARE = rf"(?:(?!{AFTER_VALUE})\S){{1,{NEARBY}}}(?:(?<=\S{{{NEARBY}}})\S*)?"
# Java and connection strings print a password's spaces as they are.
UP_TO_NEXT_FIELD = r"[^\n;]*?(?=,\ ?[\w.]+=|;)|[^\n;(\[{]*?(?=[)\]}](?!\w))"
UP_TO_SECOND_FIELD = r"[^\n;=]*(?=;\w[\w ]*=)"
SCHEME = (
    r"(?i)(?:bearer|basic|token|api-?key|key|bot|jwt|negotiate|ntlm|oauth|sharedkey\w*|splunk|ssws"
    r"|[\w-]*-(?:key|token)) +(?=\S)"
)
LIKE_A_HEADER = r"[^\s=]+(?: [^\s=]+)?[=:]\S|[A-Z][\w-]+ \S*\d"
WHOLE_HEADER = rf"(?:(?!\\+r\\+n|{QUOTE}[)\]}}]|{QUOTE}, ?{QUOTE}).)+"
LOOKS_RANDOM = r"(?=[^/:.]*$)(?=.*\d)(?=.*[A-Za-z])\S{16,}|\S{16,}="
NO_VALUE = frozenset(("", "none", "null", "nil", "undefined", "true", "false", "yes", "no"))
# A colon also joins two sentences: `Could not refresh token: connection refused`. Only these are taken for prose.
FIRST_WORDS = frozenset(
    """a access an at authentication bad can cannot connect connection context could dial does empty error
    expected expired failed fetch field forbidden getaddrinfo http incorrect input invalid invalid_client
    invalid_grant is it jwt malformed may missing must network not permission pkix read rejected request
    required revoked server service should socket status the this timed timeout too unable unauthorized
    unexpected unknown upstream user value was wrong x509""".split()  # noqa: SIM905
)
FIRST_CODE = r"AADSTS\d+|[1-5]\d\d|E(?:CONN[A-Z]+|TIMEDOUT|NOTFOUND|NOENT|ACCES)|[A-Za-z.]+(?:Error|Exception)"


def named_values(text: str) -> Iterator[Span]:
    """Yields the span of each credential. Names inside a value count too, so a misread quote cannot hide one."""
    end = 0
    for found in re.finditer(NAMED, text, re.VERBOSE):
        is_covered = found.end() < end and (text[end : end + 1] in "\n" or not at(OPENING_QUOTE, text, found.end()))
        if not is_covered and (sort := sort_in_place(found)) and (span := value_of(found, sort)):
            end = max(end, span[1])
            yield span


def sort_in_place(found: re.Match[str]) -> Sort | None:
    """Says what the name means here, given the words before it and the sign after it."""
    name, before = found["name"], found.string[max(found.start("name") - 24, 0) : found.start("name")]
    if before.endswith("\\") and name[0] in "nrt":  # An escaped line break.
        name = name[1:]
    if name.lower() == "key" and (qualifier := re.search(r"(?i)\b(api|access|secret|private|license) $", before)):
        name = f"{qualifier[1]}_key"
    sort = "password" if name == "IDENTIFIED" else sort_of(name.removeprefix("-D"))
    if sort is None or (found["sign"] != "=" and before.lower().endswith(("unexpected ", "unrecognized "))):
        return None
    if found["sign"] == ":" and is_error_class(name):
        return "key"
    if sort in ("key", "option") and re.search(r"(?:[?&]|&amp;|%3F|%26|\\u0026)$", before):
        return "token"
    if found["pair"]:  # Any other may be one of a list of names.
        return sort if "-" in name or re.search(rf"[(\[]\s*[bu]?{QUOTE}$", before) else None
    if found["space"] and not name.startswith("-"):  # `secret "db" not found` quotes a name.
        is_value = re.search(r"(?i)(?:password|token|_key|identified)$", name)
        return (sort if at(OPENING_QUOTE, found.string, found.end()) else "key") if is_value else None
    return None if sort == "option" else sort


def value_of(found: re.Match[str], sort: Sort) -> Span | None:
    text, start = found.string, end_of(COLOUR, found.string, found.end())
    if sort == "key" and not at(r"[^\s(]{16}", text, start):
        return None
    if found["tag"]:
        span = start, text.index("</", start)
    elif quote := at(OPENING_QUOTE, text, start):
        span = quote.end(), closing_quote(text, quote)
    elif (bracket := at(OPENING_BRACKET, text, start)) and (end := closing_bracket(text, bracket.end() - 1)):
        span = start, max(end, bare_end(text, start))
    else:
        span = bare_value(found, sort)
    value = text[slice(*span)]
    return None if value.lower() in NO_VALUE or (sort == "key" and not re.fullmatch(LOOKS_RANDOM, value)) else span


def bare_value(found: re.Match[str], sort: Sort) -> Span:
    """Finds the span of an unquoted value. It is empty where prose or a place follows the name."""
    text, start, name = found.string, found.end(), found["name"].lower()
    end = bare_end(text, start)
    if name.endswith(("authorization", "cookie", "auth", "token")) and (scheme := at(SCHEME, text, start)):
        return scheme.end(), bare_end(text, scheme.end())
    word = text[start:end].rstrip(":")
    has_colon = text[found.end("name")] == ":"
    if found["sign"] == ":" and found["gap"] and is_prose(word, text[end : end + 3], sort):
        return start, start
    if has_colon and not found["gap"] and name in ("auth", "oauth", "token", "cookie"):
        is_place = re.fullmatch(r"[\d:]+|[a-z:_-]{,15}(?::.*)?", word)  # `auth:8080`, or the job `token:refresh`.
        return start, start if is_place else end
    is_header = (has_colon and not found["name"].islower()) or at(LIKE_A_HEADER, text, start)
    if name.endswith(("authorization", "cookie")) and is_header:
        return start, end_of(WHOLE_HEADER, text, start)
    if sort == "password":
        before, nearby = text[max(found.start() - 2, 0) : found.start()], text[: start + 200]
        field = UP_TO_NEXT_FIELD if re.search(r"[(\[{,;] ?$", before) else UP_TO_SECOND_FIELD
        end = max(end, end_of(field + ("|.*" if before.endswith(";") else ""), nearby, start))
    return start, end


def is_prose(word: str, after: str, sort: Sort) -> bool:
    """Whether the word starts a sentence. A number may be a password, unless words such as `Forbidden` follow."""
    may_be_password = sort == "password" and word.isdigit() and not re.fullmatch(" [A-Z][a-z]", after)
    return word.lower() in FIRST_WORDS or (re.fullmatch(FIRST_CODE, word) is not None and not may_be_password)


def bare_end(text: str, start: int) -> int:
    bare = at(BARE, text, start)
    return start + len(bare[0].rstrip(",;.)]}")) if bare else start


def closing_quote(text: str, opening: re.Match[str]) -> int:
    """Finds the quote that ends a value. One with more backslashes, or with no delimiter after it, is part of it."""
    quote = re.escape(opening[1])
    delimiter = rf"[\s,;:&)\]}}>/\\]|\.(?!\w)|(?!{quote}){QUOTE}|$"
    value = rf"(?m)(?:{quote}{quote}(?=\w)|.){{,{NEARBY}}}?(?=(?<!\\){quote}(?:{delimiter}))|.*"
    return end_of(value, text, opening.end())


def closing_bracket(text: str, start: int) -> int | None:
    """Finds the place after the bracket that matches the one at `start`. None if there is none nearby."""
    depth = 0
    for found in re.finditer(r"""'[^'\n]*'|"[^"\n]*"|=>|([(\[{<])|([)\]}>])""", text[start : start + NEARBY]):
        depth += bool(found[1]) - bool(found[2])
        if not depth:
            return start + found.end()
    return None


def end_of(pattern: str, text: str, start: int) -> int:
    found = at(pattern, text, start)
    return found.end() if found else start


def at(pattern: str, text: str, place: int) -> re.Match[str] | None:
    """Matches a pattern at a place. It is compiled on first use, since most scans meet no error."""
    return re.compile(pattern).match(text, place)
