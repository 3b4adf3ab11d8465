"""Reading many Redis keys, and the JSON that Celery keeps in them. Nothing is ever unpickled."""

import json
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import Command, ErrorReply

PAGE = 500


def replies(redis: Connection, commands: Iterable[Command]) -> Iterator[Any]:
    """The reply to each command, or None for a key of another type. Each command has its key first."""
    remaining = iter(commands)
    while page := list(islice(remaining, PAGE)):
        requests = [redis.pipeline.ask(redis.node_for(command[1]), [command]) for command in page]  # type: ignore[arg-type]
        redis.run(())
        answers = (request.result()[0] for request in requests)
        yield from (None if isinstance(answer, ErrorReply) else answer for answer in answers)


def reply(redis: Connection, *command: Any) -> Any:
    return next(replies(redis, [command]))


def json_of(stored: bytes | str | None) -> Any:
    """The decoded value, or None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(stored or "null")


def json_object(stored: bytes | str | None) -> dict[str, Any]:
    return as_object(json_of(stored))


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def body_of(envelope: dict[str, Any]) -> Any:
    """The decoded body of one of kombu's messages, or None if it is not plain JSON."""
    with suppress(ValueError, TypeError, KeyError):
        return json_of(b64decode(envelope["body"])) if envelope["content-type"] == "application/json" else None
