"""Stack traces from a store, made as safe to show as its error texts."""

import re

from unjam.base.masking import without_secrets
from unjam.base.text import excerpt, shortened

MAX_LINES = 60
LONGEST_STACK = 30_000
FRAME = re.compile(r"^\s+at \S", re.MULTILINE)  # Of Node, Java and .NET.
# Node prints an error's properties after its last frame, and they may hold a request or a record.
PROPERTIES = re.compile(r"^(\s+at .*) \{$[\s\S]*", re.MULTILINE)
PYTHON = "Traceback (most recent call last):"
EXCEPTION = re.compile(r"\n(\S[\s\S]*)")  # It follows the last frame, and may have several lines.


def stack_of(printed: str, read_up_to: int = LONGEST_STACK) -> tuple[str, ...]:
    """Gives the lines of a printed error, or none if it is only a message. Its reader cut it at `read_up_to`."""
    text = printed[:LONGEST_STACK]
    if len(text) >= min(read_up_to, LONGEST_STACK):  # Half a URL would keep its password.
        text = text.rpartition("\n")[0] + "\n..."
    return lines_of(text) if FRAME.search(text) or PYTHON in text else ()


def lines_of(printed: str) -> tuple[str, ...]:
    """Masks a program's output, and cuts it to a size that can be shown."""
    text = without_secrets(PROPERTIES.sub(r"\1", printed.replace("\r\n", "\n")))
    lines = [line.expandtabs(4).rstrip() for line in text.split("\n") if line.strip()]
    if (more := len(lines) - MAX_LINES) > 1:
        lines[MAX_LINES // 2 : -MAX_LINES // 2] = [f"    ... {more:,} more lines"]
    return tuple(map(shortened, lines))


def message_of(printed: str) -> str:
    """Gives a printed error without its frames."""
    if PYTHON in printed and (
        exception := EXCEPTION.search(printed, max(printed.rfind('\n  File "'), printed.rfind(PYTHON)) + 1)
    ):
        return excerpt(exception[1])
    return excerpt(FRAME.split(printed, 1)[0]) or excerpt(printed)
