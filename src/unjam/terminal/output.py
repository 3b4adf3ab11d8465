"""Lines on stdout and stderr. Everything is printed as text: no markup or escape in it takes effect."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from functools import cache
from typing import TYPE_CHECKING, Any

from unjam.base.text import printable
from unjam.model.report import Report

if TYPE_CHECKING:
    from rich.console import Console

WIDEST = 120
Span = str | tuple[str, str]  # Text, or text and a Rich style.


@cache
def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def width() -> int:
    return max(60, min(shutil.get_terminal_size((80, 24)).columns, WIDEST))


def say(*spans: Span) -> None:
    """Prints one line. It is never wrapped, so that a command in it can be copied."""
    styled = [(printable(span), "") if isinstance(span, str) else (printable(span[0]), span[1]) for span in spans]
    if sys.stdout.isatty():
        from rich.text import Text

        console().print(Text.assemble(*styled))
    else:
        print("".join(text for text, _ in styled).rstrip())


def wrapped(text: str, room: int) -> list[str]:
    return textwrap.wrap(printable(text), max(room, 20), break_on_hyphens=False)


def paragraph(text: str, indent: int = 0, label: str = "", style: str = "") -> None:
    """Prints wrapped text, with every line aligned behind the label."""
    for number, line in enumerate(wrapped(text, width() - indent - len(label))):
        say(" " * indent, (" " * len(label) if number else label, "bold"), (line, style))


def command_line(command: str, indent: int = 0, label: str = "") -> None:
    """Prints a command with backslashes at the line ends, so that it fits the width and can be pasted."""
    lines = [""]
    parts: list[str] = []
    for word in map(shlex.quote, shlex.split(command)):
        is_value = bool(parts) and re.fullmatch(r"--[\w-]+", parts[-1]) and not word.startswith("-")
        parts.append(f"{parts.pop()} {word}" if is_value else word)
    for part in parts:
        if lines[-1] and indent + len(label) + len(lines[-1]) + len(part) + 3 > width():
            lines[-1] += " \\"
            lines.append(" ")
        lines[-1] += f" {part}" if lines[-1] else part
    for number, line in enumerate(lines):
        say(" " * indent, (" " * len(label) if number else label, "bold"), (line, "cyan"))


def print_json(document: Any) -> None:
    json.dump(document, sys.stdout, indent=2)
    print()


def print_errors(report: Report) -> None:
    for source in report.sources:
        if source.error:
            print(printable(f"unjam: {source.name}: {source.error}"), file=sys.stderr)
