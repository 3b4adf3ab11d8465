"""Reads what an event says of a call and of an error. Arguments become a digest at once, and are not kept."""

import ast
import re
from contextlib import suppress
from typing import Any

from unjam.base.stacks import message_of
from unjam.base.text import excerpt
from unjam.schedulers.celery.snapshot import digest

LONGEST_LITERAL = 4096
EXCEPTION = re.compile(r"(?s)(\w+)(\(.*\))")
NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def literal(printed: object) -> Any:
    if not isinstance(printed, str) or len(printed) > LONGEST_LITERAL or "\\" in printed:
        raise ValueError("Celery prints a backslash as it is, so it cannot be read back")
    return ast.literal_eval(printed)


def call_in(task: str, event: dict[str, Any]) -> str | None:
    """None if the arguments were cut short or hidden."""
    with suppress(*NOT_A_LITERAL):
        args, kwargs = literal(event.get("args")), literal(event.get("kwargs"))
        if isinstance(args, list | tuple) and isinstance(kwargs, dict):
            return digest(task, args, kwargs)
    return None


def error_in_event(event: dict[str, Any]) -> str:
    """In the form that a stored result gives. A time limit and a killed process show only in the traceback."""
    printed, traceback = str(event.get("exception") or ""), str(event.get("traceback") or "")
    if printed.startswith("ExceptionWithTraceback") and traceback:
        return message_of(traceback)
    if found := EXCEPTION.fullmatch(printed):
        with suppress(*NOT_A_LITERAL):
            words = literal(found[2])
            return excerpt(f"{found[1]}: {', '.join(map(str, words if isinstance(words, tuple) else [words]))}")
    return excerpt(printed) or "No reason was stored"
