"""Says on stderr what a long scan is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from unjam.base.text import printable
from unjam.terminal.output import width

LOG_SECONDS = 3
CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress_on_stderr() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows an activity, or clears it if that is empty. A log gets a line every few seconds."""
    is_terminal = sys.stderr.isatty()
    next_line, has_spoken = monotonic() + (1 if is_terminal else LOG_SECONDS), False

    def clear() -> None:
        if is_terminal and has_spoken:
            sys.stderr.write(CLEAR_LINE)
            sys.stderr.flush()

    def show(activity: str) -> None:
        nonlocal next_line, has_spoken
        if not activity:
            clear()
        elif monotonic() >= next_line:
            next_line, has_spoken = monotonic() + (0.1 if is_terminal else LOG_SECONDS), True
            line = printable(activity)
            sys.stderr.write(CLEAR_LINE + line[: width() - 1] if is_terminal else line + "\n")
            sys.stderr.flush()

    try:
        yield show
    finally:
        clear()
