"""What one of Celery's results says, whichever backend keeps it. Only JSON is decoded, never a pickle."""

import re
from collections.abc import Iterator
from typing import Any

from unjam.base.stacks import PYTHON
from unjam.base.text import excerpt
from unjam.schedulers.celery.keys import json_object
from unjam.schedulers.celery.snapshot import EXPIRED, UNREGISTERED, Result

ERROR_TYPE = re.compile(r'"exc_type": ?"([^"]+)"')
FRAME = re.compile(r'^  File "([^"]+)\.py", line \d+, in (\S+)', re.MULTILINE)
WRAPPER = re.compile(r"_*(\w*_)?(wrap|inner|decorat)\w*|__call__")


def error_in(result: Any) -> str:
    """`result` is a failure's, decoded or as stored. One that was cut short still shows its type."""
    stored = json_object(result) if isinstance(result, str) else result
    if isinstance(stored, dict) and "exc_type" in stored:
        words = stored.get("exc_message") or []
        return excerpt(f"{stored['exc_type']}: {', '.join(map(str, words if isinstance(words, list) else [words]))}")
    found = ERROR_TYPE.search(result) if isinstance(result, str) else None
    return excerpt(found[1]) if found else "The error is not stored as JSON"


def failure(status: str, result: Any, traceback: object, **fields: Any) -> Iterator[Result]:
    """A run that was revoked by hand may still be running, so it is none."""
    error = error_in(result)
    if error.startswith(UNREGISTERED):
        fields |= {"task": error.removeprefix(UNREGISTERED).strip("'"), "is_unregistered": True}
    if fields["at"] and (status == "FAILURE" or (status == "REVOKED" and error == EXPIRED)):
        yield Result(error=error, origin="" if fields["task"] else origin_in(str(traceback or "")), **fields)


def origin_in(traceback: str) -> str:
    """The function that Celery called, as a dotted path. One that is deeper may have been called by any task."""
    for section in reversed(traceback.split(PYTHON)):
        frames = [(re.split(r"[/\\]+", path), function) for path, function in FRAME.findall(section)]
        own = (each for each in frames if not (is_celerys(each[0]) or WRAPPER.fullmatch(each[1])))
        if frames and is_celerys(frames[0][0]) and (first := next(own, None)):
            return ".".join(part for part in (*first[0], first[1]) if part not in ("", "__init__"))
    return ""


def is_celerys(path: list[str]) -> bool:
    return path[-3:-1] == ["celery", "app"]
