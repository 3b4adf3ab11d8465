"""Wording, and making text that comes from a store safe to show."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from unjam.base.masking import without_secrets

Progress = Callable[[str], None]  # Is told what a long operation is doing.

LONGEST_EXCERPT, LONGEST_ERROR = 300, 3000
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
UNSTORABLE = "[\x00\ud800-\udfff]"
# A word with a digit in it is a number, a UUID, a ULID, a hash or an address.
IDENTIFIER = r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b[A-Za-z_]*+\d\w*|[\w.+-]++@[\w.-]+"


def printable(text: str) -> str:
    """Spells out the characters that would steer a terminal or reorder a line."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def storable(text: str) -> str:
    """Spells out NUL and the bytes that are not UTF-8, which a database or JSON would refuse."""
    return re.sub(UNSTORABLE, lambda found: printable(found[0]), text)


def excerpt(error: str) -> str:
    """Puts an error from a store on one short line, without secrets."""
    return shortened(" ".join(without_secrets(beginning(error)).split()))


def shortened(line: str) -> str:
    return line if len(line) <= LONGEST_EXCERPT else line[: LONGEST_EXCERPT - 3] + "..."


def beginning(error: str) -> str:
    """Cuts a long error after a whole word, since half a URL would keep its password."""
    if len(error) <= LONGEST_ERROR:
        return error
    words, _, cut = error[:LONGEST_ERROR].rpartition(" ")
    return f"{words} ..." if words and len(cut) < LONGEST_EXCERPT else error[:LONGEST_ERROR]


def without_identifiers(reason: str) -> str:
    """Takes ids out of an error: `Order 48151 was not found` becomes `Order # was not found`.

    Status and error codes stay, since they tell causes apart.
    """
    from unjam.base.error_codes import code_spans

    reason = reason[:LONGEST_EXCERPT]
    codes = set(code_spans(reason))
    return re.sub(IDENTIFIER, lambda found: found[0] if found.span() in codes else "#", reason)


def folded(text: str) -> str:
    """Normalises text for a search, in which neither case nor the way a letter is composed counts."""
    return unicodedata.normalize("NFKC", text).casefold()


def with_variant(name: str, variant: str) -> str:
    """Adds to a name what tells it from others of that name."""
    return f"{name} ({variant})" if variant else name


def non_empty(*phrases: str | None) -> tuple[str, ...]:
    """Leaves out the ones that do not apply, which are None or empty."""
    return tuple(filter(None, phrases))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 3, last_word: str = "and") -> str:
    """Joins names as `a, b, c and 4 more`."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return f" {last_word} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def no_progress(activity: str) -> None:
    """The `Progress` of an operation that nobody watches."""


def toml_key(name: str | None) -> str:
    return name if name and re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def did_you_mean(word: str, names: Iterable[str], cutoff: float = 0.6) -> str:
    """Gives "did you mean NAME? " for the name that is closest to a mistyped word, or nothing."""
    from difflib import get_close_matches

    return "".join(f"did you mean {close}? " for close in get_close_matches(word, list(names), 1, cutoff))
