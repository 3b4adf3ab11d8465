"""Finds the numbers in an error that say what went wrong, such as an HTTP status or an exit code.

A number is taken for a code only by the words around it. An id that is taken for one would split an outage into a
problem for each job, which is worse than two errors in one group.
"""

import re
from collections.abc import Iterator

# Wherever these patterns accept a digit they must accept a 4, since a caller may put that for every digit.
CANDIDATE = re.compile(r"\b(?:[A-Z]{1,6}\d{1,6}|\d{1,5}|\d\d[\dA-Z]{3})\b(?![.,:/-]\d|-\w|[%@])", re.ASCII)
HTTP_ERROR = re.compile(r"[45]\d\d")
VENDOR_CODE = re.compile(r"E\d{5}|AADSTS\d+")

# What comes before a number, in lower case and without the spaces, quotes and signs that join the two.
JOINT = " \t\n\"'\\:=([-"
LOOK_BACK = 30
SEPARATOR = re.compile(r"""[\s"'(\[{,;:]""")
NAMES_A_CODE = re.compile(r"status|errno|sqlstate|signal|exit|http(/[\d.]+)?|ora|((status|err|error|exit)_?)?code")
BEFORE_CODE = ("status", "error", "exit", "response", "return", "result", "reason", "http", "with")
VERBS = ("answered", "returned", "responded", "replied", "received", "got", "failed")
LEADS_TO_A_STATUS = ("error", "exception", "response", *(v + end for v in VERBS for end in ("", " a", " with")))

# What comes after it.
ENDS_A_STATUS = re.compile(
    r"\s*(?:$|[^\w\s])|\s+(?:[A-Z][a-z]|(?:error|status|response|from|for|on|at|when|while|after|instead)\b)", re.ASCII
)
STATUS_PHRASE = re.compile(
    r"[\s:(-]+(?:Bad (?:Request|Gateway)|Unauthorized|Forbidden|Not Found|Conflict|Unprocessable|Too Many Requests"
    r"|(?:Internal )?Server Error|Client Error|Service (?:Temporarily )?Unavailable|(?:Gateway|Request) Time)",
    re.ASCII,
)
UNIT = re.compile(r"\s+(?:ms|s|seconds|minutes|bytes|times|of)\b", re.ASCII)


def code_spans(error: str) -> Iterator[tuple[int, int]]:
    """Yields where each code starts and ends."""
    return (found.span() for found in CANDIDATE.finditer(error) if is_code(found))


def is_code(found: re.Match[str]) -> bool:
    before, after = found.string[max(0, found.start() - LOOK_BACK) : found.start()].lower(), found.string[found.end() :]
    if VENDOR_CODE.fullmatch(found[0]) or (names_a_code(before) and not UNIT.match(after)):
        return True
    if not HTTP_ERROR.fullmatch(found[0]):
        return False
    return bool(STATUS_PHRASE.match(after) or (ENDS_A_STATUS.match(after) and leads_to_a_status(before)))


def names_a_code(before: str) -> bool:
    lead = before.rstrip(JOINT)
    if lead.endswith(" code"):  # Not a postal code, or a coupon's.
        rest = lead.removesuffix(" code")
        return rest.endswith(BEFORE_CODE) or not rest[-1:].isalnum()
    return before.endswith("error ") or NAMES_A_CODE.fullmatch(SEPARATOR.split(lead)[-1]) is not None


def leads_to_a_status(before: str) -> bool:
    lead = before.rstrip(JOINT)
    return not lead or (lead.endswith(LEADS_TO_A_STATUS) and not lead.endswith("keyerror"))
