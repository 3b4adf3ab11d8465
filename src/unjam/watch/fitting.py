"""Turns a notice into a message that its service accepts: short enough, with its link, and without mentions."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from unjam.base.text import non_empty, printable
from unjam.state.alerts import Notice

MAX_LINES = 30
SHORTEST_CUT_LINE = 40
# An @ that is no part of an address, as in Zulip's `@**all**`; Lark's and Teams' `<at>`; Google Chat's `<users/all>`.
MENTION = re.compile(r"(?<![^\W_])@(?=\S)|@(?=everyone|here|channel|all|room|[*_])|<(?=at\b|users/)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Limits:
    title: int
    whole: int  # Title and body, since many services put them in one field.
    size_of: Callable[[str], int] = len  # As the service counts a text, once it is escaped.

    def cut(self, text: str, room: int) -> str:
        if self.size_of(text) <= room:
            return text
        lengths = range(min(len(text), room))
        fitting = bisect_right(lengths, room, key=lambda length: self.size_of(f"{text[:length]}..."))
        return f"{text[: fitting - 1].rstrip()}..." if fitting > 1 else ""


def fitted(notice: Notice, limits: Limits) -> tuple[str, list[str]]:
    """Returns the title and the body's lines. The link comes last, and is dropped last."""

    def size_of(line: str) -> int:
        return limits.size_of(f"{line}\r\n")

    link = notice.link if size_of(notice.link) + SHORTEST_CUT_LINE <= limits.whole else ""
    room, headline = limits.whole - size_of(link), without_mentions(notice.title)
    title = limits.cut(headline, min(limits.title, room - size_of("")))
    room -= size_of(title)
    lines = [without_mentions(line) for line in notice.lines[:MAX_LINES]]
    if title != headline and room > 2 * size_of(title):
        lines.insert(0, limits.cut(headline, room // 2))
    if notice.is_digest:
        room -= size_of(rest_of(len(notice.lines)))
    kept: list[str] = []
    for line in lines:
        # One long line, such as an error, leaves room for the advice after it.
        share = room - size_of("") if line is lines[-1] or room < 4 * SHORTEST_CUT_LINE else room * 2 // 3
        if limits.size_of(line) > share and share < SHORTEST_CUT_LINE:
            break
        kept.append(limits.cut(line, share))
        room -= size_of(kept[-1])
    if notice.is_digest and room >= 0 and len(kept) < len(notice.lines):
        kept.append(rest_of(len(notice.lines) - len(kept)))
    body = list(non_empty(*kept, link))
    return (title, body) if body else ("", [title])


def rest_of(count: int) -> str:
    return f"... and {count:,} more; the board has them all."


def without_mentions(text: str) -> str:
    """Breaks every mention with a zero-width space. Apprise escapes markup for some services, but no mention."""
    return printable(MENTION.sub("\\g<0>\u200b", text))
