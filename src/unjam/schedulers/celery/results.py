"""What Celery's results and events say of a call and of its error. Arguments are kept only as a digest."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from unjam.base.stacks import PYTHON, message_of
from unjam.base.text import excerpt
from unjam.schedulers.celery.keys import json_object
from unjam.schedulers.celery.snapshot import EXPIRED, UNREGISTERED, TaskResult, digest

ERROR_TYPE = re.compile(r'"exc_type": ?"([^"]+)"')
EXCEPTION = re.compile(r"(?s)(\w+)(\(.*\))")
FRAME = re.compile(r'^  File "([^"]+)\.py", line \d+, in (\S+)', re.MULTILINE)
WRAPPER = re.compile(r"_*(\w*_)?(wrap|inner|decorat)\w*|__call__")
LONGEST_LITERAL = 4096
NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def literal(printed: object) -> Any:
    if not isinstance(printed, str) or len(printed) > LONGEST_LITERAL or "\\" in printed:
        raise ValueError("Celery prints a backslash as it is, so it cannot be read back")
    return ast.literal_eval(printed)


def printed_call(task: str, args: object, kwargs: object) -> str | None:
    """The digest of a call whose arguments Celery has printed, or None if they were cut short or hidden."""
    with suppress(*NOT_A_LITERAL):
        if isinstance(args := literal(args), list | tuple) and isinstance(kwargs := literal(kwargs), dict):
            return digest(task, args, kwargs)
    return None


def error_text(error_type: str, words: object) -> str:
    return excerpt(f"{error_type}: {', '.join(map(str, words if isinstance(words, list | tuple) else [words]))}")


def error_in(result: Any) -> str:
    """The error in a failure's `result`, decoded or as stored. One that was cut short still shows its type."""
    stored = json_object(result) if isinstance(result, str) else result
    if isinstance(stored, dict) and "exc_type" in stored:
        return error_text(stored["exc_type"], stored.get("exc_message") or [])
    found = ERROR_TYPE.search(result) if isinstance(result, str) else None
    return excerpt(found[1]) if found else "The error is not stored as JSON"


def error_in_event(event: dict[str, Any]) -> str:
    """The error, as a stored result would give it. A time limit and a killed process show only in the traceback."""
    printed, traceback = str(event.get("exception") or ""), str(event.get("traceback") or "")
    if printed.startswith("ExceptionWithTraceback") and traceback:
        return message_of(traceback)
    if found := EXCEPTION.fullmatch(printed):
        with suppress(*NOT_A_LITERAL):
            return error_text(found[1], literal(found[2]))
    return excerpt(printed) or "No reason was stored"


def unregistered_task_in(error: str) -> str | None:
    return error.removeprefix(UNREGISTERED).strip("'") if error.startswith(UNREGISTERED) else None


def failure(status: str, result: Any, traceback: object, **fields: Any) -> Iterator[TaskResult]:
    """The result, if it is of a run that failed or expired. One that was revoked by hand may still be running."""
    error = error_in(result)
    if task := unregistered_task_in(error):
        fields |= {"task": task, "is_unregistered": True}
    if fields["at"] and (status == "FAILURE" or (status == "REVOKED" and error == EXPIRED)):
        yield TaskResult(error=error, origin="" if fields["task"] else origin_in(str(traceback or "")), **fields)


def origin_in(traceback: str) -> str:
    """The function that Celery called, as a dotted path. One that is deeper may have been called by any task."""
    for section in reversed(traceback.split(PYTHON)):
        frames = [(re.split(r"[/\\]+", path), function) for path, function in FRAME.findall(section)]
        own = (each for each in frames if not (is_in_celery(each[0]) or WRAPPER.fullmatch(each[1])))
        if frames and is_in_celery(frames[0][0]) and (first := next(own, None)):
            return ".".join(part for part in (*first[0], first[1]) if part not in ("", "__init__"))
    return ""


def is_in_celery(path: list[str]) -> bool:
    return path[-3:-1] == ["celery", "app"]
